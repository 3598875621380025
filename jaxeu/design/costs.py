"""What a chosen run costs, and what an ordinary row does."""

import math
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxeu.tables.table import Table


class Costs(NamedTuple):
    name: str | None  # of the column, if it is one
    candidates: np.ndarray
    ordinary: float  # of a further row like the data's


def positive(value: Any) -> bool:
    return isinstance(value, Real) and 0 < float(value) < math.inf


def costs(
    cost: str | float | None, tables: dict[str, Table], role: str, positions: pd.Index
) -> Costs:
    """``role`` is the table that holds the candidates, which are at these ``positions``."""
    offered = tables[role]
    if not isinstance(cost, str) or not (offered.has(cost) or tables["data"].has(cost)):
        price = 1.0 if cost is None else float(pd.to_numeric(cost, errors="coerce"))
        if not positive(price):
            raise ValueError(f"cost is {cost!r}; name a column, or give one positive number")
        return Costs(None, np.full(len(positions), price), price)
    if not offered.has(cost):
        raise ValueError(f"the candidates have no cost; give --candidates with a column {cost!r}")
    prices = offered.values(cost, "number").to_numpy(float)[positions]
    if len(bad := positions[~(prices > 0)]):
        raise ValueError(
            f"every candidate needs a positive cost, but {cost!r} is missing, 0 or less in "
            f"{offered.lines(bad)} of the {offered.role}"
        )
    known = (
        tables[r].values(cost, "number").mean()
        for r in ("pool", "data")
        if r in tables and tables[r].has(cost)
    )
    return Costs(offered.find(cost), prices, float(next(filter(positive, known), prices.mean())))
