import jax
import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import finite_differences, normal_epistemic
from scipy.stats import norm

import jaxeu as eu
from jaxeu.core.base import block_size
from jaxeu.core.measures.even_nodes import information_of_two
from jaxeu.core.measures.quadrature import BLOCK

pytestmark = pytest.mark.usefixtures("x64", "either_path")

CASES = 300  # one batch size, so that tests share a compiled program
PRECISIONS = [(np.float64, 1e-14), (np.float32, 1e-7)]


def one(mean, std, weights):
    return eu.decompose(eu.Normal(mean, std), weights).epistemic


each = jax.jit(jax.vmap(one))


def expected(*mixtures):
    return np.array([normal_epistemic(*mixture) for mixture in zip(*mixtures, strict=True)])


def mixtures(seed, members, ratio, distance, cases=CASES):
    """Stds that differ by up to ``ratio``, and means up to ``distance`` of the widest apart."""
    rng = np.random.default_rng(seed)
    shape = (cases, members)
    powers = rng.uniform(size=shape) * rng.uniform(size=(cases, 1))
    powers[::10, :2] = 0, 1
    std = ratio**powers * 10 ** rng.uniform(-3, 1, (cases, 1))
    spread = std.max(1, keepdims=True) * distance * 10 ** rng.uniform(-4, 0, (cases, 1))
    return spread * rng.uniform(size=shape), std, rng.dirichlet(np.full(members, 0.7), cases)


@pytest.mark.parametrize(("ratio", "distance"), [(1, 12), (2, 5), (30, 10), (1e5, 3), (1e5, 1e3)])
@pytest.mark.parametrize("members", [2, 5])
def test_random_mixtures_are_right_to_1e_8(members, ratio, distance):
    cases = mixtures(0, members, ratio, distance)
    assert_allclose(each(*cases), expected(*cases), rtol=0, atol=1e-8)


def test_equal_spreads_at_every_distance():
    mean = np.linspace(0, 16, CASES)[:, None] * [0, 1]
    cases = mean, np.ones_like(mean), np.ones_like(mean)
    assert_allclose(each(*cases), expected(*cases), rtol=0, atol=1e-8)


@pytest.mark.parametrize(("ratio", "distance"), [(1.5, 3), (1e5, 1e3)])
def test_many_members(ratio, distance):
    cases = mixtures(1, 50, ratio, distance, cases=4)
    assert_allclose(each(*cases), expected(*cases), rtol=0, atol=1e-8)


def test_a_thousand_members_that_never_overlap():
    std = 10 ** np.random.default_rng(2).uniform(-5, 0, 1000)
    assert_allclose(one(1e3 * np.arange(1000), std, None), np.log(1000), rtol=0, atol=1e-8)


def test_more_mixtures_than_one_block():
    cases = mixtures(3, 2, 100, 10, cases=31)
    order = np.random.default_rng(3).integers(31, size=block_size.entries(BLOCK) + 5)
    assert_allclose(each(*(a[order] for a in cases)), expected(*cases)[order], rtol=0, atol=1e-8)


def test_float32_resolves_narrow_members_far_from_the_origin():
    mean, std, weights = mixtures(4, 2, 1e5, 1e3)
    cases = [a.astype(np.float32) for a in (mean + 1e3 * std[:, :1], std, weights)]
    result = each(*cases)
    assert result.dtype == np.float32
    assert_allclose(result, expected(*cases), rtol=0, atol=2e-6)


@pytest.mark.parametrize(("dtype", "least"), PRECISIONS)
def test_small_disagreements_keep_their_digits(dtype, least):
    rng = np.random.default_rng(5)
    size, angle = np.geomspace(least, 100 * least, CASES), rng.uniform(0, 2 * np.pi, CASES)
    weights = rng.dirichlet([3, 3], CASES)
    gap = np.sqrt(size / weights.prod(1))[:, None] * [0, 1]
    scale = 10 ** rng.uniform(-2, 2, (CASES, 1))
    mean = (scale * (3 + 2**0.5 * gap * np.cos(angle)[:, None])).astype(dtype)
    std = (scale * np.exp(gap * np.sin(angle)[:, None])).astype(dtype)
    # To second order, the information is half the Fisher variance of the members' parameters.
    m, s = mean.astype(float).T, std.astype(float).T
    fisher = (m[1] - m[0]) ** 2 / (s[0] * s[1]) + 2 * np.log(s[1] / s[0]) ** 2
    closed_form = weights.prod(1) * fisher / 2
    # The next order is relatively as large as the gap, which float32's cases would notice.
    exact = closed_form if dtype == np.float64 else expected(mean, std, weights)
    assert_allclose(each(mean, std, weights.astype(dtype)), exact, rtol=3e-3)


@pytest.mark.parametrize(("dtype", "least"), PRECISIONS)
@pytest.mark.parametrize(("mean", "std"), [(1.2, 47.0), (9.0, 0.5)])
def test_a_rare_member_keeps_its_digits(dtype, least, mean, std):
    rare = least / 10

    def integrand(y):
        usual, odd = (1 - mpmath.mpf(rare)) * mpmath.npdf(y), rare * mpmath.npdf(y, mean, std)
        return -usual * mpmath.log1p(odd / usual) - odd * mpmath.log1p(usual / odd)

    edges = np.union1d(np.linspace(-12, 12, 9), mean + std * np.linspace(-9, 9, 7))
    with mpmath.workdps(25):
        prior = -rare * mpmath.log(rare) - (1 - mpmath.mpf(rare)) * mpmath.log1p(-rare)
        exact = float(prior + mpmath.quad(integrand, edges.tolist(), method="gauss-legendre"))
    cases = (np.tile(dtype(row), (CASES, 1)) for row in ([0, mean], [1, std], [1 - rare, rare]))
    assert_allclose(each(*cases), exact, rtol=3e-3)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_members_that_agree_to_rounding_never_go_negative(dtype):
    eps = np.finfo(dtype).eps
    mean, std, weights = 1 + eps * np.random.default_rng(6).integers(-2, 3, (3, CASES, 2))
    result = np.asarray(each(mean.astype(dtype), std.astype(dtype), weights.astype(dtype)))
    assert np.all((result >= 0) & (result < 100 * eps**2))


def test_a_member_of_weight_zero_counts_for_nothing():
    mean, std, weights = mixtures(7, 5, 1e3, 30)
    weights[:, [0, 3]] = 0
    kept = (a[:, [1, 2, 4]] for a in (mean, std, weights))
    assert_allclose(each(mean, std, weights), expected(*kept), rtol=0, atol=1e-8)


def test_one_bad_mixture_spoils_no_other():
    mean, std, weights = mixtures(8, 2, 30, 10)
    exact = expected(mean, std, weights)
    mean[0, 0], mean[1, 1], std[2, 0], std[3, 1], weights[4, 0] = np.nan, np.inf, 0, -1, -1
    exact[:5] = np.nan
    assert_allclose(each(mean, std, weights), exact, rtol=0, atol=1e-8)


@pytest.mark.parametrize(("points", "reach"), [(4001, 9), (21, 3)])
def test_grid_sums_over_the_stated_nodes(points, reach):
    mean, std, weights = np.array([[-1.0, 0.7, 2.0], [1.0, 0.2, 1.5], [0.2, 0.5, 0.3]])
    y, step = np.linspace(min(mean - reach * std), max(mean + reach * std), points, retstep=True)
    log_density = norm.logpdf(y[:, None], mean, std)
    joint = weights * np.exp(log_density)
    exact = step * np.sum(joint * (log_density - np.log(joint.sum(1, keepdims=True))))
    parts = eu.decompose(eu.Normal(mean, std), weights, quadrature=eu.Grid(points, reach))
    assert_allclose(parts.epistemic, exact, rtol=1e-12)


def test_gradients_match_finite_differences_under_vmap():
    points = np.array(
        [
            [[0.0, 0.3, -0.2], [1.0, 1.1, 0.9], [1, 2, 3]],  # even nodes
            [[-2.0, 0.5, 4.0], [0.05, 1.5, 0.8], [2, 5, 3]],  # panels
            [[0.0, 0.0, 500.0], [1.0, 1.0, 2.0], [1, 1, 1]],  # twins, and a gap
        ]
    )
    value, gradient = jax.jit(jax.vmap(jax.value_and_grad(lambda point: one(*point))))(points)
    assert_allclose(value, expected(*points.swapaxes(0, 1)), atol=1e-8)
    numeric = [
        finite_differences(lambda point: normal_epistemic(*point), point) for point in points
    ]
    assert_allclose(gradient, numeric, atol=1e-7)


def test_nested_vmap_with_shared_arguments():
    mean, std, weights = mixtures(9, 2, 30, 10, cases=3)
    nested = jax.vmap(jax.vmap(one, (0, None, None)), (None, 0, None))
    exact = [[normal_epistemic(m, s, weights[0]) for m in mean] for s in std[:2]]
    assert_allclose(jax.jit(nested)(mean, std[:2], weights[0]), exact, rtol=0, atol=1e-8)


@pytest.mark.parametrize(("ratio", "apart"), [(1.3, 1), (2, 12), (1e5, 1e3)])
def test_an_accelerators_rule_for_two_members_matches_numpy(ratio, apart):
    arrays = mixtures(5, 2, ratio, apart, cases=40)
    rule = jax.jit(information_of_two)
    assert_allclose(rule(*(a.T for a in arrays)), expected(*arrays), 0, 3e-10)
    narrow = [np.float32(a) for a in arrays]
    assert_allclose(rule(*(a.T for a in narrow)), expected(*map(np.float64, narrow)), 0, 4e-7)


@pytest.mark.parametrize(("dtype", "gap"), [(np.float64, 3e-7), (np.float32, 1e-3)])
def test_that_rule_resolves_small_disagreements_and_keeps_nan(dtype, gap):
    mean, ones = dtype([[0, 0, 0], [gap, np.nan, np.inf]]), np.ones((2, 3), dtype)
    assert_allclose(information_of_two(mean, ones, ones / 2), [gap**2 / 8, np.nan, np.nan], 3e-3)
