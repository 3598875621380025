"""What a response's cells say of each run: a value, a limit, a failure, or nothing yet."""

import re
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxeu.tables import columns, numbers
from jaxeu.tables.columns import Kind, tidy
from jaxeu.tables.inputs import FAR
from jaxeu.tables.table import Table

FAILED = (
    r"(?i)fail(?:ed|ure)?|err(?:or)?|crash(?:ed)?|abort(?:ed)?|broken?|diverged|timed? ?out|oom"
    r"|dnf|[-+]?inf(?:inity)?"
)
AWAITED = r"(?i)pending|running|queued|planned|in progress|under way|tbd|todo"
UNSTATED_LIMIT = r"(?i)n\.? ?d\.?|bdl|blq|bql|tntc|not detected|[<>] ?[a-z]{2,4}"
LEAST_REPEATS, LEAST_OTHERS = 3, 5
ABSURD = 1e6  # times the range of the other values


class Results(NamedTuple):
    """Of each row."""

    cells: pd.Series  # a number, or a class; NaN where there is no result
    sides: np.ndarray  # -1 or 1 where the true value is below or above that number; otherwise 0
    blank: np.ndarray
    awaited: np.ndarray  # as its cell says
    codes: pd.Series  # the numbers that stand for a failed run, indexed by position


def read_results(data: Table, name: str, kind: Kind, log: bool) -> Results:
    text, given = data.text(name), data.cells(name)
    blank = (given.isna() | (given.map(tidy) == "")).to_numpy()
    if kind != "number":
        none = np.zeros(len(text), bool)
        return Results(given.where(text.notna()), none.astype(int), blank, none, pd.Series([]))
    failed, awaited, unstated = (
        text.str.fullmatch(words, na=False).to_numpy(bool)
        for words in (FAILED, AWAITED, UNSTATED_LIMIT)
    )
    if unstated.any():
        raise ValueError(
            f"{name} is {text[unstated].iloc[0]!r} in {data.lines(np.flatnonzero(unstated))}, "
            "which is past a limit; write that limit in its place, as in <0.5 or >300"
        )
    text, sides = numbers.without_limits(text.mask(failed | awaited))
    values = columns.parse(text, "number", data.decimal, data.place(name), np.inf)
    exact = pd.Series(values.to_numpy(float))[sides == 0].dropna()
    codes = exact[exact.isin(failure_codes(exact, log))]
    coded = np.isin(np.arange(len(values)), codes.index)
    return Results(values.mask(coded) if coded.any() else values, sides, blank, awaited, codes)


def failure_codes(values: pd.Series, log: bool = False) -> list[float]:
    """The values at either end that stand apart and recur exactly, as no measurement would.

    One that does not recur is left to the search for outliers, unless it is absurd.

    >>> failure_codes(pd.Series([9999, 9999, -1e50, 20.5, 31, 24, 47, 42, 26]))
    [-1e+50, 9999.0]
    """
    counts = values.value_counts().sort_index()
    for low, high in sorted(product(range(3), repeat=2), key=sum, reverse=True):
        others = counts.index[low : len(counts) - high].to_numpy(float)
        ends = counts.drop(others)
        if len(others) >= LEAST_OTHERS and all(
            _is_code(value, repeats, others, log) for value, repeats in ends.items()
        ):
            return [float(each) for each in ends.index]
    return []


def _is_code(value: float, repeats: int, others: np.ndarray, log: bool) -> bool:
    """A zero is a real result often enough that it is always taken as one."""
    low, high, place = others[0], others[-1], value
    if log and min(low, value) > 0:
        low, high, place = np.log([low, high, value])
    gap = max(low - place, place - high) / (high - low)
    nines = re.fullmatch(r"-?9+9(?:\.9*)?", f"{value:.15g}") is not None
    impossible = (nines or value == -1) and value < 0 <= others[0] and (others % 1).any()
    if gap > ABSURD or abs(value) >= columns.LARGEST:
        return value != 0
    if nines and repeats > 1 and gap > 1:
        return True
    return bool(value != 0 and repeats >= LEAST_REPEATS and (gap > FAR or impossible))
