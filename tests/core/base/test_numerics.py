import jax
import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxeu.core.base.numerics import divergence, vector_log

pytestmark = pytest.mark.usefixtures("optimised")


def test_vector_log_is_right_to_a_few_roundings(x64):
    x = np.r_[np.geomspace(np.finfo(float).tiny, 1e308, 2000), np.linspace(0.5, 2, 2002)]
    value, slope = jax.jit(lambda x: jax.jvp(vector_log, (x,), (x,)))(x)
    assert_allclose(value, np.log(x), rtol=1e-15)
    assert_allclose(slope, 1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("m", [0.3, 0.5, 0.72, 0.999, 1e-12])
def test_divergence_and_its_slopes_are_right_near_and_far(x64, dtype, m):
    eps, m = np.finfo(dtype).eps, dtype(m)
    gaps = np.r_[np.geomspace(10 * eps, 20, 100), np.linspace(0.2, 2, 100)]
    p = dtype(m * np.exp(np.r_[-gaps, gaps]))
    with mpmath.workdps(60):
        ratios = [mpmath.mpf(float(each)) / float(m) for each in p]
        exact = [[m.item() * (r * mpmath.log(r) - r + 1), mpmath.log(r), 1 - r] for r in ratios]
    value, slopes = jax.vmap(jax.value_and_grad(divergence, (0, 1)), (0, None))(p, m)
    assert_allclose(np.c_[value, *slopes], np.array(exact, float), rtol=100 * eps)


def test_divergence_at_zero_and_at_nan():
    p, m = np.float32([[0, 0, 0.5, np.nan, 0.5], [0, 0.25, 0.5, 0.5, np.nan]])
    assert_allclose(jax.jit(divergence)(p, m), [0, 0.25, 0, np.nan, np.nan], rtol=1e-6)
