"""Wide arrays, against real refits of a head."""

import json

import numpy as np
import pytest
from commands import jaxeu
from sklearn.svm import LinearSVC

import jaxeu as eu
from jaxeu.diagnosis.arrays import pose
from jaxeu.diagnosis.options import Uses
from jaxeu.tables.arrays import ArrayTable, as_labels

CENTRES = np.random.default_rng(0).normal(size=(4, 56)) * 0.4


def rows(classes, count, seed):
    y = np.resize(classes, count)
    return (CENTRES[y] + np.random.default_rng(seed).normal(size=(count, 56)) * 0.6).astype("f4"), y


(X, Y), (POOL, POOL_Y) = rows([0, 1, 2], 60, 1), rows([0, 1, 2, 3], 64, 2)


@pytest.mark.slow
def test_a_new_class_needs_different_data_from_the_pool(tmp_path):
    np.savez(tmp_path / "data.npz", features=X, label=Y)
    np.save(tmp_path / "targets.npy", rows([3], 60, 3)[0])
    np.save(tmp_path / "pool.npy", POOL)
    files = (
        "--targets",
        tmp_path / "targets.npy",
        "--pool",
        tmp_path / "pool.npy",
        "--out",
        tmp_path,
    )
    command = "diagnose", tmp_path / "data.npz", "--response", "label", *files, "--json"
    found = json.loads(jaxeu(*command).stdout)
    assert (found["verdict"], found["likelihood"]) == ("different_data", "classes")
    chosen = [each["row"] for each in found["next"]]
    assert len(set(chosen)) == 10
    assert (POOL_Y[chosen] == 3).mean() >= 0.8
    assert found["forecast"]["after"] == pytest.approx(found["forecast"]["now"], rel=0.05)
    assert found["plan"]["after"] < 0.6 * found["forecast"]["now"]


@pytest.mark.slow
def test_known_classes_have_their_real_loss_with_any_model():
    targets, truth = rows([0, 1, 2], 60, 3)
    names = np.array(["ant", "bee", "cat"])
    found = eu.diagnose(X, names[Y], targets, pool=POOL)
    assert isinstance(found.belief, eu.GLM)
    assert found.off_support is None
    real = -found.belief.predict(found.encode(targets)).log_prob(truth).mean()
    assert found.forecast.now == pytest.approx(real, rel=0.5)

    found = eu.diagnose(X, names[Y], targets, pool=POOL, model=LinearSVC())
    assert (found.per_target.prediction == names[truth]).mean() > 0.9
    chances = found.per_target.filter(like="chance_").to_numpy()[np.arange(60), truth]
    assert found.forecast.now == pytest.approx(-np.log(chances).mean(), rel=0.5)


@pytest.mark.parametrize(
    ("labels", "width", "likelihood"),
    [
        (Y, 3, "classes"),
        (Y * 207 + 3, 56, "classes"),
        ((Y * 207).astype(str), 3, "classes"),
        (Y * 207 + 3, 3, "normal"),
        (Y + 0.5, 56, "normal"),
        (np.arange(60) // 2 + 20, 56, "normal"),
        (np.resize([0, 0, 0, 1, 1, 2, 5], 60), 3, "count"),
    ],
)
def test_numbers_that_stand_for_classes_are_recognised(labels, width, likelihood):
    tables = {"data": ArrayTable(X[:, :width], "data", as_labels(labels))}
    assert pose(tables, Uses(["y"]), 0, None).measurements[0].response.likelihood == likelihood


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((X, Y[:-1]), {}, "60 rows but 59 labels"),
        ((X, np.eye(3)[Y]), {}, "not one-hot"),
        ((X, Y, POOL[:, 1:]), {}, "56 features, but the targets have 55"),
        ((X, Y, np.where(np.arange(64)[:, None] == 7, np.nan, POOL)), {}, "row 7 is not"),
        ((np.zeros((10, 4097)), Y[:10]), {}, "4,096 features"),
        ((X[:, :, None], Y), {}, r"\[rows, features\]"),
        ((X, Y), {"group": "x0"}, "group is for tables"),
    ],
)
def test_bad_arrays_are_refused_at_once(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        eu.diagnose(*arguments, **options)


@pytest.mark.parametrize(
    ("file", "response", "message"),
    [
        ("two.npz", "y", "name the features with --inputs"),
        ("two.npz", "label", "no labels called 'label'"),
        ("objects.npy", "y", "no Python objects"),
        ("cut.npz", "y", "not a whole NumPy file"),
    ],
)
def test_bad_files_get_a_short_error(file, response, message, tmp_path):
    np.savez(tmp_path / "two.npz", a=X, b=X, y=Y, label=Y.astype(object))
    np.save(tmp_path / "objects.npy", np.array([{}, {}]))
    (tmp_path / "cut.npz").write_bytes((tmp_path / "two.npz").read_bytes()[:999])
    result = jaxeu("diagnose", tmp_path / file, "--response", response, "--out", tmp_path)
    assert result.exit_code == 2
    assert message in result.stderr
