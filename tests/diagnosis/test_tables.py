"""From files to arrays: the clean file's result, or a message that names the cause."""

import numpy as np
import pandas as pd
import pytest

from jaxeu.diagnosis import files
from jaxeu.diagnosis.files import Dialect
from jaxeu.diagnosis.problem import pose
from jaxeu.diagnosis.table import Table

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "heat °C": RNG.uniform(900, 1200, 20).round(1),
        "clay": ["red", "grès, fin"] * 10,
        "day": pd.date_range("2024-01-05", periods=20, freq="3D").astype(str),
        "y": RNG.normal(size=20).round(3),
    }
)
CSV = FRAME.to_csv(index=False, lineterminator="\n")


def posed(data, targets=FRAME, inputs=None, log=(), category=(), na=(), decimal="."):
    tables = {"data": Table(data, "data", na, decimal), "targets": Table(targets, "targets")}
    return pose(tables, "y", inputs, log, category)


def from_file(folder, content, name="data.csv", **dialect):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return posed(files.read(path, Dialect(**dialect), 100), decimal=dialect.get("decimal", "."))


def assert_same(found, expected):
    np.testing.assert_array_equal(found.y, expected.y)
    for role, places in expected.places.items():
        np.testing.assert_allclose(found.places[role].x, places.x, atol=1e-12)


SAVED = {
    "plain": (CSV, {}),
    "windows": (CSV.replace("\n", "\r\n").encode("utf-8-sig"), {}),
    "old mac": (CSV.replace("\n", "\r"), {}),
    "empty rows": (CSV.replace("\n", "\n\n,,,\n", 3), {}),
    "empty column": (CSV.replace("\n", ",\n"), {}),
    "index": (FRAME.to_csv(), {}),
    "header case": (CSV.replace("clay", " CLAY "), {}),
    "row order": (FRAME[::-1].to_csv(index=False), {}),
    "tabs": (FRAME.to_csv(index=False, sep="\t"), {"name": "data.tsv"}),
    "parquet": (FRAME.assign(day=pd.to_datetime(FRAME.day)).to_parquet(), {"name": "a.parquet"}),
}
NEEDING_FLAGS = {
    "semicolons": (FRAME.to_csv(index=False, sep=";"), {"sep": ";"}, "--sep"),
    "decimal commas": (FRAME.to_csv(index=False, decimal=","), {"decimal": ","}, "--decimal"),
    "title": (f"Firings\n\n{CSV}", {"skip_rows": 2}, "--skip-rows"),
    "padded title": (f"Firings,,,\n{CSV}", {"skip_rows": 1}, "--skip-rows"),
    "cp1252": (CSV.encode("cp1252"), {"encoding": "cp1252"}, "--encoding"),
    "utf-16": (CSV.encode("utf-16"), {"encoding": "utf-16"}, "--encoding"),
}


@pytest.mark.parametrize("way", SAVED)
def test_an_ordinary_file_gives_the_clean_result(way, tmp_path):
    content, dialect = SAVED[way]
    assert_same(from_file(tmp_path, content, **dialect), posed(FRAME))


@pytest.mark.parametrize("way", NEEDING_FLAGS)
def test_a_refusal_names_the_flag_that_cures_it(way, tmp_path):
    content, dialect, flag = NEEDING_FLAGS[way]
    with pytest.raises(ValueError, match=flag):
        from_file(tmp_path, content)
    assert_same(from_file(tmp_path, content, **dialect), posed(FRAME))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CSV.replace("clay,", ""), "do not match its header.*line 2"),
        (CSV + "1,red\n", "line 22 has 2 of 4 fields"),
        (CSV + "hot,red,2024-01-01,1\n", "'heat °C' of the data, non-blank line 22: 'hot'"),
        (CSV + "inf,red,2024-01-01,1\n", "line 22: 'inf'"),
        (CSV + "1,red,01/02/2024,1\n", "'day'.*line 22.*ambiguous"),
        (CSV.replace("clay", "DAY"), "two columns"),
        (CSV + CSV.partition("\n")[2] * 10, "limit of 100 rows"),
        ("", "no header"),
    ],
    ids=range(8),
)
def test_what_is_in_doubt_is_refused(content, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        from_file(tmp_path, content)


def test_missing_values_are_dropped_and_counted():
    holed = FRAME.astype(object)
    holed.loc[0, "y"], holed.loc[1, "clay"], holed.loc[2, "heat °C"] = "NA", None, -999.0
    found = posed(holed, na=["-999"])
    assert_same(found, posed(FRAME[3:]))
    assert "Dropped 3 of 20 rows of the data" in found.notes[0]


def test_constants_and_row_numbers_are_set_aside():
    found = posed(FRAME.assign(site=4, run=range(1, 21)))
    assert list(found.kinds.items()) == [
        ("heat °C", "number"),
        ("clay", "category"),
        ("day", "time"),
    ]
    assert [note.partition(":")[0] for note in found.notes] == ["Set aside run", "Set aside site"]


def test_a_new_category_or_a_changed_constant_is_novel():
    targets = FRAME[:3].assign(clay=["red", "blue", "red"], site=[4, 4, 5]).iloc[:, ::-1]
    assert posed(FRAME.assign(site=4), targets).places["targets"].novel.tolist() == [0, 1, 1]


def test_a_log_scale():
    logged = FRAME.assign(**{"heat °C": np.log(FRAME["heat °C"])})
    assert_same(posed(FRAME, log=["HEAT °c"]), posed(logged, logged))
    with pytest.raises(ValueError, match="positive numbers, but 'y'"):
        posed(FRAME, log=["y"])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (FRAME[:9], "needs 10"),
        (FRAME.assign(y=1), "constant"),
        (FRAME.assign(**{f"x{i}": FRAME.y for i in range(50)}), "limit is 50 inputs"),
        (pd.DataFrame({"y": range(100_001)}), "limit is 100,000"),
    ],
    ids=range(4),
)
def test_limits(data, message):
    with pytest.raises(ValueError, match=message):
        posed(data)


def test_a_formula_is_written_as_text_and_read_back(tmp_path):
    path = tmp_path / "next.csv"
    files.write(pd.DataFrame({"=a": ["=1+1"], "b": [-2.5]}), path, ",", ".")
    assert path.read_text().split() == ["'=a,b", "'=1+1,-2.5"]
    assert Table(files.read(path, Dialect(), 9), "targets").text("=a").tolist() == ["=1+1"]


def test_categories_that_look_alike_are_pointed_out():
    assert not any("lookalikes" in note for note in posed(FRAME).notes)
    notes = posed(FRAME.assign(clay=["red", "Red.", "blue", "blue"] * 5)).notes
    (note,) = (note for note in notes if "lookalikes" in note)
    assert "'Red.'" in note
    assert "blue" not in note


def test_a_named_index_is_a_column(tmp_path):
    indexed = FRAME.set_index("heat °C")
    assert_same(posed(indexed, indexed), posed(FRAME))
    assert_same(from_file(tmp_path, indexed.to_parquet(), "a.parquet"), posed(FRAME))


def test_numbers_with_units_are_refused():
    with pytest.raises(ValueError, match=r"'load'.*kg' is not a plain"):
        posed(FRAME.assign(load=FRAME.y.astype(str) + " kg"))


def test_labels_keep_their_meaning():
    data = FRAME.assign(clay=["Na", "K"] * 10, line=[1, 2] * 9 + [1, None])
    found = posed(data, data[:4].astype({"line": int}), category=["line"])
    assert len(found.y) == 19
    assert not found.places["targets"].novel.any()


def test_times_are_shown_in_their_own_zone():
    zoned = FRAME.assign(day=FRAME.day + " 09:00:00-05:00")
    assert posed(zoned, zoned).places["targets"].shown.day.tolist() == zoned.day.tolist()
