"""What a column holds: numbers, times or categories. Whatever is in doubt is refused."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any, Literal

import pandas as pd
from pandas.api import types

Kind = Literal["number", "time", "category"]

LINE = "line"  # the name of a file's index
FORMULA = "=", "+", "-", "@", "\t", "\r"
MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "<na>", "nat"}
DITTO = '"', "''", "“", "”", "″", "〃", "ditto"
LARGEST = 1e150  # its square is still finite
CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")

MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
CLOCK = r"(?:[T ,]+\d\d?(?::?\d\d){0,2}(?:\.\d+)?(?: ?[ap]m)?)?(?: ?(?:Z|UTC|GMT|[-+]\d\d:?\d*))?"
DAY = r"\d\d?(?:st|nd|rd|th)?"
PLAIN_TIME = (  # which has one reading
    rf"(?i)(?:\d{{4}}-\d\d|\d{{4}}([/.-])\d\d?\1\d\d?"
    rf"|(?:[a-z]+,? )?(?:{DAY}[ ./-]+{MONTH}|{MONTH}(?:[ ./-]+{DAY})?)[ ,./-]+\d{{4}}){CLOCK}"
)
DAY_AND_MONTH = rf"(?i)(\d\d?)[/.-](\d\d?)[/.-](\d{{4}})({CLOCK})"  # in either order
OTHER_TIME = (
    r"(?i)(?:(?:\d{1,4}([/-])\d\d?\1\d{2,4}|\d\d\.\d\d\.\d\d|\d\d?\.\d\d?\.\d{4})(?:[T ,].*)?"
    rf"|\d\d?/\d{{4}}|\d\d?:\d\d.*|(?:\w+,? )?(?:{DAY}[ ./-]+{MONTH}(?:[ ,./-]+\d.*)?"
    rf"|{MONTH}[ ./-]+\d.*))"
)
# A number that is dressed up: 1,5 or 1 000 or $4 or 12% or (3) or <0.1 or '7 or USD 5 or 500 mg.
CURRENCY = r"(?:usd|eur|gbp|jpy|cny|rmb|chf|cad|aud|inr|sek|nok|dkk|brl|[a-z]{0,2}\$|rs\.?|kr\.?)"
UNIT = (
    r"(?:[kmµμnc]?(?:g|l|m|mol)|lbs?|oz|t|in|ft|ms|s|secs?|mins?|h|hrs?|hours?|days?|years?"
    r"|°\s?[cf]?|[kmg]?(?:pa|hz|w|v)|bar|psi|rpm|ppm)(?:/\w+)?[²³]?"
)
DRESSED = (
    rf"(?i)[-+−–(<>~≈'$€£¥₹ ]*(?:{CURRENCY} ?-?)?[.,]?\d[\d.,'’\s]*(?:e[-+−]?\d+)?"
    rf"(?:[%$€£¥₹) -]*|{CURRENCY}|{UNIT})"
)
WITH_UNIT = r"^[-+]?\d[\d.,]*\s*([^\d\s.,].{0,9})$"
VERSION = r"\d+\.\d{1,2}(?:\.\d+)+"


def tidy(text: Any) -> str:
    """Without control characters, surrounding spaces, or the apostrophe of ``files.write``."""
    text = CONTROLS.sub(" ", unicodedata.normalize("NFC", str(text))).strip()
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
        codes = numbers(pd.Series([tidy(word) for word in na], dtype=object), decimal).dropna()
        missing |= numbers(text, point(cells, decimal)).isin(codes)
    return text.mask(missing)


def point(cells: pd.Series, decimal: str) -> str:
    """The decimal mark in these cells' text."""
    return "." if types.is_numeric_dtype(cells) else decimal


def numbers(text: pd.Series, decimal: str) -> pd.Series:
    if decimal != ".":  # a point may then group thousands, so must not pass for a decimal mark
        text = text.str.translate({ord("."): "?", ord(decimal): "."})
    return pd.to_numeric(text.str.replace("−", "-"), errors="coerce")


def kind_of(text: pd.Series) -> Kind:
    """By what at least half of the different values look like, so a stray word changes nothing."""
    values = text.dropna().drop_duplicates().head(2000)
    if (values.str.fullmatch(PLAIN_TIME) | values.str.fullmatch(OTHER_TIME)).mean() >= 0.5:
        return "time"
    units = values.str.extract(WITH_UNIT)[0].value_counts()
    measured = len(values) > 2 and units.max() >= len(values) / 2
    dressed = values.str.fullmatch(DRESSED) & ~values.str.fullmatch(VERSION)
    return "number" if measured or dressed.mean() >= 0.5 else "category"


def _times(text: pd.Series) -> pd.Series:
    """Days and months are read in the one order that suits the whole column, if only one does."""

    def read(cells: pd.Series) -> pd.Series:
        plain = cells.where(cells.str.fullmatch(PLAIN_TIME)).str.replace(
            r"(?i) ?(UTC|GMT)$", "", regex=True
        )
        return pd.to_datetime(plain, format="mixed", yearfirst=True, utc=True, errors="coerce")

    text = text.fillna("")
    parts = text.str.extract(f"(?i)^{DAY_AND_MONTH[4:]}$").dropna()
    months = [column for column in (0, 1) if (parts[column].astype(int) <= 12).all()]
    if len(months) == 1:
        text = text.copy()
        text[parts.index] = (
            parts[2] + "-" + parts[months[0]] + "-" + parts[1 - months[0]] + parts[3]
        )
    return read(text)


def parse(text: pd.Series, kind: Kind, decimal: str, place: str) -> pd.Series:
    """``place`` names the column in an error."""
    if kind == "category":  # a gap makes pandas write 1 as 1.0, and spreadsheets change case
        values = text.str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)
        values = values.replace(
            {"TRUE": "True", "true": "True", "FALSE": "False", "false": "False"}
        )
        bad, cause = text.isin(DITTO), "is a ditto mark; write out what it stands for"
    elif kind == "time":
        values = _times(text.reset_index(drop=True)).set_axis(text.index)
        bad = values.isna()
        cause = "is not a date with one reading, so may be ambiguous; write dates as 2024-01-31"
    else:
        values = numbers(text, decimal)
        bad = ~(values.astype(float).abs() < LARGEST)
        cause = (
            "is not a plain, finite number; correct it, or give --decimal (for 1,5), "
            "--na (for a word that means missing) or --category (for a column of labels)"
        )
    for label, cell in text[bad & text.notna()].items():
        row = LINE if text.index.name == LINE else "row"
        raise ValueError(f"{place}, {row} {label}: {cell!r:.40} {cause}")
    return values
