import jax
import numpy as np
import pytest

from jaxeu.core.base.threefry import fold_in, unrolled


@jax.jit
def draws(key):
    first, second = jax.random.split(jax.random.fold_in(key, 2**32 - 1))
    widths = [jax.random.bits(first, (3, 5), dtype) for dtype in (np.uint8, np.uint32, np.uint64)]
    return *widths, jax.random.uniform(second, (7, 1)), jax.random.normal(second, (33,))


@pytest.mark.parametrize("generator", ["threefry2x32", "rbg"])
def test_the_draws_are_jaxs_own_bit_for_bit(generator, x64):
    for seed in 0, 2**40 + 7:
        key = jax.random.key(seed, impl=generator)
        jax.tree.map(np.testing.assert_array_equal, draws(unrolled(key)), draws(key))
        assert fold_in(key, 9) == jax.random.fold_in(key, 9)


def test_jaxs_older_way_of_counting_keeps_its_draws():
    with jax.threefry_partitionable(False):
        key = jax.random.key(1)
        assert (jax.random.bits(unrolled(key), (4,)) == jax.random.bits(key, (4,))).all()
