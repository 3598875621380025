"""The loop: make the runs, type in the results, and ask again."""

import json

import numpy as np
import pandas as pd
import pytest
from commands import jaxeu

import jaxeu as eu
from jaxeu.diagnosis.options import Uses
from jaxeu.diagnosis.problem import pose
from jaxeu.tables import files, sheet
from jaxeu.tables.table import Table

RNG = np.random.default_rng(0)


def measure(rows):
    return RNG.normal(20 + 5 * np.sin(4 * rows.a) + 3 * rows.b, 0.5).round(2)


DATA = pd.DataFrame(RNG.uniform(0, 1, (40, 2)).round(2), columns=["a", "b"]).assign(y=measure)
TARGETS = pd.DataFrame(RNG.uniform(0, 1.5, (40, 2)).round(2), columns=["a", "b"])
EUROPEAN = {"sep": ";", "decimal": ","}


def test_three_rounds_on_the_command_line(tmp_path):
    data, out = tmp_path / "data.csv", tmp_path / "out"
    DATA.to_csv(data, index=False, **EUROPEAN)
    TARGETS.to_csv(tmp_path / "targets.csv", index=False)

    def ask():
        flags = "--response", "y", "--targets", tmp_path / "targets.csv", "--out", out
        said = jaxeu("diagnose", data, *flags).stdout
        return said, json.loads((out / "diagnosis.json").read_text())

    _, first = ask()
    runs = pd.read_csv(out / "next.csv", **EUROPEAN)
    runs["y"] = [*measure(runs[:6]).astype(str), "99", "failed", "", ""]
    runs["y"] = runs.y.str.replace(".", ",")
    typed = runs.to_csv(index=False, **EUROPEAN)
    (out / "next.csv").write_text(typed)
    with data.open("a") as file:
        file.write(typed.partition("\n")[2])

    said, second = ask()
    (past,) = second["rounds"]
    assert (second["inputs"], second["round"], second["plan"]["pending"]) == (["a", "b"], 2, 2)
    assert (past["error"], past["forecast"]) == (first["forecast"]["now"], first["plan"]["after"])
    assert (len(past["results"]), past["failed"], past["under_way"]) == (7, 1, 2)
    assert [each["inside"] for each in past["results"]] == [True] * 6 + [False]
    assert "7 gave a result, and 6 fell inside" in said
    assert (out / "round-1" / "next.csv").read_text() == typed
    assert (out / "report.html").read_text("utf-8").count("data:image/png") == 3

    with data.open("a") as file:  # with its header, this time
        runs = pd.read_csv(out / "next.csv", **EUROPEAN)
        file.write(runs.assign(y=measure).to_csv(index=False, **EUROPEAN))
    _, third = ask()
    assert [(each["number"], len(each["results"])) for each in third["rounds"]] == [(1, 7), (2, 10)]
    assert third["forecast"]["now"] < first["forecast"]["now"] / 1.5
    assert sorted(each.name for each in out.glob("round-*")) == ["round-1", "round-2"]


def test_a_sheet_is_replaced_only_if_it_is_untouched_and_for_the_same_rows(tmp_path):
    found = eu.diagnose(DATA, "y", TARGETS)
    assert [eu.save_diagnosis(found, tmp_path) for _ in range(2)] == [None, None]
    for kept in "round-1", "round-1.2":
        (tmp_path / "next.csv").write_text(kept)
        assert (eu.save_diagnosis(found, tmp_path) / "next.csv").read_text() == kept
    for name in "per_target.csv", "report.html":
        (tmp_path / name).write_text("mine")
        assert (eu.save_diagnosis(found, tmp_path) / name).read_text() == "mine"
    (other := tmp_path / "other").mkdir()
    (other / "report.html").write_text("mine")
    assert (eu.save_diagnosis(found, other) / "report.html").read_text() == "mine"

    # Only the data's own columns come back, in another order, and one setting is a little off.
    runs = found.sheet[["a", "b", "y"]].assign(y=lambda t: measure(t[:4]).tolist() + [None] * 6)
    runs.loc[0, "a"] *= 1.005
    later = eu.diagnose(pd.concat([runs, DATA]), "y", TARGETS, previous=tmp_path)
    assert (len(later.rounds[0].results), later.plan.pending, later.failed_runs) == (4, 6, [])
    assert not eu.diagnose(DATA.assign(y=measure), "y", TARGETS, previous=tmp_path).rounds

    (tmp_path / "rounds.json").write_text("{")
    with pytest.raises(ValueError, match=r"rounds\.json is damaged"):
        eu.diagnose(DATA, "y", previous=tmp_path)


def test_the_sheet_is_written_as_the_data_are_and_brings_back_no_input():
    data = pd.DataFrame(
        {
            "": range(40),
            " Oil ": [f"{10 * each:.1f}%".replace(".", ",") for each in DATA.a],
            "y": DATA.y,
            "cure": ["1:30", "0:45"] * 20,
            "day": pd.date_range("2024-01-20", periods=40).strftime("%d.%m.%Y"),
            "hot": ["TRUE", "TRUE", "FALSE", "FALSE"] * 10,
            "site": "Ulm",
            "Notes": [None, "redo"] + [None] * 38,
        }
    )
    uses = Uses(["y"], ranges={"day": ("2024-03-01", "2024-03-09")})
    problem = pose({"data": Table(data, "data")}, uses)
    table, kinds = problem.tables["data"], problem.encoding.kinds
    runs = pd.DataFrame({"Oil": [2.5], "cure": [75], "day": ["2024-03-01"], "hot": ["True"]})
    runs = runs.assign(price="1.5", value_nats=0.123456)
    runs = sheet.spelled(runs, kinds, table, Table(runs, "candidates"))
    written = sheet.run_sheet(runs, problem.columns, ["y"], table, 1)
    assert files.encoded(written, files.Dialect(";", ",")).decode().splitlines() == [
        "; Oil ;y;cure;day;hot;site;Notes;price;value_nats;planned_by",
        ";2,5%;;1:15;01.03.2024;TRUE;Ulm;;1,5;0,1235;jaxeu round 1",
    ]
    for y, rows in (21.0, 41), (np.nan, 40):
        back = pose({"data": Table(pd.concat([data, written.assign(y=y)]), "data")}, uses)
        assert (back.encoding.kinds, len(back.measurements[0].y)) == (kinds, rows)
        assert (back.pending is None) == (rows == 41)
