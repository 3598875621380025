"""A user's model, against real refits of it. The tables share their shapes with test_beyond's."""

import json
import os
import pickle

import numpy as np
import pandas as pd
import pytest
from commands import jaxeu
from sklearn.base import clone
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.tree import ExtraTreeRegressor
from toys import line

import jaxeu as eu
from jaxeu.refitting import running


def table(curve, rows, seed, low=0, high=1):
    rng = np.random.default_rng(seed)
    a, b = rng.uniform([low, 0], [high, 1], (rows, 2)).T
    return pd.DataFrame({"a": a, "b": b, "y": rng.normal(curve(a, b), 0.1)})


def parabola(a, b):
    return 8 * (a - 0.5) ** 2 + b


def slope(a, b):
    return 4 * a - 3 + b


def error(model, data, targets):
    predicted = clone(model).fit(data[["a", "b"]], data.y).predict(targets[["a", "b"]])
    return np.sqrt(np.mean((predicted - targets.y) ** 2))


DATA, TARGETS = table(parabola, 60, 0), table(parabola, 40, 1)


def test_a_line_on_a_parabola_is_the_limit_and_a_parabola_is_not():
    found = eu.diagnose(DATA, "y", TARGETS, model=LinearRegression())
    later = error(LinearRegression(), pd.concat([DATA, table(parabola, 600, 3)]), TARGETS)
    assert found.forecast.low < later < found.forecast.high < 2 * found.forecast.low
    assert found.verdict == "noise"
    first, _, action = repr(found).splitlines()[:3]
    assert first.startswith("The model is the limit")
    assert "Try a better model, such as a Gaussian process" in action
    assert found.better_model.low < 0.11 < found.better_model.high
    own = LinearRegression().fit(DATA[["a", "b"]], DATA.y).predict(TARGETS[["a", "b"]])
    np.testing.assert_allclose(found.per_target.prediction, own)
    assert np.mean(found.per_target.error_now**2) == pytest.approx(found.forecast.now**2)

    suited = make_pipeline(PolynomialFeatures(), LinearRegression())
    found = eu.diagnose(DATA, "y", TARGETS, model=suited)
    assert not found.better_model.is_limit
    assert found.forecast.now == pytest.approx(0.105, rel=0.2)


@pytest.mark.slow
def test_a_model_that_takes_missing_values_is_scored_on_them_too():
    def gappy(rows):
        return rows.assign(a=rows.a.mask(np.arange(len(rows)) % 3 == 0))

    data, model = gappy(table(slope, 60, 0)), make_pipeline(SimpleImputer(), LinearRegression())
    found = eu.diagnose(data, "y", model=model)
    real = error(model, data, gappy(table(slope, 3000, 1)))
    assert 0.3 < found.forecast.now_low < real < found.forecast.now_high
    assert (found.dropped, found.per_target.a.isna().sum(), found.next.a.hasnans) == (0, 20, False)


def test_more_rows_help_neighbours_as_much_as_is_forecast():
    model = KNeighborsRegressor()
    found = eu.diagnose(DATA, "y", TARGETS, model=model, more=240)
    assert found.verdict == "more_data"
    assert found.forecast.now_low < error(model, DATA, TARGETS) < found.forecast.now_high
    later = error(model, pd.concat([DATA, table(parabola, 240, 3)]), TARGETS)
    assert found.forecast.low < later < found.forecast.high


def test_a_model_that_cannot_extrapolate_needs_different_data():
    model, data, targets = (
        KNeighborsRegressor(3),
        table(slope, 60, 0),
        table(slope, 40, 1, 1.2, 1.6),
    )
    found = eu.diagnose(data, "y", targets, model=model)
    assert found.verdict == "different_data"
    assert found.forecast.now == pytest.approx(error(model, data, targets), rel=0.25)
    assert found.forecast.after > 0.7 * found.forecast.now
    made = found.next.assign(y=slope(found.next.a, found.next.b))
    assert found.plan.after == pytest.approx(
        error(model, pd.concat([data, made]), targets), rel=0.3
    )
    assert found.baselines["model"] < found.forecast.now / 4  # which cross-validation cannot see


def test_the_users_object_is_unchanged_and_a_seed_fixes_its_luck():
    model = ExtraTreeRegressor()
    before = pickle.dumps(model)
    first, again = (eu.diagnose(DATA, "y", TARGETS, model=model).to_dict() for _ in range(2))
    assert pickle.dumps(model) == before
    assert first == again


@pytest.mark.parametrize(
    ("predict", "message"),
    [
        (lambda x, rows: 1 / (rows > 20) * x.a, r"subsample of 1\d rows \(fold \d+ of 10\): Zero"),
        (lambda x, rows: x.a * (np.nan if rows == 70 else 1), "10 simulated runs: .* NaN"),
        (lambda x, rows: x.a[:3], r"all 60 rows: .*shape \(3,\)"),
        (lambda x, rows: x, "one number for each row"),
    ],
)
def test_a_failing_refit_is_named(predict, message):
    def broken(x, y, seed):
        return lambda at: predict(at, len(x))

    with pytest.raises(ValueError, match=f"^broken failed in the refit on .*{message}"):
        eu.diagnose(DATA, "y", TARGETS, model=broken)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": 3}, "give a scikit-learn estimator"),
        ({"model": lambda x, y: x}, r"fit\(x, y, seed\)"),
        ({"model": "nowhere:model"}, "cannot be imported"),
        ({"model": LogisticRegression()}, "limit is 12 classes"),
        ({"model": line, "time_budget": 0}, "positive number of seconds"),
    ],
)
def test_a_bad_model_is_refused_at_once(options, message):
    with pytest.raises(ValueError, match=message):
        eu.diagnose(DATA, "y", TARGETS, **options)


def test_the_time_budget_sets_the_number_of_refits(tmp_path, monkeypatch):
    counts = []
    for seconds in 1e-9, None, 1e6:
        monkeypatch.setenv("TOY_FITS", str(log := tmp_path / f"{seconds}"))
        found = eu.diagnose(DATA, "y", TARGETS, model=line, time_budget=seconds, workers=1)
        counts.append(len(log.read_text().split()))
        assert found.forecast.now == pytest.approx(error(LinearRegression(), DATA, TARGETS), 0.15)
    assert counts[0] < counts[1] / 3 < counts[2] / 8


@pytest.mark.slow
def test_other_processes_give_the_same_answer(tmp_path, monkeypatch, caplog):
    alone = eu.diagnose(DATA, "y", TARGETS, model=line, workers=1)
    monkeypatch.setenv("TOY_FITS", str(tmp_path / "fits"))
    monkeypatch.setattr(running, "START_SECONDS", 0)
    monkeypatch.setattr(running, "LONG_SECONDS", 0)
    assert eu.diagnose(DATA, "y", TARGETS, model=line, workers=2).to_dict() == alone.to_dict()
    assert (tmp_path / "fits").read_text().split().count(str(os.getpid())) == 1
    assert "2 at once, should take about" in caplog.text


def test_the_command_resumes_and_is_never_stale(tmp_path, monkeypatch):
    DATA.to_csv(tmp_path / "data.csv", index=False)
    TARGETS.to_csv(tmp_path / "targets.csv", index=False)
    log = tmp_path / "fits"
    monkeypatch.setenv("TOY_FITS", str(log))

    def run():
        log.write_text("")
        files = tmp_path / "data.csv", "--targets", tmp_path / "targets.csv", "--out", tmp_path
        result = jaxeu("diagnose", *files, "--response", "y", "--model", "toys:line", "--json")
        return result, len(log.read_text().split())

    monkeypatch.setenv("TOY_MOST_FITS", "30")
    failed, _ = run()
    assert (failed.exit_code, failed.stderr.count("\n")) == (2, 1)
    assert "toys:line failed in the refit on" in failed.stderr
    monkeypatch.delenv("TOY_MOST_FITS")
    resumed, rest = run()
    monkeypatch.setenv("TOY_OFFSET", "5")  # as if a file that the model reads had changed
    changed, everything = run()
    assert rest < everything - 25
    errors = [json.loads(each.stdout)["forecast"]["now"] for each in (resumed, changed)]
    assert errors == pytest.approx([error(LinearRegression(), DATA, TARGETS), 5], rel=0.15)
    assert "The model is the limit" in (tmp_path / "report.html").read_text("utf-8")
    assert not list(tmp_path.rglob("*.pickle"))


def test_narrow_arrays_are_tables_and_the_model_gets_arrays():
    def fit(x, y, seed):
        assert (type(x), type(y)) == (np.ndarray, np.ndarray)
        return LinearRegression().fit(x, y)

    x, at = (each[["a", "b"]].to_numpy() for each in (DATA, TARGETS))
    found = eu.diagnose(x, DATA.y.to_numpy(), at, model=fit)
    same = eu.diagnose(DATA[["a", "b"]], DATA.y, TARGETS, model=LinearRegression(), repeats=False)
    assert found.forecast.now == pytest.approx(same.forecast.now)
    np.testing.assert_allclose(at[found.next.row], same.next[["a", "b"]])
    np.testing.assert_allclose(found.encode(at), at)
