"""Targets beyond the data, against the truth that made them. They share their shapes."""

from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import jaxeu as eu
from jaxeu.core.base.pytree import replaced
from jaxeu.fitting.inputs import Standardiser

EXAMPLES = Path(__file__).parents[2] / "examples"


def table(curve, rows, seed, low=0, high=1):
    rng = np.random.default_rng(seed)
    a, b = rng.uniform([low, 0], [high, 1], (rows, 2)).T
    return pd.DataFrame({"a": a, "b": b, "y": rng.normal(curve(a, b), 0.1)})


def beyond(curve, low=1.2, high=1.6):
    targets = table(curve, 40, 1, low, high)
    found = eu.diagnose(table(curve, 60, 0), "y", targets)
    return found, targets, np.sqrt(np.mean((found.per_target.prediction - targets.y) ** 2))


def test_a_trend_carries_on_and_its_error_is_known():
    found, targets, real = beyond(lambda a, b: 4 * a - 3 + np.sin(3 * b))
    assert real < 0.3  # the targets' mean is 3.6 above the data's
    assert found.forecast.now_low < real < found.forecast.now_high < 4 * found.forecast.now_low
    assert targets.y.between(found.per_target.low, found.per_target.high).mean() > 0.85


def test_the_edge_check_widens_the_intervals_and_leaves_the_mean_alone():
    def curve(a, b):
        return np.exp(12 * (a - 0.9)) + np.sin(3 * b)

    data, targets = (table(curve, *each).to_numpy() for each in ((60, 0), (40, 1, 1.05, 1.1)))
    key, x = jax.random.key(0), targets[:, :2]
    checked, unchecked = (
        eu.fit_gp(key, data[:, :2], data[:, 2], targets=each).predict(x) for each in (x, None)
    )
    np.testing.assert_allclose(checked.mean, unchecked.mean, 1e-8)
    assert (checked.variance > 2 * unchecked.variance).all()
    assert checked.log_prob(targets[:, 2]).mean() > unchecked.log_prob(targets[:, 2]).mean()


def test_targets_crowded_just_past_the_end_are_beyond_the_data():
    found, *_ = beyond(lambda a, b: np.sin(9 * a) * np.cos(7 * b), 1.0, 1.01)
    assert (found.verdict, found.on_support) == ("different_data", None)


def test_baselines_match_their_closed_forms():
    data = table(lambda a, b: 4 * a - 3 * b, 60, 0)
    errors = eu.diagnose(data, "y", data[:40] + 0.01).baselines
    assert errors["mean"] == pytest.approx(data.y.std(), rel=0.05)
    assert [errors["model"], errors["linear"]] == pytest.approx([0.1, 0.1], rel=0.2)
    assert errors["mean"] > errors["forest"] > 2 * errors["linear"]


def test_a_rival_that_clearly_wins_is_named(monkeypatch):
    data = table(lambda a, b: 4 * a - 3 * b, 60, 0)
    assert "clearly better" not in repr(eu.diagnose(data, "y", data[:40] + 0.01))
    # A model that may not use its second input.
    standardise = Standardiser.of

    def blind(*arguments):
        found = standardise(*arguments)
        return replaced(found, scale=found.scale * [1, 1e9])

    monkeypatch.setattr(Standardiser, "of", blind)
    assert "a linear model predicts these rows clearly" in repr(
        eu.diagnose(data, "y", data[:40] + 0.01)
    )


@pytest.mark.slow
def test_the_kiln_example_against_its_true_function():
    data, targets = (pd.read_csv(EXAMPLES / name) for name in ("kiln.csv", "kiln_targets.csv"))
    found = eu.diagnose(data, "strength", targets)
    heat = (targets.temperature - 1080) / 40 + np.log(targets.hours / 6)
    truth = 30 + 12 * np.tanh(heat) + 3 * np.sin(1.5 * targets.moisture)
    truth += 4 * (targets.clay == "kaolin")
    squares = (found.per_target.prediction - truth) ** 2 + 0.6**2
    near = found.per_target.on_support
    within, real = found.on_support.forecast, squares.mean() ** 0.5
    assert within.now_low < squares[near].mean() ** 0.5 < within.now_high
    # Beyond the data the curve stays flat, which the rows cannot show, so the forecast is cautious.
    assert real < 3  # from 2.1 to 2.6, by the seed
    assert real < found.forecast.now < 3 * real
    assert found.plan.after > 0.6  # the true noise
