"""What a column holds: numbers, times or categories. Whatever is in doubt is refused."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any, Literal

import pandas as pd
from pandas.api import types

from jaxeu.tables import numbers
from jaxeu.tables.numbers import Decimal

Kind = Literal["number", "time", "category"]

LINE = "line"  # the name of a file's index
FORMULA = tuple("=+-@\t\r\uff1d\uff0b\uff0d\uff20")  # the last four are full-width
MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "<na>", "nat"}
MISSING |= {"#div/0!", "#value!", "#num!", "#ref!", "#name?"}  # a formula that failed
NO_NUMBER = "?", "."  # which mean missing among numbers
DITTO = '"', "''", "“", "”", "″", "〃", "ditto"
LARGEST = 1e150  # its square is still finite
CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ufeff]")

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
WITH_UNIT = rf"^[-+]?\d[\d.,]*\s*({numbers.ANY_UNIT})$"
VERSION = r"\d+\.\d{1,2}(?:\.\d+)+"


def tidy(text: Any) -> str:
    """Without control characters, surrounding spaces, or the apostrophe of ``files.write``."""
    text = CONTROLS.sub(" ", unicodedata.normalize("NFC", str(text))).strip()
    return text[1:].strip() if text[:1] == "'" and text[1:].lstrip().startswith(FORMULA) else text


def name_key(name: Any) -> str:
    return " ".join(tidy(name).casefold().split())


def as_text(
    cells: pd.Series, decimal: Decimal, na: Sequence[str] = (), levels: Sequence[str] = ()
) -> pd.Series:
    """Cells as text, or NaN where missing. Typed cells go this way too, so all read alike.

    ``na`` are further words or numbers for a missing value, and ``levels`` are usual ones that
    stay.
    """

    def one(cell: Any) -> str:
        return numbers.written(cell, decimal) if isinstance(cell, float) else tidy(cell)

    if types.is_numeric_dtype(cells) and decimal != ",":
        text = cells.astype(object).map(str).astype(object).where(cells.notna())
        missing = text.isna()
    else:
        text = cells.astype(object).where(cells.notna(), "").map(one).astype(object)
        missing = text.str.casefold().isin(MISSING) & ~text.isin(["Na", *levels])  # Na is sodium
    if na:
        words = pd.Series([tidy(word) for word in na], dtype=object)
        missing |= text.str.casefold().isin(words.str.casefold())
        missing |= numbers.plain(text, decimal).isin(numbers.plain(words, decimal).dropna())
    return text.mask(missing)


def kind_of(text: pd.Series) -> Kind:
    """By what at least half of the different values look like, so a stray word changes nothing."""
    values = text.dropna().drop_duplicates().head(2000)
    if (values.str.match(numbers.CLOCK) | numbers.is_spelled_duration(values)).mean() >= 0.5:
        return "number"
    if (values.str.fullmatch(PLAIN_TIME) | values.str.fullmatch(OTHER_TIME)).mean() >= 0.5:
        return "time"
    units = values.str.extract(WITH_UNIT)[0].value_counts()
    measured = len(values) > 2 and units.max() >= len(values) / 2
    numeric = values.str.fullmatch(numbers.NUMBER_LIKE) & ~values.str.fullmatch(VERSION)
    bands = (values.str.match(numbers.LIMIT) | ~numeric).all()  # such as <18, 18-65 and >65
    return "number" if measured or (numeric.mean() >= 0.5 and not bands) else "category"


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


def parse(
    text: pd.Series, kind: Kind, decimal: Decimal, place: str, largest: float = LARGEST
) -> pd.Series:
    """``place`` names the column in an error."""
    if kind == "category":  # a gap makes pandas write 1 as 1.0, and spreadsheets change case
        values = text.str.replace(r"^(-?\d+)[.,]0$", r"\1", regex=True)
        values = values.replace(
            {"TRUE": "True", "true": "True", "FALSE": "False", "false": "False"}
        )
        bad, cause = text.isin(DITTO), "is a ditto mark; write out what it stands for"
    elif kind == "time":
        values = _times(text.reset_index(drop=True)).set_axis(text.index)
        bad = values.isna()
        cause = "is not a date with one reading, so may be ambiguous; write dates as 2024-01-31"
    else:
        text = text.mask(text.isin(NO_NUMBER))
        values, unit = numbers.with_unit(text, decimal)
        bad = ~(values.astype(float).abs() < largest)
        cause = (
            f"is not a finite number{f' in {unit}' if str(unit) else ''} like the others; correct "
            "it, or give --decimal (for 1,5 or 1,500), --na (for a word that means missing) or "
            "--category (for a column of labels)"
        )
        if decimal is None and not bad[text.notna()].any():
            bad = numbers.ambiguous(text)
            cause = "may hold a decimal point or a thousands mark; give --decimal . or --decimal ,"
    for label, cell in text[bad & text.notna()].items():
        row = LINE if text.index.name == LINE else "row"
        raise ValueError(f"{place}, {row} {label}: {cell!r:.40} {cause}")
    return values
