"""Tables as files: read as text and checked for shape, or written for a spreadsheet."""

from pathlib import Path
from typing import NamedTuple

import pandas as pd

from jaxeu.diagnosis.columns import FORMULA, LINE

MAX_BYTES = 2**27
SEPARATORS = {"tab": "\t", "\\t": "\t", "space": r"\s+", " ": r"\s+"}


class Dialect(NamedTuple):
    sep: str | None = None  # by default a tab for .tsv and .tab files, and otherwise a comma
    decimal: str = "."
    skip_rows: int = 0
    encoding: str = "utf-8"


def read(path: Path, dialect: Dialect, most_rows: int) -> pd.DataFrame:
    """The cells as they were typed, indexed by line."""
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(
            f"{path} is over the limit of {MAX_BYTES >> 20} MB; keep fewer rows or columns"
        )
    if dialect.decimal not in (".", ",") or dialect.skip_rows < 0:
        raise ValueError("--decimal must be a point or a comma, and --skip-rows 0 or more")
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xls", ".ods"):
        raise ValueError(f"{path} is a workbook; save the sheet as CSV")
    if suffix in (".parquet", ".pq"):
        try:
            return pd.read_parquet(path)
        except ValueError as error:
            raise ValueError(
                f"{path} is not a whole Parquet file; save it again: {error}"
            ) from None
    sep = dialect.sep or ("tab" if suffix in (".tsv", ".tab") else ",")
    sep = SEPARATORS.get(sep, sep)
    if len(sep) > 1 and sep != r"\s+":
        raise ValueError(f"--sep is {sep!r}; give one character, tab or space")
    layout = "Check --sep, --skip-rows (for lines above the header) and the quotation marks"
    try:
        # With a header, pandas would silently take a row's extra field for an index.
        cells = pd.read_csv(
            path,
            sep=sep,
            skiprows=dialect.skip_rows,
            encoding=dialect.encoding,
            nrows=2 * most_rows,  # empty rows count here
            header=None,
            dtype=object,
            na_filter=False,
            compression=None,
            engine="python",  # it alone tells a short row from an empty cell
        )
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"{path} cannot be read as {dialect.encoding} ({error}); "
            "give its --encoding, such as cp1252 or utf-16"
        ) from None
    except pd.errors.EmptyDataError:
        raise ValueError(f"{path} has no header or rows; check the file and --skip-rows") from None
    except pd.errors.ParserError as error:
        raise ValueError(
            f"{path} has rows that do not match its header: {error}. {layout}"
        ) from None
    if len(cells) == 2 * most_rows:
        raise ValueError(f"{path} is over the limit of {most_rows:,} rows; give a random sample")
    cells.index = pd.Index(cells.index + 1 + dialect.skip_rows, name=LINE)
    cells = cells[cells.map(lambda cell: bool(cell and cell.strip())).any(axis=1)]
    if cells.empty:
        raise ValueError(f"{path} has only empty cells; give a header and rows")
    for line, row in cells[cells.isna().any(axis=1)].iterrows():
        raise ValueError(
            f"{path} has rows that do not match its header: {LINE} {line} has {row.count()} of "
            f"{len(row)} fields. {layout}"
        )
    return cells[1:].set_axis(cells.iloc[0].tolist(), axis=1)


def write(table: pd.DataFrame, path: Path, sep: str, decimal: str) -> None:
    """Text that a spreadsheet would run as a formula gets the apostrophe that keeps it text."""

    def inert(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA) else cell

    table = table.map(inert).rename(columns=inert)
    table.to_csv(path, sep=sep, decimal=decimal, index=False, encoding="utf-8")
