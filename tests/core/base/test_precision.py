"""Input that float32 would merge is refused, and ordinary input is not."""

from functools import cache

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import jaxeu as eu
from jaxeu.core.base import precision
from jaxeu.kernels import SquaredExponential

KEY = jax.random.key(0)
TIMES, LATER = 1.7e9 + 10 * np.arange(12), 1.7e9 + np.array([25, 55, 150])
RIGHT = [0.274, 0.271, 2.306]


def model(lengthscale=15.0, **options):
    return eu.GPMixture([SquaredExponential(lengthscale)], 0.01, latent="function", **options)


def test_both_cures_give_the_right_terms():
    shifted = model().condition(TIMES - 1.7e9, np.zeros(12)).uncertainty(LATER - 1.7e9)
    assert_allclose(shifted.epistemic, RIGHT, 0, 1e-3)
    with jax.enable_x64(True):
        assert_allclose(
            model().condition(TIMES, 0 * TIMES).uncertainty(LATER).epistemic, RIGHT, 0, 1e-3
        )


@pytest.mark.parametrize(
    "call",
    [
        lambda: model().condition(TIMES, np.zeros(12)),
        lambda: model().condition(TIMES.astype(int), np.zeros(12)),
        lambda: model().condition(TIMES.tolist(), np.zeros(12)),
        lambda: model().condition(np.c_[np.arange(12), TIMES], np.zeros(12)),
        lambda: model().condition(np.r_[np.arange(12), TIMES], np.zeros(24)),
        lambda: model(1e-8).condition(1 + 1e-8 * np.arange(12), np.zeros(12)),
        lambda: model().condition([1.7e9], [0]).uncertainty(1.7e9 + 25),
        lambda: model().value(TIMES, LATER),
        lambda: model().sample_functions(KEY, TIMES, 1),
        lambda: eu.choose(KEY, model(), TIMES, 0.0, 1),
        lambda: eu.trichotomy(KEY, model(), 0.0, eu.Draws(TIMES, 1), eu.Probes([0.0], 1)),
        lambda: model(mean=1.7e9).condition(np.arange(12), TIMES),
        lambda: model(mean=1.7e9).predict(0.0),
        lambda: model(inducing=TIMES).condition([0.0], [0.0]),
        lambda: eu.schur(SquaredExponential(15.0), 0.01, TIMES, *LATER[:2], [1.0]),
        lambda: eu.Normal(TIMES[:2], 1.0),
        lambda: eu.gradient_flow(TIMES[:, None], np.arange(12), [0.0], 1.0),
    ],
)
def test_merged_values_are_refused(call):
    with pytest.raises(ValueError, match=r"float32 is too coarse.*common origin"):
        call()


def test_rounding_that_nothing_can_see_is_let_through():
    rng = np.random.default_rng(0)
    days = 1.7e9 + 86400 * rng.uniform(0, 30, 12)
    coarse = model(86400 * 3).condition(days, np.zeros(12)).uncertainty(days[:3] + 1e5)
    fine = model(3).condition((days - 1.7e9) / 86400, np.zeros(12))
    assert_allclose(
        coarse.epistemic, fine.uncertainty((days[:3] + 1e5 - 1.7e9) / 86400).epistemic, 0, 2e-3
    )
    assert np.isfinite(model().condition([0.1 + 0.2, 0.3], [0, 0]).log_evidence)
    apart = eu.decompose(eu.Normal([0.1, 1e6 + 0.1], 1e-3))
    assert apart.epistemic == pytest.approx(np.log(2), abs=1e-5)


def test_an_outcome_keeps_its_digits():
    nats = eu.surprisal(eu.Normal(1.7e9, 1.0), 1.7e9 + 3)
    assert nats == pytest.approx(4.5 + np.log(2 * np.pi) / 2)


@pytest.mark.parametrize("offset", [1e6, 1e7, -1e10])
def test_a_prediction_far_from_zero_keeps_its_digits(offset):
    """A ridge regression on one feature, against its closed form."""
    y, noise, prior = offset + np.array([0.21, 0.43, 0.26]), 0.01, offset**2
    law = eu.GLM("normal", prior, noise_variance=noise).condition(np.ones((3, 1)), y).predict([[1]])
    variance = 1 / (3 / noise + 1 / prior)
    right = stats.norm(variance * y.sum() / noise, np.sqrt(variance + noise))
    assert_allclose(law.mean, right.mean(), 0, 1e-4)
    assert_allclose(law.variance, right.var(), 1e-5)
    assert_allclose(law.quantile([0.025, 0.975])[:, 0], right.ppf([0.025, 0.975]), 0, 1e-4)
    assert_allclose(law.log_prob(y), right.logpdf(y), 0, 1e-3)
    assert_allclose(eu.surprisal(law, y), -right.logpdf(y), 0, 1e-3)


def test_a_mixture_far_from_zero_keeps_its_digits():
    """These means round to one float32, yet are too close together to be refused."""
    gaps, weights = np.array([0.3, 0.308]), np.array([1, 2]) / 3
    members, right = eu.Normal(1e7 + gaps, 0.1), stats.norm(gaps, 0.1)
    law = eu.Mixture(members, weights)
    upper = optimize.brentq(lambda point: weights @ right.cdf(point) - 0.975, 0, 1)
    assert_allclose([law.mean - 1e7, law.quantile(0.975) - 1e7], [weights @ gaps, upper], 0, 1e-6)
    assert_allclose(law.log_prob(1e7 + 0.4), np.log(weights @ right.pdf(0.4)), 0, 1e-5)
    near_zero = eu.decompose(eu.Normal(gaps, 0.1), weights)
    assert_allclose(eu.decompose(law), near_zero, 1e-3)
    assert_allclose(jax.jit(eu.decompose)(law).aleatoric, near_zero.aleatoric, 1e-5)
    ensemble = eu.Ensemble(eu.Normal(1e7 + gaps[:, None], 0.1), weights).condition([0], [1e7 + 0.4])
    posterior = weights * right.pdf(0.4) / (weights @ right.pdf(0.4))
    assert_allclose(ensemble.predict(0).mean - 1e7, posterior @ gaps, 0, 1e-6)
    vector = eu.MultivariateNormal([1e7 + 0.3], [[0.01]])
    assert_allclose(vector.log_prob([1e7 + 0.4]), right.logpdf(0.4)[0], 0, 1e-5)


def test_a_traced_band_that_float32_cannot_hold_is_nan():
    spread = jax.jit(lambda belief: belief.predict(0.0).variance)
    assert np.isnan(spread(model(mean=1e7)))
    assert spread(model(mean=1e3)) == pytest.approx(1.01)


def test_a_tpu_without_jaxs_cpu_backend_still_has_float64(monkeypatch):
    def only_the_default(*arguments, backend=None, listed=jax.local_devices):
        if backend:
            raise RuntimeError("Unknown backend cpu")
        return listed()

    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    monkeypatch.setattr(jax, "local_devices", only_the_default)
    monkeypatch.setattr(precision, "_cpu", cache(precision._cpu.__wrapped__))
    belief = eu.GLM("normal", 1e14, noise_variance=1.0).condition([[1.0]], [1e7 + 0.25])
    assert belief.predict([[1.0]]).mean[0] == pytest.approx(1e7 + 0.25, abs=1e-4)
    assert precision._cpu() not in jax.devices()
