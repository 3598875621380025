"""Reads the user's tables alike, and sorts the data's rows into results, failed runs and runs that
are under way. It needs no JAX."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxeu.design import places, ranges
from jaxeu.diagnosis.options import Uses
from jaxeu.diagnosis.rounds import History, Journal, comparable, recall
from jaxeu.refitting.imputation import with_gaps_filled
from jaxeu.tables import rows as cleaning
from jaxeu.tables import sheet
from jaxeu.tables.columns import Kind, kind_of, name_key
from jaxeu.tables.inputs import MAX_INPUTS, choose_inputs, filled_down
from jaxeu.tables.labels import Spellings
from jaxeu.tables.results import Results, read_results
from jaxeu.tables.table import Table
from jaxeu.tables.wording import cell, listed, some

PRICE = r"cost|price|fee|[$€£]"  # in the name of a cost that is no input
NO_GROUP = "none"


class Prepared(NamedTuple):
    """The data's cells for a response are plain numbers or classes, and it has no run under way."""

    tables: dict[str, Table]
    taken: dict[str, str]  # the data's columns that are not inputs, each with its use
    inputs: dict[str, Kind]
    responses: dict[str, Kind]
    sides: dict[str, np.ndarray]  # for each response, as in ``Results``
    failed: np.ndarray  # which rows have no result
    coded: list[int]  # the positions of those in which a number stands for that
    history: History
    results: dict[str, Results]  # of the rows that the history counts, which include
    under_way: np.ndarray  # these
    notes: list[str]
    failures: list[str]  # of checks


def prepare(tables: dict[str, Table], uses: Uses, journal: Journal | None) -> Prepared:
    notes = [note for table in tables.values() for note in table.notes]
    tables = _read_alike(tables, uses)
    taken = _taken_columns(tables, uses, notes)
    data, measured = tables["data"], [name for name, use in taken.items() if use == "response"]
    data = cleaning.without_totals(data, measured[0], notes)
    sheets = sheet.planned_rounds(data)
    if uses.inputs is None:
        taken = dict.fromkeys(sheet.own_columns(data, sheets != 0), "sheet") | taken
        for name in [name for name in data.names if name not in taken][: 2 * MAX_INPUTS]:
            if "targets" not in tables or tables["targets"].has(name):
                data = filled_down(data, name, sheets != 0, notes)

    logged, categories = set(map(data.find, uses.log)), set(map(data.find, uses.category))
    responses = {name: response_kind(data, name, categories) for name in measured}
    results = {n: read_results(data, n, kind, n in logged) for n, kind in responses.items()}
    for name, kind in responses.items():
        if kind == "number":
            data = data.with_column(name, results[name].cells)
    tables["data"] = data
    ranged = {name_key(name) for name, _ in ranges.by_name(uses.ranges)}
    # Every round then has the first one's inputs.
    first = data.part(sheets == 0) if (sheets == 0).sum() >= cleaning.LEAST_ROWS else data
    inputs = choose_inputs(
        tables | {"data": first}, taken, uses.inputs, categories, ranged, notes, uses.refitted
    )
    if not inputs:
        raise ValueError("no input varies in the data; add a column that the response depends on")
    cleaning.check_units(tables, inputs, notes)

    for name, kind in inputs.items():  # before the rows are parted
        data.values(name, kind)
    history = recall(journal, data, inputs, responses, sheets)
    empty = np.all([each.cells.isna() for each in results.values()], axis=0)
    under_way = empty & _awaited(history, results)
    listed_too = empty & _among(tables.get("pending"), data, inputs)
    if (under_way & ~listed_too).any():
        waiting = data.part(under_way & ~listed_too)
        tables["pending"] = _joined(waiting, tables.get("pending"), inputs, uses.group)
        notes.append(
            f"{some(len(waiting.frame), 'planned run')} with no result yet, in "
            f"{waiting.lines(range(len(waiting.frame)))}, counted as under way. If one failed, "
            "type failed as its result."
        )
    under_way |= listed_too
    tables["data"] = data.part(~under_way)
    if uses.accepts and not uses.ranges:
        tables = with_gaps_filled(tables, inputs, responses, uses.accepts, notes)
    codes = np.isin(
        np.arange(len(empty)), [i for each in results.values() for i in each.codes.index]
    )
    return Prepared(
        tables=tables,
        taken=taken,
        inputs=inputs,
        responses=responses,
        sides={name: each.sides[~under_way] for name, each in results.items()},
        failed=empty[~under_way],
        coded=np.flatnonzero(codes[~under_way]).tolist(),
        history=history,
        results=results,
        under_way=under_way,
        notes=notes,
        failures=[_on_codes(n, each.codes, data) for n, each in results.items() if len(each.codes)],
    )


def _read_alike(tables: dict[str, Table], uses: Uses) -> dict[str, Table]:
    """A table whose numbers show no decimal mark has that of any other with its separator."""

    def decimal(table: Table) -> str | None:
        alike = (each for each in tables.values() if table.sep in (None, each.sep))
        return next(filter(None, (each.decimal for each in alike)), None)

    data = tables["data"].read_with(None, decimal(tables["data"]))  # type: ignore[arg-type]
    spellings = Spellings(data, uses.category, uses.responses)
    return {role: each.read_with(spellings, decimal(each)) for role, each in tables.items()}  # type: ignore[arg-type]


def _taken_columns(tables: dict[str, Table], uses: Uses, notes: list[str]) -> dict[str, str]:
    data = tables["data"]
    group = None if uses.group == NO_GROUP and not data.has(NO_GROUP) else uses.group
    named = [(name, "response") for name in uses.responses]
    named += [(n, use) for n, use in ((group, "group"), (uses.error, "error")) if n is not None]
    if len(taken := {data.find(name): use for name, use in named}) < len(named):
        raise ValueError("the responses, the group and the error must be different columns")
    if uses.error is not None and len(uses.responses) > 1:
        raise ValueError("--error is for one response; diagnose each apart, or leave it out")
    if isinstance(cost := uses.cost, str) and data.has(cost) and uses.inputs is None:
        if re.search(PRICE, name_key(cost)) or not tables.get("targets", data).has(cost):
            taken.setdefault(data.find(cost), "cost")
        also = "not" if data.find(cost) in taken else "also"
        notes.append(f"{cost} is the cost, and {also} an input.")
    return taken


def response_kind(data: Table, name: str, categories: set[str]) -> Kind:
    kind = "category" if name in categories else kind_of(data.text(name))
    if kind == "time":
        raise ValueError(f"the response {name!r} holds dates; name one of numbers or classes")
    return kind


def _awaited(history: History, results: dict[str, Results]) -> np.ndarray:
    """The rows that say so, and those of a sheet in which nothing has been typed."""
    found = np.isin(np.arange(len(history.planned)), np.concatenate([[], *history.made]))
    blank = np.all([each.blank for each in results.values()], axis=0)
    return (blank & (history.planned | found)) | np.any([a.awaited for a in results.values()], 0)


def _among(pending: Table | None, data: Table, inputs: dict[str, Kind]) -> np.ndarray:
    """Which of the data's rows have the inputs of a pending run."""
    if pending is None or (theirs := comparable(pending, inputs)).empty:
        return np.zeros(len(data.frame), bool)
    ours = comparable(data, inputs)[list(theirs)]
    return pd.MultiIndex.from_frame(ours).isin(pd.MultiIndex.from_frame(theirs))


def _joined(
    waiting: Table, pending: Table | None, inputs: dict[str, Kind], group: str | None
) -> Table:
    if pending is None:
        return waiting.as_role("pending")
    kinds = dict(inputs)
    if group and waiting.has(group):
        kinds[waiting.find(group)] = "category"
    both = [
        pd.DataFrame({n: each.values(n, kind).array for n, kind in kinds.items() if each.has(n)})
        for each in (waiting, pending)
    ]
    shared = [name for name in both[0] if name in both[1] or name not in inputs]
    return places.table_of(pd.concat(both, ignore_index=True)[shared], "pending", waiting)


def _on_codes(name: str, codes: pd.Series, data: Table) -> str:
    values = listed([cell(each) for each in codes.unique()])
    return (
        f"{name} is {values} in {some(len(codes), 'row')} ({data.lines(codes.index)}), which is "
        "taken as a code for a failed run, and not as a measurement. To confirm that, pass it to "
        "--na. If it is a limit, write it as one, such as >100."
    )
