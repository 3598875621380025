"""What ``diagnose`` asks of the core, each against dense NumPy."""

import jax
import numpy as np
import pytest
from jax.tree_util import Partial

import jaxeu as eu
from jaxeu.core.beliefs.gp.mixture import with_prior

pytestmark = pytest.mark.usefixtures("x64")

RNG = np.random.default_rng(0)
X, TARGETS = RNG.uniform(-2, 2, (30, 1)), RNG.uniform(-3, 3, (5, 1))
Y = np.sin(2 * X[:, 0]) + 0.2 * RNG.normal(size=30)
LENGTHS, NOISES = (0.7, 1.2), np.array([0.04, 0.09])
KERNELS = [eu.kernels.SquaredExponential(length) for length in LENGTHS]
KEY, CANDIDATES = jax.random.key(0), np.linspace(-3, 3, 25)[:, None]


def belief():
    return eu.GPMixture.from_draws(KERNELS, NOISES, X, Y)


def gram(a, b, length):
    return np.exp(-((a - b.T) ** 2) / (2 * length**2))


def posterior(x, y, places, length, noise):
    weights = np.linalg.solve(gram(x, x, length) + noise * np.eye(len(x)), gram(x, places, length))
    return y @ weights, gram(places, places, length) - gram(places, x, length) @ weights


def term_within(picks):
    """The mean over the targets and the components, up to a constant."""
    x = np.concatenate([X, CANDIDATES[picks]])
    each = zip(LENGTHS, NOISES, strict=True)
    spreads = [posterior(x, x[:, 0], TARGETS, *own)[1].diagonal() + own[1] for own in each]
    return np.log(spreads).mean() / 2


def test_the_expected_term_after_a_label_is_the_term_less_its_value():
    place = np.array([[2.8]])
    found = eu.expected_epistemic(KEY, belief(), place, TARGETS, [0, 1], replicates=400)
    np.testing.assert_allclose(found[0], belief().uncertainty(TARGETS).epistemic, atol=1e-8)
    value = belief().value(place, TARGETS).value[0]
    np.testing.assert_allclose(found[0] - found[1], value, atol=0.01)


def test_the_expected_term_within_components_is_exact():
    found = eu.expected_epistemic(KEY, belief().given_component(), CANDIDATES, TARGETS, [3, 25])
    expected = [term_within(np.arange(size)) - np.log(NOISES).mean() / 2 for size in (3, 25)]
    np.testing.assert_allclose(found.mean(1), expected)


@pytest.mark.parametrize("sizes", [[2, 1], [26], []])
def test_sizes_must_rise_within_the_inputs(sizes):
    with pytest.raises(ValueError, match="sizes must rise"):
        eu.expected_epistemic(KEY, belief(), CANDIDATES, TARGETS, sizes)


def test_an_ensemble_is_refused_where_its_safeguard_is_missing():
    members = eu.Ensemble(eu.Normal(np.eye(3), 1.0))
    with pytest.raises(ValueError, match="use trichotomy"):
        eu.expected_epistemic(KEY, members, [0], [1])
    with pytest.raises(ValueError, match="no Ensemble"):
        eu.choose(KEY, [members, members], [0], [1], 1)


@pytest.mark.parametrize("shortlist", [None, 6])
def test_picks_within_components_match_refitting_after_each(shortlist):
    """Six hold the picks only because each target's own best candidate is among them."""
    batch = eu.choose(KEY, belief().given_component(), CANDIDATES, TARGETS, 2, shortlist=shortlist)
    picks = []
    for pick, worth in zip(*map(np.asarray, batch), strict=True):
        assert pick == np.argmin([term_within([*picks, each]) for each in range(25)])
        assert worth == pytest.approx(term_within(picks) - term_within([*picks, pick]))
        picks.append(pick)


def test_a_list_of_beliefs_is_worth_the_mean_of_their_values():
    each = [
        eu.GPMixture([kernel], noise, latent="function").condition(X, Y)
        for kernel, noise in zip(KERNELS, NOISES, strict=True)
    ]
    batch, picks = eu.choose(KEY, each, CANDIDATES, TARGETS, 3), []
    for pick, worth in zip(*map(np.asarray, batch), strict=True):
        assert pick == np.argmin([term_within([*picks, each]) for each in range(25)])
        assert worth == pytest.approx(term_within(picks) - term_within([*picks, pick]))
        picks.append(pick)


def test_each_component_may_have_its_own_noise_at_each_row():
    noise = RNG.uniform(0.01, 1, (2, 30))
    model = eu.GPMixture(KERNELS, NOISES, latent="function")
    means = model.condition(X, Y, noise_variance=noise).predict(TARGETS).components.mean
    for mean, length, own in zip(means, LENGTHS, noise, strict=True):
        np.testing.assert_allclose(mean, posterior(X, Y, TARGETS, length, own)[0], 1e-8)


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
