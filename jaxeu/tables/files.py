"""Tables as files: read and checked for shape, or written for a spreadsheet.

CleverCSV finds a text file's separator, and calamine reads workbooks. Nothing here imports JAX, so
a bad file is reported at once.
"""

import csv
import gzip
import io
import re
import zipfile
import zlib
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import clevercsv
import pandas as pd
import pyarrow.parquet as pq
from python_calamine import CalamineError

from jaxeu.tables.columns import FORMULA, LINE

RESULTS = "report.html", "next.csv", "per_target.csv", "diagnosis.json"
MAX_BYTES = 2**27
UNPACKED = 4  # times that, for a workbook's XML or a Parquet file's columns
SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}
SNIFFED_LINES = 60
WORKBOOKS = ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"
LAYOUT = "Check --sep, --skip-rows (for lines above the header) and the quotation marks"


class Dialect(NamedTuple):
    sep: str | None = None
    decimal: str = "."
    skip_rows: int = 0
    encoding: str = "utf-8"
    sheet: str | None = None  # by default the first


def read(path: Path, dialect: Dialect, most_rows: int) -> pd.DataFrame:
    """The cells as they were typed, indexed by line. ``attrs`` may hold ``sep`` and ``note``."""
    _check_size(path, path.stat().st_size, MAX_BYTES)
    if dialect.decimal not in (".", ",") or dialect.skip_rows < 0:
        raise ValueError("--decimal must be a point or a comma, and --skip-rows 0 or more")
    if path.suffix.lower() in (".parquet", ".pq"):
        return _parquet(path, most_rows)
    cells = (_sheet if path.suffix.lower() in WORKBOOKS else _text)(path, dialect, 2 * most_rows)
    _check_rows(path, len(cells) // 2 + 1, most_rows)  # empty rows count here
    filled = cells.map(lambda cell: cell is not None and bool(str(cell).strip())).sum(axis=1)
    cells, filled = cells[filled > 0].rename_axis(LINE), filled[filled > 0]
    if cells.empty:
        raise ValueError(f"{path} has no header or rows; check the file and --skip-rows")
    header = filled.index[(filled >= min(2, filled.median())) & (filled > filled.median() / 2)][0]
    if header > cells.index[0] and str(cells.iloc[0, 0]).strip():
        raise ValueError(
            f"{path} has a title above its header: {cells.iloc[0, 0]!r:.50} in {LINE} "
            f"{cells.index[0]}; give --skip-rows {header - 1}"
        )
    fields = cells.map(lambda cell: cell is not None).sum(axis=1)
    for line, count in fields[fields != fields.iloc[0]].items():
        raise ValueError(
            f"{path} has rows that do not match its header, or a title above it: {LINE} {line} has "
            f"{count} of {fields.iloc[0]} fields. {LAYOUT}"
        )
    cells = cells.iloc[:, : fields.iloc[0]]
    return cells[1:].set_axis(cells.iloc[0].tolist(), axis=1)


def _check_size(path: Path, size: int, most: int) -> None:
    if size > most:
        raise ValueError(f"{path} is over the limit of {most >> 20} MB; keep fewer rows or columns")


def check_unpacked_size(path: Path) -> None:
    """Of a zip file's members together, or of any other file itself."""
    size = path.stat().st_size
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as parts:
            size = sum(part.file_size for part in parts.filelist)
    _check_size(path, size, UNPACKED * MAX_BYTES)


def _check_rows(path: Path, rows: int, most: int) -> None:
    if rows > most:
        raise ValueError(f"{path} is over the limit of {most:,} rows; give a random sample")


def _parquet(path: Path, most_rows: int) -> pd.DataFrame:
    try:
        about = pq.read_metadata(path)
    except ValueError as error:
        raise ValueError(f"{path} is not a whole Parquet file; save it again: {error}") from None
    _check_rows(path, about.num_rows, most_rows)
    stored = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
    _check_size(path, max(stored, 8 * about.num_rows * about.num_columns), UNPACKED * MAX_BYTES)
    return pd.read_parquet(path)


def _sheet(path: Path, dialect: Dialect, most_rows: int) -> pd.DataFrame:
    try:
        check_unpacked_size(path)
        with pd.ExcelFile(path, engine="calamine") as book:
            names = [str(name) for name in book.sheet_names]
            listed, name = ", ".join(f"{each!r:.40}" for each in names), dialect.sheet or names[0]
            if name not in names:
                raise ValueError(f"{path} has no sheet {name!r}; give one of {listed} as --sheet")
            cells = pd.read_excel(
                book, name, header=None, dtype=object, na_filter=False, nrows=most_rows
            )
    except (CalamineError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} cannot be read as a workbook ({error}); save it again") from None
    cells = cells.set_axis(cells.index + 1)[dialect.skip_rows :]
    if len(names) > 1 and not dialect.sheet:
        cells.attrs["note"] = f"Read the first sheet of {listed}; --sheet names another."
    return cells.loc[:, (cells != "").any()]


def _text(path: Path, dialect: Dialect, most_rows: int) -> pd.DataFrame:
    text = io.StringIO(_decoded(path, dialect.encoding), newline="")
    lines = [*islice(text, dialect.skip_rows, dialect.skip_rows + most_rows)]
    sep = SEPARATORS.get(dialect.sep or "", dialect.sep) or _sniffed(lines, dialect)
    if len(sep) > 1:
        raise ValueError(f"--sep is {sep!r}; give one character, tab or space")
    spaced = (re.sub(r"\t", " ", line).strip() + "\n" for line in lines)
    reader = csv.reader(
        spaced if sep == " " else lines, delimiter=sep, skipinitialspace=True, strict=True
    )
    rows, line = dict[int, list[str]](), dialect.skip_rows + 1
    quotes = 'close the quotation mark, or write out what a ditto mark " stands for'
    try:
        for row in reader:
            last = dialect.skip_rows + reader.line_num
            width = len(next(filter(None, rows.values()), row))
            if (
                any("\n" in c.replace("\r", "\n") and c.count(sep) >= width - 1 > 0 for c in row)
                and rows
            ):
                raise ValueError(f"{path} has {LINE}s {line} to {last} inside one cell; {quotes}")
            rows[line], line = row, last + 1
    except csv.Error as error:
        raise ValueError(f'{path} has a stray " in {LINE} {line} ({error}); {quotes}') from None
    if len(lines) == most_rows:
        _check_rows(path, most_rows, most_rows // 2)
    width = max(map(len, rows.values()), default=0)
    _check_size(path, 8 * len(rows) * width, UNPACKED * MAX_BYTES)
    padded = [[*row, *[None] * (width - len(row))] for row in rows.values()]
    cells = pd.DataFrame(padded, [*rows], dtype=object)
    cells.attrs["sep"] = sep
    return cells


def _decoded(path: Path, encoding: str) -> str:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
        _check_size(path, len(content), MAX_BYTES)
        text = content.decode(encoding).removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"{path} cannot be read as {encoding} ({error}); "
            "give its --encoding, such as cp1252 or utf-16"
        ) from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is not a whole gzip file ({error}); save it again") from None
    if "\0" in text:
        line = len((text.partition("\0")[0] + ".").splitlines())
        raise ValueError(f"{path} has a NUL in {LINE} {line}; delete it, or give --encoding utf-16")
    return text


def _sniffed(lines: list[str], dialect: Dialect) -> str:
    sample = [line.strip("\r\n") for line in lines[:SNIFFED_LINES] if line.strip()]
    separators = [*",;\t|", *" " * all(" " in line for line in sample)]
    found = clevercsv.Detector().detect("\n".join(sample)[: 2**16] + "\n", delimiters=separators)
    return (found and found.delimiter) or (";" if dialect.decimal == "," else ",")


def write(table: pd.DataFrame, path: Path, sep: str, decimal: str) -> None:
    """Text that a spreadsheet would run as a formula gets the apostrophe that keeps it text."""

    def inert(cell: object) -> object:
        risky = isinstance(cell, str) and cell.startswith(FORMULA)
        return f"'{cell}" if risky and not re.fullmatch(r"-\d+(?:[.,]\d+)?", str(cell)) else cell

    table = table.map(inert).rename(columns=inert)
    table.to_csv(path, sep=sep, decimal=decimal, index=False, encoding="utf-8")
