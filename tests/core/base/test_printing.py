"""Results print as a few labelled lines."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxeu.core.base.printing import summary


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (np.float32(1 / 3), "0.3333"),
        (np.array([[1, 2], [3, 4]]), "[[1, 2], [3, 4]]"),
        (np.array([True, False]), "[True, False]"),
        (1e7 + np.array([0.25, 0.5]), "[10000000.25, 10000000.5]"),
        (np.arange(100), "from 0 to 99, shape (100,)"),
        (np.r_[0:9, np.inf, np.nan], "mean 4, from 0 to 8, 1 infinite, 1 NaN, shape (11,)"),
        (np.full(7, np.inf), "7 infinite, shape (7,)"),
        (np.zeros((0, 2)), "empty, shape (0, 2)"),
        (np.array([0.5, 1], jnp.bfloat16), "[0.5, 1]"),
        (jax.ShapeDtypeStruct((3, 2), np.float32), "float32[3, 2]"),
        ((0.5, None), "(0.5, None)"),
    ],
)
def test_a_value_takes_one_line(value, text):
    assert summary(value) == text
