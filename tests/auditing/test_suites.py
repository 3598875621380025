"""The built-in problems: their data, which must never change, and their truths."""

import json

import jax
import numpy as np
import pytest
from commands import TESTS
from scipy import special, stats

import jaxeu as eu
from jaxeu.auditing.problem import PriorSampler, case_of
from jaxeu.auditing.suites import PROBLEMS, TITLES

pytestmark = [pytest.mark.usefixtures("x64"), pytest.mark.slow]
KEY = jax.random.key(0)


def checksums(name):
    case = case_of(KEY, PROBLEMS[name])
    arrays = case.x, case.y, case.queries, np.array([each.epistemic for each in case.answers])
    return [float(np.ravel(each) @ np.cos(np.arange(each.size))) for each in arrays]


@pytest.mark.parametrize("name", PROBLEMS)
def test_a_suites_data_never_change_within_its_version(name):
    stored = json.loads((TESTS / "auditing" / "checksums.json").read_text())
    assert checksums(name) == pytest.approx(stored[TITLES[PROBLEMS[name].suite]][name], abs=1e-6)


def dense_term(grams, noises, y):
    """Of the last input of ``grams``, by dense algebra and a fine grid."""
    parts = []
    for gram, noise in zip(grams, noises, strict=True):
        covariance = gram[:-1, :-1] + np.diag(noise[:-1])
        solved = np.linalg.solve(covariance, gram[-1, :-1])
        evidence = -(y @ np.linalg.solve(covariance, y) + np.linalg.slogdet(covariance)[1]) / 2
        parts.append([evidence, solved @ y, gram[-1, -1] - solved @ gram[-1, :-1] + noise[-1]])
    evidence, mean, variance = np.transpose(parts)
    grid, step = np.linspace(-60, 60, 120_001, retstep=True)
    weights = special.softmax(evidence)
    density = weights @ stats.norm(mean[:, None], variance[:, None] ** 0.5).pdf(grid)
    return (
        special.entr(density).sum() * step - weights @ stats.norm(0, noises[:, -1] ** 0.5).entropy()
    )


@pytest.mark.parametrize("name", ["uneven", "wide"])
def test_the_truth_against_dense_algebra(name):
    case, rows = jax.device_get(case_of(KEY, PROBLEMS[name])), PROBLEMS[name].sizes[0]
    for query in 0, 5, 11:
        x = np.vstack([case.x[:rows], case.queries[query]])
        if name == "wide":
            grams = np.repeat([0.1, 0.5, 2.5], 3)[:, None, None] ** 2 * (x @ x.T) / 48
            noises = np.tile([0.1, 0.3, 1], 3)[:, None] ** 2 * np.ones(rows + 1)
        else:
            grams = [np.exp(-((x - x.T) ** 2) / 2)] * 15
            slopes = np.tile([-0.6, -0.3, 0, 0.3, 0.6], 3)[:, None]
            noises = (np.repeat([0.15, 0.4, 1], 5)[:, None] * np.exp(slopes * x.T.clip(-3, 3))) ** 2
        expected = dense_term(grams, noises, case.y[:rows])
        assert case.answers[0].epistemic[query] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("name", [name for name in PROBLEMS if name not in ("large", "digits")])
def test_labels_come_from_the_prior_that_gives_the_truth(name):
    """Then the log loss of a held-back label is, in the mean, the entropy of its prediction."""

    def gap(key):
        model, x, y, *_ = PROBLEMS[name].draw(key, 8)
        belief = model.condition(x[:-1], y[:-1])
        return eu.surprisal(belief.predict(x[-1:]), y[-1]) - belief.uncertainty(x[-1:]).total

    gaps = np.asarray(jax.lax.map(gap, jax.random.split(KEY, 1000), batch_size=50))
    assert abs(np.mean(gaps)) <= 4 * stats.sem(gaps, None) + 1e-12


def test_repeats_differ_by_the_noise_and_share_the_function():
    sample = PriorSampler(PROBLEMS["gp_4d"])
    y = jax.vmap(lambda key: sample(key, 1, 2).y[1:].reshape(12, 2))(jax.random.split(KEY, 2000))
    np.testing.assert_allclose(np.cov(y[:, -1].T), [[1.04, 1], [1, 1.04]], 0.1)
    assert np.diff(y).var() == pytest.approx(0.08, 0.05)


def test_labels_decide_the_truth():
    """No constant for each size and query comes near it, though the posterior's draws do."""
    found = eu.audit("posterior", 12, problems=["scale", "classes"])
    truth = found.results.truth
    assert found.error < 0.03 < 0.2 < float(abs(truth - truth.median("seed")).mean())


def test_a_fitted_gp_is_far_ahead_of_the_label_blind_control():
    blind, fitted = (eu.audit(each, 6, problems="scale") for each in ("label_blind", "fitted_gp"))
    assert blind.error > 2 * fitted.error
