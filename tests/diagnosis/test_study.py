"""What ``diagnose`` asks of its belief, each against dense NumPy."""

import jax
import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.stats import norm

import jaxeu as eu
from jaxeu.diagnosis import forecast, outlook, study
from jaxeu.fitting.gp import Fit

pytestmark = pytest.mark.usefixtures("x64")

RNG = np.random.default_rng(0)
X, TARGETS = RNG.uniform(-2, 2, (30, 1)), RNG.uniform(-3, 3, (5, 1))
Y = np.sin(2 * X[:, 0]) + 0.2 * RNG.normal(size=30)
LENGTHS, NOISES = (0.7, 1.2), np.array([0.04, 0.09])
KERNELS = [eu.kernels.SquaredExponential(length) for length in LENGTHS]


def belief():
    return eu.GPMixture.from_draws(KERNELS, NOISES, X, Y)


def gram(a, b, length):
    return np.exp(-((a - b.T) ** 2) / (2 * length**2))


def posterior(x, y, places, length, noise):
    weights = np.linalg.solve(gram(x, x, length) + noise * np.eye(len(x)), gram(x, places, length))
    return y @ weights, gram(places, places, length) - gram(places, x, length) @ weights


def test_the_band_holds_95_percent_of_the_mixture():
    mean, variance = np.array([0.0, 3.0]), np.array([1.0, 0.1])
    found = outlook.Outlook.of(mean[:, None, None, None], variance[:, None, None], NOISES)
    each = norm(mean, np.sqrt(variance + NOISES))
    for end, level in (found.low, 0.025), (found.high, 0.975):
        exact = brentq(lambda y, level=level: each.cdf(y).mean() - level, -9, 9)
        assert end.item() == pytest.approx(exact, abs=1e-4)


@pytest.mark.slow
def test_the_outlook_after_a_label_is_the_term_less_its_value():

    place, sizes = np.array([[2.8]]), np.array([0, 1])
    found = outlook.after_labels(
        jax.random.key(0), belief(), NOISES, place, TARGETS, sizes
    ).epistemic
    np.testing.assert_allclose(found[0], belief().uncertainty(TARGETS).epistemic, atol=1e-8)
    np.testing.assert_allclose(
        found[0] - found[1], belief().value(place, TARGETS).value[0], atol=0.03
    )


def test_leaving_a_row_out_needs_no_refit():
    mean, covariance = posterior(X, Y, X, 0.7, 0.04)
    found = outlook.left_out(mean, covariance.diagonal(), 0.04, Y)
    centre, spread = posterior(X[1:], Y[1:], X[:1], 0.7, 0.04)
    np.testing.assert_allclose(np.array(found)[:, 0], [centre[0], spread[0, 0] + 0.04])


@pytest.mark.parametrize("shortlist", [768, 12])
def test_the_probes_match_refitting_after_each_pick(shortlist, monkeypatch):
    monkeypatch.setattr(study, "SHORTLIST", shortlist)
    candidates = np.linspace(-3, 3, 25)[:, None]

    def term(picks):
        x = np.concatenate([X, candidates[picks]])
        each = zip(LENGTHS, NOISES, strict=True)
        spreads = [posterior(x, x[:, 0], TARGETS, *own)[1].diagonal() + own[1] for own in each]
        return np.log(spreads).mean() / 2

    batch = study._probes(belief(), candidates, TARGETS, np.full(5, 0.2), 3)
    picks = []
    for pick, worth in zip(*map(np.asarray, batch), strict=True):
        assert pick == np.argmin([term([*picks, each]) for each in range(25)])
        assert worth == pytest.approx(term(picks) - term([*picks, pick]))
        picks.append(pick)


def test_thinning_finds_the_rate_of_a_constant():
    """A constant's epistemic term is about 1/2n."""
    model = eu.GPMixture([eu.kernels.SquaredExponential(1e3)], 0.01, latent="function")
    thinned = forecast.thin(
        np.random.default_rng(0), Fit(model, model, np.array([0.01])), X, Y, TARGETS, [10, 20]
    )
    exact = np.log1p(1 / (thinned.sizes + 0.01)) / 2
    np.testing.assert_allclose(thinned.at_rows.mean((0, 1)), exact, rtol=0.01)
    assert forecast.exponent(thinned.sizes, thinned.at_targets.mean((0, 1, 3))) > 0.95
