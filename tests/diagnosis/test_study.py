"""What ``diagnose`` asks of its belief, each against dense NumPy."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest
from jax.tree_util import Partial
from scipy.optimize import brentq
from scipy.stats import norm

import jaxeu as eu
from jaxeu.core.beliefs.gp.mixture import given_component, with_prior
from jaxeu.diagnosis import forecast, further_rows, measured, outlooks, runs
from jaxeu.diagnosis.scales import BAND_STDS, Counts
from jaxeu.diagnosis.together import Together
from jaxeu.diagnosis.uses import Budgets
from jaxeu.fitting.support import Support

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
    moments = measured.Moments(mean[:, None], variance[:, None], NOISES[:, None])
    outlook, middle = moments.summary()
    half = moments.floor * np.exp(outlook.widths)
    each = norm(mean, np.sqrt(variance + NOISES))
    for end, level in (middle - half, 0.025), (middle + half, 0.975):
        exact = brentq(lambda y, level=level: each.cdf(y).mean() - level, -9, 9)
        assert end.item() == pytest.approx(exact, abs=1e-4)


@pytest.mark.slow
def test_the_outlook_after_a_label_is_the_term_less_its_value():
    place, sizes = np.array([[2.8]]), np.array([0, 1])
    ahead = belief().__lookahead__(TARGETS)
    (mean, variance, weights), _ = ahead.moments_after(jax.random.key(0), place, TARGETS, sizes, 24)
    found = measured.summarise(mean, variance, NOISES[:, None], weights[..., None])[0].epistemic
    np.testing.assert_allclose(found[0], belief().uncertainty(TARGETS).epistemic, atol=1e-8)
    np.testing.assert_allclose(
        found[0] - found[1], belief().value(place, TARGETS).value[0], atol=0.03
    )


def test_leaving_a_row_out_needs_no_refit():
    mean, covariance = posterior(X, Y, X, 0.7, 0.04)
    found = measured.left_out(mean, covariance.diagonal(), 0.04, Y)
    centre, spread = posterior(X[1:], Y[1:], X[:1], 0.7, 0.04)
    np.testing.assert_allclose(np.array(found)[:, 0], [centre[0], spread[0, 0] + 0.04])


@pytest.mark.parametrize("shortlist", [768, 12])
def test_the_probes_match_refitting_after_each_pick(shortlist):
    model = SimpleNamespace(planner=given_component(belief()), shortlist=shortlist)
    candidates = np.linspace(-3, 3, 25)[:, None]

    def term(picks):
        x = np.concatenate([X, candidates[picks]])
        each = zip(LENGTHS, NOISES, strict=True)
        spreads = [posterior(x, x[:, 0], TARGETS, *own)[1].diagonal() + own[1] for own in each]
        return np.log(spreads).mean() / 2

    offer = runs.Offer(model, candidates, candidates[:0], TARGETS)
    batch = runs.plan([offer], np.ones(5), np.ones(25), Budgets(probes=3, tolerances=[None]))[:2]
    picks = []
    for pick, worth in zip(*map(np.asarray, batch), strict=True):
        assert pick == np.argmin([term([*picks, each]) for each in range(25)])
        assert worth == pytest.approx(term(picks) - term([*picks, pick]))
        picks.append(pick)


def test_thinning_finds_the_rate_of_a_constant():
    """A constant's epistemic term is about 1/2n."""
    model = eu.GPMixture([eu.kernels.SquaredExponential(1e3)], 0.01, latent="function")

    def terms_given(rows, count, places):
        belief = model.condition(X[rows], Y[rows], np.arange(len(rows)) < count)
        return belief.uncertainty(places).epistemic[None]

    fitted = SimpleNamespace(rows=X, outliers=np.zeros(30, bool), terms_given=terms_given)
    thinned = forecast.thin(np.random.default_rng(0), fitted, TARGETS, [10, 20])
    exact = np.log1p(1 / (thinned.sizes + 0.01)) / 2
    np.testing.assert_allclose(thinned.at_rows.mean((0, 1)), exact, rtol=0.01)
    assert forecast.exponent(thinned.sizes, thinned.at_targets.mean((0, 1, 3))) > 0.95


def local(usual, x):
    return usual * (1 + 9 * (x[:, 0] > 0))


def test_uneven_noise_reaches_predictions_values_and_batches():
    model = eu.GPMixture(KERNELS[:1], 0.04, latent="function")
    found = with_prior(model, local_noise=Partial(local)).condition(X, Y)
    candidates = np.linspace(-3, 3, 13)[:, None]

    def terms(picks):
        x = np.concatenate([X, candidates[picks]])
        variances = posterior(x, x[:, 0], TARGETS, 0.7, local(0.04, x))[1].diagonal()
        return np.log1p(variances / local(0.04, TARGETS)) / 2

    np.testing.assert_allclose(found.uncertainty(TARGETS).epistemic, terms([]), 1e-6)
    variances = local(0.04, TARGETS) * np.exp(2 * terms([]))
    np.testing.assert_allclose(found.predict(TARGETS).variance, variances, 1e-6)
    values = [terms([]) - terms([each]) for each in range(13)]
    np.testing.assert_allclose(found.value(candidates, TARGETS).value, values, atol=1e-8)
    picks, worth = map(np.asarray, eu.choose(jax.random.key(0), found, candidates, TARGETS, 3))
    assert worth.sum() == pytest.approx((terms([]) - terms(picks)).mean())


def test_a_count_has_the_moments_of_its_simulated_hierarchy():
    rates = RNG.lognormal(1.5, 0.4, 400_000) * RNG.gamma(1 / 0.6, 0.6, 400_000)
    draws, scale = RNG.poisson(rates), Counts(0.6)
    middle, floor = np.array([1.5]), np.array([2.0])
    half = np.hypot(floor, BAND_STDS * 0.4)
    assert scale.prediction(middle, half, floor) == pytest.approx(draws.mean(), 0.01)
    assert scale.variance(middle, half, half, floor) == pytest.approx(draws.var(), 0.03)
    ends = scale.interval(middle, half, floor)[:, 0]
    np.testing.assert_allclose(ends, np.quantile(draws, [0.025, 0.975]), atol=1)


@pytest.mark.parametrize("new", [False, True])
def test_further_rows_keep_what_a_group_shares(new):
    groups = np.repeat(np.arange(6), 5)
    x = np.c_[RNG.normal(size=6)[groups], X, groups]
    rows = further_rows.in_groups(RNG, x, Support(RNG, x[:, :2], (False, False)), 90, new)
    labels = np.unique(rows[:, 2])
    assert (len(labels), np.isin(labels, groups).any()) == ((18, False) if new else (6, True))
    assert len(np.unique(rows[:, [0, 2]], axis=0)) == len(labels)
    assert len(np.unique(rows[:, 1])) == 90


def test_labels_add_the_same_precision_to_a_row_that_is_left_out():
    def term(x):
        variance = posterior(x, x[:, 0], X[:1], 0.7, 0.04)[1]
        return np.log1p(variance / 0.04) / 2

    found = outlooks.out_of_sample(term(X[1:]), term(X), term(np.r_[X, TARGETS]))
    np.testing.assert_allclose(found, term(np.r_[X[1:], TARGETS]), 1e-6)


def test_one_plan_for_two_responses_matches_the_mean_of_their_values():
    each = [eu.GPMixture([k], 0.04, latent="function").condition(X, Y) for k in KERNELS]
    candidates, key = np.linspace(-3, 3, 25)[:, None], jax.random.key(0)
    batch = eu.choose(key, Together(each, (1,)), np.tile(candidates, 2), np.tile(TARGETS, 2), 3)
    for pick, worth in zip(*map(np.asarray, batch), strict=True):
        values = np.mean([own.value(candidates, TARGETS).value for own in each], (0, 2))
        assert (pick, worth) == (values.argmax(), pytest.approx(values.max()))
        each = [own.condition(candidates[pick], [0.0]) for own in each]
