import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import finite_differences, normal_epistemic, shannon
from scipy.stats import norm

import jaxeu as eu

pytestmark = pytest.mark.usefixtures("x64")

JOINT = np.random.default_rng(0).dirichlet(np.ones(12), 5).reshape(5, 3, 4)
JOINT[0] = [[0.5, 0, 0, 0], [0, 0.25, 0.25, 0], [0, 0, 0, 0]]


def test_entropies():
    probs = [[0.5, 0.25, 0.25, 0], [0, 1, 0, 0]]
    assert_allclose(eu.to_bits(eu.entropy(eu.Categorical(probs=probs))), [1.5, 0])
    assert_allclose(eu.entropy(eu.Normal(3, [0.01, 2])), norm.entropy(3, [0.01, 2]))
    mixture = eu.Mixture(eu.Normal([-1, 1], 1), [1, 3])
    assert_allclose(eu.entropy(mixture), norm.entropy() + normal_epistemic([-1, 1], [1, 1], [1, 3]))


def test_surprisal_broadcasts_outcomes_against_the_batch():
    law = eu.Categorical(probs=[[0.5, 0.5, 0], [0.25, 0.25, 0.5]])
    bits = eu.to_bits(jax.jit(eu.surprisal)(law, np.array([[0], [2]])))
    assert_allclose(bits, [[1, 2], [np.inf, 1]])
    outcomes = [[0.3], [40.0]]
    assert_allclose(eu.surprisal(eu.Normal([0, 1], 2), outcomes), -norm.logpdf(outcomes, [0, 1], 2))


def test_surprisal_of_a_class_too_unlikely_for_a_float():
    assert_allclose(jax.jit(eu.surprisal)(eu.Categorical(logits=[0.0, -2000.0]), 1), 2000)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "bool", "float16"])
def test_narrow_integers_index_more_classes_than_they_can_count(dtype):
    law = eu.Categorical(logits=np.zeros(256))
    assert_allclose(jax.jit(eu.surprisal)(law, np.ones((), dtype)), np.log(256))


def test_surprisal_of_a_mixture():
    outcomes = np.array([-1.0, 0.5, 3.0])
    mixture = eu.Mixture(eu.Normal([0, 2, 9], [1, 0.5, 1]), [1, 3, 0])
    density = norm.pdf(outcomes) / 4 + 3 * norm.pdf(outcomes, 2, 0.5) / 4
    assert_allclose(jax.jit(eu.surprisal)(mixture, outcomes), -np.log(density))


def test_measures_of_a_joint_table():
    a, b, both = shannon(JOINT.sum(2)), shannon(JOINT.sum(1)), shannon(JOINT.reshape(5, 12))
    assert_allclose(jax.jit(eu.mutual_information)(JOINT), a + b - both, atol=1e-14)
    assert_allclose(jax.jit(eu.conditional_entropy)(JOINT), both - a, atol=1e-14)


def test_weak_dependence_keeps_its_digits():
    correlation = np.array([0, 1e-7, 1e-5, 1e-3])
    joint = (1 + correlation[:, None, None] * [[1, -1], [-1, 1]]) / 4
    assert_allclose(jax.jit(eu.mutual_information)(joint), correlation**2 / 2, rtol=1e-6)


def test_gradients_match_finite_differences():
    @jax.jit
    def measures(table):
        joint = table / table.sum()
        return eu.mutual_information(joint) + 3 * eu.conditional_entropy(joint)

    assert_allclose(jax.grad(measures)(JOINT[1]), finite_differences(measures, JOINT[1]), atol=1e-6)
