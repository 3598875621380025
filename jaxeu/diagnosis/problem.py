"""From the user's tables and options to arrays. It needs no JAX, so bad input is named at once."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxeu.design import places, ranges
from jaxeu.design.costs import Costs, costs
from jaxeu.diagnosis.options import Uses
from jaxeu.tables import response as responses
from jaxeu.tables import rows as cleaning
from jaxeu.tables.columns import Kind, kind_of, name_key
from jaxeu.tables.encoding import Column, Encoding, Points, describe_categories
from jaxeu.tables.inputs import choose_inputs, labels_groups
from jaxeu.tables.response import Response
from jaxeu.tables.table import Table

LEAST_GROUPS = 3
PRICE = r"cost|price|fee|[$€£]"  # in the name of a cost that is no input


class Rows(NamedTuple):
    """The complete rows of one table."""

    shown: pd.DataFrame  # as the user gave them, indexed by position in that table
    points: Points


class Measurements(NamedTuple):
    """The rows in which one response was measured."""

    response: Response
    kind: Kind  # of its column
    rows: Rows
    y: np.ndarray
    errors: np.ndarray | None  # each row's standard error, if they are stated
    complete: int  # rows, with any copies
    notes: list[str]


class Problem(NamedTuple):
    measurements: list[Measurements]  # for each response
    encoding: Encoding
    columns: dict[str, Kind]  # that a user's model is given: the inputs, and any that are constant
    tables: dict[str, Table]  # by role, with any that a region supplies
    targets: Rows | None
    pool: Rows | None
    pending: Rows | None
    similar: Rows | None  # new inputs like the data's, if there are no targets or there is a model
    candidates: Rows
    offered: str  # the role of the table that holds them: "candidates", "targets" or "similar"
    costs: Costs
    suspects: list[int]  # positions of the data's rows that have a wild input
    notes: list[str]
    failures: list[str]  # of checks
    refitted: bool  # whether there is a user's model


def pose(tables: dict[str, Table], uses: Uses, seed: int = 0) -> Problem:
    responses.check_likelihood(uses.likelihood)
    data, notes = tables["data"], [note for table in tables.values() for note in table.notes]
    taken = _taken_columns(tables, uses, notes)
    named = {use: name for name, use in taken.items()}
    logged, categories = set(map(data.find, uses.log)), set(map(data.find, uses.category))
    measured = [name for name, use in taken.items() if use == "response"]
    ranged = {name_key(name) for name, _ in ranges.by_name(uses.ranges)}
    kinds = choose_inputs(tables, taken, uses.inputs, categories, ranged, notes)
    if not kinds:
        raise ValueError("no input varies in the data; add a column that the response depends on")
    usual = tables | {"data": cleaning.without_wild_rows(tables, kinds, logged)}
    last_notes: list[str] = []
    tables = places.fill(
        usual, kinds, uses.ranges, uses.constraints, seed, uses.refitted, last_notes
    )
    tables["data"] = data

    group, error = named.get("group"), named.get("error")
    others: dict[str, Kind] = {group: "category"} if group else {}
    others |= {error: "number"} if error else {}
    own_notes: dict[str, list[str]] = {name: [] for name in measured}
    own_kinds = {name: response_kind(data, name, categories) for name in measured}
    complete = {
        name: data.complete(kinds | {name: own_kinds[name]} | others, own_notes[name])
        for name in measured
    }
    cleaning.check_count(min(map(len, complete.values())))
    rows = pd.concat([each.drop(columns=name) for name, each in complete.items()])
    rows = _sorted(rows[~rows.index.duplicated()])
    given, kinds = kinds, cleaning.without_constants(rows, kinds, tables, notes)
    frames = {
        role: cleaning.inputs_of(table, kinds, rows, group, notes)
        for role, table in tables.items()
        if role != "data"
    }
    failures: list[str] = []
    suspects, rows = cleaning.screened(rows, kinds, logged, frames, data, failures)
    columns = [*kinds, group] if group else [*kinds]
    encoding = _encoding({"data": rows[columns]} | frames, kinds, logged, group, notes)
    if group is None:
        failures += _unnamed_groups(data, taken)

    def encoded(frame: pd.DataFrame, table: Table) -> Rows:
        return Rows(cleaning.as_written(frame, table), encoding.points(frame))

    def measurements(name: str) -> Measurements:
        own, its_notes = complete[name], own_notes[name]
        own = cleaning.without_copies(
            _sorted(own[own.index.isin(rows.index)]), name, data, its_notes
        )
        cleaning.check_count(len(own))
        response, y = responses.read(
            own[name], own_kinds[name], uses.likelihood, name in logged, its_notes, uses.classifies
        )
        errors = _errors(own[error], response, y, data, its_notes) if error else None
        found = encoded(own[columns], data)
        return Measurements(
            response, own_kinds[name], found, y, errors, len(complete[name]), its_notes
        )

    by_role = {role: encoded(frame, tables[role]) for role, frame in frames.items()}
    offered = next(role for role in ("candidates", "targets", "similar") if role in by_role)
    return Problem(
        measurements=[measurements(name) for name in measured],
        encoding=encoding,
        columns=given,
        tables=tables,
        targets=by_role.get("targets"),
        pool=by_role.get("pool"),
        pending=by_role.get("pending"),
        similar=by_role.get("similar"),
        candidates=by_role[offered],
        offered=offered,
        costs=costs(uses.cost, tables, offered, by_role[offered].shown.index),
        suspects=suspects,
        notes=notes + last_notes,
        failures=failures,
        refitted=uses.refitted,
    )


def _sorted(rows: pd.DataFrame) -> pd.DataFrame:
    """So that the order of a table's rows changes nothing."""
    return rows.sort_values(list(rows), kind="stable")


def _taken_columns(tables: dict[str, Table], uses: Uses, notes: list[str]) -> dict[str, str]:
    """The data's columns that are not inputs, each with its use."""
    data = tables["data"]
    named = [(name, "response") for name in uses.responses]
    named += [
        (n, use) for n, use in ((uses.group, "group"), (uses.error, "error")) if n is not None
    ]
    if len(taken := {data.find(name): use for name, use in named}) < len(named):
        raise ValueError("the responses, the group and the error must be different columns")
    if uses.error is not None and len(uses.responses) > 1:
        raise ValueError("--error is for one response; diagnose each apart, or leave it out")
    for name in uses.responses:
        data.check_totals(data.find(name))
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


def _encoding(
    frames: dict[str, pd.DataFrame],
    kinds: dict[str, Kind],
    logged: set[str],
    group: str | None,
    notes: list[str],
) -> Encoding:
    everything = pd.concat(frames)
    inputs = [Column.of(everything[name], kind, name in logged) for name, kind in kinds.items()]
    for column in inputs:
        if column.kind == "category":
            describe_categories(column, frames["data"][column.name].nunique(), notes)
    if group is None:
        return Encoding(inputs, None)
    seen = frames["data"][group]
    if not LEAST_GROUPS <= seen.nunique() < len(seen):
        raise ValueError(
            f"--group needs {LEAST_GROUPS} or more groups, some with several rows, but {group!r} "
            f"has {seen.nunique():,} in {len(seen):,} rows; leave it out"
        )
    known = (
        frames.get("targets", frames["data"][:0]).reindex(columns=[group])[group].isin(seen).sum()
    )
    notes.append(
        f"The rows are in {seen.nunique():,} groups by {group}, each with a level and a trend of "
        f"its own. Targets in those groups: {known:,}. Any other target or run is in a new group."
    )
    return Encoding(inputs, Column.of(everything[group], "category", False))


def _unnamed_groups(data: Table, taken: dict[str, str]) -> list[str]:
    names = [name for name in data.names if name not in taken]
    return [
        f"{name} looks like a label for groups of rows, which are not independent. If it is, these "
        f"figures do not hold for new groups: give --group {name!r}."
        for name in names
        if names.count(name) == 1 and labels_groups(name, data)
    ]


def _errors(
    errors: pd.Series, response: Response, y: np.ndarray, data: Table, notes: list[str]
) -> np.ndarray:
    if response.likelihood != "normal":
        raise ValueError(
            f"--error is for a normal response, but {response.name!r} is {response.likelihood}; "
            "leave it out, or give --likelihood normal"
        )
    if (errors < 0).any() or not errors.any():
        where = data.lines(errors.index[errors <= 0])
        raise ValueError(f"standard errors must be positive, but {errors.name!r} is not in {where}")
    notes.append(f"{errors.name} is each row's standard error; any further scatter is fitted.")
    return errors.to_numpy(float) / (np.exp(y) if response.log else 1)
