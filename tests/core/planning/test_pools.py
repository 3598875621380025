"""Pools that shrink, and pools that are too large for a belief's futures."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxeu as eu
from jaxeu.core.beliefs.glm import futures
from jaxeu.core.beliefs.glm.kernel_basis import KernelBasis
from jaxeu.core.beliefs.glm.likelihoods.names import likelihood_of
from jaxeu.core.beliefs.glm.model import glm_of
from jaxeu.core.beliefs.glm.posterior import Posterior
from jaxeu.core.planning import selection

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
X, COSTS = RNG.normal(size=(60, 3)), RNG.uniform(1, 2, 60)
POOLS = {
    "GLM": (lambda: eu.GLM("bernoulli", 1.0), X),
    "Ensemble": (lambda: eu.Ensemble(eu.Bernoulli(logits=X[:20] @ X.T)), np.arange(60)),
}


@pytest.mark.parametrize("kind", POOLS)
@pytest.mark.slow
def test_a_shrinking_pool_compiles_once_and_padding_changes_nothing(kind, caplog, monkeypatch):
    belief, pool = POOLS[kind][0](), POOLS[kind][1]

    def batch(size):
        left, options = pool[:size], {"costs": COSTS[:size], "pending": pool[1:3]}
        return eu.choose(KEY, belief, left, left, 3, weights=COSTS[:size], **options)

    batch(57)
    with jax.log_compiles():
        batches = [batch(size) for size in range(54, 35, -3)]
        assert "Compiling" not in caplog.text
        monkeypatch.setattr(selection, "padded", lambda ahead, choice, *_: (ahead, choice))
        unpadded = batch(36)
        assert "Compiling" in caplog.text
    assert_allclose(batches[-1], unpadded, 1e-4)


@pytest.fixture
def twins(monkeypatch, x64):
    """A GP whose futures hold 30 inputs, and the same GP with no such limit."""
    monkeypatch.setattr(futures, "MAX_OUTPUTS", 30)
    x, kernel = np.linspace(-2, 2, 6), eu.kernels.SquaredExponential(0.7)
    basis = KernelBasis(1, kernel, jax.tree_util.Partial(jax.numpy.asarray), 1, 0.0)
    limited = glm_of(Posterior(basis, likelihood_of("normal", None, 0.1), 1.0))
    return limited.condition(x, x), eu.GPMixture([kernel], 0.1, latent="function").condition(x, x)


@pytest.mark.slow
def test_a_large_pool_is_shortlisted_and_its_values_are_to_all_the_targets(twins):
    (limited, exact), pool = twins, np.random.default_rng(1).uniform(-5, 5, 60)
    targets, weights = np.linspace(-5, 5, 45), np.where(np.arange(45) > 33, 1, 0.01)
    options = {"weights": weights, "pending": [4.9], "repeats": False}
    batch = eu.choose(KEY, limited, pool, targets, 3, costs=COSTS, **options)
    # Beside 4 labels, 1 pending input and 13 targets, there is room for 12 candidates.
    listed = np.argsort(-(exact.value(pool, targets).value @ weights) / COSTS)[:12]
    rows = np.r_[4.9, pool[batch.indices]]
    for step, pick in enumerate(batch.indices.tolist()):
        after = exact.condition(rows, rows, np.arange(4) <= step)
        merit = after.value(pool, targets).value @ weights / COSTS
        left = np.setdiff1d(listed, batch.indices[:step])
        assert pick in left
        assert merit[pick] > 0.95 * merit[left].max()
    terms = exact.learning_curve(rows, rows, targets, [1, 2, 3, 4]).epistemic
    assert_allclose(batch.values, -np.diff(terms @ weights / weights.sum()), 1e-3)
    with pytest.raises(ValueError, match="limit is 30; lower the budgets"):
        eu.choose(KEY, limited, pool, targets, 20)


@pytest.mark.parametrize("count", [3, 45])  # with one Gaussian for all the futures; and in blocks
@pytest.mark.slow
def test_a_trichotomy_takes_any_number_of_targets(twins, count):
    targets, ways = np.linspace(-5, 5, count), (eu.Draws([2.4, 3, -3], 5), eu.Probes([4, 5], 2))
    ours, exact = (eu.trichotomy(KEY, each, targets, *ways, replicates=16) for each in twins)
    assert_allclose(ours.same.epistemic, exact.same.epistemic, atol=1e-4)
    assert_allclose(ours.remaining, exact.remaining, atol=1e-4)
