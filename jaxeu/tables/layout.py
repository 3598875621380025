"""Finds the table among a file's cells: below any title, and above any footnote."""

import re
from collections.abc import Collection
from pathlib import Path

import pandas as pd

from jaxeu.tables.columns import LINE, MISSING, name_key, tidy
from jaxeu.tables.numbers import NUMBER_LIKE
from jaxeu.tables.sheet import MARK
from jaxeu.tables.wording import listed

HEADER_LINES = 60  # among which the header is sought
CURE = "Check --sep, --skip-rows (for lines above the header) and the quotation marks"


def find_table(cells: pd.DataFrame, path: Path, names: Collection[str]) -> pd.DataFrame:
    """``cells`` are indexed by line, and a short line ends in None. The header is the first full
    line, unless a later one is the first to have any of the ``names``."""
    filled = cells.map(lambda cell: cell is not None and bool(str(cell).strip()))
    cells, filled = cells[filled.any(axis=1)], filled[filled.any(axis=1)]
    if cells.empty:
        raise ValueError(f"{path} has no header or rows; check the file and --skip-rows")
    counts = filled.sum(axis=1)
    header = _header(cells, counts, set(map(name_key, names)))
    width, body = cells.loc[header].count(), cells.loc[header + 1 :]
    lone = (counts == 1) & filled.iloc[:, filled.loc[header].argmax()] & (counts[header] > 1)
    skipped = {
        "a title": cells.index[cells.index < header],
        "a remark": _remarks(body.iloc[:, filled.loc[header].argmax()], lone[body.index]),
        "the header again": _headers(body.iloc[:, :width], cells.loc[header].iloc[:width]),
    }
    body = body.drop(index=skipped["a remark"].union(skipped["the header again"]))
    skipped["units"] = _units(body.iloc[:, :width])
    body = body.drop(index=skipped["units"])
    _check_widths(body, width, path)

    columns = cells.loc[header].fillna("")
    used = filled.loc[[header, *body.index]].any().to_numpy()
    table = body.set_axis(columns.tolist(), axis=1).loc[:, used].rename_axis(LINE)
    said = [
        f"{LINE}{'s' * (len(lines) > 1)} {listed(lines.tolist())} ({what})"
        for what, lines in skipped.items()
        if len(lines)
    ]
    notes = [f"Skipped {'; '.join(said)}."] if said else []
    table.attrs = cells.attrs | {"notes": cells.attrs.get("notes", []) + notes}
    return table


def _is_number(cell: object) -> bool:
    return bool(re.fullmatch(NUMBER_LIKE, tidy(cell)))


def _header(cells: pd.DataFrame, counts: pd.Series, names: set[str]) -> int:
    top = counts.head(HEADER_LINES)
    usual = counts.head(4 * HEADER_LINES).median()
    full = top.index[(top >= min(2, usual)) & (top > usual / 2)]
    for line in top.index:
        row = cells.loc[line].dropna()
        named = not names.isdisjoint(map(name_key, row))
        # A column of row labels often has no name, so its header may not look full.
        if line == top.index[0] and named and not tidy(row.iloc[0]):
            return line
        if line in full and named and (line == full[0] or not any(map(_is_number, row))):
            return line
    return full[0] if len(full) else top.index[0]


def _remarks(first: pd.Series, lone: pd.Series) -> pd.Index:
    """Lines with nothing but text in their first cell: comments, and any below the table."""
    remarks = [line for line, cell in first[lone].items() if tidy(cell).startswith("#")]
    for line in first.index[::-1][:HEADER_LINES]:
        cell = first[line]
        if not lone[line] or re.match(r"\W*\d", tidy(cell)) or (first == cell).sum() > 1:
            break
        remarks.append(line)
    return pd.Index(sorted(set(remarks)), dtype=int)


def _headers(body: pd.DataFrame, header: pd.Series) -> pd.Index:
    """Those that came with a pasted sheet."""
    for column, name in header[header.map(tidy) != ""].items():
        body = body[body[column].map(name_key) == name_key(name)]
    return body.index


def _units(body: pd.DataFrame) -> pd.Index:
    """The first line, if it has only words or nothing above the columns of numbers."""
    if len(body) < 3:
        return body.index[:0]
    numeric = body.iloc[1:HEADER_LINES].map(_is_number).mean() > 0.5
    words = [tidy(cell) for cell in body.iloc[0][numeric].dropna()]
    words = [word for word in words if word.casefold() not in MISSING]
    plainly = len(words) > 1 or any(word[0] in "[(" for word in words)
    return body.index[: int(plainly and not any(map(_is_number, words)))]


def _check_widths(body: pd.DataFrame, width: int, path: Path) -> None:
    """A row of a run sheet may be longer than the header, since it ends in jaxeu's own columns."""
    fields = body.count(axis=1)
    for line, count in fields[fields != width].items():
        extra = "".join(map(tidy, body.loc[line].iloc[width:count]))
        if count < width or (extra and not re.search(MARK, extra)):
            raise ValueError(
                f"{path} has rows that do not match its header, or a title above it: {LINE} {line} "
                f"has {count} of {width} fields. {CURE}"
            )
