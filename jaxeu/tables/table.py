"""One of the user's tables, with its columns found by name."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from jaxeu.tables import columns, numbers
from jaxeu.tables.columns import Kind, name_key
from jaxeu.tables.labels import Spellings
from jaxeu.tables.numbers import Decimal, Unit
from jaxeu.tables.wording import listed

MAX_ROWS = {
    "data": 100_000,
    "targets": 10_000,
    "pool": 100_000,
    "candidates": 20_000,
    "pending": 1024,
}
UNNAMED = "Unnamed: "  # and its position, for a column with an empty header


def _check_rows(count: int, role: str) -> None:
    if count > MAX_ROWS[role]:
        raise ValueError(
            f"there are {count:,} rows in the {role}, but the limit is {MAX_ROWS[role]:,}; give a "
            "random sample"
        )


class Table:
    def __init__(
        self, frame: Any, role: str, na: Sequence[str] = (), decimal: Decimal = None
    ) -> None:
        """By default the ``decimal`` mark is the one that its numbers show."""
        if not isinstance(frame, pd.DataFrame):
            raise ValueError(
                f"{role} must be a pandas DataFrame, but is a {type(frame).__name__}; "
                "read a file with pandas.read_csv"
            )
        _check_rows(len(frame), role)
        if frame.empty:
            raise ValueError(f"there are no rows in the {role}; give some, below a header")
        self.notes = [f"{role.title()}: {note}" for note in frame.attrs.get("notes", ())]
        self.sep: str | None = frame.attrs.get("sep")
        levels = [n for n in frame.index.names if n not in (None, columns.LINE, *frame.columns)]
        if levels:  # a named index is a column that was set apart
            frame = frame.reset_index(levels).set_axis(frame.index)
        self.names = [columns.tidy(n) or f"{UNNAMED}{i}" for i, n in enumerate(frame.columns)]
        self.frame, self.role, self.na = frame.set_axis(self.names, axis=1), role, na
        self.headers = list(frame.columns)  # as they were given, which need not be text
        self.decimal = decimal or numbers.decimal_mark(frame)
        if self.decimal == "," and decimal is None:
            self.notes.append(f"The numbers of the {role} are read with a decimal comma.")
        self.spellings: Spellings | None = None
        self._texts: dict[str, pd.Series] = {}
        self._values: dict[tuple[str, Kind], pd.Series] = {}

    def _changed(self, **fields: Any) -> Self:
        other = copy.copy(self)
        vars(other).update({"_texts": {}, "_values": {}} | fields)
        return other

    def part(self, kept: np.ndarray) -> Self:
        if kept.all():
            return self
        # What has been read stays, as the whole column may have settled its reading.
        texts = {name: text[kept] for name, text in self._texts.items()}
        values = {key: each[kept] for key, each in self._values.items()}
        return self._changed(frame=self.frame[kept], _texts=texts, _values=values)

    def as_role(self, role: str) -> Self:
        _check_rows(len(self.frame), role)
        return self._changed(role=role, _texts=dict(self._texts), _values=dict(self._values))

    def with_column(self, name: str, cells: pd.Series) -> Self:
        """In the place of any that has this name."""
        frame, new = self.frame.copy(deep=False), [name] * (name not in self.names)
        frame[name] = cells.array
        return self._changed(
            frame=frame,
            names=self.names + new,
            headers=self.headers + new,
            _texts={key: text for key, text in self._texts.items() if key != name},
            _values={key: values for key, values in self._values.items() if key[0] != name},
        )

    def imputed(self, name: str, kind: Kind, value: Any) -> Self:
        """Only its ``values`` are filled in. Its ``text`` still shows the gaps."""
        filled = {(self.find(name), kind): self.values(name, kind).fillna(value)}
        return self._changed(_texts=dict(self._texts), _values=self._values | filled)

    def read_with(self, spellings: Spellings | None, decimal: Decimal) -> Self:
        """``decimal`` is for a table that does not show its own."""
        return self._changed(spellings=spellings, decimal=self.decimal or decimal)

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

    def text(self, name: str) -> pd.Series:
        """Each cell, or NaN where it is missing."""
        cells = self.cells(name)
        if cells.name not in self._texts:
            text = columns.as_text(cells, self.decimal, self.na)
            if self.spellings and text.hasnans and (levels := self.spellings.levels(name)):
                text = columns.as_text(cells, self.decimal, self.na, levels)
            self._texts[cells.name] = text
        return self._texts[cells.name]

    def gaps(self, name: str) -> np.ndarray:
        """Which cells are missing, even if their ``values`` have been imputed."""
        return self.text(name).isna().to_numpy()

    def values(self, name: str, kind: Kind) -> pd.Series:
        """A number such as <0.5 is taken at its limit."""
        text = self.text(name)
        if (text.name, kind) not in self._values:
            bare = numbers.without_limits(text)[0] if kind == "number" else text
            values = columns.parse(bare, kind, self.decimal, self.place(name))
            if kind == "category" and self.spellings:
                values = self.spellings.merged(name, values)
            self._values[text.name, kind] = values
        return self._values[text.name, kind]

    def unit(self, name: str) -> Unit:
        """Of a column of numbers."""
        some = self.text(name).dropna().head(numbers.SAMPLED_ROWS)
        return numbers.with_unit(numbers.without_limits(some)[0], self.decimal)[1]

    def written(self, name: str) -> dict[str, Any]:
        """From each label of a category to the cell that most often spells it."""
        pairs = pd.DataFrame({"label": self.values(name, "category").array})
        pairs["cell"] = self.cells(name).astype(object).array
        return dict(pairs.value_counts(ascending=True).index.tolist())

    def place(self, name: str) -> str:
        return f"column {name!r} of the {self.role}"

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

    def labels(self, positions: Any) -> list[Any]:
        """Of these rows, in the table's order: a file's lines, or a DataFrame's index."""
        return self.frame.index[sorted(positions)].tolist()

    def lines(self, positions: Any) -> str:
        word = columns.LINE if self.frame.index.name == columns.LINE else "row"
        return f"{word}{'s' * (len(positions) > 1)} {listed(self.labels(positions))}"

    def header(self, name: str) -> Any:
        return self.headers[self.names.index(self.find(name))]

    def cells(self, name: str) -> pd.Series:
        return self.frame[self.find(name, "Add it, or choose other --inputs. ")]
