import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose
from oracles import categorical_parts

import jaxeu as eu

RANDOM = np.random.default_rng(0)
TABLE, PRIOR = RANDOM.dirichlet(np.ones(4), (5, 3)), RANDOM.dirichlet(np.ones(5))
X, Y = RANDOM.integers(3, size=9), RANDOM.integers(4, size=9)


def posterior(n):
    weights = PRIOR * TABLE[:, X[:n], Y[:n]].prod(1)
    return weights / weights.sum()


def test_bayes_rule(x64):
    belief = eu.FiniteModel(TABLE, PRIOR).condition(X[:4], Y[:4]).condition(X[4:], Y[4:])
    assert_allclose(belief.weights, posterior(9))
    assert_allclose(belief.uncertainty([2, 0]), categorical_parts(TABLE[:, [2, 0]], posterior(9)))


def test_learning_curve_conditions_on_each_prefix(x64):
    curve = eu.FiniteModel(TABLE, PRIOR).learning_curve(X, Y, [0, 1, 2], [9, 0, 3])
    assert_allclose(curve, np.stack([categorical_parts(TABLE, posterior(n)) for n in (9, 0, 3)], 1))


def test_a_belief_is_the_carry_of_a_scan_and_masked_rows_may_hold_anything(x64):
    def step(belief, row):
        return belief.condition(*(each[None] for each in row)), None

    rows = jnp.append(X[:3], 99), jnp.append(Y[:3], -1), jnp.arange(4) < 3
    assert_allclose(jax.lax.scan(step, eu.FiniteModel(TABLE, PRIOR), rows)[0].weights, posterior(3))


def test_a_hypothesis_comes_back_from_below_the_smallest_float():
    coins, inputs = eu.FiniteModel([[[0.9, 0.1]], [[0.1, 0.9]]]), np.zeros(200, int)
    belief = coins.condition(inputs, inputs)
    assert belief.weights[1] == 0
    assert_allclose(belief.condition(inputs, inputs + 1).weights, 0.5, atol=1e-3)
