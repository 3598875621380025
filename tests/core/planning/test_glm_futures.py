"""What a GLM expects of labels, against dense sums over their outcomes."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxeu as eu

KEY = jax.random.key(0)
WEIGHTS = np.linspace(-6, 6, 601)
PRIOR = special.softmax(-(WEIGHTS**2) / 2)


def terms_after(likelihood, x, counts):
    """The expected term at ``x`` after so many labels there, which tell only their sum."""
    chance, rate = special.expit(x * WEIGHTS), np.exp(x * WEIGHTS)

    def sums(n):
        if likelihood == "bernoulli":
            return stats.binom.pmf(np.arange(n + 1)[:, None], n, chance)
        return stats.poisson.pmf(np.arange(120 * n + 1)[:, None], n * rate)

    def term(n):
        joint = sums(n) * PRIOR
        both = special.entr(joint @ label.T).sum() - special.entr(joint.sum(1)).sum()
        return both - special.entr(label).sum(0) @ PRIOR

    label = sums(1)
    return np.array([term(n) for n in counts])


@pytest.mark.parametrize(
    ("likelihood", "x"),
    [("bernoulli", 10.0), ("bernoulli", 2.0), ("poisson", 1.0)],
)
def test_each_value_is_the_expected_fall(likelihood, x):
    belief, exact = eu.GLM(likelihood, 1.0), terms_after(likelihood, x, range(11))
    values = eu.choose(KEY, belief, [[x]], [[x]], 10).values
    assert_allclose(values, -np.diff(exact), atol=0.015 * exact[0])
    assert values.sum() < exact[0]


@pytest.mark.slow
def test_pending_labels_are_earlier_picks():
    belief, x = eu.GLM("bernoulli", 1.0), np.array([[3.0]])
    values = eu.choose(KEY, belief, x, x, 8, pending=x.repeat(2, 0)).values
    assert_allclose(values, -np.diff(terms_after("bernoulli", 3.0, range(2, 11))), rtol=0.15)


@pytest.mark.parametrize("x", [10.0, 2.0])
@pytest.mark.slow
def test_a_probe_is_worth_one_identical_draw(x):
    belief, at = eu.GLM("bernoulli", 1.0), [[x]]
    split = eu.trichotomy(KEY, belief, at, eu.Draws(at, 30), eu.Probes(at, 1))
    assert_allclose(split.exchange_rate, 1, 1e-3)
    exact = terms_after("bernoulli", x, split.same.budgets.tolist())
    assert_allclose(split.same.epistemic[:, 0], exact, atol=0.02 * exact[0])
    assert_allclose(split.different.epistemic[:, 0], exact[:2], atol=0.005 * exact[0])


@pytest.mark.slow
def test_a_worthless_probe_after_a_strong_one_does_not_raise_the_term():
    x = 10 * np.eye(2)
    ways = eu.Draws(x, 0), eu.Probes(x, 2)
    split = eu.trichotomy(KEY, eu.GLM("bernoulli", 1.0), x[:1], *ways, replicates=8)
    _, first, second = split.different.epistemic[:, 0]
    assert split.probes.tolist() == [0, 1]
    assert second == first
