import jax
import numpy as np
import pytest
from oracles import approx
from scipy import special

import jaxeu as eu
from jaxeu.core.beliefs.glm import kernel_basis
from jaxeu.core.beliefs.glm.likelihoods.names import likelihood_of
from jaxeu.core.beliefs.glm.model import glm_of
from jaxeu.core.beliefs.glm.posterior import Posterior
from jaxeu.fitting.planner import planner

KEY = jax.random.key(0)


@pytest.mark.slow
def test_a_kernel_basis_of_half_the_rows_with_normal_labels_is_the_exact_gp(monkeypatch):
    monkeypatch.setattr(kernel_basis, "MOST_INDUCING", 20)
    tolerance = 5e-3
    x, kernel = np.linspace(-2, 2, 40), eu.kernels.SquaredExponential(0.7)
    basis = kernel_basis.KernelBasis(1, kernel, jax.tree_util.Partial(jax.numpy.asarray), 1, 0.5)
    ours = glm_of(Posterior(basis, likelihood_of("normal", None, 0.1), 1.0)).condition(x, x**2)
    exact = eu.GPMixture([kernel], 0.1, latent="function", mean=0.5).condition(x, x**2)
    far = np.array([0, 2.5, 6, 6.3])
    assert ours.predict(far).mean == approx(exact.predict(far).mean, abs=10 * tolerance)
    assert np.allclose(ours.value(far, far), exact.value(far, far), atol=tolerance)
    a, b = (
        eu.trichotomy(KEY, each, far, eu.Draws([2.4], 5), eu.Probes(far[:3], 2), replicates=2)
        for each in (ours, exact)
    )
    assert a.both.epistemic == approx(b.both.epistemic, abs=tolerance)


@pytest.mark.parametrize("likelihood", ["bernoulli", "categorical", "poisson"])
@pytest.mark.slow
def test_a_fit_finds_a_curve_in_the_datas_own_units(likelihood):
    rng = np.random.default_rng(0)
    x = rng.uniform([900, 0], [1100, 1e-3], (400, 2))  # the second column is of no use
    f = 2.5 * np.sin(x[:, :1] / 20 + [0, 2, 4])
    true, y = {
        "bernoulli": (special.expit(f[:, 0]), f[:, 0] + rng.logistic(size=400) > 0),
        "categorical": (special.softmax(f, 1), (f + rng.gumbel(size=f.shape)).argmax(1)),
        "poisson": (np.exp(f[:, 0]), rng.poisson(np.exp(f[:, 0]))),
    }[likelihood]
    belief = eu.fit_gp(KEY, x[:200], y[:200], likelihood)
    law = belief.predict(x[200:])
    found = law.mean if likelihood == "poisson" else law.probs
    assert abs(found - true[200:]).mean() < 0.25 * abs(true - true.mean(0)).mean()
    targets = np.array([[1000, 5e-4], [1400, 5e-4]])
    told = belief.condition(targets[[1] * 20], y[:20])
    assert told.uncertainty(targets).epistemic[1] < belief.uncertainty(targets).epistemic[1] / 3


@pytest.mark.slow
def test_the_working_response_of_large_counts_gives_their_exact_terms():
    x = np.linspace(0, 1, 30)
    y = np.random.default_rng(0).poisson(200 * np.exp(np.sin(3 * x)))
    belief, places = eu.fit_gp(KEY, x, y, "poisson"), np.array([0.5, 1.1, 1.2])
    exact, quick = (each.uncertainty(places).epistemic for each in (belief, planner(belief)))
    assert quick == approx(exact, abs=0.01)
    after = eu.expected_epistemic(KEY, planner(belief), places[2:], places)[0]
    label = belief.predict(places).quantile(0.5)[2:]
    assert after == approx(
        belief.condition(places[2:], label).uncertainty(places).epistemic, abs=0.02
    )


def test_labels_out_of_range_are_named():
    with pytest.raises(ValueError, match="from 0 to 1, but holds 2"):
        eu.fit_gp(KEY, [1, 2, 3], [0, 1, 2], "bernoulli")
