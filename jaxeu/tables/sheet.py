"""The run sheet: chosen runs in the data's own columns, and those rows when they come back."""

import warnings

import numpy as np
import pandas as pd
from pandas.api import types
from pandas.tseries.api import guess_datetime_format

from jaxeu.tables import columns, numbers
from jaxeu.tables.columns import Kind, name_key
from jaxeu.tables.table import UNNAMED, Table
from jaxeu.tables.wording import rounded

VALUE, PLANNED_BY = "value_nats", "planned_by"
OWN_COLUMNS = {VALUE, PLANNED_BY, f"jaxeu_{VALUE}", f"jaxeu_{PLANNED_BY}"}
# A row says where it came from, since it may be pasted under a header that lacks these columns.
MARK = r"jaxeu round (\d{1,6})"


def planned_rounds(data: Table) -> np.ndarray:
    """The round whose sheet each row came from: 0 if none, and -1 if only its value shows that."""
    rounds = np.zeros(len(data.frame), int)
    for name in (VALUE, f"jaxeu_{VALUE}"):
        if data.has(name):
            rounds[data.text(name).notna()] = -1
    for name in data.names:
        if name.endswith(PLANNED_BY) or name.startswith(UNNAMED):
            found = data.text(name).str.extract(f"^{MARK}$")[0].astype(float).to_numpy()
            rounds = np.where(np.isnan(found), rounds, found).astype(int)
    return rounds


def own_columns(data: Table, planned: np.ndarray) -> list[str]:
    """Those that came with a sheet: jaxeu's, and any that only its ``planned`` rows fill."""
    return [
        name
        for name in data.names
        if planned.any()
        and data.names.count(name) == 1
        and (name in OWN_COLUMNS or (not planned.all() and data.text(name)[~planned].isna().all()))
    ]


def spelled(runs: pd.DataFrame, kinds: dict[str, Kind], data: Table, source: Table) -> pd.DataFrame:
    """So that the rows can join the data's: with their units, and with their decimal mark in any
    other column that came from the ``source``. ``kinds`` are the inputs'."""
    runs = runs.copy()
    for name in runs:
        if kinds.get(name) == "number" and (unit := data.unit(name)) != numbers.Unit():
            runs[name] = [unit.write(value, data.decimal) for value in runs[name]]
        elif name not in kinds and (source.decimal == ",") != (data.decimal == ","):
            text = columns.as_text(runs[name], source.decimal)
            if (values := numbers.plain(text, source.decimal)).count() == text.count():
                runs[name] = values
    return runs


def run_sheet(
    runs: pd.DataFrame, kinds: dict[str, Kind], responses: list[str], data: Table, number: int
) -> pd.DataFrame:
    """``runs`` are ``spelled``, and end in their values. ``kinds`` are the inputs'."""
    runs = runs.reset_index(drop=True)
    runs[runs.columns[-1]] = [rounded(value, 4) for value in runs.iloc[:, -1]]
    given = {name_key(name): cells for name, cells in runs.items()}
    named = [place for place, name in enumerate(data.names) if not name.startswith(UNNAMED)]
    sheet, headers = [], []
    for name, header in zip(data.names[: named[-1] + 1], data.headers, strict=False):
        cells = given.pop(name_key(name), None)
        if name in responses or (cells is None and name not in kinds):
            cells = pd.Series(np.nan, runs.index)
        elif cells is None:  # a constant
            cells = pd.Series(data.cells(name).dropna().iloc[0], runs.index)
        elif kinds.get(name) == "category":
            cells = cells.replace(data.written(name))
        elif kinds.get(name) == "time":
            cells = _dated_like(cells, data, name)
        sheet.append(cells)
        headers.append(header)
    others = [name for name in runs if name_key(name) in given]
    whole = pd.concat([*sheet, runs[others]], axis=1).set_axis([*headers, *others], axis=1)
    own = not data.has(PLANNED_BY) or data.text(PLANNED_BY).dropna().str.fullmatch(MARK).all()
    return whole.assign(**{PLANNED_BY if own else f"jaxeu_{PLANNED_BY}": f"jaxeu round {number}"})


def _dated_like(text: pd.Series, data: Table, name: str) -> pd.Series:
    """In the one format that writes all of the data's dates, if there is one."""
    theirs, times = data.text(name).dropna(), data.values(name, "time").dropna()
    ours = columns.parse(text.astype(object), "time", None, "")
    if types.is_datetime64_any_dtype(data.cells(name)):
        return ours.dt.tz_convert(data.cells(name).dt.tz)
    for day_first in (False, True):
        with warnings.catch_warnings(action="ignore"):
            form = guess_datetime_format(theirs.iloc[0], dayfirst=day_first)
        if form and (times.dt.strftime(form) == theirs).all():
            written = ours.dt.strftime(form)
            if (pd.to_datetime(written, format=form, utc=True) == ours).all():
                return written
    return text
