"""Numbers as people write them: with either decimal mark, thousands marks, a unit or a limit."""

import re
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types

Decimal = Literal[".", ","] | None  # None is a point, in a table that does not show which it uses

SPACES = r"[ '’\u00a0\u2009\u202f]"
THOUSANDS = {
    ".": rf"[-+]?(?:[1-9]\d?\d?(?:(?:{SPACES}|,)\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}})(?:\.\d*)?",
    ",": rf"[-+]?[1-9]\d?\d?(?:(?:{SPACES}|\.)\d{{3}})+(?:,\d*)?",
    None: rf"[-+]?[1-9]\d?\d?(?:{SPACES}\d{{3}})+(?:\.\d*)?",
}
DIGITS = rf"[.,]?\d(?:(?:[.,]|{SPACES})?\d)*(?:e[-+−]?\d+)?"
CURRENCY = (
    r"(?:[€£¥₹]|usd|eur|gbp|jpy|cny|rmb|chf|cad|aud|inr|sek|nok|dkk|brl|[a-z]{0,2}\$|rs\.?|kr\.?)"
)
KNOWN_UNIT = (
    r"(?:[kmµμnc]?(?:g|l|m|mol)|lbs?|oz|t|in|ft|ms|s|secs?|mins?|h|hrs?|hours?|days?|years?"
    r"|°\s?[cf]?|[kmg]?(?:pa|hz|w|v)|bar|psi|rpm|ppm)(?:/\w+)?[²³]?"
)
ANY_UNIT = r"[^\d\s.,:/-].{0,9}"
AFFIXED = (
    rf"(?i)^(?P<sign>[-+−]?)(?P<prefix>{CURRENCY} ?|)(?P<digits>[-−]?{DIGITS})"
    rf"(?P<suffix>\s*{ANY_UNIT}|)$"
)
LIMIT = r"^([<>≤≥])=?\s*"
# Such as 1,5 or 1 000 or $4 or 12% or (3) or <0.1 or '7 or USD 5 or 500 mg.
NUMBER_LIKE = (
    rf"(?i)[-+−–(<>≤≥=~≈' ]*(?:{CURRENCY} ?[-−]?)?[.,]?\d[\d.,'’\s]*(?:e[-+−]?\d+)?"
    rf"(?:[%) -]*|\s*{CURRENCY}\)?|{KNOWN_UNIT})"
)
CLOCK = r"^(?:(-?\d+) days?,? \+?)?(\d+):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))?$"
TIME_PART = r"(?i)(\d+(?:[.,]\d+)?) ?(d(?:ays?)?|h(?:rs?|ours?)?|min(?:ute)?s?|s(?:ec(?:ond)?s?)?)"
MINUTES = {"d": 1440, "h": 60, "m": 1, "s": 1 / 60}
SAMPLED_ROWS = 500
FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}  # as East Asian keyboards type


class Unit(NamedTuple):
    """What every number of a column is written with. A duration is read in minutes."""

    prefix: str = ""
    suffix: str = ""
    clock: Literal["", "h:mm", "h:mm:ss"] = ""

    def __str__(self) -> str:
        return "minutes" if self.clock else (self.prefix + self.suffix).strip()

    def write(self, value: float, decimal: Decimal) -> str:
        """As a cell of the column.

        >>> Unit(suffix=" kg").write(1.5, ","), Unit(clock="h:mm:ss").write(90.5, ".")
        ('1,5 kg', '1:30:30')
        """
        if not self.clock:
            return f"{self.prefix}{written(value, decimal)}{self.suffix}"
        minutes, seconds = divmod(round(60 * value, 6), 60)
        clock = f"{minutes // 60:.0f}:{minutes % 60:02.0f}"
        if self.clock == "h:mm":
            return clock
        return f"{clock}:{'0' * (seconds < 10)}{written(round(seconds, 6), decimal)}"


def written(value: float, decimal: Decimal) -> str:
    return repr(float(value)).removesuffix(".0").replace(".", decimal or ".")


def plain(text: pd.Series, decimal: Decimal) -> pd.Series:
    """NaN for any cell that is not a bare number.

    >>> plain(pd.Series(["1.050", "8,9", "8.9"], dtype=object), ",").tolist()
    [1050.0, 8.9, nan]
    """

    def read(cells: pd.Series) -> pd.Series:
        if decimal == ",":  # a point then groups thousands, so must not pass for a decimal mark
            cells = cells.str.translate({ord("."): "?", ord(","): "."})
        return pd.to_numeric(cells, errors="coerce")

    values = read(text)
    if not (unread := (values.isna() & text.notna()).to_numpy()).any():
        return values
    rest = text[unread].str.translate(FULL_WIDTH).str.replace(r"[−–]", "-", regex=True)
    rest = _signed(rest.str.removeprefix("'"))
    bare = rest.str.replace(rf"[^-+\d{decimal or '.'}]", "", regex=True)
    text = text.copy()
    text[unread] = rest.mask(rest.str.fullmatch(THOUSANDS[decimal]), bare).to_numpy()
    return read(text)


def _signed(text: pd.Series) -> pd.Series:
    """From the accountants' (3) and 3-."""
    return text.str.replace(r"^\((.*)\)$|^(.*\d)-$", r"-\1\2", regex=True)


def with_unit(text: pd.Series, decimal: Decimal) -> tuple[pd.Series, Unit]:
    """By the unit that most cells have. A cell with any other is NaN."""
    readings = {Unit(): plain(text, decimal)}
    if readings[Unit()].count() < text.count():
        labels, text = text.index, text.reset_index(drop=True)
        others = _affixed(text, decimal) | _durations(text, decimal)
        readings |= {unit: values.set_axis(labels) for unit, values in others.items()}
    unit = max(readings, key=lambda each: readings[each].count())
    return readings[unit], unit


def _affixed(text: pd.Series, decimal: Decimal) -> dict[Unit, pd.Series]:
    parts = _signed(text).str.extract(AFFIXED)
    affixes = parts.prefix.str.strip() + "0" + parts.suffix.str.strip()
    if (counts := affixes[affixes != "0"].value_counts()).empty:
        return {}
    usual = parts[affixes == counts.index[0]]
    values = plain(usual.sign + usual.digits, decimal).reindex(text.index)
    return {Unit(usual.prefix.iloc[0], usual.suffix.iloc[0]): values}


def _durations(text: pd.Series, decimal: Decimal) -> dict[Unit, pd.Series]:
    """59:30 beside 1:02:03 may be minutes and seconds, so the two forms are never mixed."""
    clock = text.str.extract(CLOCK).apply(plain, decimal=decimal)
    minutes = (clock.fillna(0) @ [*MINUTES.values()]).where(clock[1].notna())
    short = clock[3].isna()
    parts = text[is_spelled_duration(text)].str.extractall(TIME_PART)
    each = plain(parts[0], decimal) * parts[1].str[0].str.lower().map(MINUTES)
    spelled = (
        each.groupby(level=0)
        .agg(lambda own: own.sum(skipna=False))
        .astype(float)
        .reindex(text.index)
    )
    return {
        Unit(clock="h:mm"): minutes.where(short),
        Unit(clock="h:mm:ss"): minutes.where(~short, spelled),
    }


def is_spelled_duration(text: pd.Series) -> pd.Series:
    """As in 1 h 30 min."""
    return text.str.fullmatch(rf"(?i)(?:{TIME_PART[4:]} ?)+", na=False)


def without_limits(text: pd.Series) -> tuple[pd.Series, np.ndarray]:
    """With the side on which each true value lies: -1 for <0.5, 1 for >100, and otherwise 0."""
    sides = text.str[:1].map({"<": -1, "≤": -1, ">": 1, "≥": 1}).fillna(0).to_numpy(int)
    return text.str.replace(LIMIT, "", regex=True) if sides.any() else text, sides


def decimal_mark(frame: pd.DataFrame) -> Decimal:
    """The one with which more of a table's numbers can be read, if either."""
    digits = []
    for _, cells in frame.head(SAMPLED_ROWS).items():
        if not types.is_numeric_dtype(cells):
            text = {cell.strip() for cell in cells if isinstance(cell, str)} - {""}
            found = [re.match(AFFIXED, re.sub(LIMIT, "", cell)) for cell in text]
            if 2 * len(numbers := [each["digits"] for each in found if each]) >= len(text):
                digits += numbers
    point, comma = (plain(pd.Series(digits, dtype=object), mark).count() for mark in (".", ","))
    return None if point == comma else "." if point > comma else ","


def ambiguous(text: pd.Series) -> pd.Series:
    """In a table that shows no decimal mark: the cells like 1.050, if all the others are like
    980."""
    marked = text.str.fullmatch(r"[1-9]\d?\d?\.\d{3}", na=False)
    whole = text.str.fullmatch(r"\d\d?\d?", na=False)
    return marked & bool(
        (marked | whole).sum() == text.count() and (text[whole].str.len() > 2).any()
    )
