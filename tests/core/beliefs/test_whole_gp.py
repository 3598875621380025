"""Means, noise by row, evidence, samples, posterior draws and the low-rank solver."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tinygp
from numpy.testing import assert_allclose
from oracles import finite_differences
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

import jaxeu as eu
from jaxeu.core.beliefs.gp.mixture import posterior_of
from jaxeu.kernels import Constant, SquaredExponential

pytestmark = pytest.mark.usefixtures("x64")

RNG = np.random.default_rng(0)
X, QUERIES = RNG.uniform(-2, 2, 12), np.array([-2.5, 0.1, 0.2, 3.0])
Y, ROW_NOISE = 4 + np.sin(2 * X) + 0.2 * RNG.normal(size=12), RNG.uniform(0.01, 0.5, 12)
LENGTHS, NOISES, PRIOR = (0.7, 1.5), np.array([0.04, 0.09]), np.array([0.3, 0.7])
KERNELS = [2.0 * SquaredExponential(length) + Constant(0.5) for length in LENGTHS]


def model(**options):
    return eu.GPMixture(KERNELS, NOISES, PRIOR, latent="function", **{"mean": 4.0} | options)


def dense(length, noise, x=X, y=Y):
    """The function's mean and covariance at the queries, and the log evidence."""

    def kernel(a, b):
        return 2 * np.exp(-(np.subtract.outer(a, b) ** 2) / (2 * length**2)) + 0.5

    gram = kernel(x, x) + noise * np.eye(len(x))
    solved = np.linalg.solve(gram, kernel(x, QUERIES))
    covariance = kernel(QUERIES, QUERIES) - kernel(QUERIES, x) @ solved
    return 4 + (y - 4) @ solved, covariance, multivariate_normal(cov=gram).logpdf(y - 4)


def each_dense(noises, **rows):
    return map(
        np.array,
        zip(*(dense(*own, **rows) for own in zip(LENGTHS, noises, strict=True)), strict=True),
    )


def test_a_mean_function_and_noise_by_row_match_tinygp():
    peer = tinygp.GaussianProcess(
        2.0 * tinygp.kernels.ExpSquared(0.7) + 0.5, X, diag=ROW_NOISE, mean=lambda x: 4 + x / 3
    )
    ours = eu.GPMixture(KERNELS[:1], 0.1, latent="function", mean=lambda x: 4 + x[0] / 3)
    belief = ours.condition(X, Y, noise_variance=ROW_NOISE)
    evidence, right = peer.condition(Y, QUERIES, diag=0.1)
    assert_allclose(belief.log_evidence, evidence)
    assert_allclose(belief.predict(QUERIES).mean, right.mean)
    assert_allclose(belief.predict(QUERIES).variance, right.variance)
    assert_allclose(ours.predict(3.0).mean, 5)


@pytest.mark.parametrize(("inducing", "tolerance"), [(None, 1e-9), (np.linspace(-3, 3, 60), 0.01)])
def test_rows_in_batches_with_their_own_noise_and_a_mask(inducing, tolerance):
    first = model(inducing=inducing).condition(X[:6], Y[:6])
    x, y, noise = (np.r_[a[6:], np.nan] for a in (X, Y, ROW_NOISE))
    belief = first.condition(x, y, np.arange(7) < 6, noise_variance=noise)
    mean, covariance, evidence = each_dense([np.r_[[own] * 6, ROW_NOISE[6:]] for own in NOISES])
    law = belief.predict(QUERIES)
    assert_allclose(law.components.mean, mean, 0, tolerance)
    assert_allclose(law.components.std.T**2, covariance.diagonal(0, 1, 2).T + NOISES, tolerance)
    assert_allclose(law.weights, softmax(np.log(PRIOR) + evidence), 0, tolerance)
    assert_allclose(belief.log_evidence, logsumexp(evidence, b=PRIOR), 0, 3 * tolerance)
    assert model().log_evidence == pytest.approx(0)


@pytest.mark.slow
def test_a_low_rank_knows_what_it_cannot_explain_and_has_a_learning_curve():
    fine, coarse = (model(inducing=np.linspace(-3, 3, rank)) for rank in (60, 2))
    left = [posterior_of(each.condition(X, Y)).unexplained(X[:, None]) for each in (fine, coarse)]
    assert left[0].max() < 1e-3 < 0.5 < left[1].max()
    curves = [each.learning_curve(X, Y, QUERIES, [0, 5]).epistemic for each in (fine, model())]
    assert_allclose(*curves, 0, 0.01)


def test_the_evidence_has_the_right_gradient():
    def evidence(settings):
        kernel = 2.0 * SquaredExponential(settings[0]) + 0.5
        ours = eu.GPMixture([kernel], settings[1], latent="function", mean=4.0)
        return ours.condition(X, Y).log_evidence

    right = finite_differences(lambda settings: dense(*settings)[2], [0.8, 0.1])
    assert_allclose(jax.jit(jax.grad(evidence))(np.array([0.8, 0.1])), right, 1e-6)


def test_sampled_functions_have_the_mixtures_moments_and_no_noise():
    mean, covariance, evidence = each_dense(NOISES)
    weights = softmax(np.log(PRIOR) + evidence)
    offsets = mean - weights @ mean
    right = np.tensordot(weights, covariance + offsets[:, None] * offsets[..., None], 1)
    draws = model().condition(X, Y).sample_functions(jax.random.key(0), QUERIES, 40_000)
    stds = right.diagonal() ** 0.5
    assert_allclose((draws.mean(0) - weights @ mean) / stds, 0, atol=0.02)
    assert_allclose((np.cov(draws.T) - right) / np.outer(stds, stds), 0, atol=0.03)
    twice = model().sample_functions(jax.random.key(0), [1.0, 1.0, 1.0, 1.0], 3)
    assert_allclose(twice[:, 0], twice[:, 1], 0, 1e-6)


def test_posterior_draws_are_weighed_only_by_later_data():
    belief = eu.GPMixture.from_draws(KERNELS, NOISES, X[:6], Y[:6], latent="function", mean=4.0)
    assert belief.weights.tolist() == [0.5, 0.5]
    mean, covariance, early = each_dense(NOISES, x=X[:6], y=Y[:6])
    variance = covariance.diagonal(0, 1, 2)
    between = eu.decompose(eu.Normal(mean, np.sqrt(variance + NOISES[:, None]))).epistemic
    within = np.log1p(variance / NOISES[:, None]).mean(0) / 2
    assert_allclose(belief.uncertainty(QUERIES).epistemic, between + within)
    *_, whole = each_dense(NOISES)
    assert_allclose(belief.condition(X[6:], Y[6:]).weights, softmax(whole - early))
    with pytest.raises(ValueError, match="do not give the evidence"):
        _ = belief.log_evidence


@pytest.mark.slow
def test_a_mean_shifts_the_labels_and_changes_no_plan():
    shifted, plain = model().condition(X, Y), model(mean=None).condition(X, Y - 4)
    x, targets, sizes = X[:3, None], QUERIES[:, None], np.array([0, 3])
    rollout = jax.jit(
        lambda b: b.__lookahead__(targets).rollout(jax.random.key(0), x, targets, sizes)[0]
    )
    assert_allclose(rollout(shifted), rollout(plain), 1e-8)


def test_kernels_stacked_by_vmap_are_the_same_as_a_list():
    stacked = jax.vmap(lambda length: 2.0 * SquaredExponential(length) + 0.5)(np.array(LENGTHS))
    belief = eu.GPMixture(stacked, NOISES, PRIOR, latent="function", mean=4.0).condition(X, Y)
    assert_allclose(belief.log_evidence, model().condition(X, Y).log_evidence)
    with pytest.raises(ValueError, match="must be a list"):
        eu.GPMixture(SquaredExponential([1.0, 2.0]), 0.1, latent="function")


@pytest.mark.parametrize("two", [2, np.float64(2), np.array(2.0), jnp.array(2.0)])
def test_any_number_scales_a_kernel(two):
    kernel = SquaredExponential()
    assert (two * kernel)(0.0, 0.0) == (kernel * two)(0.0, 0.0) == sum([kernel, kernel])(0, 0) == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: -1 * SquaredExponential(), "must lie in"),
        (lambda: model(mean=Y), "mean must be one number"),
        (lambda: model(mean=lambda x: jnp.ones(2)).predict(0.0), "mean must return one number"),
        (lambda: model().condition(X, Y, noise_variance=NOISES), "each of 12 rows"),
        (lambda: model().condition(X, Y, noise_variance=-ROW_NOISE), "noise_variance must lie"),
        (lambda: model().condition([0, 0], [1, 2], noise_variance=0), "ill-conditioned"),
        (lambda: eu.GPMixture(KERNELS, ROW_NOISE, latent="function"), "row's own goes to"),
        (lambda: model(inducing=np.eye(2)).condition(X, Y), "2 dimensions"),
        (lambda: model().sample_functions(jax.random.key(0), np.arange(1e4), 1), "8192 queries"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
