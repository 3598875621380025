import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import categorical_parts, finite_differences, normal_epistemic

import jaxeu as eu

# probs, weights, and the total, aleatoric and epistemic parts
CATEGORICAL = [
    ([[0, 0.5, 0.5], [0, 0, 1]], None, (0.562335144619, 0.34657359028, 0.215761554339)),
    ([[1, 0], [0, 1]], [0.9, 0.1], (0.325082973391, 0, 0.325082973391)),
    (
        [[1, 0], [0.3, 0.7], [0.6, 0.4]],
        [0, 0.5, 0.5],
        (0.688138813714, 0.641937984532, 0.0462008291815),
    ),
    ([[0.2, 0.3, 0.5]] * 10, None, (1.02965301406, 1.02965301406, 0)),
    ([[0.25, 0.75]], None, (0.562335144619, 0.562335144619, 0)),
    (
        [[0.3001, 0.6999], [0.2999, 0.7001]],
        None,
        (0.610864302055, 0.610864278245, 2.38095241301e-08),
    ),
    ([[0.9, 0.1], [0.1, 0.9]], None, (0.69314718056, 0.325082973391, 0.368064207168)),
]
# mean, std, weights, and the parts
NORMAL = [
    ([-1, 1], [1, 1], None, (1.75576935355, 1.4189385332, 0.336830820347)),
    ([-10, 10], [1, 1], None, (2.11208571376, 1.4189385332, 0.69314718056)),
    ([0, 0], [0.01, 1], None, (-0.243033060819, -0.883646559789, 0.64061349897)),
    ([0.7, 0], [0.0001, 3], [0.3, 0.7], (0.0351405716892, -0.575134976321, 0.61027554801)),
    ([0, 0.01], [0.1, 0.1], None, (-0.882398119693, -0.883646559789, 0.00124844009607)),
    ([1000, 1000.01], [0.1, 0.1], None, (-0.882398119693, -0.883646559789, 0.00124844009607)),
    ([3], [2], None, (2.11208571376, 2.11208571376, 0)),
    ([-2, 0.5, 4], [0.3, 1.5, 0.8], [0.2, 0.5, 0.3], (2.09353582332, 1.313933461, 0.779602362321)),
]
PROBS = np.random.default_rng(0).dirichlet(np.ones(4), (3, 2, 5))
WEIGHTS = np.array([1.0, 2.0, 5.0])


@pytest.mark.parametrize(("probs", "weights", "expected"), CATEGORICAL)
def test_categorical_reference_values(x64, probs, weights, expected):
    parts = eu.decompose(eu.Categorical(probs=probs), weights)
    assert_allclose(parts, expected, rtol=1e-10, atol=1e-16)


@pytest.mark.parametrize(("mean", "std", "weights", "expected"), NORMAL)
def test_normal_reference_values(x64, mean, std, weights, expected):
    assert_allclose(eu.decompose(eu.Normal(mean, std), weights), expected, rtol=0, atol=1e-8)


@pytest.mark.parametrize(("place", "axis"), [(0, 0), (1, 1), (2, 2), (2, -2), (0, -4)])
def test_categorical_members_on_any_axis(place, axis):
    parts = eu.decompose(eu.Categorical(probs=np.moveaxis(PROBS, 0, place)), WEIGHTS, axis)
    assert_allclose(parts, categorical_parts(PROBS, WEIGHTS), atol=1e-6)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_normal_members_on_any_axis(axis):
    mean, std = 5 * PROBS[..., 0], PROBS[..., 1]
    law = eu.Normal(np.moveaxis(mean, 0, axis), np.moveaxis(std, 0, axis))
    expected = [normal_epistemic(mean[:, *i], std[:, *i], WEIGHTS) for i in np.ndindex(2, 5)]
    assert_allclose(eu.decompose(law, WEIGHTS, axis).epistemic, np.reshape(expected, (2, 5)), 1e-5)


def test_an_empty_batch_gives_empty_parts():
    assert np.shape(eu.decompose(eu.Normal(np.zeros((2, 0)), 1))) == (3, 0)


def test_a_mixture_brings_its_weights_through_jit_and_vmap():
    expected = categorical_parts(PROBS, WEIGHTS)
    mixture = eu.Mixture(eu.Categorical(probs=PROBS), WEIGHTS)
    assert_allclose(jax.jit(eu.decompose)(mixture), expected, atol=1e-6)
    mapped = jax.vmap(lambda probs: eu.decompose(eu.Categorical(probs=probs), WEIGHTS), 1)
    assert_allclose(jax.jit(mapped)(PROBS), expected, atol=1e-6)


def test_infinite_and_huge_logits():
    logits = np.array([[-np.inf, 1e4, 1e4], [-np.inf, -1e4, 0]])

    def epistemic(logits):
        return eu.decompose(eu.Categorical(logits=logits)).epistemic

    value, gradient = jax.jit(jax.value_and_grad(epistemic))(logits)
    assert_allclose([value, epistemic(logits)], 0.215761554339, rtol=1e-6)
    assert_allclose(gradient, np.log(3) / 8 * np.array([[0, 1, -1], [0, 0, 0]]), atol=1e-6)


@pytest.mark.parametrize("half", [jnp.bfloat16, jnp.float16])
def test_half_precision_is_computed_in_float32(half):
    values = (PROBS + 0.1).astype(half)
    exact = values.astype(float)
    parts = eu.decompose(eu.Categorical(logits=values), WEIGHTS.astype(half))
    softmax = np.exp(exact) / np.exp(exact).sum(-1, keepdims=True)
    assert_allclose(parts, categorical_parts(softmax, WEIGHTS), atol=1e-6)
    normal = eu.decompose(eu.Normal(values[..., 0], values[..., 1]), WEIGHTS)
    expected = normal_epistemic(exact[:, 0, 0, 0], exact[:, 0, 0, 1], WEIGHTS)
    assert_allclose(normal.epistemic[0, 0], expected, atol=1e-6)
    assert {part.dtype for part in (*parts, *normal)} == {np.dtype("float32")}


@mpmath.workdps(50)
def precise_epistemic(probs):
    rows = [[mpmath.mpf(p) / mpmath.fsum(row) for p in row] for row in probs.tolist()]
    terms = (p * mpmath.log(p * len(rows) / sum(ps)) for ps in zip(*rows, strict=True) for p in ps)
    return float(sum(terms) / len(rows))


@pytest.mark.parametrize(("dtype", "least"), [(np.float64, 1e-14), (np.float32, 1e-7)])
def test_small_categorical_disagreements_keep_their_digits(x64, dtype, least):
    rng = np.random.default_rng(1)
    nudges = rng.normal(size=(3, 200, 4)) * np.geomspace(least**0.5, 1, 200)[:, None]
    probs = rng.dirichlet(np.full(4, 0.5), 200) * np.exp(nudges)
    probs = (probs / probs.sum(-1, keepdims=True)).astype(dtype)
    expected = np.array([precise_epistemic(case) for case in probs.swapaxes(0, 1)])
    assert expected.min() < least
    for law in eu.Categorical(probs=probs), eu.Categorical(logits=np.log(probs)):
        epistemic = np.asarray(eu.decompose(law).epistemic)
        assert_allclose(epistemic[expected >= least], expected[expected >= least], rtol=3e-3)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_members_that_agree_to_rounding_never_go_negative(x64, dtype):
    rng = np.random.default_rng(2)
    eps = np.finfo(dtype).eps
    probs = rng.dirichlet(np.ones(4), 200) * (1 + eps * rng.integers(-2, 3, (3, 200, 4)))
    epistemic = np.asarray(eu.decompose(eu.Categorical(probs=probs.astype(dtype))).epistemic)
    assert np.all((epistemic >= 0) & (epistemic < 100 * eps**2))


@pytest.mark.parametrize("spread", [1e-2, 1.0])
def test_categorical_gradients_match_finite_differences(x64, spread):
    point = np.c_[spread * np.log(PROBS[:, 0, 0]), WEIGHTS]

    def expected(point):
        probs = np.exp(point[:, :4])
        return categorical_parts(probs / probs.sum(1, keepdims=True), point[:, 4])[1:] @ [1, 3]

    assert_allclose(categorical_gradient(point), finite_differences(expected, point), atol=1e-8)


@jax.jit
@jax.grad
def categorical_gradient(point):
    parts = eu.decompose(eu.Categorical(logits=point[:, :4]), point[:, 4])
    return parts.aleatoric + 3 * parts.epistemic
