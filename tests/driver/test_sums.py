import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxeu.driver.sums import Sum

pytestmark = pytest.mark.usefixtures("optimised")


@jax.jit
def pairwise(values):
    return Sum.of(values).over_first_axis()


@jax.jit
def in_turn(values):
    return jax.lax.scan(lambda s, x: (s.plus(Sum.of(x)), None), Sum.of(values[0]), values[1:])[0]


@pytest.mark.parametrize("add", [pairwise, in_turn])
def test_float32_terms_sum_far_beyond_float32s_accuracy(add):
    values = (1 + np.random.default_rng(0).normal(size=2**16) * 1e-3).astype(np.float32)
    total = add(values)
    assert total.high.dtype == np.float32
    assert total.on_host() == pytest.approx(math.fsum(values.tolist()), rel=1e-12)


@pytest.mark.parametrize("add", [pairwise, in_turn])
def test_integers_beyond_float32_are_summed_exactly(add):
    values = np.random.default_rng(0).integers(-(2**31), 2**31, 64, np.int32)
    assert add(values).on_host() == values.sum(dtype=np.int64)


@pytest.mark.parametrize("odd", [np.inf, -np.inf, np.nan])
def test_what_is_not_finite_stays_what_it_is(odd):
    np.testing.assert_equal(pairwise(jnp.array([1.0, odd, 2.0, 3.0])).on_host(), odd)
