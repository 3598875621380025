import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import finite_differences

from jaxeu.core.base.cholesky import whiten
from jaxeu.core.base.small_factors import by_tiles
from jaxeu.core.beliefs.gp.kernel_stack import KernelStack
from jaxeu.core.paper.fused_gram import whiten_inputs
from jaxeu.kernels import Matern32, SquaredExponential

pytestmark = pytest.mark.usefixtures("x64", "either_path")


def systems(batch, n, k):
    rng = np.random.default_rng(n)
    x = rng.uniform(-3, 3, (*batch, n, 1))
    grams = np.exp(-((x - x.swapaxes(-1, -2)) ** 2) / 2) + 0.04 * np.eye(n)
    return grams, rng.normal(size=(*batch, n, k))


def check(result, grams, columns, tolerance=1e-11):
    factor = np.linalg.cholesky(grams)
    assert_allclose(result[0], factor, rtol=0, atol=tolerance)
    assert_allclose(result[1], np.linalg.solve(factor, columns), rtol=0, atol=50 * tolerance)


@pytest.mark.parametrize(("n", "k"), [(1, 1), (5, 0), (8, 2), (9, 3), (23, 1), (48, 2), (130, 7)])
def test_batched_elimination_matches_numpy(n, k):
    grams, columns = systems([33], n, k)
    check(jax.jit(jax.vmap(whiten))(grams, columns), grams, columns)


def test_batched_elimination_in_float32():
    grams, columns = (a.astype(np.float32) for a in systems([33], 13, 2))
    result = jax.jit(jax.vmap(whiten))(grams, columns)
    assert result[0].dtype == result[1].dtype == np.float32
    check(result, grams.astype(float), columns, tolerance=1e-5)


def test_batched_elimination_spoils_only_the_matrix_that_is_not_positive_definite():
    grams, columns = systems([33], 9, 3)
    grams[0, 8, 8] = -1
    factor, solved = map(np.asarray, jax.jit(jax.vmap(whiten))(grams, columns))
    assert np.isnan(factor[0, 8, 8])
    assert np.isnan(solved[0, 8]).all()
    check((factor[1:], solved[1:]), grams[1:], columns[1:])


@pytest.mark.parametrize(("batch", "n"), [((2, 3), 3), ((32, 2), 3), ((2, 32), 3), ((32, 1), 49)])
def test_nested_vmap_with_shared_columns(batch, n):
    grams, columns = systems(batch, n, 2)
    nested = jax.vmap(jax.vmap(whiten), (0, None))
    check(jax.jit(nested)(grams, columns[0]), grams, columns[:1])


@pytest.mark.parametrize("batch", [3, 33])
def test_whitening_inputs_matches_numpy_with_a_kernel_for_each(batch):
    rng = np.random.default_rng(0)
    x, columns = rng.normal(size=(2, batch, 7, 2))
    lengths, noises = rng.uniform(0.5, 2, (2, batch))

    def one(length, noise, x, columns):
        return whiten_inputs(KernelStack([SquaredExponential(length)]), noise, x, columns)

    squares = ((x[:, None] - x[:, :, None]) ** 2).sum(-1) / lengths[:, None, None] ** 2
    grams = np.exp(-squares / 2) + noises[:, None, None] * np.eye(7)
    right = np.linalg.solve(np.linalg.cholesky(grams), columns)
    assert_allclose(jax.jit(jax.vmap(one))(lengths, noises, x, columns), right, 0, 1e-10)

    data = jax.device_put((x, columns))
    score = jax.jit(lambda point: jax.vmap(one, (None, None, 0, 0))(*point, *data).sum())
    point = np.array([1.3, 0.2])
    assert_allclose(jax.jit(jax.grad(score))(point), finite_differences(score, point), rtol=1e-6)


def test_whitening_inputs_with_another_kernel():
    x, columns = np.random.default_rng(0).normal(size=(2, 5, 7, 1))
    each = jax.vmap(lambda *a: whiten_inputs(KernelStack([Matern32()]), np.float64(0.1), *a))
    gaps = 3**0.5 * abs(x - x.swapaxes(1, 2))
    factors = np.linalg.cholesky((1 + gaps) * np.exp(-gaps) + 0.1 * np.eye(7))
    assert_allclose(jax.jit(each)(x, columns), np.linalg.solve(factors, columns), 0, 1e-12)


@pytest.mark.parametrize(("n", "k"), [(1, 1), (12, 2), pytest.param(32, 2, marks=pytest.mark.slow)])
def test_a_gpus_tiles_match_numpy(n, k):
    grams, columns = systems([33], n, k)
    right = np.linalg.solve(np.linalg.cholesky(grams), columns)
    grams[0, -1, -1] = -1

    @jax.jit
    def tiled(grams, columns):
        return by_tiles(lambda rows, rest: grams.transpose(1, 2, 0)[rows, rest], columns)

    found = np.asarray(tiled(grams, columns))
    assert_allclose(found[1:], right[1:], 0, 1e-10)
    assert np.isnan(found[0, -1]).all()


def test_gradients_match_finite_differences():
    point = np.hstack(systems([], 4, 2))

    def score(factor, solved):
        return (factor**3).sum() + (solved**3).sum()

    def plain(point):
        factor = np.linalg.cholesky(point[:, :4] + point[:, :4].T)
        return score(factor, np.linalg.solve(factor, point[:, 4:]))

    gradient = jax.jit(jax.grad(lambda p: score(*whiten(p[:, :4] + p[:, :4].T, p[:, 4:]))))(point)
    assert_allclose(gradient, finite_differences(plain, point), rtol=1e-6, atol=1e-6)
