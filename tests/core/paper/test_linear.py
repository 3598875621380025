import jax
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose
from oracles import finite_differences

import jaxeu as eu

pytestmark = pytest.mark.usefixtures("x64")


def problem(rows, columns, rank=None):
    random = np.random.default_rng(rows)
    x = random.normal(size=(rows, columns))
    if rank:
        x = x[:, :rank] @ random.normal(size=(rank, columns)) / 2
    return x, random.normal(size=rows), random.normal(size=(2, 3, columns))


SHAPES = pytest.mark.parametrize("shape", [(4, 7), (7, 4), (6, 5, 2)])


@SHAPES
def test_descent_jumps_to_where_its_steps_lead(shape):
    x, y, start = problem(*shape)
    expected = start
    for _ in range(200):
        expected = expected - 0.2 * (expected @ x.T - y) @ x / len(y)
    assert_allclose(eu.gradient_descent(x, y, start, 0.2, 200), expected, atol=1e-11)
    assert_allclose(eu.gradient_descent(x, y, start, 0.2, 200, literal=True), expected, atol=1e-11)
    assert_allclose(eu.gradient_descent(x, y, start, 0.2, 0), start)


@SHAPES
def test_flow_is_the_matrix_exponential_and_the_limit_of_small_steps(shape):
    x, y, start = problem(*shape)
    generator = np.vstack([np.c_[-x.T @ x, x.T @ y] / len(y), np.zeros(x.shape[1] + 1)])
    flow = scipy.linalg.expm(1.5 * generator)
    expected = start @ flow[:-1, :-1].T + flow[:-1, -1]
    assert_allclose(eu.gradient_flow(x, y, start, 1.5), expected, atol=1e-11)
    assert_allclose(eu.gradient_descent(x, y, start, 1.5e-8, 10**8), expected, atol=1e-6)


@SHAPES
def test_theorem_6_the_limit_keeps_what_the_inputs_cannot_see(shape):
    x, y, start = problem(*shape)
    inverse = np.linalg.pinv(x, rtol=1e-10)
    expected = inverse @ y + start @ (np.eye(x.shape[1]) - inverse @ x)
    assert_allclose(eu.gradient_flow(x, y, start, np.inf), expected, atol=1e-11)


@pytest.mark.parametrize("x", [problem(3, 4)[0], np.eye(3, 4), problem(3, 4, 1)[0]])
def test_gradients_hold_where_singular_values_repeat_or_vanish(x):
    _, y, start = problem(3, 4)

    def loss(x):
        return (eu.gradient_descent(x, y, start, 0.3, 7) ** 2).sum()

    assert_allclose(jax.grad(loss)(x), finite_differences(loss, x), rtol=1e-6, atol=1e-6)


def test_a_tall_float32_design_still_learns_its_weak_direction():
    x = (np.random.default_rng(0).normal(size=(100_000, 2)) * [1, 0.003]).astype(np.float32)
    weights = eu.gradient_flow(x, x.sum(1), np.zeros(2, np.float32), np.inf)
    assert_allclose(weights, 1, atol=1e-2)
