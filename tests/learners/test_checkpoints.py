import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxeu.learners.checkpoints import with_checkpoints


def squares(marks, costly):
    return with_checkpoints(
        lambda i, total: total + i * i, jnp.int32(0), marks, jnp.negative, costly
    )


@pytest.mark.parametrize("costly", [False, True])
@pytest.mark.parametrize("marks", [[0], [7], [0, 3, 4], [4, 8, 12], [6, 9, 21]])
def test_records_fall_at_the_marks_whether_or_not_they_are_traced(marks, costly):
    right = [-sum(i * i for i in range(mark)) for mark in marks]
    for last, history in (
        squares(marks, costly),
        jax.jit(squares, static_argnums=1)(np.array(marks), costly),
    ):
        assert (history.tolist(), last) == (right, -right[-1])


def test_known_marks_leave_no_loop_open():
    assert "while" not in str(jax.make_jaxpr(lambda: squares([10, 17, 300], True))())
