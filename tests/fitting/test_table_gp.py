"""The pieces behind ``diagnose``, each against dense NumPy."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial
from scipy.optimize import approx_fprime, brentq
from scipy.stats import multivariate_normal, norm

import jaxeu as eu
from jaxeu.core.beliefs.gp.low_rank import LowRankMixture
from jaxeu.core.planning import screening
from jaxeu.diagnosis import forecast, outlook
from jaxeu.fitting import hyperparameters as fitting
from jaxeu.fitting.table_kernel import TableKernel

pytestmark = pytest.mark.usefixtures("x64")

RNG = np.random.default_rng(0)
X, TARGETS = RNG.uniform(-2, 2, (30, 1)), RNG.uniform(-3, 3, (5, 1))
Y = np.sin(2 * X[:, 0]) + 0.2 * RNG.normal(size=30)
LENGTHS, NOISES = (0.7, 1.2), np.array([0.04, 0.09])
KERNELS = [eu.kernels.SquaredExponential(length) for length in LENGTHS]
MODEL = eu.GPMixture(KERNELS, NOISES, latent="function")


def gram(a, b, length):
    return np.exp(-((a - b.T) ** 2) / (2 * length**2))


def posterior(x, y, places, length, noise):
    weights = np.linalg.solve(gram(x, x, length) + noise * np.eye(len(x)), gram(x, places, length))
    return y @ weights, gram(places, places, length) - gram(places, x, length) @ weights


def build(settings):
    return TableKernel((False,), 2.0, jnp.exp(settings[:1]), 1.0), jnp.exp(settings[1])


def evidence(settings):
    length, noise = np.exp(settings)
    return multivariate_normal(cov=gram(X, X, length) + noise * np.eye(30)).logpdf(Y)


@pytest.mark.parametrize(
    ("family", "profile"),
    [
        (0, lambda r: (1 + 5**0.5 * r + 5 * r * r / 3) * np.exp(-(5**0.5) * r)),
        (1, lambda r: (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r)),
        (2, lambda r: np.exp(-r * r / 2)),
    ],
)
def test_any_two_categories_are_equally_far_apart(family, profile):
    kernel = TableKernel((False, True), family, np.array([2.0, 0.5]), 3.0)
    for code, square in (0, 0.25), (1, 8.25), (7, 8.25):
        found = kernel(jnp.array([0.0, 0, 5]), jnp.array([1.0, code, -5]))
        assert found == pytest.approx(3 * profile(square**0.5))


def test_the_evidence_and_its_slope():
    settings, arguments = np.log([0.8, 0.1]), (jnp.asarray(X), jnp.asarray(Y))
    found = fitting.log_evidence(Partial(build), settings, *arguments)
    assert found - 15 * np.log(2 * np.pi) == pytest.approx(evidence(settings))
    slope, _ = fitting.slope_and_information(Partial(build), settings, *arguments)
    np.testing.assert_allclose(slope, approx_fprime(settings, evidence), rtol=1e-4)


@pytest.mark.slow
def test_the_draws_follow_the_posterior():
    prior = fitting.Prior(np.log([1.0, 0.1]), np.array([1.0, 1.0]))
    axes = np.meshgrid(np.linspace(-2, 1.5, 40), np.linspace(-5, 0, 40))
    grid = np.reshape(axes, (2, -1)).T
    chances = np.exp([evidence(each) + norm(*prior).logpdf(each).sum() for each in grid])
    mean = np.average(grid, 0, chances)
    std = np.average((grid - mean) ** 2, 0, chances) ** 0.5
    rng = np.random.default_rng(1)
    draws = fitting.posterior_draws(rng, [Partial(build)], prior, [prior.mean], X, Y, 150)
    found = np.log([[kernel.lengthscale[0], noise] for kernel, noise in draws])
    assert (abs(found.mean(0) - mean) < 4 * std / 150**0.5).all()
    np.testing.assert_allclose(found.std(0), std, rtol=0.25)


def test_a_low_rank_that_spans_the_function_is_exact():
    belief = LowRankMixture(KERNELS, NOISES, X, Y, np.linspace(-3, 3, 60)[:, None])
    law = belief.predict(TARGETS).components
    for i, (length, noise) in enumerate(zip(LENGTHS, NOISES, strict=True)):
        mean, covariance = posterior(X, Y, TARGETS, length, noise)
        np.testing.assert_allclose(law.mean[i], mean, atol=0.01)
        np.testing.assert_allclose(law.std[i] ** 2, covariance.diagonal() + noise, rtol=0.02)
    coarse = LowRankMixture(KERNELS, NOISES, X, Y, np.array([[-2.0], [2.0]]))
    assert belief.unexplained(X).max() < 1e-3 < 0.5 < coarse.unexplained(X).max()


def test_the_band_holds_95_percent_of_the_mixture():
    mean, variance = np.array([0.0, 3.0]), np.array([1.0, 0.1])
    found = outlook.Outlook.of(mean[:, None, None, None], variance[:, None, None], NOISES)
    each = norm(mean, np.sqrt(variance + NOISES))
    for end, level in (found.low, 0.025), (found.high, 0.975):
        exact = brentq(lambda y, level=level: each.cdf(y).mean() - level, -9, 9)
        assert end.item() == pytest.approx(exact, abs=1e-4)


@pytest.mark.slow
def test_the_outlook_after_a_label_is_the_term_less_its_value():
    belief = MODEL.condition(X, Y)._keeping_prior()
    place, sizes = np.array([[2.8]]), np.array([0, 1])
    found = outlook.after_labels(np.random.default_rng(0), belief, place, TARGETS, sizes).epistemic
    np.testing.assert_allclose(found[0], belief.uncertainty(TARGETS).epistemic, atol=1e-8)
    np.testing.assert_allclose(
        found[0] - found[1], belief.value(place, TARGETS).value[0], atol=0.03
    )


def test_leaving_a_row_out_needs_no_refit():
    mean, covariance = posterior(X, Y, X, 0.7, 0.04)
    found = outlook.left_out(mean, covariance.diagonal(), 0.04, Y)
    centre, spread = posterior(X[1:], Y[1:], X[:1], 0.7, 0.04)
    np.testing.assert_allclose(np.array(found)[:, 0], [centre[0], spread[0, 0] + 0.04])


@pytest.mark.parametrize("shortlist", [768, 12])
def test_screening_matches_refitting_after_each_pick(shortlist, monkeypatch):
    monkeypatch.setattr(screening, "SHORTLIST", shortlist)
    candidates = np.linspace(-3, 3, 25)[:, None]

    def term(picks):
        x = np.concatenate([X, candidates[picks]])
        each = zip(LENGTHS, NOISES, strict=True)
        spreads = [posterior(x, x[:, 0], TARGETS, *own)[1].diagonal() + own[1] for own in each]
        return np.log(spreads).mean() / 2

    batch = screening.screen(MODEL.condition(X, Y), candidates, TARGETS, np.full(5, 0.2), 3)
    picks = []
    for pick, worth in zip(*map(np.asarray, batch), strict=True):
        assert pick == np.argmin([term([*picks, each]) for each in range(25)])
        assert worth == pytest.approx(term(picks) - term([*picks, pick]))
        picks.append(pick)


def test_thinning_finds_the_rate_of_a_constant():
    """A constant's epistemic term is about 1/2n."""
    model = eu.GPMixture([eu.kernels.SquaredExponential(1e3)], 0.01, latent="function")
    thinned = forecast.thin(np.random.default_rng(0), model, X, Y, TARGETS, [10, 20])
    exact = np.log1p(1 / (thinned.sizes + 0.01)) / 2
    np.testing.assert_allclose(thinned.at_rows.mean((0, 1)), exact, rtol=0.01)
    assert forecast.exponent(thinned.sizes, thinned.at_targets.mean((0, 1, 3))) > 0.95
