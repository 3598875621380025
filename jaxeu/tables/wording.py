"""Numbers, cells and lists, as messages and summaries write them."""

from collections.abc import Sequence
from typing import Any

import pandas as pd


def rounded(value: float, figures: int) -> float:
    return float(f"{value:.{figures}g}")


def amount(value: float, figures: int = 3) -> str:
    """With an exponent only at the extremes.

    >>> amount(12345.6), amount(0.012345)
    ('12,300', '0.0123')
    """
    return f"{rounded(value, figures):,.9g}"


def cell(value: Any) -> str:
    if isinstance(value, pd.Timestamp):
        return f"{value:%Y-%m-%d}"
    return f"{value:.10g}" if isinstance(value, float) else "" if value is None else str(value)


def quoted(labels: Any, most: int) -> str:
    """The first few, each cut short."""
    return ", ".join(f"{each!r:.30}" for each in labels[:most]) + ", …" * (len(labels) > most)


def listed(items: Sequence[Any], most: int = 10) -> str:
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + rest


def some(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'' if count == 1 else 's'}"
