"""Regions and constraints, against enumeration and closed forms."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import beta, kstest

from jaxeu.design import constraints, ranges, region
from jaxeu.design.region import Region
from jaxeu.diagnosis.options import Uses
from jaxeu.diagnosis.problem import pose
from jaxeu.tables.table import Table

NAMES = ["oil", "fly ash", "fly", "wax (g/l)", "a-b", "2"]
RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "oil": RNG.uniform(10, 60, 40).round(1),
        "wax": RNG.integers(100, 400, 40),
        "mould": ["tin", "glass"] * 20,
        "y": RNG.normal(size=40),
    }
)


@pytest.mark.parametrize("wild", [-999, 4000])
@pytest.mark.parametrize("stated", [{}, {"ranges": ["wax=100:400:50"]}])
def test_made_up_inputs_do_not_copy_a_wild_cell(wild, stated):
    data = DATA.copy()
    data.loc[3, "oil"] = wild
    found = pose({"data": Table(data, "data")}, Uses(["y"], **stated))
    assert found.suspects == [3]
    assert found.candidates.shown.oil.between(10, 60).all()


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("oil + 2*fly ash <= 1.5", lambda o, ash, *_: o + 2 * ash <= 1.5),
        ("0.2 < FLY  Ash - fly ≤ 6e-1", lambda o, ash, f, *_: (ash - f > 0.2) & (ash - f <= 0.6)),
        ("2 wax (g/l) >= a-b - -oil/2", lambda o, ash, f, w, ab, _: 2 * w >= ab + o / 2),
        ("3*(oil - `fly`) > 2 * '2' - 1", lambda o, ash, f, w, ab, two: 3 * (o - f) > 2 * two - 1),
    ],
)
def test_a_constraint_means_what_it_says(text, meant):
    rows = pd.DataFrame(RNG.uniform(size=(300, 6)), columns=NAMES)
    found = np.all([each.holds(rows) for each in constraints.parse([text], NAMES)], 0)
    np.testing.assert_array_equal(found, meant(*rows.to_numpy().T))


@pytest.mark.parametrize(
    "text",
    ["oil", "oil <=", "oil * fly < 1", "1 / oil < 1", "oil / 0 < 1", "1 < 3", "oily < 1",
     "(oil < 1", "oil ** 2 < 1", "__import__('os').system('true') < 1", "(" * 900 + "oil < 1", ""],
    ids=range(12),
)  # fmt: skip
def test_anything_else_is_refused_by_name(text):
    with pytest.raises(ValueError, match="the constraint"):
        constraints.parse([text], NAMES)


def recipes(values, *texts, count=2000):
    given = {
        name: ranges.stated(name, "number", each, pd.Series([0.5])) for name, each in values.items()
    }
    return Region(given, constraints.parse(texts, list(values))).recipes(RNG, count)


def test_a_mixture_of_ten_is_sampled_evenly():
    names = list("abcdefghij")
    found = recipes(dict.fromkeys(names, "0:1:0.001"), " + ".join(names) + " = 1")
    assert (len(found), (found.round(3) == found).all(axis=None)) == (2000, True)
    np.testing.assert_allclose(found.sum(axis=1), 1)
    assert max(kstest(found[name], beta(1, 9).cdf).statistic for name in names) < 0.05


@pytest.mark.parametrize(
    "texts", [["a + b + c = 100"], ["a + 2*b = c", "a > 10"], ["90 < a + b + c < 100"]]
)
def test_the_walk_finds_what_the_listing_does(texts, monkeypatch):
    values = {"a": (0, 60, 5), "b": [5, 10, 30], "c": "0:100:10"}
    listed = recipes(values, *texts)
    monkeypatch.setattr(region, "LISTED", 0)
    assert set(recipes(values, *texts).itertuples(False)) == set(listed.itertuples(False))


@pytest.mark.parametrize("listed", [0, 10**6])
@pytest.mark.parametrize("bad", ["a + b = 7", "a - b >= 45"])
def test_an_empty_region_names_its_constraint(bad, listed, monkeypatch):
    monkeypatch.setattr(region, "LISTED", listed)
    with pytest.raises(ValueError, match=bad.replace("+", r"\+")):
        recipes({"a": "0:50:5", "b": "0:50:5"}, "a <= 40", bad, "b <= 50")


def places(data=DATA, **uses):
    return pose({"data": Table(data, "data")}, Uses(["y"], **uses))


@pytest.mark.parametrize(
    "given", [["oil=10:60:5", "Mould=tin, clay"], {"oil": (10, 60, 5), "mould": ["tin", "clay"]}]
)
def test_other_inputs_keep_the_datas_range(given):
    for role in "targets", "candidates":
        found = getattr(places(ranges=given), role).shown
        assert (set(found.oil), set(found.mould)) == (set(range(10, 61, 5)), {"tin", "clay"})
        assert found.wax.isin(range(DATA.wax.min(), DATA.wax.max() + 1)).all()


@pytest.mark.parametrize(
    ("given", "message"),
    [("oil", "names no column"), ("y=1:2", "no input"), ("oil=5:1", "low first"),
     ("oil=1:5:0", "positive step"), ("oil=a:b", "numbers"), ("oil=0:1:1e-9", "steps"),
     ("oil=", "empty"), (["oil=1", "oil=2"], "two ranges")],
)  # fmt: skip
def test_a_bad_range_is_named(given, message):
    with pytest.raises(ValueError, match=message):
        places(ranges=given)


def test_similar_inputs_are_new_and_keep_a_tie():
    shares = pd.DataFrame(RNG.dirichlet([2, 2, 2], 40).round(3), columns=list("abc"))
    found = places(shares.assign(y=DATA.y)).similar.shown
    assert (len(found) > 2000, len(found.merge(shares))) == (True, 0)
    np.testing.assert_allclose(found.sum(axis=1), 1, atol=0.003)


def test_a_span_of_dates():
    data = DATA.assign(day=pd.date_range("2024-01-01", periods=40))
    found = places(data, ranges="day=2024-03-01:2024-03-20:7").candidates.shown
    assert set(found.day) == {"2024-03-01", "2024-03-08", "2024-03-15"}
