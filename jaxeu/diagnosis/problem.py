"""From the user's tables to standardised arrays: which rows and columns count, on what scale."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxeu.diagnosis import places as where
from jaxeu.diagnosis import ranges
from jaxeu.diagnosis import response as responses
from jaxeu.diagnosis.columns import Kind, kind_of, name_key
from jaxeu.diagnosis.encoding import Column, Encoding, describe_categories
from jaxeu.diagnosis.inputs import choose_inputs, labels_groups, wild_cells
from jaxeu.diagnosis.response import Response
from jaxeu.diagnosis.table import MAX_ROWS, Table
from jaxeu.diagnosis.uses import Uses
from jaxeu.fitting.copies import copies
from jaxeu.fitting.layout import Layout

LEAST_ROWS, LEAST_GROUPS = 10, 3
PRICE = r"cost|price|fee|[$€£]"  # in the name of a cost that is no input


class Places(NamedTuple):
    """The complete rows of one table."""

    shown: pd.DataFrame  # in the user's units, indexed by position in that table
    x: np.ndarray  # the standardised inputs, and then the group's number


class Problem(NamedTuple):
    response: Response
    encoding: Encoding
    centre: np.ndarray  # with ``scale``, it standardises the encoding's numbers
    scale: np.ndarray
    tables: dict[str, Table]  # by role, as are the places; with any that a region supplies
    places: dict[str, Places]
    offered: str  # the role of the candidates: theirs, or else the targets' or the similar inputs'
    costs: where.Costs
    errors: np.ndarray | None  # each row's standard error, if they are stated
    rows: int  # complete ones, with any copies
    suspects: list[int]  # positions of the rows with a wild input
    notes: list[str]
    failures: list[str]  # of checks

    @property
    def layout(self) -> Layout:
        categorical = tuple(column.kind == "category" for column in self.encoding.inputs)
        return Layout(categorical, self.encoding.group is not None)


def pose(tables: dict[str, Table], uses: Uses, seed: int = 0) -> list[Problem]:
    """One for each response. They share their inputs, targets and candidates."""
    responses.check_likelihood(uses.likelihood)
    data, notes = tables["data"], [note for table in tables.values() for note in table.notes]
    named = [(name, "response") for name in uses.responses]
    named += [
        (n, use) for n, use in ((uses.group, "group"), (uses.error, "error")) if n is not None
    ]
    if len(taken := {data.find(name): use for name, use in named}) < len(named):
        raise ValueError("the responses, the group and the error must be different columns")
    if uses.error is not None and len(uses.responses) > 1:
        raise ValueError("--error is for one response; diagnose each apart, or leave it out")
    measured = [name for name, use in taken.items() if use == "response"]
    for name in measured:
        data.check_totals(name)
    if isinstance(cost := uses.cost, str) and data.has(cost) and uses.inputs is None:
        if re.search(PRICE, name_key(cost)) or not tables.get("targets", data).has(cost):
            taken.setdefault(data.find(cost), "cost")
        notes.append(
            f"{cost} is the cost, and {'not' if data.find(cost) in taken else 'also'} an input."
        )
    categories = set(map(data.find, uses.category))
    ranged = {name_key(name) for name, _ in ranges.by_name(uses.ranges)}
    kinds = choose_inputs(tables, taken, uses.inputs, categories, ranged, notes)
    if not kinds:
        raise ValueError("no input varies in the data; add a column that the response depends on")
    usual = tables | {"data": _without_wild_rows(tables, kinds, set(map(data.find, uses.log)))}
    tables = where.fill(usual, uses, kinds, seed, last := list[str]()) | {"data": data}
    problems = (_pose(tables, uses, name, taken, kinds, list(notes)) for name in measured)
    return [problem._replace(notes=problem.notes + last) for problem in problems]


def _without_wild_rows(tables: dict[str, Table], kinds: dict[str, Kind], logged: set[str]) -> Table:
    """The data from which to make up inputs. Those must not copy a slip, and so vouch for it."""
    data, kept = tables["data"], np.ones(len(tables["data"].frame), bool)
    for name in (n for n, kind in kinds.items() if kind == "number" and n not in logged):
        each = {role: t.values(name, "number") for role, t in tables.items() if t.has(name)}
        own = pd.Series(each.pop("data").to_numpy(float)).dropna()
        far, _ = wild_cells(own, pd.concat([own[:0], *each.values()]).astype(float))
        kept[own.index[far]] = False
    return data if kept.all() else data.part(kept)


def _pose(
    tables: dict[str, Table],
    uses: Uses,
    response: str,
    taken: dict[str, str],
    kinds: dict[str, Kind],
    notes: list[str],
) -> Problem:
    data, failures, own = tables["data"], list[str](), {use: name for name, use in taken.items()}
    logged, categories = (set(map(data.find, each)) for each in (uses.log, uses.category))
    group = own.get("group")
    others: dict[str, Kind] = {response: _response_kind(data, response, categories)}
    others |= {group: "category"} if group else {}
    others |= {own["error"]: "number"} if "error" in own else {}
    rows = data.complete(kinds | others, notes)
    complete = len(rows)
    _check_count(complete)
    rows = rows.sort_values(list(rows), kind="stable")  # their order then changes nothing
    kinds = _without_constants(rows, kinds, tables, notes)
    frames = {
        role: _inputs_of(table, kinds, rows, group, notes)
        for role, table in tables.items()
        if role != "data"
    }
    suspects, rows = _screened(rows, kinds, logged, frames, data, failures)
    rows = _without_copies(rows, response, data, notes)
    _check_count(len(rows))
    labels = responses.read(
        rows[response], others[response], uses.likelihood, response in logged, notes
    )

    frames = {"data": rows[[*kinds, *[group] * bool(group)]]} | frames
    encoding = _encoding(frames, kinds, logged, group, notes)
    # Rows of different tables that name no group must not share one.
    firsts = range(1, 2**31, max(MAX_ROWS.values()))
    numbers = {r: encoding.numbers(f, i) for (r, f), i in zip(frames.items(), firsts, strict=False)}
    centre, scale = _standardisation(numbers, encoding)
    places = {
        role: Places(_shown(frame, tables[role]), _standard(numbers[role], centre, scale, group))
        for role, frame in frames.items()
    }
    if group is None:
        failures += _unnamed_groups(data, taken)
    offered = next(role for role in ("candidates", "targets", "similar") if role in places)
    costs = where.costs(uses.cost, tables, offered, places[offered].shown.index)
    errors = _errors(rows[own["error"]], labels, data, notes) if "error" in own else None
    found = tables, places, offered, costs, errors, complete, suspects, notes, failures
    return Problem(labels, encoding, centre, scale, *found)


def _response_kind(data: Table, name: str, categories: set[str]) -> Kind:
    kind = "category" if name in categories else kind_of(data.text(name))
    if kind == "time":
        raise ValueError(f"the response {name!r} holds dates; name one of numbers or classes")
    return kind


def _check_count(rows: int) -> None:
    if rows < LEAST_ROWS:
        raise ValueError(
            f"there are {rows} complete, different rows; a fit needs {LEAST_ROWS} or more"
        )


def _without_constants(
    rows: pd.DataFrame, kinds: dict[str, Kind], tables: dict[str, Table], notes: list[str]
) -> dict[str, Kind]:
    """One stays if another table varies it."""
    kept = dict(kinds)
    for name in [name for name in kinds if rows[name].nunique() == 1]:
        theirs = (t.values(name, kinds[name]).dropna() for t in tables.values() if t.has(name))
        if any((values != rows[name].iloc[0]).any() for values in theirs):
            notes.append(
                f"{name} is constant in the data: predictions at other values are guesses."
            )
        else:
            notes.append(f"Set aside {name}: it is constant.")
            del kept[name]
    if not any(rows[name].nunique() > 1 for name in kept):
        raise ValueError("no input varies in the data; add a column that the response depends on")
    return kept


def _inputs_of(
    table: Table, kinds: dict[str, Kind], data: pd.DataFrame, group: str | None, notes: list[str]
) -> pd.DataFrame:
    """A table may leave out a column that is constant in the data, and the group."""
    implied = {n: data[n].iloc[0] for n in kinds if data[n].nunique() == 1 and not table.has(n)}
    rows = table.complete({n: kind for n, kind in kinds.items() if n not in implied}, notes)
    rows = rows.assign(**implied)[list(kinds)]
    if group is None or not table.has(group):
        return rows
    return rows.assign(**{group: table.values(group, "category").to_numpy()[rows.index]})


def _screened(
    rows: pd.DataFrame,
    kinds: dict[str, Kind],
    logged: set[str],
    frames: dict[str, pd.DataFrame],
    data: Table,
    failures: list[str],
) -> tuple[list[int], pd.DataFrame]:
    """The rows with a wild input; and the data, less those whose input is a code for missing."""
    suspects, missing = set[int](), set[int]()
    for name in (n for n, kind in kinds.items() if kind == "number" and n not in logged):
        elsewhere = pd.concat([frame[name] for frame in frames.values()]).astype(float)
        far, codes = wild_cells(rows[name].astype(float), elsewhere)
        if codes.any():
            failures.append(
                f"{name} is {rows[name][codes].iloc[0]:g} in {data.lines(rows.index[codes])}, "
                "which is left out as missing. --na says so."
            )
        if (far & ~codes).any():
            failures.append(
                f"{name} is far from its other values in {data.lines(rows.index[far & ~codes])}, "
                "which is kept. Check for a slip, or try --log."
            )
        suspects, missing = suspects | set(rows.index[far]), missing | set(rows.index[codes])
    return sorted(suspects), rows.drop(index=list(missing))


def _without_copies(
    rows: pd.DataFrame, response: str, data: Table, notes: list[str]
) -> pd.DataFrame:
    codes = rows.apply(lambda column: pd.factorize(column)[0])
    copied = copies(codes.drop(columns=response).to_numpy(), codes[response].to_numpy())
    if copied.any():  # any other column can tell two rows apart, unless it only numbers them
        cells = data.frame.iloc[rows.index].astype(str)
        numbering = [c.is_unique and c.str.isdigit().all() for _, c in cells.items()]
        used = cells.columns.isin(rows.columns)
        others = cells.loc[:, ~(used | numbering)].to_numpy(object)
        copied &= pd.DataFrame(np.c_[codes.to_numpy(), others]).duplicated().to_numpy()
    if copied.any():
        notes.append(
            f"Copies of an earlier row count once, since they would hide the noise: "
            f"{data.lines(rows.index[copied])}."
        )
    elif (repeats := rows.duplicated().sum()) > 0.1 * len(rows):
        notes.append(f"{repeats:,} rows repeat another. They are taken as replicates, not copies.")
    return rows[~copied]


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


def _standardisation(
    numbers: dict[str, np.ndarray], encoding: Encoding
) -> tuple[np.ndarray, np.ndarray]:
    """A constant is scaled by the farthest value in the other tables. Labels stay as they are."""
    own, everything = numbers["data"], np.concatenate([*numbers.values()])
    amounts = [c.kind != "category" for c in encoding.inputs] + [False] * bool(encoding.group)
    farthest = abs(everything - own[0]).max(0)
    scale = np.where(np.ptp(own, axis=0) > 0, own.std(0), np.where(farthest > 0, farthest, 1))
    return np.where(amounts, own.mean(0), 0), np.where(amounts, scale, 1)


def _standard(
    numbers: np.ndarray, centre: np.ndarray, scale: np.ndarray, group: str | None
) -> np.ndarray:
    return np.pad(np.clip((numbers - centre) / scale, -1e9, 1e9), ((0, 0), (0, int(not group))))


def _unnamed_groups(data: Table, taken: dict[str, str]) -> list[str]:
    names = [name for name in data.names if name not in taken]
    return [
        f"{name} looks like a label for groups of rows, which are not independent. If it is, these "
        f"figures do not hold for new groups: give --group {name!r}."
        for name in names
        if names.count(name) == 1 and labels_groups(name, data)
    ]


def _errors(errors: pd.Series, response: Response, data: Table, notes: list[str]) -> np.ndarray:
    if response.likelihood != "normal":
        raise ValueError(
            f"--error is for a normal response, but {response.name!r} is {response.likelihood}; "
            "leave it out, or give --likelihood normal"
        )
    if (errors < 0).any() or not errors.any():
        where = data.lines(errors.index[errors <= 0])
        raise ValueError(f"standard errors must be positive, but {errors.name!r} is not in {where}")
    notes.append(f"{errors.name} is each row's standard error; any further scatter is fitted.")
    return errors.to_numpy(float) / (np.exp(response.y) if response.log else 1)


def _shown(frame: pd.DataFrame, table: Table) -> pd.DataFrame:
    """With times as the user wrote them, in their own zone."""
    times = [name for name in frame.select_dtypes("datetimetz") if table.has(name)]
    return frame.assign(**{name: table.text(name).to_numpy()[frame.index] for name in times})
