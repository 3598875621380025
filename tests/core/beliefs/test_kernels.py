import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import squared_exponential
from tinygp import kernels as tiny
from tinygp import transforms

from jaxeu import kernels
from jaxeu.core.beliefs.gp.kernel_stack import KernelStack

pytestmark = pytest.mark.usefixtures("x64")

X = np.random.default_rng(0).normal(size=(6, 2))
SCALES = np.array([0.7, 2.0])
L2 = tiny.L2Distance()


def matrix(kernel, x=X):
    return jax.jit(lambda: jax.vmap(lambda a: jax.vmap(lambda b: kernel(a, b))(x))(x))()


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (kernels.SquaredExponential, tiny.ExpSquared()),
        (kernels.Matern32, tiny.Matern32(distance=L2)),
        (kernels.Matern52, tiny.Matern52(distance=L2)),
        (kernels.Linear, tiny.DotProduct()),
    ],
)
def test_a_lengthscale_for_each_input_matches_tinygp(ours, theirs):
    expected = 1.5 * matrix(transforms.Linear(1 / SCALES, theirs).evaluate)
    assert_allclose(matrix(ours(SCALES, 1.5)), expected, rtol=1e-12)


def test_periodic_is_a_product_over_inputs():
    first, second = (
        matrix(tiny.ExpSineSquared(period, gamma=2 / scale**2).evaluate, column)
        for period, scale, column in zip([1.3, 0.4], SCALES, X.T, strict=True)
    )
    assert_allclose(matrix(kernels.Periodic(SCALES, 1.5, [1.3, 0.4])), 1.5 * first * second, 1e-12)


def test_sums_and_products_take_plain_functions_on_either_side():
    smooth = kernels.SquaredExponential(0.8)
    gram = np.array([[squared_exponential(0.8)(a, b) for b in X] for a in X])
    combined = (lambda a, b: a @ b) * smooth + smooth * smooth + (lambda a, b: 2.0)
    assert_allclose(matrix(combined), X @ X.T * gram + gram**2 + 2, rtol=1e-12)


def test_a_ramp_scales_by_the_distance_beyond_its_radius():
    amplitude = 1 + 0.25 * np.maximum(np.linalg.norm(X, axis=1) - 1, 0)
    scaled = kernels.Scaled(kernels.Linear(), kernels.Ramp(0.25, 1.0))
    assert_allclose(matrix(scaled), np.outer(amplitude, amplitude) * (X @ X.T), rtol=1e-12)


@pytest.mark.parametrize("family", [kernels.Matern32, kernels.Matern52])
def test_matern_is_flat_where_inputs_coincide(family):
    gradient = jax.jit(jax.grad(lambda p: family(p[0])(p[1:], X[0])))(np.r_[0.5, X[0]])
    assert_allclose(gradient, 0)


def test_a_kernel_keeps_its_own_copy_of_its_settings():
    scales = SCALES.copy()
    kernel = kernels.SquaredExponential(scales)
    scales[:] = -1
    assert_allclose(kernel.lengthscale, SCALES)


def test_a_stack_of_mixed_families_keeps_the_callers_order():
    mixed = [kernels.Linear(1, 2), jnp.dot, kernels.Linear([1, 1], 3), kernels.Linear(1, 4)]
    cross, diagonal = jax.jit(lambda s: (s.cross(X, X[:2]), s.diagonal(X)))(KernelStack(mixed))
    assert_allclose(cross, np.multiply.outer([2, 1, 3, 4], X @ X[:2].T))
    assert_allclose(diagonal, np.outer([2, 1, 3, 4], (X * X).sum(1)))


def test_one_family_is_traced_once_however_many_members_it_has():
    def operations(members):
        stack = KernelStack([kernels.Matern32(1 + i) for i in range(members)])
        return len(jax.make_jaxpr(lambda stack: stack.cross(X, X))(stack).eqns)

    assert operations(1000) == operations(2)
