"""The correction of a classifier's forecast for further draws."""

import jax
import numpy as np
import pytest
from oracles import approx
from sklearn import datasets, decomposition

import jaxeu as eu
from jaxeu.core.planning import hindcast


@pytest.mark.slow
def test_the_forecast_for_unseen_digits_is_that_of_real_refits():
    pixels, y = datasets.load_digits(return_X_y=True)
    x = decomposition.PCA(24, svd_solver="full").fit_transform(pixels / 16)
    gaps = []
    for seed in range(2):
        rng = np.random.default_rng(seed)
        order = rng.permutation(len(y))
        unseen = np.isin(y[order], rng.choice(10, 2, replace=False))
        seen = order[~unseen]
        own, pool, targets = seen[:200], seen[200:1350], x[np.r_[seen[-50:], order[unseen][:50]]]
        belief = eu.GLM("categorical", classes=10).condition(x[own], y[own])
        ways = eu.Draws(x[pool], 200), eu.Probes(targets, 0)
        split = eu.trichotomy(jax.random.key(0), belief, targets, *ways)
        refits = [belief.condition(x[rows], y[rows]) for rows in pool[:800].reshape(4, 200)]
        after = np.mean([each.uncertainty(targets).epistemic for each in refits], 0)
        now = belief.uncertainty(targets).epistemic
        terms = np.reshape([split.sample_reducible, now - after, now], (3, 2, 50))
        said, real, whole = terms.sum(2)
        gaps.append((said - real) / whole)
        assert split.sample_reducible + split.remaining == approx(now, abs=1e-5)
        assert split.both.epistemic[0] == approx(split.same.epistemic[-1], abs=1e-5)
    ordinary, new = np.mean(gaps, 0)
    assert abs(ordinary) < 0.07
    assert abs(new) < 0.07


def correction_for(failed):
    """The hindcast said that a quarter of every term would go. That was so at the references,
    whose terms are small, but nothing went at the three targets."""
    before = np.r_[[1.0] * 3, [0.1] * hindcast.REFERENCES]
    after, folds = np.r_[before[:3], 0.75 * before[3:]], np.ones((4, 1))
    folds[:failed] = np.nan
    past = hindcast.Hindcast(folds * before, folds * 0.75 * before, after, np.log(2))
    return hindcast._regressed(past, np.float32(100))


@pytest.mark.parametrize("failed", [0, 2])
def test_only_draws_like_the_rows_lose_their_credit(failed):
    forecast = np.array([[1, 1, 1], [0.75, 1, 0.01]], np.float32)
    terms, _ = hindcast.corrected(correction_for(failed), np.array([0, 100]), forecast)
    assert terms == approx(np.array([[1, 1, 1], [1, 1, 0.01]]), rel=0.03)


def test_a_hindcast_whose_refits_fail_changes_nothing():
    forecast = np.array([[1, 1, 1], [0.75, 1, 0.01]], np.float32)
    terms, errors = hindcast.corrected(correction_for(3), np.array([0, 100]), forecast)
    assert terms == approx(forecast, rel=1e-6)
    assert not errors.any()
