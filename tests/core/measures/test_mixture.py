"""A mixture's moments and quantiles; and laws that users write."""

from typing import NamedTuple

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import categorical_parts, normal_epistemic
from scipy import stats

import jaxeu as eu

pytestmark = pytest.mark.usefixtures("x64")


def test_normal_quantiles_invert_the_distribution_function():
    rng = np.random.default_rng(0)
    mean, std = rng.normal(size=(3, 200)) * 10, 10 ** rng.uniform(-4, 1, (3, 200))
    weights, levels = np.array([0.2, 0.5, 0.3]), np.array([1e-12, 0.025, 0.2, 0.6, 1 - 1e-9])
    law = eu.Mixture(eu.Normal(mean, std), weights)
    each = stats.norm(mean, std)
    for level, found in zip(levels, law.quantile(levels), strict=True):
        tail = each.cdf(found) if level < 0.5 else each.sf(found)
        assert_allclose(weights @ tail, min(level, 1 - level), 1e-7)
    assert_allclose(law.mean, weights @ mean)
    assert_allclose(law.variance, weights @ (std**2 + mean**2) - (weights @ mean) ** 2)
    assert law.quantile([0, 1])[:, 0].tolist() == [-np.inf, np.inf]


def test_a_quantile_has_the_right_gradient_and_lets_nan_through():
    def upper(std, level=0.975):
        return eu.Mixture(eu.Normal([1.0, 1.0], std)).quantile(level)

    assert jax.grad(upper)(2.0) == pytest.approx(stats.norm.ppf(0.975))
    assert np.isnan([jax.jit(upper)(-1.0), jax.jit(upper)(1.0, 1.5)]).all()
    with pytest.raises(ValueError, match="level must lie in"):
        upper(1.0, 97.5)


def test_classes_count_as_their_numbers():
    law = eu.Mixture(eu.Categorical(probs=[[0, 1, 0, 0], [0, 0.5, 0.5, 0]]))
    assert (law.mean, law.variance) == (1.25, 0.1875)
    assert law.quantile([0, 0.75, 0.76, 1]).tolist() == [1, 1, 2, 2]


@pytest.mark.parametrize(
    "call",
    [
        lambda: eu.Categorical(logits=[[[3]], [[-3]]]),
        lambda: eu.Categorical(probs=[[[0.95]], [[0.05]]]),
        lambda: eu.FiniteModel([[[0.95]], [[0.05]]]),
    ],
)
def test_a_binary_head_with_one_output_is_refused(call):
    with pytest.raises(ValueError, match="binary head"):
        call()


def test_the_advice_for_a_binary_head_gives_its_term():
    z = np.array([[[3.0]], [[-3.0]]])
    law = eu.Categorical(logits=np.concatenate([np.zeros_like(z), z], -1))
    assert eu.decompose(law).epistemic == pytest.approx(0.502, abs=1e-3)


class Counts:
    """In SciPy, and no pytree."""

    def __init__(self, rate, most=60):
        self.rate, self.batch_shape, self.most = np.array(rate), np.shape(rate), most

    def log_prob(self, outcome):
        return stats.poisson.logpmf(outcome, self.rate)

    def support(self):
        return np.arange(self.most), 1


class Bell(NamedTuple):
    centre: jax.Array

    @property
    def batch_shape(self):
        return self.centre.shape

    def log_prob(self, outcome):
        return jax.scipy.stats.norm.logpdf(outcome, self.centre, 0.5)

    def support(self):
        return np.linspace(-8, 8, 321, retstep=True)


def test_a_users_discrete_law_serves_everywhere():
    rates, weights = np.array([[1.0, 5.0], [3.0, 6.0], [9.0, 2.0]]), np.array([0.2, 0.5, 0.3])
    law, table = Counts(rates), stats.poisson.pmf(np.arange(60), rates[..., None])
    assert all(
        isinstance(each, eu.Law) for each in (law, eu.Normal(0, 1), eu.Categorical(probs=table))
    )
    right = categorical_parts(table, weights)
    assert_allclose(eu.decompose(law, weights), right)
    assert_allclose(eu.decompose(Counts(rates.T), weights, axis=-1), right)
    assert_allclose(eu.entropy(law), stats.poisson(rates).entropy())
    assert_allclose(eu.value(law, law), eu.value(*[eu.Categorical(probs=table)] * 2))
    mixture = eu.Mixture(law, weights)
    assert_allclose(mixture.mean, weights @ rates)
    assert_allclose(eu.entropy(mixture), right[0])
    chances = np.tensordot(weights, table, 1)[:, :4].T
    assert_allclose(eu.surprisal(mixture, np.arange(4)[:, None]), -np.log(chances))


def test_a_users_density_can_be_compiled():
    parts = jax.jit(eu.decompose)(Bell(np.array([-0.5, 1.0])))
    assert parts.aleatoric == pytest.approx(stats.norm(0, 0.5).entropy())
    assert parts.epistemic == pytest.approx(normal_epistemic([-0.5, 1], [0.5, 0.5], [1, 1]))


def test_a_support_that_misses_mass_is_refused():
    with pytest.raises(ValueError, match="make that wider"):
        eu.decompose(Counts([1.0, 50.0]))
