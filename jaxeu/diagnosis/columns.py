"""What a column holds: numbers, times or categories. Whatever is in doubt is refused."""

import unicodedata
from collections.abc import Sequence
from typing import Any, Literal

import pandas as pd
from pandas.api import types

Kind = Literal["number", "time", "category"]

LINE = "non-blank line"  # the name of a file's index
FORMULA = "=", "+", "-", "@", "\t", "\r"
MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "<na>", "nat"}
LARGEST = 1e150  # its square is still finite

ISO_TIME = r"\d{4}-\d\d(?:-\d\d(?:[T ]\d\d.*)?)?"
MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
OTHER_TIME = (
    r"(?i)(?:\d{1,4}([/.-])\d\d?\1\d{1,4}(?:[T ,].*)?|\d\d?/\d{4}|\d\d?:\d\d.*"
    rf"|(?:\w+,? )?(?:\d+\w*[ ./-]+{MONTH}(?:[ ,./-]+\d.*)?|{MONTH}[ ./-]+\d.*))"
)
# A number that is dressed up: 1,5 or 1 000 or $4 or 12% or (3) or <0.1 or '7.
DRESSED = r"(?i)[-+−–(<>~≈'$€£¥ ]*[.,]?\d[\d.,'’\s]*(?:e[-+]?\d+)?[%$€£¥) -]*"
WITH_UNIT = r"^[-+]?\d[\d.,]*\s*([^\d\s.,].{0,9})$"


def tidy(text: Any) -> str:
    """Without surrounding spaces, or the apostrophe that ``files.write`` may have put first."""
    text = unicodedata.normalize("NFC", str(text)).strip()
    return text[1:] if text[:1] == "'" and text[1:].startswith(FORMULA) else text


def name_key(name: Any) -> str:
    return " ".join(tidy(name).casefold().split())


def as_text(cells: pd.Series, decimal: str, na: Sequence[str]) -> pd.Series:
    """Cells as text, or NaN where missing. Typed cells go this way too, so all read alike."""
    text = cells.astype(object).where(cells.notna(), "").map(tidy).astype(object)
    folded = text.str.casefold()
    missing = folded.isin(MISSING) & (text != "Na")  # sodium
    missing |= folded.isin({tidy(word).casefold() for word in na})
    if na:
        codes = _numbers(pd.Series([tidy(word) for word in na], dtype=object), decimal).dropna()
        missing |= _numbers(text, point(cells, decimal)).isin(codes)
    return text.mask(missing)


def point(cells: pd.Series, decimal: str) -> str:
    """The decimal mark in these cells' text."""
    return "." if types.is_numeric_dtype(cells) else decimal


def _numbers(text: pd.Series, decimal: str) -> pd.Series:
    if decimal != ".":  # a point may then group thousands, so must not pass for a decimal mark
        text = text.str.translate({ord("."): "?", ord(decimal): "."})
    return pd.to_numeric(text, errors="coerce")


def kind_of(text: pd.Series) -> Kind:
    """By what at least half of the different values look like, so a stray word changes nothing."""
    values = text.dropna().drop_duplicates().head(2000)
    if (values.str.fullmatch(ISO_TIME) | values.str.fullmatch(OTHER_TIME)).mean() >= 0.5:
        return "time"
    units = values.str.extract(WITH_UNIT)[0].value_counts()
    measured = len(values) > 2 and units.max() >= len(values) / 2
    return "number" if measured or values.str.fullmatch(DRESSED).mean() >= 0.5 else "category"


def parse(text: pd.Series, kind: Kind, decimal: str, place: str) -> pd.Series:
    """``place`` names the column in an error."""
    if kind == "category":  # a gap makes pandas write 1 as 1.0, and spreadsheets change case
        text = text.str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)
        return text.replace({"TRUE": "True", "true": "True", "FALSE": "False", "false": "False"})
    if kind == "time":
        iso = text.where(text.fillna("").str.fullmatch(ISO_TIME))
        values = pd.to_datetime(iso, format="ISO8601", utc=True, errors="coerce")
        bad = values.isna()
        cause = "is not an ISO date, so may be ambiguous; write dates as 2024-01-31"
    else:
        values = _numbers(text, decimal)
        bad = ~(values.astype(float).abs() < LARGEST)
        cause = (
            "is not a plain, finite number; correct it, or give --decimal (for 1,5), "
            "--na (for a word that means missing) or --category (for a column of labels)"
        )
    for label, cell in text[bad & text.notna()].items():
        row = LINE if text.index.name == LINE else "row"
        raise ValueError(f"{place}, {row} {label}: {cell!r:.40} {cause}")
    return values
