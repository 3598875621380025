"""Rows with missing inputs, for a user's model that takes them.

If such a model will meet gaps, its error is that on all the rows, and not on the complete ones
alone. It is given the gaps as they are. jaxeu's own belief sees each as the column's median, or as
its commonest label.
"""

from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd

from jaxeu.tables.columns import Kind
from jaxeu.tables.frames import Part, own_column, own_inputs
from jaxeu.tables.table import Table

Accepts = Callable[[pd.DataFrame | np.ndarray, pd.Series], bool]  # can a model be fitted to these?
LEAST_TRIED = 200  # rows; otherwise a quarter of them, on which a model must work anyway


def with_gaps_filled(
    tables: dict[str, Table],
    inputs: dict[str, Kind],
    responses: dict[str, Kind],
    accepts: Accepts,
    notes: list[str],
) -> dict[str, Table]:
    """The tables, unchanged if the data or the targets have no gaps, or the model refuses them."""
    data, (response, kind) = tables["data"], next(iter(responses.items()))
    measured = ~data.gaps(response)
    gaps = _incomplete(data, inputs) & measured
    if not gaps.any() or not _incomplete(tables.get("targets", data), inputs).any():
        return tables
    rows = np.random.default_rng(0).permutation(np.flatnonzero(measured))
    rows = np.union1d(rows[: max(LEAST_TRIED, len(rows) // 4)], _first_gaps(data, inputs, measured))
    tried = [Part(data, rows)]
    if not accepts(own_inputs(tried, inputs), own_column(tried, response, kind)):
        notes.append("Your model failed on missing values, so the errors are for complete rows.")
        return tables
    notes.append(
        f"{gaps.sum():,} rows have a missing input. Your model gets them as they are; jaxeu's own "
        "takes each gap as its column's median, or commonest label."
    )
    tables = dict(tables)
    for name, kind in inputs.items():
        known = data.values(name, kind).dropna()
        usual = known.mode().iloc[0] if kind == "category" else known.quantile(0.5, "lower")
        for role in {"data", "targets", "pool"} & tables.keys():
            if tables[role].has(name):
                tables[role] = tables[role].imputed(name, kind, usual)
    return tables


def with_gaps(shown: pd.DataFrame, table: Table, inputs: Iterable[str]) -> pd.DataFrame:
    """Some of the table's rows, indexed by position, with any imputed value blank again."""
    shown = shown.copy()
    for name in filter(table.has, inputs):
        if (gaps := table.gaps(name)[shown.index]).any():
            shown[name] = shown[name].mask(gaps)
    return shown


def _incomplete(table: Table, inputs: Iterable[str]) -> np.ndarray:
    return np.any([table.gaps(name) for name in inputs if table.has(name)], axis=0)


def _first_gaps(data: Table, inputs: Iterable[str], measured: np.ndarray) -> list[int]:
    """A row for each column that has a gap, since a pipeline may impute only some."""
    each = (data.gaps(name) & measured for name in inputs)
    return [int(gaps.argmax()) for gaps in each if gaps.any()]
