import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxeu as eu


def test_probs_and_logits_convert_to_each_other():
    probs, logits = [0.25, 0.75, 0.0], [np.log(0.25), np.log(0.75), -np.inf]
    assert_allclose(eu.Categorical(probs=probs).logits, logits, rtol=1e-6)
    assert_allclose(eu.Categorical(logits=np.add(logits, 3)).probs, probs, rtol=1e-6)


def test_probs_are_never_guessed():
    with pytest.raises(TypeError):
        eu.Categorical([0.5, 0.5])


@pytest.mark.parametrize("half", [jnp.bfloat16, jnp.float16])
def test_a_softmax_in_half_precision_is_accepted_and_renormalised(half):
    logits = np.random.default_rng(0).normal(size=(2000, 7)).astype(half)
    probs = np.asarray(eu.Categorical(probs=jax.jit(jax.nn.softmax)(logits)).probs)
    assert probs.dtype == np.float32
    assert_allclose(probs.sum(1), 1, atol=1e-6)


def test_mean_and_std_broadcast():
    law = eu.Normal([[0], [1]], [1, 2, 3])
    assert_array_equal(law.mean, [[0, 0, 0], [1, 1, 1]])
    assert_array_equal(law.std, [[1, 2, 3], [1, 2, 3]])


def test_laws_follow_the_dtype_of_their_arrays(x64):
    assert eu.Normal(np.zeros(2, np.float32), 1.0).std.dtype == np.float32
    assert eu.Normal(np.zeros(2, np.float32), np.ones(2)).mean.dtype == np.float64
    assert eu.Categorical(probs=[1, 0]).probs.dtype == np.float64


def test_a_gradient_may_be_a_law_that_no_check_would_pass():
    slopes = jax.grad(lambda law: -eu.entropy(law))(eu.Normal(0.0, 2.0))
    assert slopes.std == -0.5


def test_laws_are_immutable():
    with pytest.raises(AttributeError, match="immutable"):
        eu.Normal(0.0, 1.0).std = -1.0


def test_weights_whose_sum_overflows_are_normalised():
    def normalised(weights):
        return eu.Mixture(eu.Normal([0, 1], 1), weights).weights

    assert_allclose(normalised([0.5e308, 1.5e308]), [0.25, 0.75], rtol=1e-6)
    assert_allclose(jax.jit(normalised)(np.float32([1e38, 3e38])), [0.25, 0.75], rtol=1e-6)
