"""Verdicts on tables whose answer is known. They share shapes, and so compilations."""

import numpy as np
import pandas as pd
import pytest

import jaxeu as eu
from jaxeu.fitting import normal_gp

ROWS, NOISE = 60, 0.1


def table(rows, seed, low=0, high=1, curve=lambda a, b: np.sin(9 * a) * np.cos(7 * b)):
    rng = np.random.default_rng(seed)
    a, b = rng.uniform(low, high, (2, rows))
    return pd.DataFrame({"a": a, "b": b, "y": rng.normal(curve(a, b), NOISE)})


DATA, NEAR, FAR = table(ROWS, 0), table(40, 1, 0.1, 0.9), table(40, 2, 2, 2.2)


def test_more_data_and_its_forecast_against_real_inputs():
    found = eu.diagnose(DATA, "y", NEAR, tolerance=0.25)
    real = eu.diagnose(DATA, "y", NEAR, pool=table(600, 3))
    assert found.verdict == real.verdict == "more_data"
    assert found.epistemic == pytest.approx(real.epistemic)
    assert found.sample_reducible == pytest.approx(real.sample_reducible, abs=0.15 * real.epistemic)
    each = found.per_target
    assert NEAR.y.between(each.low, each.high).mean() > 0.85
    parts = each[["sample_reducible", "mechanism_reducible", "remaining"]]
    assert (parts >= 0).all(axis=None)
    np.testing.assert_allclose(parts.sum(axis=1), each.epistemic)
    need = found.on_support.tolerance
    assert (
        eu.diagnose(DATA, "y", NEAR, more=need.rows).per_target.band_after_rows.le(0.25).mean()
        >= 0.9
    )


def test_different_data_and_probes_that_really_help():
    found = eu.diagnose(DATA, "y", FAR)
    assert (found.verdict, found.on_support) == ("different_data", None)
    assert found.mechanism_reducible > 0.5 * found.epistemic
    assert found.plan.ordinary > 0.9 * found.forecast.now
    assert "many targets lie beyond the data" in repr(found)
    useless = eu.diagnose(DATA, "y", FAR, candidates=NEAR)
    assert "No candidate helps" in repr(useless)
    assert useless.next.a.isin(NEAR.a).all()


@pytest.mark.parametrize(("far", "verdict"), [(2, "more_data"), (12, "mixed")])
def test_a_small_group_is_reported_but_does_not_sway_the_verdict(far, verdict):
    found = eu.diagnose(DATA, "y", pd.concat([NEAR[far:], FAR[:far]]))
    assert (found.verdict, found.off_support.verdict) == (verdict, "different_data")


def test_noise_in_any_units():
    plane = table(ROWS, 0, curve=lambda a, b: a + b)
    found = eu.diagnose(plane, "y", NEAR, tolerance=0.1)
    assert (found.verdict, found.on_support.tolerance.answer) == ("noise", "below_noise")
    assert found.on_support.band.noise == pytest.approx(1.96 * NOISE, rel=0.3)
    scaled = eu.diagnose(1e6 * plane + 5, "y", 1e6 * NEAR + 5, tolerance=1e6)
    assert scaled.epistemic == pytest.approx(found.epistemic, rel=1e-3)
    assert scaled.on_support.band.now == pytest.approx(1e6 * found.on_support.band.now, rel=1e-3)
    assert scaled.on_support.tolerance.answer == "met"


@pytest.mark.slow
def test_the_low_rank_agrees_with_the_exact_answer(monkeypatch):
    data = table(400, 0)
    exact = eu.diagnose(data, "y", NEAR)
    monkeypatch.setattr(normal_gp, "EXACT_ROWS", 399)
    monkeypatch.setattr(normal_gp, "RANK", 200)
    found = eu.diagnose(data, "y", NEAR)
    assert "low-rank" in repr(found)
    assert found.epistemic == pytest.approx(exact.epistemic, abs=0.01)
    assert found.coverage == pytest.approx(exact.coverage, abs=0.01)
    np.testing.assert_allclose(found.per_target.prediction, exact.per_target.prediction, atol=0.03)


@pytest.mark.parametrize(
    "bad", [{"probes": 0}, {"probes": 257}, {"more": 1.5}, {"tolerance": -1}, {"pool": "a.csv"}]
)
def test_bad_settings_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        eu.diagnose(DATA, "y", NEAR, **bad)
