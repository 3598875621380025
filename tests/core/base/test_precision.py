"""Input that float32 would merge is refused, and ordinary input is not."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxeu as eu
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
