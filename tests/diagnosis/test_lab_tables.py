"""Failed runs, limits and repeated measures, against the truth that made them."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.stats import norm

import jaxeu as eu
from jaxeu.diagnosis.options import Uses
from jaxeu.diagnosis.problem import pose
from jaxeu.tables.table import Table


def table(rows=60, seed=0):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.uniform(0, 1, (rows, 2)).round(3), columns=["a", "b"])
    return x.assign(y=rng.normal(20 + 5 * np.sin(4 * x.a) + 3 * x.b, 0.5))


def posed(data, targets=None, **uses):
    frames = {"data": data} if targets is None else {"data": data, "targets": targets}
    return pose({role: Table(each, role) for role, each in frames.items()}, Uses(["y"], **uses))


def failing(code, where="a > 0.75"):
    data = table()
    return data.assign(y=data.y.astype(object).mask(data.eval(where), code))


@pytest.mark.parametrize("code", [np.nan, 9999, -999, -1, 1e50, 1e300, np.inf, "failed", "#DIV/0!"])
def test_a_failed_run_is_no_measurement_however_it_is_written(code):
    found, good = posed(failing(code), ranges={"a": (0, 1, 0.05)}), table().query("a <= 0.75")
    assert sorted(found.measurements[0].y) == pytest.approx(sorted(good.y))
    first = table().query("a > 0.75").a.min()
    assert found.failed_runs == (
        f"All {60 - len(good)} runs with a at least {first} have no result.",
    )
    assert 0.7 <= found.candidates.shown.a.max() <= 0.75
    coded = not isinstance(code, str) and np.isfinite(code)
    assert len(found.suspects) == (60 - len(good)) * coded


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("Date", pd.date_range("2024-01-01", periods=60).astype(str)),
        ("y_sd", table().y / 20),
        ("SE of Y (mg)", table().y / 20),
    ],
)
def test_what_is_known_only_after_a_run_is_no_input_unless_the_targets_state_it(name, cells):
    data = table().assign(**{name: cells})
    assert list(posed(data).columns) == list(posed(data, table()).columns) == ["a", "b"]
    assert list(posed(data, data).columns) == ["a", "b", name]
    assert list(posed(data, inputs=["a", name]).columns) == ["a", name]


def test_a_corner_and_a_level_that_fail_are_named():
    assert " and " in posed(failing(np.nan, "a > 0.5 and b > 0.5")).failed_runs[0]
    data = table().assign(salt=list("abc") * 20)
    found = posed(data.assign(y=data.y.mask(data.salt == "c")), ranges={"a": (0, 1)})
    assert found.failed_runs == ("All 20 runs with salt c have no result.",)
    assert set(found.candidates.shown.salt) == {"a", "b"}


def test_results_that_are_missing_at_random_mark_no_place():
    for seed in range(6):
        data = table(seed=seed)
        assert not posed(data.assign(y=data.y.mask(data.index < 12)), data).failed_runs


@pytest.mark.parametrize("y", [[0, 0, 0, *range(80, 97)], [100] * 6 + [*range(60, 74)]])
def test_real_values_that_recur_are_no_codes(y):
    assert len(posed(table(20).assign(y=y)).measurements[0].y) == 20


def test_a_plan_keeps_away_from_failures_unless_only_they_are_offered():
    data, targets = failing(np.nan), table(40, 1)
    found = eu.diagnose(data, "y", targets)
    assert repr(found).startswith("All 17 runs with a at least 0.7")
    assert found.next.a.max() < 0.76
    chances = found.per_target.chance_of_result
    assert chances[targets.a > 0.8].max() < 0.1 < 0.9 < chances[targets.a < 0.7].min()
    asked = eu.diagnose(data, "y", targets.assign(a=targets.a / 10 + 0.9))
    assert "expect only" in asked.failed_runs[-1]
    assert asked.plan.after > 0.75 * asked.plan.before


@pytest.mark.parametrize("side", [-1, 1])
def test_censored_labels_give_what_a_tobit_regression_does(side):
    x = table()[["a", "b"]].to_numpy()
    exact = side * np.random.default_rng(1).normal(4 * x[:, 0], 0.3)
    past = side * exact > 2.4
    y, design = np.where(past, side * 2.4, exact), np.c_[np.ones(60), x]

    def loss(p):
        scores = (y - design @ p[:3]) / np.exp(p[3])
        return -np.where(past, norm.logcdf(-side * scores), norm.logpdf(scores) - p[3]).sum()

    tobit = minimize(loss, np.zeros(4)).x
    law = eu.fit_gp(jax.random.key(0), x, y, censored=side * past).predict(x)
    gaps = abs(law.mean - design @ tobit[:3])
    assert (gaps[~past].max() < 0.2, gaps[past].mean() < 0.2) == (True, True)
    assert np.median(law.components.std) == pytest.approx(np.exp(tobit[3]), rel=0.25)
    assert abs(y - design @ tobit[:3]).max() > 1


def test_limits_in_a_table_are_fitted_and_few_runs_go_past_them():
    data, targets = table(), table(40, 1)
    cells = data.y.round(2).astype(object).mask(data.y < 20, "<20").mask(data.y > 26, "> 26")
    found = eu.diagnose(data.assign(y=cells), "y", targets)
    assert (found.rows, found.failed_checks) == (60, [])
    assert found.per_target.prediction[targets.y < 19.3].median() < 19.7
    assert targets.y.between(found.per_target.low, found.per_target.high).mean() > 0.85
    assert found.next.y.between(19, 27).mean() >= 0.9
    assert found.sheet.y.isna().all()


def test_a_range_over_decades_is_even_in_the_log():
    data = table().assign(a=lambda t: 10 ** (4 * t.a - 5))
    for ranges in {"a": (1e-5, 1e-1)}, {"b": (0, 1)}:
        spread = np.log10(posed(data, ranges=ranges, log=["a"]).targets.shown.a)
        assert np.histogram(spread, range(-5, 0))[0] / 512 == pytest.approx([0.25] * 4, abs=0.06)


def test_levels_with_jitter_are_settings_and_not_batches():
    rng = np.random.default_rng(0)
    a, b = rng.choice([0.2, 0.4, 0.6, 0.8, 1.0], (2, 60))
    for jitter in 0, 0.002:
        data = pd.DataFrame({"a": rng.normal(a, 0.002), "b": rng.normal(b, jitter)})
        data["y"] = rng.normal(5 * a + b, 0.3)
        found = eu.diagnose(data, "y", table(40, 1), ranges={"b": [0.2, 1]})
        assert not found.failed_checks
        assert set(found.next.a) <= set(a)


def growth(subjects, seed, starts=None):
    rng = np.random.default_rng(seed)
    starts = rng.uniform(20, 30, subjects).round(1) if starts is None else starts
    rows = pd.DataFrame({"start": np.repeat(starts, 6), "week": np.tile(range(6), subjects)})
    own = np.repeat(rng.normal(0, 3, subjects), 6)
    return rows.assign(y=rng.normal(rows.start + 2 * rows.week + own, 0.5))


def test_an_input_marks_subjects_only_if_it_was_measured_and_its_rows_err_alike():
    data, targets = growth(10, 0), growth(30, 1)
    assert posed(data, targets).encoding.group.name == "subject (by start)"
    assert posed(data, targets, group="none").encoding.group is None
    assert posed(data, data.assign(week=9)).encoding.group is None
    assert posed(growth(10, 0, range(20, 30)), targets).encoding.group is None
    smooth = data.assign(y=data.start + data.week + table().y - table().y.mean())
    assert posed(smooth, targets).encoding.group is None
