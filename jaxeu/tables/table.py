"""One of the user's tables, with its columns found by name."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from jaxeu.tables import columns
from jaxeu.tables.columns import Kind, name_key
from jaxeu.tables.wording import listed

MAX_ROWS = {
    "data": 100_000,
    "targets": 10_000,
    "pool": 100_000,
    "candidates": 20_000,
    "pending": 1024,
}
TOTAL = r"(?i)(?:(?:grand|sub) ?)?(?:totals?|sum|mean|average|avg|median|std? ?dev)\W*"
LAST_ROWS = 5


class Table:
    def __init__(self, frame: Any, role: str, na: Sequence[str] = (), decimal: str = ".") -> None:
        if not isinstance(frame, pd.DataFrame):
            raise ValueError(
                f"{role} must be a pandas DataFrame, but is a {type(frame).__name__}; "
                "read a file with pandas.read_csv"
            )
        if len(frame) > MAX_ROWS[role]:
            raise ValueError(
                f"there are {len(frame):,} rows in the {role}, but the limit is "
                f"{MAX_ROWS[role]:,}; give a random sample"
            )
        if frame.empty:
            raise ValueError(f"there are no rows in the {role}; give some, below a header")
        self.notes = [f"{role.title()}: {frame.attrs['note']}"] if "note" in frame.attrs else []
        levels = [n for n in frame.index.names if n not in (None, columns.LINE, *frame.columns)]
        if levels:  # a named index is a column that was set apart
            frame = frame.reset_index(levels).set_axis(frame.index)
        self.names = [columns.tidy(n) or f"Unnamed: {i}" for i, n in enumerate(frame.columns)]
        self.frame, self.role, self.decimal = frame.set_axis(self.names, axis=1), role, decimal
        self.na, self._headers = na, list(frame.columns)
        self.text = cache(lambda name: columns.as_text(self.cells(name), decimal, na))

    def part(self, kept: np.ndarray) -> "Table":
        return Table(self.frame[kept], self.role, self.na, self.decimal)

    def has(self, name: Any) -> bool:
        return name_key(name) in map(name_key, self.names)

    def find(self, name: Any, cure: str = "") -> str:
        """This table's spelling of a name."""
        found = [own for own in self.names if name_key(own) == name_key(name)]
        if len(found) > 1:
            raise ValueError(f"two columns of the {self.role} are called {name!r}; rename one")
        if not found:
            role = self.role.replace("pending", "pending runs")
            listed = ", ".join(f"{own!r:.70}" for own in self.names[:20])
            raise ValueError(
                f"there is no column {name!r} in the {role}, only {listed}. {cure}If that is "
                "not the header as you know it, check --sep, --skip-rows, --sheet and --encoding"
            )
        return found[0]

    def values(self, name: str, kind: Kind) -> pd.Series:
        place = f"column {name!r} of the {self.role}"
        decimal = columns.point(self.cells(name), self.decimal)
        return columns.parse(self.text(name), kind, decimal, place)

    def complete(self, kinds: Mapping[str, Kind], notes: list[str]) -> pd.DataFrame:
        """These columns, less the rows with a missing value, indexed by position."""
        parsed = {name: self.values(name, kind).array for name, kind in kinds.items()}
        frame = pd.DataFrame(parsed)
        kept, gaps = frame.dropna(), frame.isna().sum()
        where = ", ".join(f"{count:,} in {name}" for name, count in gaps.items() if count)
        if kept.empty:
            raise ValueError(
                f"every row of the {self.role} has a missing value ({where}); "
                "fill them in, or choose other --inputs"
            )
        if where:
            dropped = f"{len(frame) - len(kept):,} of {len(frame):,} rows of the {self.role}"
            notes.append(f"Dropped {dropped} for a missing value: {where}.")
        return kept

    def check_totals(self, response: str) -> None:
        """Refuses a row that sums or averages the others, as spreadsheets have at their foot."""
        foot = self.frame.iloc[-LAST_ROWS:].map(columns.tidy)
        named = foot.apply(lambda cells: cells.str.fullmatch(TOTAL)).to_numpy(bool)
        found = [
            len(self.frame) - len(foot) + row
            for row, column in zip(*named.nonzero(), strict=True)
            if (self.frame.iloc[:, column] == self.frame.iloc[row - len(foot), column]).sum() == 1
        ]
        decimal = columns.point(self.cells(response), self.decimal)
        y = columns.numbers(self.text(response), decimal).to_numpy(float)
        if (np.nan_to_num(y) != 0).sum() >= 8:
            whole = np.nansum(y)
            ends = np.isin(np.arange(len(y)), [0, *range(len(y) - LAST_ROWS, len(y))])
            large = abs(y) > 3 * np.nanmedian(abs(y))
            found += np.flatnonzero(ends & large & (abs(whole - 2 * y) < 1e-3 * abs(y))).tolist()
        if found:
            raise ValueError(
                f"{self.lines(set(found))} of the {self.role} looks like a total or a summary of "
                "the others, not a measurement; delete it"
            )

    def labels(self, positions: Any) -> list[Any]:
        """Of these rows, in the table's order: a file's lines, or a DataFrame's index."""
        return self.frame.index[sorted(positions)].tolist()

    def lines(self, positions: Any) -> str:
        word = columns.LINE if self.frame.index.name == columns.LINE else "row"
        return f"{word}{'s' * (len(positions) > 1)} {listed(self.labels(positions))}"

    def header(self, name: str) -> Any:
        """A column's name as it was given, which need not be text."""
        return self._headers[self.names.index(self.find(name))]

    def cells(self, name: str) -> pd.Series:
        return self.frame[self.find(name, "Add it, or choose other --inputs. ")]
