import jax
import mpmath
import numpy as np
from numpy.testing import assert_allclose

from jaxeu.core.numerics import divergence, vector_log


def test_vector_log_is_right_to_a_few_roundings(x64):
    x = np.r_[np.geomspace(np.finfo(float).tiny, 1e308, 2000), np.linspace(0.5, 2, 2002)]
    value, slope = jax.jit(lambda x: jax.jvp(vector_log, (x,), (x,)))(x)
    assert_allclose(value, np.log(x), rtol=1e-15)
    assert_allclose(slope, 1)


def test_divergence_is_right_on_both_sides_of_its_switch_to_a_series(x64):
    p = 0.3 * np.exp(np.outer([-1, 1], np.geomspace(1e-12, 20, 200)).ravel())
    with mpmath.workdps(60):
        expected = [float(v * mpmath.log(v / 0.3) - v + 0.3) for v in map(mpmath.mpf, p)]
    assert_allclose(jax.jit(divergence)(p, 0.3, np.log(p / 0.3)), expected, rtol=1e-12)
