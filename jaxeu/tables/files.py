"""Tables as files: read into cells, or written for a spreadsheet.

CleverCSV finds a text file's separator, and calamine reads workbooks. Nothing here imports JAX, so
a bad file is reported at once.
"""

import csv
import gzip
import io
import os
import re
import zipfile
import zlib
from collections.abc import Collection
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import clevercsv
import pandas as pd
import pyarrow.parquet as pq
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from jaxeu.tables.columns import FORMULA, LINE, name_key
from jaxeu.tables.layout import HEADER_LINES, find_table
from jaxeu.tables.numbers import Decimal, written

MAX_BYTES = 2**27
UNPACKED = 4  # times that, for a workbook's XML or a Parquet file's columns
SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}
SNIFFED_LINES = 60
WORKBOOKS = ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"
SEP_LINE = r'(?i)"?sep=(.)"?\W*'  # with which Excel is told the separator


class Dialect(NamedTuple):
    sep: str | None = None
    decimal: Decimal = None
    skip_rows: int = 0
    encoding: str = "utf-8"
    sheet: str | None = None


def read(path: Path, dialect: Dialect, most_rows: int, names: Collection[str] = ()) -> pd.DataFrame:
    """The cells as they were typed, indexed by line. Its header should have some of the ``names``.

    ``attrs`` may hold the ``sep``, the ``encoding`` in which to write back, and ``notes``.
    """
    _check_size(path, path.stat().st_size, MAX_BYTES)
    if dialect.decimal not in (".", ",", None) or dialect.skip_rows < 0:
        raise ValueError("--decimal must be a point or a comma, and --skip-rows 0 or more")
    if path.suffix.lower() in (".parquet", ".pq"):
        return _parquet(path, most_rows)
    if path.suffix.lower() in WORKBOOKS:
        cells = _sheet(path, dialect, 2 * most_rows, set(map(name_key, names)))
    else:
        cells = _text(path, dialect, 2 * most_rows)
    _check_rows(path, len(cells) // 2 + 1, most_rows)  # empty rows count here
    return find_table(cells, path, names)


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


def _sheet(path: Path, dialect: Dialect, most_rows: int, wanted: set[str]) -> pd.DataFrame:
    try:
        check_unpacked_size(path)
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            names = book.sheet_names
            listed = ", ".join(f"{each!r:.40}" for each in names)
            if (name := dialect.sheet or _default_sheet(book, wanted)) not in names:
                raise ValueError(f"{path} has no sheet {name!r}; give one of {listed} as --sheet")
            has_merges = path.suffix.lower() != ".ods"  # calamine does not report those
            sheet = book.get_sheet_by_name(name, load_merged_cells=has_merges)
            rows = sheet.to_python(skip_empty_area=False, nrows=most_rows)
            for (top, left), (bottom, _) in sheet.merged_cell_ranges if has_merges else ():
                for row in rows[top + 1 : bottom + 1]:
                    row[left : left + 1] = rows[top][left : left + 1]
    except (CalamineError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} cannot be read as a workbook ({error}); save it again") from None
    cells = pd.DataFrame(
        [[*map(_whole, row)] for row in rows], range(1, len(rows) + 1), dtype=object
    )
    cells.attrs["encoding"] = "utf-8-sig"  # without that mark, Excel misreads UTF-8
    if len(names) > 1 and not dialect.sheet:
        cells.attrs["notes"] = [f"Read the sheet {name!r:.40} of {listed}; --sheet names another."]
    return cells[dialect.skip_rows :]


def _default_sheet(book: CalamineWorkbook, wanted: set[str]) -> str:
    """The first that a person sees, and that has any of the ``wanted`` names near its top."""
    shown = [
        each.name
        for each in book.sheets_metadata
        if each.visible == SheetVisibleEnum.Visible and each.typ == SheetTypeEnum.WorkSheet
    ] or book.sheet_names
    for name in shown if len(shown) > 1 else ():
        top = book.get_sheet_by_name(name, load_merged_cells=False).to_python(nrows=HEADER_LINES)
        if not wanted.isdisjoint(name_key(cell) for row in top for cell in row):
            return name
    return shown[0]


def _whole(cell: object) -> object:
    """A workbook keeps every number as a float."""
    return (
        int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53 else cell
    )


def _text(path: Path, dialect: Dialect, most_rows: int) -> pd.DataFrame:
    content = _decoded(path, dialect.encoding)
    text = io.StringIO(content.removeprefix("\ufeff"), newline="")
    lines = [*islice(text, dialect.skip_rows, dialect.skip_rows + most_rows)]
    sep = SEPARATORS.get(dialect.sep or "", dialect.sep)
    if stated := re.fullmatch(SEP_LINE, "".join(lines[:1])):
        sep, lines[0] = sep or stated[1], "\n"
    sep = sep or _sniffed(lines, dialect)
    if len(sep) > 1:
        raise ValueError(f"--sep is {sep!r}; give one character, tab or space")
    spaced = (re.sub(r"\t", " ", line).strip() + "\n" for line in lines)
    reader = csv.reader(
        spaced if sep == " " else lines, delimiter=sep, skipinitialspace=True, strict=True
    )
    rows, line, width = dict[int, list[str]](), dialect.skip_rows + 1, 0
    quotes = 'close the quotation mark, or write out what a ditto mark " stands for'
    try:
        for row in reader:
            last = dialect.skip_rows + reader.line_num
            if any("\n" in c.replace("\r", "\n") and c.count(sep) >= width - 1 > 0 for c in row):
                raise ValueError(f"{path} has {LINE}s {line} to {last} inside one cell; {quotes}")
            rows[line], line, width = row, last + 1, max(width, len(row))
    except csv.Error as error:
        raise ValueError(f'{path} has a stray " in {LINE} {line} ({error}); {quotes}') from None
    if len(lines) == most_rows:
        _check_rows(path, most_rows, most_rows // 2)
    _check_size(path, 8 * len(rows) * width, UNPACKED * MAX_BYTES)
    padded = [[*row, *[None] * (width - len(row))] for row in rows.values()]
    cells = pd.DataFrame(padded, [*rows], dtype=object)
    marked = content[:1] == "\ufeff" and dialect.encoding == "utf-8"
    cells.attrs = {"sep": sep if width > 1 else None}
    cells.attrs["encoding"] = "utf-8-sig" if marked else dialect.encoding
    return cells


def _decoded(path: Path, encoding: str) -> str:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
        _check_size(path, len(content), MAX_BYTES)
        text = content.decode(encoding)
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
    if sample and "," not in sample[0] and all(re.fullmatch(r"-?\d+,?\d*", a) for a in sample[1:]):
        return ";"  # one column, whose commas are decimal marks
    separators = [*",;\t|", *" " * all(" " in line for line in sample)]
    found = clevercsv.Detector().detect("\n".join(sample)[: 2**16] + "\n", delimiters=separators)
    return (found and found.delimiter) or (";" if dialect.decimal == "," else ",")


def encoded(table: pd.DataFrame, dialect: Dialect) -> bytes:
    """As a text file. Text that a spreadsheet would run as a formula gets the apostrophe that keeps
    it text."""

    def field(cell: object) -> object:
        if isinstance(cell, float) and not pd.isna(cell):
            return written(cell, dialect.decimal)
        if not isinstance(cell, str):
            return "" if pd.isna(cell) is True else cell
        risky = cell.startswith(FORMULA) or cell.lstrip().startswith(FORMULA)
        return f"'{cell}" if risky and not re.fullmatch(r"-[\d.,]+ ?%?", cell) else cell

    def line(row: Collection[object]) -> str:
        # The writer quotes a carriage return only if its own lines end in one.
        csv.writer(text := io.StringIO(), delimiter=dialect.sep or ",").writerow(map(field, row))
        return text.getvalue().removesuffix("\r\n") + os.linesep

    text = "".join(map(line, [table.columns, *table.astype(object).to_numpy()]))
    unmarked = dialect.encoding == "utf-8-sig" and text.isascii()
    return text.encode("utf-8" if unmarked else dialect.encoding, "backslashreplace")
