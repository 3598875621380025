"""The least time that this machine could take, from its measured peak rates."""

import os
from functools import cache

import jax
import numpy as np
from timing import ALONE, seconds

# An exp or a log is a polynomial, which costs about this many operations.
ELEMENTARY = {np.float32: 20, np.float64: 36}


@cache
def operations_a_second(dtype):
    """In a large matrix product, by the faster of NumPy and JAX."""
    matrix = np.ones((3072, 3072), dtype)
    with jax.enable_x64(True):
        both = [matrix, jax.device_put(matrix)] * 4
        return 2 * len(matrix) ** 3 / min(seconds(lambda a=a: a @ a) for a in both)


@cache
def bytes_a_second():
    """In reading a matrix far larger than any cache, to multiply a vector."""
    matrix = np.ones((2**15, 2**12), np.float32)
    both = [matrix, jax.device_put(matrix)] * 4
    return matrix.nbytes / min(seconds(lambda a=a: a @ matrix[0]) for a in both)


def limit(dtype, operations, elementary=0, traffic=0):
    """Seconds for one unit of work, and the resource that sets them."""
    if ALONE in os.environ:
        return None
    peak, bandwidth = operations_a_second(dtype), bytes_a_second()
    return max(
        ((operations + elementary * ELEMENTARY[dtype]) / peak, f"{peak / 1e9:.0f} GFLOP/s"),
        (traffic / bandwidth, f"{bandwidth / 1e9:.0f} GB/s of memory"),
    )
