import jax
import numpy as np
import pytest
from jax.test_util import check_grads
from numpy.testing import assert_allclose, assert_array_equal
from oracles import normal_epistemic
from scipy import special, stats

import jaxeu as eu

WEIGHTS = np.array([0.2, 0.5, 0.3])


def members(seed, d=2, count=3):
    rng = np.random.default_rng(seed)
    roots = rng.normal(size=(count, d, d)) / d**0.5
    return rng.normal(size=(count, d)), roots @ roots.mT + 0.3 * np.eye(d)


def on_a_grid(mean, covariance, points=301):
    """Each member's masses on even nodes of the plane."""
    grid = np.stack(np.meshgrid(*[np.linspace(-12, 12, points)] * 2), -1).reshape(-1, 2)
    each = zip(mean, covariance, strict=True)
    return (
        np.array([stats.multivariate_normal(*a).pdf(grid) for a in each]) * (24 / (points - 1)) ** 2
    )


def along_a_line(d, places, stds, seed=0):
    """Members that differ in one direction only, which a random linear map then hides."""
    rng = np.random.default_rng(seed)
    mix = np.linalg.qr(rng.normal(size=(d, d)))[0] * rng.uniform(0.5, 2, d)
    scales = np.column_stack([stds, np.ones((len(stds), d - 1))])
    return eu.MultivariateNormal(np.outer(places, mix[:, 0]), mix * scales[:, None] ** 2 @ mix.T)


def test_the_joint_term_in_the_plane():
    mean, covariance = map(np.array, zip(*map(members, range(5)), strict=True))
    tables = map(on_a_grid, mean, covariance)
    right = [WEIGHTS @ special.rel_entr(a, WEIGHTS @ a + 1e-300).sum(1) for a in tables]
    found = eu.decompose(eu.MultivariateNormal(mean, covariance), WEIGHTS, axis=-2)
    assert_allclose(found.epistemic, right, atol=5e-4)


@pytest.mark.parametrize("d", [3, 30])
def test_the_joint_term_in_many_dimensions(d):
    places, stds = [0, 1, 3], [1, 0.3, 2]
    found = eu.decompose(along_a_line(d, places, stds), WEIGHTS).epistemic
    assert found == pytest.approx(normal_epistemic(places, stds, WEIGHTS), abs=3e-3)


def test_it_is_at_most_the_weights_entropy_and_never_negative():
    apart = eu.MultivariateNormal([[0] * 4, [50] * 4], np.eye(4))
    assert np.log(2) - 1e-6 < eu.decompose(apart).epistemic <= np.float32(np.log(2))
    assert eu.decompose(apart.marginals).epistemic.sum() == pytest.approx(4 * np.log(2))
    assert eu.decompose(apart, [1, 0]).epistemic == pytest.approx(0, abs=1e-30)
    assert 0 <= eu.decompose(eu.MultivariateNormal(np.ones((2, 4)), np.eye(4))).epistemic < 1e-14


def test_small_terms_keep_their_digits_in_float32():
    shifted, wider = along_a_line(4, [0, 1e-4], [1, 1]), along_a_line(4, [0, 0], [1, 1.001])
    assert eu.decompose(shifted).epistemic == pytest.approx(1e-8 / 8, 1e-3)
    assert eu.decompose(wider).epistemic == pytest.approx(1e-6 / 4, 2e-2)


def test_one_dimension_takes_the_exact_rule():
    mean, std = np.array([[0.0, 1], [3, 2]]), np.array([[1.0, 2], [0.5, 1]])
    law = eu.MultivariateNormal(mean[..., None], std[..., None, None] ** 2)
    scalar = eu.Normal(mean, std)
    assert_array_equal(eu.decompose(law), eu.decompose(scalar))
    assert_array_equal(eu.value(law, law), eu.value(scalar, scalar))


def test_densities_entropies_and_moments(x64):
    (mean, covariance), points = members(0, 4), np.random.default_rng(1).normal(size=(5, 4))
    law = eu.MultivariateNormal(mean, covariance)
    each = [*map(stats.multivariate_normal, mean, covariance)]
    densities, mixture = np.transpose([a.pdf(points) for a in each]), eu.Mixture(law, WEIGHTS)
    assert_allclose(eu.entropy(law), [a.entropy() for a in each])
    assert_allclose(eu.decompose(mixture).aleatoric, WEIGHTS @ eu.entropy(law))
    assert_allclose(eu.surprisal(law, points[:, None]), -np.log(densities))
    assert_allclose(eu.surprisal(mixture, points), -np.log(densities @ WEIGHTS))
    variances = covariance.diagonal(0, 1, 2)
    assert_allclose(mixture.mean, WEIGHTS @ mean)
    assert_allclose(mixture.variance, WEIGHTS @ (variances + mean**2) - (WEIGHTS @ mean) ** 2)
    assert_allclose(WEIGHTS @ stats.norm.cdf(mixture.quantile(0.9), mean, variances**0.5), 0.9)


def test_value():
    (a, b), (ours, theirs) = (members(0), members(1)), (on_a_grid(*members(s), 49) for s in (0, 1))
    apart = np.outer(WEIGHTS @ ours, WEIGHTS @ theirs) + 1e-300
    laws = (eu.MultivariateNormal(m[:, None], c[:, None]) for m, c in (a, b))
    found = eu.value(*laws, WEIGHTS).value
    assert found == pytest.approx(special.rel_entr(ours.T * WEIGHTS @ theirs, apart).sum(), 0.02)


@pytest.mark.slow
def test_gradients_and_vmap(x64):
    @jax.jit
    def split(mean, root, weights):
        return eu.decompose(eu.MultivariateNormal(mean, root @ root.mT), weights)

    mean, root = members(0)
    check_grads(split, (mean, root, WEIGHTS), 1)
    lanes = jax.vmap(split, (None, 0, None))(mean, np.stack([2 * root, root]), WEIGHTS)
    assert_allclose(np.array(lanes)[:, 1], split(mean, root, WEIGHTS))
