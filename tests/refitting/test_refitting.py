"""What a user's model is given, and how its answers are read. Nothing here is compiled."""

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeRegressor

from jaxeu.diagnosis.options import Uses
from jaxeu.diagnosis.problem import pose
from jaxeu.forecasting.shift import embedding_shift
from jaxeu.forecasting.subsamples import FRACTIONS, Subsampler, subsamples
from jaxeu.refitting.user_model import UserModel
from jaxeu.tables.frames import Part, own_inputs
from jaxeu.tables.table import Table


def test_a_model_gets_the_tables_own_names_and_types():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {
            "Dose (mg) ": rng.normal(size=20).astype("float32"),
            7: rng.integers(10, 90, 20),
            "site": pd.Categorical(rng.choice(["b", "a"], 20), ["b", "a", "unused"], ordered=True),
            "word": rng.choice(["x", "y"], 20),
            "code": rng.choice([3, 5], 20),
            "flag": rng.random(20) < 0.5,
            "day": pd.date_range("2024-01-01", periods=20, tz="Asia/Tokyo"),
            "naive": pd.date_range("2024-01-01", periods=20)[::-1],
            "constant": 2.5,
        }
    )
    targets = data[:3].drop(columns="constant").astype(str).rename(columns={"site": "SITE"})
    tables = {"data": Table(data.assign(y=rng.normal(size=20)), "data")}
    tables["targets"] = Table(targets, "targets")
    problem = pose(tables, Uses(["y"], category=["code"], refitted=True))
    roles = {"data": 20, "targets": 3, "similar": 50}
    parts = [Part(problem.tables[role], np.arange(count)) for role, count in roles.items()]
    given = own_inputs(parts, problem.columns)
    pd.testing.assert_frame_equal(given[:23], pd.concat([data, data[:3]], ignore_index=True))
    assert given.notna().all(axis=None)


@pytest.mark.parametrize(
    ("accepted", "targets", "rows"), [(True, None, 30), (False, None, 23), (True, 10, 23)]
)
def test_gaps_reach_a_model_that_takes_them_and_will_meet_them(accepted, targets, rows):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {
            "dose": [np.nan] * 2 + [*rng.normal(size=28)],
            "count": pd.array([1, 2, None, None, *rng.integers(9, size=26)], "Int64"),
            "site": pd.Categorical([*"abab", None, None, *rng.choice(["a", "b"], 24)]),
            "word": [*"xyxyxy", np.nan, *rng.choice(["x", "y"], 23)],
        }
    )
    tables = {"data": Table(data.assign(y=rng.normal(size=30)), "data")}
    tables |= {"targets": Table(data[-targets:], "targets")} if targets else {}
    problem = pose(tables, Uses(["y"], refitted=True, accepts=lambda x, y: accepted))
    assert len(problem.measurements[0].y) == rows
    given = own_inputs([Part(problem.tables["data"], np.arange(30))], problem.columns)
    pd.testing.assert_frame_equal(given, data)


def test_a_model_is_asked_whether_it_takes_gaps():
    x, y = np.array([[0.0], [1], [np.nan], [3]]), np.arange(4.0)
    assert UserModel.of(DecisionTreeRegressor()).accepts(x, y)
    assert not UserModel.of(Ridge()).accepts(x, y)
    assert not UserModel.of(lambda x, y, seed: lambda at: at[:, 0]).accepts(x, y)


@pytest.mark.parametrize("seed", range(5))
def test_subsamples_keep_groups_whole_and_hold_every_row_out(seed):
    rng = np.random.default_rng(seed)
    groups = np.unique(rng.integers(30, size=200), return_inverse=True)[1]
    sampler = Subsampler(seed, groups, np.arange(200), None, np.zeros((200, 0)))
    held_out = np.zeros(200)
    for fold in zip(*(subsamples(5, 1, fraction) for fraction in FRACTIONS), strict=True):
        quarter, half, whole = map(sampler.training, fold)
        assert set(quarter) < set(half) < set(whole)
        assert len(half) == pytest.approx(len(whole) / 2, abs=12)
        for rows in quarter, half, whole:
            np.testing.assert_array_equal(sampler.unseen(rows), ~np.isin(np.arange(200), rows))
        held_out += sampler.unseen(whole)
    assert (held_out == 1).all()


def test_a_small_subsample_has_every_class_and_category():
    classes, categories = 1 * (np.arange(100) < 8), 1 * (np.arange(100) > 94)[:, None]
    sampler = Subsampler(0, np.arange(100), np.arange(100), classes, categories)
    for rows in map(sampler.training, subsamples(10, 1, 0.25)):
        assert classes[rows].sum() >= 3
        assert categories[rows].any()


def test_probabilities_follow_the_labels_and_not_their_order():
    x, y, classes = np.zeros((4, 1)), np.array(["b", "C", "b", "b"]), np.array(["a", "b", "C"])
    for model in DummyClassifier(), lambda x, y, seed: lambda at: [[0.25, 0.75]]:
        predicted = UserModel.of(model).predict(x, y, x[:1], 0, classes)
        np.testing.assert_allclose(predicted, [[0, 0.75, 0.25]])
    later = UserModel.of(lambda x, y, seed: lambda at: [0.75])  # of the later label, "b"
    np.testing.assert_allclose(later.predict(x, y, x[:1], 0, classes[1:]), [[0.75, 0.25]])
    with pytest.raises(TypeError, match="not probabilities"):
        UserModel.of(lambda x, y, seed: lambda at: [2]).predict(x, y, x[:1], 0, classes)


@pytest.mark.parametrize("new", [0, 30, 100])
def test_the_share_of_unfamiliar_embeddings_is_found(new):
    rng = np.random.default_rng(new)
    x, targets = rng.normal(size=(200, 64)), rng.normal(size=(100, 64))
    targets[:new] += 2
    found = embedding_shift(x, targets, np.ones(200), np.ones(100), classes=False).unfamiliar
    assert found[:new].all()
    assert found[new:].sum() <= new / 2


@pytest.mark.parametrize("classes", [False, True])
def test_a_small_shift_counts_only_if_the_model_is_less_sure_there(classes):
    rng = np.random.default_rng(0)
    (x, targets), (usual, losses) = rng.normal(size=(2, 100, 64)), rng.uniform(1, 2, (2, 100))
    shift = embedding_shift(x, targets + 0.6, usual, losses, classes)
    assert (shift.far.any(), shift.unfamiliar.any()) == (True, False)
    assert embedding_shift(x, targets + 0.6, usual, losses + 1, classes).unfamiliar.mean() > 0.9
    assert not embedding_shift(
        x, targets, usual, losses + 1, classes
    ).far.any()  # merely hard cases
