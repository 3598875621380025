"""Which rows and columns of the tables count: without gaps, constants, wild cells or copies."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxeu.tables import numbers
from jaxeu.tables.columns import LARGEST, Kind, kind_of, tidy
from jaxeu.tables.copies import copies
from jaxeu.tables.inputs import wild_cells
from jaxeu.tables.table import Table

LEAST_ROWS = 10
TOTAL = r"(?i)(?:(?:grand|sub) ?)?(?:totals?|sum|mean|average|avg|median|std? ?dev)\W*"
LAST_ROWS = 5


def check_count(rows: int, notes: Sequence[str] = ()) -> None:
    """The ``notes`` say where the other rows went."""
    if rows < LEAST_ROWS:
        raise ValueError(
            f"there are {rows} complete, different rows; a fit needs {LEAST_ROWS} or more. "
            + " ".join([*notes, "Fill those in, or choose other --inputs."] if notes else [])
        )


def without_totals(data: Table, response: str, notes: list[str]) -> Table:
    """Less any row at the foot that is labelled as a sum or an average of the others. One that may
    be a measurement is refused."""
    y = numbers.with_unit(data.text(response), data.decimal)[0].to_numpy(float)
    y = np.where(abs(y) < LARGEST, y, np.nan)
    foot, named = data.frame.iloc[-LAST_ROWS:].map(tidy), {}
    for place, (name, cells) in enumerate(foot.items()):
        for row in np.flatnonzero(cells.str.fullmatch(TOTAL)) + len(y) - len(foot):
            if (data.frame.iloc[:, place] == data.frame.iloc[row, place]).sum() == 1:
                named[row] = name
    summary = np.isin(np.arange(len(y)), [*named])
    others = pd.Series(y[~summary])
    figures = others.agg(["sum", "mean", "median", "std"]).to_numpy()
    doubtful = [
        row
        for row, name in named.items()
        if kind_of(data.text(name)) == "category"
        and not np.isclose(figures, y[row], rtol=2e-3).any()
        and data.frame.iloc[row].map(tidy).ne("").all()
    ]
    if (others.fillna(0) != 0).sum() >= 8:
        ends = others.index.isin([0, *range(len(others) - LAST_ROWS, len(others))])
        large = others.abs() > 3 * others.abs().median()
        sums = (abs(others.sum() - 2 * others) < 1e-3 * others.abs()) & ~others.duplicated(False)
        doubtful += np.flatnonzero(~summary)[ends & large & sums].tolist()
    if doubtful:
        raise ValueError(
            f"{data.lines(set(doubtful))} of the data looks like a total or a summary of the "
            "others, not a measurement; delete it"
        )
    if named:
        notes.append(f"Skipped {data.lines(named)} of the data: a summary of the others.")
    return data.part(~summary)


def check_units(tables: dict[str, Table], kinds: dict[str, Kind], notes: list[str]) -> None:
    """Notes how the data's numbers are written. Other tables must use the same units, or none."""
    data = tables["data"]
    for name in (name for name, kind in kinds.items() if kind == "number"):
        if unit := str(data.unit(name)):
            notes.append(f"{name} is read as a number, in {unit}.")
        if (limits := numbers.without_limits(data.text(name))[1].nonzero()[0]).size:
            notes.append(f"{name} is past a limit in {data.lines(limits)}, and is taken at it.")
        for table in (table for table in tables.values() if table.has(name)):
            units = {unit, str(table.unit(name))}
            bare = data if not unit else table
            fractions = units == {"%", ""} and bare.values(name, "number").abs().max() <= 1
            if len(units - {""}) > 1 or fractions:
                shown = (each.text(name).dropna().iloc[0] for each in (data, table))
                raise ValueError(
                    f"{name!r} is written as {next(shown)!r:.30} in the data, but as "
                    f"{next(shown)!r:.30} in the {table.role}; use one unit"
                )


def without_constants(
    rows: pd.DataFrame, kinds: dict[str, Kind], tables: dict[str, Table], notes: list[str]
) -> dict[str, Kind]:
    """A column that is constant in the data stays if another table varies it."""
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


def inputs_of(
    table: Table, kinds: dict[str, Kind], data: pd.DataFrame, group: str | None, notes: list[str]
) -> pd.DataFrame:
    """A table may leave out a column that is constant in the data, and the group."""
    implied = {n: data[n].iloc[0] for n in kinds if data[n].nunique() == 1 and not table.has(n)}
    rows = table.complete({n: kind for n, kind in kinds.items() if n not in implied}, notes)
    rows = rows.assign(**implied)[list(kinds)]
    if group is None or not table.has(group):
        return rows
    return rows.assign(**{group: table.values(group, "category").to_numpy()[rows.index]})


def screened(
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
                "which is left out as a missing value. To confirm that, pass it to --na."
            )
        if (far & ~codes).any():
            failures.append(
                f"{name} is far from its other values in {data.lines(rows.index[far & ~codes])}, "
                "which is kept. Check for a slip, or try --log."
            )
        suspects, missing = suspects | set(rows.index[far]), missing | set(rows.index[codes])
    return sorted(suspects), rows.drop(index=list(missing))


def without_copies(
    rows: pd.DataFrame, response: str, censored: np.ndarray, data: Table, notes: list[str]
) -> pd.DataFrame:
    """Replicates that are ``censored`` agree as a matter of course."""
    codes = rows.apply(lambda column: pd.factorize(column)[0])
    copied = copies(codes.drop(columns=response).to_numpy(), codes[response].to_numpy())
    copied &= ~censored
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


def without_wild_rows(tables: dict[str, Table], kinds: dict[str, Kind], logged: set[str]) -> Table:
    """The data from which to make up inputs. Those must not copy a slip, and so vouch for it."""
    data, kept = tables["data"], np.ones(len(tables["data"].frame), bool)
    for name in (n for n, kind in kinds.items() if kind == "number" and n not in logged):
        each = {role: t.values(name, "number") for role, t in tables.items() if t.has(name)}
        own = pd.Series(each.pop("data").to_numpy(float)).dropna()
        far, _ = wild_cells(own, pd.concat([own[:0], *each.values()]).astype(float))
        kept[own.index[far]] = False
    return data.part(kept)


def as_written(frame: pd.DataFrame, table: Table) -> pd.DataFrame:
    """With times as the user wrote them, in their own zone."""
    times = [name for name in frame.select_dtypes("datetimetz") if table.has(name)]
    return frame.assign(**{name: table.text(name).to_numpy()[frame.index] for name in times})
