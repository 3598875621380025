"""The values that each input may take: as ``--range`` gives them, or as the data suggest."""

import csv
import math
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from jaxeu.design.levels import as_set
from jaxeu.tables import columns
from jaxeu.tables.columns import Kind
from jaxeu.tables.labels import NA_WORDS
from jaxeu.tables.wording import rounded

MAX_VALUES = 100_001  # of one input
FEW_LEVELS = 6  # in the data; they are then taken as the only settings
STEPS = 100  # at the least, across a range that states no step
DATES = r"(\d{4}-\d\d-\d\d):(\d{4}-\d\d-\d\d)(?::([1-9]\d{0,3}))?"  # the step is in days

Ranges = Mapping[str, Any] | Sequence[str] | str


def by_name(ranges: Ranges | None) -> list[tuple[str, Any]]:
    if ranges is None or isinstance(ranges, Mapping):
        return list((ranges or {}).items())
    texts = [ranges] if isinstance(ranges, str) else list(ranges)
    if bad := [text for text in texts if not isinstance(text, str) or "=" not in text]:
        raise ValueError(f"the range {bad[0]!r:.80} names no column; write oil=10:60:5 or a=1,2")
    return [(name, values) for name, _, values in (text.partition("=") for text in texts)]


def stated(name: str, kind: Kind, given: Any, seen: pd.Series, log: bool = False) -> pd.Series:
    """From ``low:high``, ``low:high:step`` or levels with commas; or such a tuple, or a list.
    A span with no step is spaced evenly, in its ``log`` if that is asked for.

    >>> stated("oil", "number", "0.1:0.35:0.1", pd.Series([0.2])).tolist()
    [0.1, 0.2, 0.3]
    """
    if kind == "time" and (days := re.fullmatch(DATES, str(given).strip())):
        dates = pd.date_range(days[1], days[2], freq=f"{days[3] or 1}D")
        given = dates[:MAX_VALUES].astype(str).tolist()
    spans = kind == "number" and (":" in given if isinstance(given, str) else type(given) is tuple)
    if isinstance(given, str):
        given = given.split(":") if spans else next(csv.reader([given], skipinitialspace=True), [])
    cells = pd.Series([given] if np.isscalar(given) else list(given), dtype=object)
    text = columns.as_text(cells, ".", levels=NA_WORDS if kind == "category" else ())
    if text.empty or text.isna().any():
        raise ValueError(f"the range of {name!r} has an empty part; write 10:60:5, or tin,glass")
    try:
        values = columns.parse(text, kind, ".", "")
    except ValueError:
        wanted = (
            "numbers, as in 10:60:5 or 7,28,90"
            if kind == "number"
            else "dates, as in 2024-01-01:2024-03-31:7"
        )
        raise ValueError(f"the range of {name!r} must hold {wanted}") from None
    if not spans:
        return values.drop_duplicates().sort_values(ignore_index=True)
    low, high, *step = values.tolist() + [math.nan] * (len(values) == 1)
    if len(step) > 1 or not low <= high or (step and step[0] <= 0):
        raise ValueError(
            f"the range of {name!r} must be low:high or low:high:step, or such a tuple, "
            "with low first and a positive step; give levels with commas, or as a list"
        )
    if step:
        return _steps(name, low, high, step[0])
    return (_log_steps if log and low > 0 else _round_steps)(name, low, high, seen)


def implied(
    name: str, kind: Kind, seen: pd.Series, constrained: bool, log: bool = False
) -> pd.Series:
    """The data's levels, if they are few, and need not make up a sum; or else their range."""
    meant = as_set(seen) if kind == "number" and not constrained and not log else seen
    levels = meant.drop_duplicates().sort_values(ignore_index=True)
    if kind != "number" or len(levels) <= (1 if constrained else FEW_LEVELS):
        return levels
    low, high = levels.iloc[0], levels.iloc[-1]
    return (_log_steps if log and low > 0 else _round_steps)(name, low, high, seen)


def _log_steps(name: str, low: float, high: float, seen: pd.Series) -> pd.Series:
    """With the fewest figures that keep them apart; and whole, if the data are."""
    exact = np.geomspace(low, high, STEPS + 1)
    for figures in range(2, 17):
        values = pd.Series([low, *(rounded(each, figures) for each in exact[1:-1]), high])
        if values.is_unique and values.is_monotonic_increasing:
            break
    whole = values.round()[values.round().between(low, high)]
    if (seen % 1 == 0).all() and low >= 1 and len(whole) and high < 2**53:
        values = whole.astype(int)
    return values.drop_duplicates(ignore_index=True)


def _round_steps(name: str, low: float, high: float, seen: pd.Series) -> pd.Series:
    """Multiples of a power of ten, which is no finer than the data are written, if that will do."""
    if low == high:
        return pd.Series([low])
    step = 10.0 ** math.floor(math.log10((high - low) / STEPS))
    while 10 * step <= high - low and np.allclose(
        seen / (10 * step), (seen / (10 * step)).round(), 0, 1e-6
    ):
        step *= 10
    first = Decimal(math.ceil(low / step - 1e-9)) * Decimal(f"{step:.1g}")
    return _steps(name, float(first), high, rounded(step, 1))


def _steps(name: str, low: float, high: float, step: float) -> pd.Series:
    if (count := (high - low) / step + 1e-9) >= MAX_VALUES:
        raise ValueError(f"the range of {name!r} has over {MAX_VALUES - 1:,} steps; use wider ones")
    first, stride = Decimal(str(low)), Decimal(str(step))
    values = pd.Series([float(first + index * stride) for index in range(int(count) + 1)])
    return values.astype(int) if (values % 1 == 0).all() and abs(values).max() < 2**53 else values
