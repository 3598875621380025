"""From the user's tables and options to arrays. It needs no JAX, so bad input is named at once."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxeu.design import places
from jaxeu.design.costs import Costs, costs
from jaxeu.design.failures import Success
from jaxeu.design.subjects import subject_marker
from jaxeu.diagnosis.options import Uses
from jaxeu.diagnosis.preparation import NO_GROUP, Prepared, prepare
from jaxeu.diagnosis.rounds import Journal
from jaxeu.tables import response as responses
from jaxeu.tables import rows as cleaning
from jaxeu.tables.columns import Kind, name_key
from jaxeu.tables.encoding import Column, Encoding, Points, describe_categories
from jaxeu.tables.inputs import labels_groups
from jaxeu.tables.response import Response
from jaxeu.tables.table import Table
from jaxeu.tables.wording import some

LEAST_GROUPS = 3


class Rows(NamedTuple):
    """The complete rows of one table."""

    shown: pd.DataFrame  # as the user gave them, indexed by position in that table
    points: Points
    chances: np.ndarray | None = None  # that a run there gives a result, if some places fail


class Measurements(NamedTuple):
    """The rows in which one response was measured."""

    response: Response
    kind: Kind  # of its column
    rows: Rows
    y: np.ndarray
    errors: np.ndarray | None  # each row's standard error, if they are stated
    complete: int  # rows, with any copies
    notes: list[str]
    sides: np.ndarray | None = None  # -1 or 1 where the truth is below or above ``y``; otherwise 0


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
    prepared: Prepared | None = None
    failed_runs: tuple[str, ...] = ()  # where runs fail, in words


def pose(
    tables: dict[str, Table], uses: Uses, seed: int = 0, journal: Journal | None = None
) -> Problem:
    """The ``journal`` holds the plans of any earlier rounds."""
    responses.check_likelihood(uses.likelihood)
    prepared = prepare(tables, uses, journal)
    tables, kinds, notes = prepared.tables, prepared.inputs, prepared.notes
    data, named = tables["data"], {use: name for name, use in prepared.taken.items()}
    logged, group, error = set(map(data.find, uses.log)), named.get("group"), named.get("error")
    others: dict[str, Kind] = {group: "category"} if group else {}
    others |= {error: "number"} if error else {}
    own_notes: dict[str, list[str]] = {name: [] for name in prepared.responses}
    complete = {
        name: data.complete(kinds | {name: kind} | others, own_notes[name])
        for name, kind in prepared.responses.items()
    }
    for name, each in complete.items():
        cleaning.check_count(len(each), own_notes[name])

    success, failed_runs = _failures(prepared, logged)
    usual = tables | {"data": cleaning.without_wild_rows(tables, kinds, logged)}
    space, last_notes = (
        places.Space(kinds, logged, uses.ranges, uses.constraints, success),
        list[str](),
    )
    tables = places.fill(usual, space, seed, uses.refitted, last_notes) | {"data": data}
    rows = pd.concat([each.drop(columns=name) for name, each in complete.items()])
    rows = _sorted(rows[~rows.index.duplicated()])
    kinds = cleaning.without_constants(rows, kinds, tables, notes)
    frames = {
        role: cleaning.inputs_of(table, kinds, rows, group, notes)
        for role, table in tables.items()
        if role != "data"
    }
    failures = prepared.failures
    suspects, rows = cleaning.screened(rows, kinds, logged, frames, data, failures)
    if uses.group is None:
        failures += (unnamed := _unnamed_groups(data, prepared.taken))
        if not unnamed and (marker := _marker(prepared, complete, kinds, frames, logged, notes)):
            group = f"subject (by {marker})"
            rows = rows.assign(**{group: rows[marker].astype(str)})
            complete = {n: a.assign(**{group: a[marker].astype(str)}) for n, a in complete.items()}
    columns = [*kinds, group] if group else [*kinds]
    encoding = _encoding({"data": rows[columns]} | frames, kinds, logged, group, data, notes)
    if data.spellings:
        labelled = (kinds | others | prepared.responses).items()
        notes += data.spellings.notes([name for name, kind in labelled if kind == "category"])

    def encoded(frame: pd.DataFrame, table: Table) -> Rows:
        chances = success.chance(frame) if success else None
        return Rows(cleaning.as_written(frame, table), encoding.points(frame), chances)

    def measurements(name: str, kind: Kind) -> Measurements:
        own, its_notes, sides = complete[name], own_notes[name], prepared.sides[name]
        own = _sorted(own[own.index.isin(rows.index)], name)
        own = cleaning.without_copies(own, name, sides[own.index] != 0, data, its_notes)
        cleaning.check_count(len(own))
        sides = sides[own.index]
        response, y = responses.read(
            own[name],
            kind,
            uses.likelihood,
            name in logged,
            its_notes,
            uses.classifies,
            sides=sides,
        )
        errors = _errors(own[error], response, y, data, its_notes) if error else None
        found, count = encoded(own[columns], data), len(complete[name])
        return Measurements(
            response, kind, found, y, errors, count, its_notes, sides if sides.any() else None
        )

    by_role = {role: encoded(frame, tables[role]) for role, frame in frames.items()}
    offered = next(role for role in ("candidates", "targets", "similar") if role in by_role)
    return Problem(
        measurements=[measurements(*each) for each in prepared.responses.items()],
        encoding=encoding,
        columns=prepared.inputs,
        tables=tables,
        targets=by_role.get("targets"),
        pool=by_role.get("pool"),
        pending=by_role.get("pending"),
        similar=by_role.get("similar"),
        candidates=by_role[offered],
        offered=offered,
        costs=costs(uses.cost, tables, offered, by_role[offered].shown.index),
        suspects=suspects + prepared.coded,
        notes=notes + last_notes,
        failures=failures,
        refitted=uses.refitted,
        prepared=prepared,
        failed_runs=failed_runs,
    )


def _sorted(rows: pd.DataFrame, response: str | None = None) -> pd.DataFrame:
    """So that the order of a table's rows or columns, or its response's name, changes nothing."""
    names = sorted(rows, key=lambda name: (name == response, name_key(name)))
    return rows.sort_values(names, kind="stable")


def _failures(prepared: Prepared, logged: set[str]) -> tuple[Success | None, tuple[str, ...]]:
    """The chance of a result, and where runs fail in words, if the inputs have a say in that."""
    if not prepared.failed.any():
        return None, ()
    runs = _sorted(prepared.tables["data"].complete(prepared.inputs, []))
    failed = prepared.failed[runs.index]
    runs, failed = pd.concat([runs[~failed], runs[failed]]), np.sort(failed)
    if failed.sum() < 2:
        return None, ()
    if not (success := Success(runs, failed, prepared.inputs, logged)).matters(runs):
        return None, ()
    said, named = [], np.zeros(len(runs), bool)
    for where, members in success.places(runs, failed).items():
        count, named = failed[members].sum(), named | members
        which = "All" if count == members.sum() else f"{count:,} of the"
        said.append(f"{which} {members.sum():,} runs with {where} have no result.")
    if not said:
        said.append(f"{failed.sum():,} runs have no result, and they have similar inputs.")
    elif elsewhere := (failed & ~named).sum():
        said.append(f"Elsewhere, {elsewhere:,} of {some((~named).sum(), 'run')} gave none.")
    return success, tuple(said)


def _marker(
    prepared: Prepared,
    complete: dict[str, pd.DataFrame],
    kinds: dict[str, Kind],
    frames: dict[str, pd.DataFrame],
    logged: set[str],
    notes: list[str],
) -> str | None:
    """The input that marks each row's subject, as the first response that is a number shows."""
    name = next((name for name, kind in prepared.responses.items() if kind == "number"), None)
    if name is None:
        return None
    y = complete[name][name].astype(float)
    y = responses.logged(y) if name in logged else y
    if marker := subject_marker(complete[name], y.to_numpy(), kinds, frames.get("targets")):
        notes.append(
            f"Rows with the same {marker} err alike, so are taken as repeated measures of one "
            f"subject. If a column names the subjects, pass it as --group; if there are none, pass "
            f"--group {NO_GROUP}."
        )
    return marker


def _encoding(
    frames: dict[str, pd.DataFrame],
    kinds: dict[str, Kind],
    logged: set[str],
    group: str | None,
    data: Table,
    notes: list[str],
) -> Encoding:
    everything = pd.concat(frames)
    inputs = [Column.of(everything[name], kind, name in logged) for name, kind in kinds.items()]
    for column in inputs:
        if column.kind == "category":
            describe_categories(column, frames["data"][column.name].nunique(), notes)
    if group is None:
        return Encoding(inputs, None, data)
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
    return Encoding(inputs, Column.of(everything[group], "category", False), data)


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
