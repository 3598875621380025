"""Beliefs that offer only the four methods, against closed forms and the built-in ones."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxeu as eu

KEY = jax.random.key(0)


def beta_term(a, b):
    """H(mean) − E H(θ), for θ ~ Beta(a, b)."""
    mean, digamma = a / (a + b), special.digamma
    expected = digamma(a + b + 1) - mean * digamma(a + 1) - (1 - mean) * digamma(b + 1)
    return special.entr(mean) + special.entr(1 - mean) - expected


def term_after(pulls):
    heads = np.arange(pulls + 1)
    return stats.betabinom(pulls, 1, 1).pmf(heads) @ beta_term(1 + heads, 1 + pulls - heads)


class Bandit:
    """In NumPy, and no pytree."""

    def __init__(self, counts):
        self.counts = counts

    def condition(self, x, y):
        counts = self.counts.copy()
        np.add.at(counts, (x, y), 1)
        return type(self)(counts)

    def predict(self, x):
        return eu.Categorical(probs=self.counts[x] / self.counts[x].sum(1, keepdims=True))

    def uncertainty(self, x):
        a, b = self.counts[x].T
        total = special.entr(a / (a + b)) + special.entr(b / (a + b))
        return eu.Uncertainty(total, total - beta_term(a, b), beta_term(a, b))

    def value(self, candidates, targets):
        a, b = self.counts[candidates].T
        after = (a * beta_term(a + 1, b) + b * beta_term(a, b + 1)) / (a + b)
        value = (beta_term(a, b) - after)[:, None] * np.equal.outer(candidates, targets)
        gain = beta_term(a, b)[:, None] + 0 * value
        return eu.Value(gain, gain - value, value)


class Wrapped(NamedTuple):
    """Hides a built-in belief's fast paths."""

    inner: eu.Belief

    def condition(self, x, y):
        return Wrapped(self.inner.condition(x, y))

    def predict(self, x):
        return self.inner.predict(x)

    def uncertainty(self, x):
        return self.inner.uncertainty(x)

    def value(self, candidates, targets):
        return self.inner.value(candidates, targets)


@pytest.mark.slow
def test_a_bandit_in_numpy_matches_its_closed_form():
    belief = Bandit(np.ones((3, 2)))
    assert isinstance(belief, eu.Belief)
    split = eu.trichotomy(
        KEY, belief, [0, 1], eu.Draws([0], 4), eu.Probes([0, 1, 2], 2), replicates=128
    )
    assert (isinstance(split, eu.Trichotomy), split.probes.tolist()) == (True, [1, 1])
    right = np.array([term_after(n) for n in range(5)])
    assert (abs(split.same.epistemic[:, 0] - right) <= 4 * split.same.error[:, 0] + 1e-6).all()
    assert_allclose(split.sample_reducible, [right[0] - right[4], 0], 0, 2e-3)
    assert_allclose(split.mechanism_reducible, [0, right[0] - right[2]], 0, 2e-3)

    batch = eu.choose(KEY, belief, [2, 0], 0, 3, replicates=60)
    assert batch.indices.tolist() == [1, 1, 1]
    assert_allclose(batch.values, -np.diff(right[:4]), 0, 1e-3)

    options = {"repeats": False, "costs": [1, 9, 1], "pending": [2, 2], "replicates": 60}
    batch = eu.choose(KEY, belief, [2, 0, 1], [0, 1, 2], 2, **options)
    assert batch.indices.tolist() == [2, 1]
    batch = eu.choose(KEY, belief, [2, 0], 0, 1, pending=[0, 0], replicates=60)
    assert_allclose(batch.values, right[2] - right[3], 0, 1e-3)


@pytest.mark.slow
def test_a_compiled_simulation_agrees_with_exact_sums():
    exact = eu.FiniteModel(np.random.default_rng(3).dirichlet(np.full(3, 0.6), (4, 3)))
    arguments = [0, 1], eu.Draws([0, 2], 5, weights=[1, 3]), eu.Probes([0, 1, 2], 2)
    right, found = (eu.trichotomy(KEY, each, *arguments) for each in (exact, Wrapped(exact)))
    assert found.probes.tolist() == right.probes.tolist()
    for name in "same", "different", "both":
        ours = getattr(found, name)
        assert (abs(ours.epistemic - getattr(right, name).epistemic) <= 4 * ours.error + 1e-6).all()
    batch = jax.jit(eu.choose, static_argnums=4)(KEY, Wrapped(exact), jnp.arange(3), 0, 3)
    assert_allclose(batch.values, eu.choose(KEY, exact, range(3), 0, 3).values, 0, 0.01)


@pytest.mark.slow
def test_a_belief_that_grows_and_predicts_real_numbers():
    exact = eu.GPMixture([eu.kernels.Matern32()], 0.1, latent="function")
    right, found = (
        eu.choose(KEY, each, [0.0, 0.3, 2.0], [0.0, 2.5], 3, replicates=2)
        for each in (exact, Wrapped(exact))
    )
    assert_allclose(found, right, 1e-4)


class Mutating(Bandit):
    def condition(self, x, y):
        self.counts[x, y] += 1
        return self


class Transposed(Bandit):
    def value(self, candidates, targets):
        return super().value(targets, candidates)


@pytest.mark.parametrize(
    ("belief", "message"),
    [
        (Mutating(np.ones((2, 2))), "must return a new belief"),
        (Transposed(np.ones((2, 2))), r"value must return .* shape \(2, 1\)"),
        (eu.Normal(0, 1), "has no condition, predict"),
    ],
)
def test_a_faulty_belief_is_named(belief, message):
    with pytest.raises(ValueError, match=message):
        eu.choose(KEY, belief, [0, 1], [0], 1)
