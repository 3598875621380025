"""From files to arrays: the clean file's result, or a message that names the cause."""

import csv
import gzip
import io

import numpy as np
import pandas as pd
import pytest

from jaxeu.diagnosis.options import Uses
from jaxeu.diagnosis.problem import pose
from jaxeu.fitting.inputs import Standardiser
from jaxeu.fitting.support import Support
from jaxeu.tables import files
from jaxeu.tables.files import Dialect
from jaxeu.tables.table import Table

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


def posed(data, targets=FRAME, inputs=None, log=(), category=(), na=(), decimal=None, **uses):
    tables = {"data": Table(data, "data", na, decimal), "targets": Table(targets, "targets")}
    return pose(tables, Uses(["y"], inputs, log, category, **uses))


def measured(data, *arguments, **options):
    return posed(data, *arguments, **options).measurements[0]


def excess(problem):
    data, targets = problem.measurements[0].rows.points.values, problem.targets.points.values
    standardise = Standardiser.of(data, targets, problem.encoding.categorical, None)
    return Support(RNG, standardise, data).distance(targets)


def from_file(folder, content, name="data.csv", **dialect):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    data = files.read(path, Dialect(**dialect), 100, ["y"])
    return posed(data, FRAME.assign(load=1), decimal=dialect.get("decimal"))


def assert_same(found, expected):
    (ours,), (theirs,) = found.measurements, expected.measurements
    np.testing.assert_array_equal(ours.y, theirs.y)
    np.testing.assert_allclose(ours.rows.points.values, theirs.rows.points.values, 1e-13)
    np.testing.assert_allclose(found.targets.points.values, expected.targets.points.values, 1e-13)


def workbook(engine, hidden=False):
    with pd.ExcelWriter(content := io.BytesIO(), engine=engine) as book:
        pd.DataFrame({"read me": ["firings"]}).to_excel(book, sheet_name="about")
        if hidden:
            FRAME.assign(y=FRAME.y + 1).to_excel(book, sheet_name="old")
            book.sheets["old"].sheet_state = "hidden"
        FRAME.assign(day=pd.to_datetime(FRAME.day)).to_excel(book, sheet_name="runs", index=False)
    return content.getvalue()


def heat(write, **options):
    return FRAME.assign(**{"heat °C": FRAME["heat °C"].map(write)}).to_csv(index=False, **options)


QUOTED = FRAME.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC)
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
    "semicolons": (FRAME.to_csv(index=False, sep=";"), {}),
    "tabs in a csv": (FRAME.to_csv(index=False, sep="\t"), {}),
    "space after comma": (
        QUOTED.replace(',"', ', "').replace('",', '", ').replace(",  ", ", "),
        {},
    ),
    "spaces": (FRAME.to_csv(index=False, sep=" ", quoting=csv.QUOTE_NONNUMERIC), {}),
    "mark before a quote": (QUOTED.encode("utf-8-sig"), {}),
    "gzip": (gzip.compress(CSV.encode()), {"name": "data.csv.gz"}),
    "minus": (FRAME.assign(y=FRAME.y.astype(str).str.replace("-", "−")).to_csv(index=False), {}),
    "xlsx": (workbook("openpyxl"), {"name": "data.xlsx", "sheet": "runs"}),
    "ods": (workbook("odf"), {"name": "data.ods"}),
    "hidden sheet": (workbook("openpyxl", hidden=True), {"name": "data.xlsx"}),
    "european": (FRAME.to_csv(index=False, sep=";", decimal=","), {}),
    "quoted decimal commas": (FRAME.to_csv(index=False, decimal=","), {}),
    "thousands": (heat(lambda value: f"{value:,}"), {}),
    "thousands spaced": (heat(lambda value: f"{value:,}".replace(",", "\u202f")), {}),
    "european thousands": (
        heat(lambda value: f"{value:_}".translate({95: ".", 46: ","}), sep=";", decimal=","),
        {},
    ),
    "a unit": (heat("{} °C".format), {}),
    "a currency": (heat("${:,}".format), {}),
    "brackets": (FRAME.assign(y=[f"({-a})" if a < 0 else a for a in FRAME.y]).to_csv(), {}),
    "sep line": ("sep=;\n" + FRAME.to_csv(index=False, sep=";"), {}),
    "title": (f"Firings\n\n{CSV}", {}),
    "padded title": (f"Firings,,,\nby,A. N. Other,2024,\n{CSV}", {}),
    "skipped title": (f"Firings\n\n{CSV}", {"skip_rows": 2}),
    "units row": (CSV.replace("y\n", "y\n[°C],,,[MPa]\n", 1), {}),
    "footnotes": (f"# kiln 2\n{CSV}\nSource: the log\nChecked,,,\n", {}),
    "totals": (f"{CSV}Total,,,{FRAME.y.sum()}\n", {}),
    "spelling": (CSV.replace("red", "RED", 1).replace("red", " Red. ", 1), {}),
    "notes": (FRAME.assign(said=[None, "redo", None, None] * 5).to_csv(index=False), {}),
    "named notes": (FRAME.assign(Notes=["ok", "ok", "redo", None] * 5).to_csv(index=False), {}),
    **{
        form: (
            FRAME.assign(day=pd.to_datetime(FRAME.day).dt.strftime(form)).to_csv(index=False),
            {},
        )
        for form in ("%Y/%m/%d", "%d %b %Y", "%B %d, %Y", "%F %T UTC", "%d.%m.%Y", "%m/%d/%Y")
    },
    "parquet": (FRAME.assign(day=pd.to_datetime(FRAME.day)).to_parquet(), {"name": "a.parquet"}),
}
NEEDING_FLAGS = {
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


DITTOS = FRAME.assign(clay=["?" if i in (2, 12) else "red" for i in range(20)])
DITTOS = DITTOS.to_csv(index=False).replace("?", '"')


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CSV.replace("clay,", ""), "do not match its header.*line 2"),
        (CSV + "1,red\n", "line 22 has 2 of 4 fields"),
        (CSV + "hot,red,2024-01-01,1\n", "'heat °C' of the data, line 22: 'hot'"),
        (CSV + "inf,red,2024-01-01,1\n", "line 22: 'inf'"),
        (CSV + "1,red,01/02/2024,1\n", "'day'.*line 22.*ambiguous"),
        (CSV.replace("clay", "DAY"), "two columns"),
        (CSV + CSV.partition("\n")[2] * 10, "limit of 100 rows"),
        ("", "no header"),
        (CSV + "1,r\0d,2024-01-01,1\n", "NUL in line 22"),
        (CSV + "1,Total,2024-01-01,7\n", "line 22.*total"),
        (FRAME.assign(y=[*range(1, 20), 190]).to_csv(index=False), "line 21.*total"),
        (DITTOS, "lines 4 to 14 inside one cell"),
        (DITTOS.replace('"', "red", 1), 'stray " in line 14'),
        (FRAME.assign(load=["500 mg", "1 g"] * 10).to_csv(index=False), "line 3: '1 g'.* in mg"),
        (FRAME.assign(load=["5%", "20%"] * 10).to_csv(index=False), "'5%' in the data, but as '1'"),
        (FRAME.assign(load=["59:30", "1:02:03"] * 10).to_csv(index=False), "line 3: '1:02:03'"),
        (FRAME.assign(y=["n.d.", *FRAME.y[1:]]).to_csv(index=False), "line 2.*as in <0.5"),
        (
            FRAME.assign(clay=pd.Series({0: "a", 3: "b", 12: "a"})).to_csv(index=False),
            "lines 2, 5, 14, and is blank in between",
        ),
        (FRAME.assign(load=pd.Series({4: 1.5, 9: 2})).to_csv(index=False), "18 in load"),
    ],
    ids=range(19),
)
def test_what_is_in_doubt_is_refused(content, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        from_file(tmp_path, content)


def test_missing_values_are_dropped_and_counted():
    holed = FRAME.astype(object)
    holed.loc[0, "y"], holed.loc[1, "clay"], holed.loc[2, "heat °C"] = "NA", None, -999.0
    found = posed(holed, na=["-999"])
    assert_same(found, posed(FRAME[3:]))
    assert "Dropped 3 of 20 rows of the data" in found.measurements[0].notes[0]


def test_constants_and_row_numbers_are_set_aside():
    found = posed(FRAME.assign(site=4, run=range(1, 21)))
    assert list(found.encoding.kinds.items()) == [
        ("heat °C", "number"),
        ("clay", "category"),
        ("day", "time"),
    ]
    assert [note.partition(":")[0] for note in found.notes[:2]] == [
        "Set aside run",
        "Set aside site",
    ]


def test_a_new_category_or_a_changed_constant_is_novel():
    targets = FRAME[:3].assign(clay=["red", "blue", "red"], site=[4, 4, 5]).iloc[:, ::-1]
    assert (excess(posed(FRAME.assign(site=4), targets)) >= 1).tolist() == [0, 1, 1]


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


@pytest.mark.parametrize(
    ("cells", "message"), [(["980", "1.050"], "point or a thousands"), (["980", "1,050"], "1,500")]
)
def test_a_mark_with_two_readings_is_refused_unless_another_table_shows_it(cells, message):
    data = pd.DataFrame({"heat": cells * 6, "y": range(12)})
    with pytest.raises(ValueError, match=message):
        posed(data, data)
    mark = "," if "." in cells[1] else "."
    for found in (
        posed(data, data, decimal=mark),
        posed(data.assign(y=[f"{each}{mark}5" for each in range(12)]), data),
    ):
        assert found.targets.shown.heat.tolist() == [980, 1050] * 6


@pytest.mark.parametrize(
    "write",
    [
        lambda minutes: pd.Timedelta(minutes=minutes),
        lambda minutes: f"{minutes // 60}:{minutes % 60:02}",
        lambda minutes: f"{minutes // 60:02}:{minutes % 60:02}:00",
        lambda minutes: f"{minutes // 60} h {minutes % 60} min",
    ],
    ids=range(4),
)
def test_a_duration_is_a_number_of_minutes(write):
    minutes = FRAME.assign(cure=range(30, 2030, 100))
    written = minutes.assign(cure=minutes.cure.map(write))
    assert_same(posed(written, written), posed(minutes, minutes))


def test_merged_cells_and_blocks_are_filled_down(tmp_path):
    whole = FRAME.assign(clay=np.repeat(["a", "b", "c"], [4, 9, 7]))
    with pd.ExcelWriter(content := io.BytesIO(), engine="openpyxl") as book:
        whole.to_excel(book, sheet_name="runs", index=False, startrow=2, startcol=1)
        for cells in "C4:C7", "C8:C16", "C17:C23":
            book.sheets["runs"].merge_cells(cells)
    assert_same(from_file(tmp_path, content.getvalue(), "a.xlsx"), posed(whole))
    whole = FRAME.assign(clay=np.repeat(list("abcd"), 5))
    assert_same(posed(whole.assign(clay=whole.clay[::5])), posed(whole))


@pytest.mark.parametrize(
    ("labels", "options", "rows"),
    [
        (["NA", "EU", "APAC", "EU"] * 5, {}, 20),
        (["NA", "EU", "APAC", "EU"] * 5, {"na": ["NA"]}, 15),
        (["N/A", "palladium", "nickel", "nickel"] * 5, {}, 20),
        (["NA", *["male"] * 9, *["female"] * 10], {}, 19),
        (["NA", *["male"] * 9, *["female"] * 10], {"category": ["clay"]}, 20),
    ],
)
def test_na_is_a_level_where_it_looks_like_one(labels, options, rows):
    data = FRAME.assign(clay=labels)
    assert len(measured(data, data, **options).y) == rows


def test_a_level_called_na_reaches_the_targets_and_a_range():
    data = FRAME.assign(clay=["NA", "EU"] * 10)
    assert posed(data, data[:1]).targets.shown.clay.tolist() == ["NA"]
    found = pose({"data": Table(data, "data")}, Uses(["y"], ranges=["clay=NA"]))
    assert set(found.targets.shown.clay) == {"NA"}


@pytest.mark.parametrize("cell", ["=1+1", " =1+1", "@a", "-a", "+", "\r=1", "a\r=1+1", "a\n=1,2"])
def test_text_is_written_as_text_and_read_back(cell, tmp_path):
    content = files.encoded(pd.DataFrame({"=a": [cell], "b": [-2.5], "c": [1]}), Dialect(","))
    header, row = csv.reader(io.StringIO(content.decode(), newline=""))
    assert (header[0], row[0].removeprefix("'"), row[1]) == ("'=a", cell, "-2.5")
    assert row[0][0] in "'a"
    (tmp_path / "a.csv").write_bytes(content)
    table = Table(files.read(tmp_path / "a.csv", Dialect(), 9), "targets")
    assert table.text("=a").tolist() == [" ".join(cell.split())]


def test_symbols_keep_their_case_and_are_pointed_out():
    assert not any("lookalikes" in note for note in posed(FRAME).notes)
    data = FRAME.assign(clay=["Co", "CO", "ball", "ball"] * 5)
    found = posed(data, data.assign(clay="BALL"))
    assert found.encoding.inputs[1].labels.tolist() == ["CO", "Co", "ball"]
    assert "clay has lookalikes, taken as different categories: 'CO', 'Co'." in found.notes
    assert "Spellings of clay are merged: 'BALL' as 'ball'." in found.notes


def test_a_named_index_is_a_column(tmp_path):
    indexed = FRAME.set_index("heat °C")
    assert_same(posed(indexed, indexed), posed(FRAME))
    assert_same(from_file(tmp_path, indexed.to_parquet(), "a.parquet"), posed(FRAME))


def test_tables_in_different_units_are_refused():
    data, targets = (FRAME.assign(load=FRAME.y.astype(str) + unit) for unit in (" kg", " g"))
    with pytest.raises(ValueError, match=r"'load'.*kg' in the data.* g' in the targets"):
        posed(data, targets)


def test_labels_keep_their_meaning():
    data = FRAME.assign(clay=["Na", "K"] * 10, line=[1, 2] * 9 + [1, None])
    found = posed(data, data[:4].astype({"line": int}), category=["line"])
    assert found.measurements[0].complete == 19
    assert not excess(found).any()


def test_times_are_shown_in_their_own_zone():
    zoned = FRAME.assign(day=FRAME.day + " 09:00:00-05:00")
    assert posed(zoned, zoned).targets.shown.day.tolist() == zoned.day.tolist()


@pytest.mark.parametrize(
    ("y", "options", "likelihood", "bounds"),
    [
        (FRAME.y, {}, "normal", (-np.inf, np.inf)),
        (FRAME.y.abs() + 2, {}, "normal", (0, np.inf)),
        (FRAME.y.abs() + 2, {"likelihood": "normal"}, "normal", (-np.inf, np.inf)),
        (np.r_[10:90:16j, 96, 98, 99, 100], {}, "normal", (0, 100)),
        ([3, 4, 5, 6] * 5, {}, "normal", (0, np.inf)),
        ([0, 0, 1, 2, 9] * 4, {}, "count", (0, np.inf)),
        ([3, 4, 5, 6] * 5, {"likelihood": "count"}, "count", (0, np.inf)),
    ],
)
def test_amounts_and_counts_are_told_by_their_values(y, options, likelihood, bounds):
    response = measured(FRAME.assign(y=y), **options).response
    assert (response.likelihood, response.bounds) == (likelihood, bounds)


@pytest.mark.parametrize(
    ("y", "options", "classes"),
    [
        ([1, 0] * 10, {}, ("0", "1")),
        ([10, 9] * 10, {}, ("9", "10")),
        ([True, False] * 10, {}, ("False", "True")),
        (["Yes", "no", "yes", "No"] * 5, {}, ("No", "Yes")),
        (["b", "c", "a", "a"] * 5, {}, ("a", "b", "c")),
        ([2, 1, 0, 0] * 5, {"likelihood": "classes"}, ("0", "1", "2")),
        ([2, 1, 0, 0] * 5, {"category": ["y"]}, ("0", "1", "2")),
    ],
)
def test_classes_are_numbered_in_sorted_order(y, options, classes):
    found = measured(FRAME.assign(y=y), **options)
    assert found.response.classes == classes
    assert found.response.likelihood == ("binary" if len(classes) == 2 else "classes")
    named = np.array(classes)[found.y][np.argsort(found.rows.shown.index)]
    assert [name.lower() for name in named] == [str(each).lower() for each in y]


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({}, {"likelihood": "gamma"}, "one of normal, binary"),
        ({}, {"likelihood": "count"}, "whole numbers"),
        ({}, {"likelihood": "binary"}, "limit is 2"),
        ({"y": list("ab") * 10}, {"likelihood": "normal"}, "does not hold numbers"),
        ({"y": list("abcdefghijklmnopqrst")}, {}, "limit is 12"),
        ({}, {"group": "clay"}, "3 or more groups"),
        ({}, {"group": "y"}, "different columns"),
        ({"se": np.r_[-1, np.ones(19)]}, {"error": "se"}, "positive.*row 0"),
        ({"batch": list("abcd") * 5}, {}, "give --group 'batch'"),
    ],
)
def test_a_wrong_use_of_a_column_is_named(columns, options, message):
    with pytest.raises(ValueError, match=message):
        posed(FRAME.assign(**columns), **options)


def test_copies_count_once_and_are_named_by_line(tmp_path):
    found = from_file(tmp_path, CSV + "".join(CSV.splitlines(True)[3:5]))
    assert_same(found, posed(FRAME))
    assert "lines 22, 23" in found.measurements[0].notes[0]


def test_replicates_that_agree_are_not_copies():
    design = pd.DataFrame({"dose": [1, 2, 3, 4] * 10, "y": RNG.integers(0, 2, 40)})
    assert len(measured(design, design).y) == 40


def test_a_code_for_missing_among_the_inputs_is_named_and_left_out():
    data = FRAME.copy()
    data.loc[7, "heat °C"] = -999
    found = posed(data)
    assert_same(found, posed(FRAME.drop(7)))
    assert (found.suspects, "-999 in row 7" in found.failures[0]) == ([7], True)


@pytest.mark.parametrize(
    ("name", "asked", "kept"),
    [("cycle", range(200, 500, 15), True), ("cycle", range(21, 41), True),
     ("cycle", range(1, 21), False), ("run", range(21, 41), False), ("id", range(9, 49, 2), False)],
)  # fmt: skip
def test_a_running_number_is_an_input_if_the_targets_ask_about_it(name, asked, kept):
    found = posed(FRAME.assign(**{name: range(1, 21)}), FRAME.assign(**{name: asked}))
    assert (name in found.encoding.kinds) == kept


@pytest.mark.parametrize("targets", [FRAME, FRAME.assign(site=4)])
def test_a_constant_that_the_candidates_vary_is_kept(targets):
    frames = {"data": FRAME.assign(site=4), "targets": targets, "candidates": FRAME.assign(site=5)}
    found = pose({role: Table(each, role) for role, each in frames.items()}, Uses(["y"]))
    assert (found.targets.shown.site[0], found.candidates.shown.site[0]) == (4, 5)


def test_a_column_that_looks_like_groups_fails_a_check():
    data = FRAME.assign(Subject=np.repeat([308, 309, 330, 351], 5))
    assert "--group 'Subject'" in posed(data, data).failures[0]
    assert not posed(data, data, group="subject").failures
    assert not posed(FRAME).failures


@pytest.mark.parametrize(
    "labels", [["1. Single", "2. Married"], ["1.2.0", "1.10.3"], ["1st", "2nd"], ["<18", ">=18"]]
)
def test_numbered_labels_are_categories(labels):
    data = FRAME.assign(clay=labels * 10)
    assert posed(data, data).encoding.kinds["clay"] == "category"


def test_one_column_is_not_split(tmp_path):
    (tmp_path / "a.csv").write_text("kiln heat\n900\n950.5\n")
    assert files.read(tmp_path / "a.csv", Dialect(), 9)["kiln heat"].tolist() == ["900", "950.5"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.parquet", pd.concat([FRAME] * 6).to_parquet(), "limit of 100 rows"),
        ("a.csv.gz", gzip.compress(CSV.encode())[:-30], "not a whole gzip"),
        ("a.xlsx", CSV, "as a workbook"),
    ],
    ids=range(3),
)
def test_other_formats_name_their_faults(name, content, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        from_file(tmp_path, content, name)


def test_control_characters_leave_names():
    data = FRAME.rename(columns={"clay": "cl\x1b[31may"})
    assert "cl [31may" in posed(data, data).encoding.kinds


def test_another_column_can_show_that_a_row_is_no_copy():
    twice = pd.concat([FRAME, FRAME[:1]], ignore_index=True)
    assert len(measured(twice.assign(id=range(21))).y) == 20
    assert len(measured(twice.assign(z=RNG.normal(size=21)), inputs=["heat °C"]).y) == 21


def test_responses_with_different_gaps_share_one_encoding():
    data = FRAME.assign(z=FRAME.y.where(FRAME.index > 2))
    found = pose(
        {"data": Table(data, "data"), "targets": Table(FRAME, "targets")}, Uses(["y", "z"])
    )
    for each in found.measurements:
        expected = found.targets.points.values[each.rows.shown.index]
        np.testing.assert_array_equal(each.rows.points.values, expected)
    assert [len(each.y) for each in found.measurements] == [20, 17]


def test_rows_that_name_no_group_never_share_one():
    data = FRAME.assign(batch=list("abcd") * 5)
    encode = posed(data, group="batch").encoding.encode
    groups = np.r_[encode(data[:4]), encode(FRAME), encode(FRAME)][:, -1]
    assert len(np.unique(groups)) == 44
