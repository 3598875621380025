"""Rows of several tables as one, in the names and types of the user's data: what a model of theirs
expects to be given."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types

from jaxeu.tables.arrays import ArrayTable
from jaxeu.tables.columns import Kind
from jaxeu.tables.table import Table


class Part(NamedTuple):
    table: Table
    positions: np.ndarray


def own_inputs(parts: Sequence[Part], kinds: Mapping[str, Kind]) -> pd.DataFrame | np.ndarray:
    """The first part is of the data."""
    data = parts[0].table
    if isinstance(data, ArrayTable) and data.wide:
        return np.concatenate([_features(part) for part in parts])
    frame = pd.DataFrame({data.header(n): own_column(parts, n, kind) for n, kind in kinds.items()})
    return frame.to_numpy() if isinstance(data, ArrayTable) else frame


def _features(part: Part) -> np.ndarray:
    assert isinstance(part.table, ArrayTable)
    return part.table.features[part.positions]


def own_column(parts: Sequence[Part], name: str, kind: Kind) -> pd.Series:
    """A table that lacks the column has the data's one value of it."""
    data = parts[0].table
    cells, first = data.cells(name), parts[0].positions[0]
    dated = types.is_datetime64_any_dtype(cells)

    def read(table: Table, positions: np.ndarray) -> pd.Series:
        if not table.has(name):
            table, positions = data, np.full(len(positions), first)
        gaps = table.gaps(name)[positions]
        if kind == "number" and types.is_numeric_dtype(table.cells(name)):
            return table.cells(name).iloc[positions].mask(gaps)
        if kind == "time" and not dated:
            return table.text(name).iloc[positions]
        return table.values(name, kind).iloc[positions].mask(gaps)

    values = pd.concat([read(*part) for part in parts], ignore_index=True).rename(data.header(name))
    if kind == "time" and dated:
        values = values.dt.tz_convert(cells.dt.tz)
    elif kind == "category":
        values = _as_given(values, data.written(name), cells)
    elif types.is_timedelta64_dtype(cells):
        values = pd.to_timedelta(values, unit="min").dt.round("us")
    return _like(values, cells.dtype)


def _as_given(labels: pd.Series, given: dict[str, Any], cells: pd.Series) -> pd.Series:
    """From the text of each label back to the cell that it was read from."""
    if set(given) <= {"True", "False"}:
        given = {"True": True, "False": False}
    elif types.is_numeric_dtype(getattr(cells.dtype, "categories", cells)):
        numbers = pd.to_numeric(labels, errors="coerce").dropna()
        given = dict(zip(labels[numbers.index], numbers, strict=True)) | given
    return labels.map(lambda label: given.get(label, label), na_action="ignore")


def _like(values: pd.Series, dtype: np.dtype) -> pd.Series:
    """In that type, if it can hold them. Numbers that were read from text stay numbers."""
    if isinstance(dtype, pd.CategoricalDtype):
        new = pd.Index(values.dropna().unique()).difference(dtype.categories)
        levels = dtype.categories.append(new) if len(new) else dtype.categories
        return values.astype(pd.CategoricalDtype(levels, dtype.ordered))
    if types.is_numeric_dtype(values) != types.is_numeric_dtype(dtype):
        return values
    try:
        cast = values.astype(dtype)
    except (TypeError, ValueError):
        return values
    return cast if types.is_float_dtype(dtype) or (cast == values).all() else values
