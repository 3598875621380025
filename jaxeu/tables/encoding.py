"""From a table's columns to the numbers that a belief takes."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxeu.tables.arrays import ArrayTable
from jaxeu.tables.columns import Kind
from jaxeu.tables.response import logged
from jaxeu.tables.table import Table
from jaxeu.tables.wording import quoted


class Points(NamedTuple):
    """Rows of a table, as numbers."""

    values: np.ndarray  # [n, inputs]: numbers in their own units, and the codes of categories
    groups: np.ndarray  # [n]: each row's group, or NaN for a new group of its own

    def take(self, rows: np.ndarray | slice) -> "Points":
        return Points(self.values[rows], self.groups[rows])

    def in_new_groups(self) -> "Points":
        return self._replace(groups=np.full(len(self.values), np.nan))


class Column(NamedTuple):
    name: str
    kind: Kind
    log: bool
    labels: pd.Index  # of a category; the data's come first
    start: pd.Timestamp | None  # from which a time counts its days

    @classmethod
    def of(cls, values: pd.Series, kind: Kind, log: bool) -> "Column":
        """``values`` holds every table's, indexed by role, with the data first."""
        if log and kind != "number":
            raise ValueError(f"--log needs numbers, but {values.name!r} is a {kind}")
        labels = pd.Index([])
        if kind == "category":
            seen = pd.Index(values.loc["data"].dropna().unique()).sort_values()
            labels = seen.append(pd.Index(values.dropna().unique()).difference(seen))
        start = values.loc["data"].min() if kind == "time" else None
        return cls(str(values.name), kind, log, labels, start)

    def numbers(self, values: pd.Series) -> np.ndarray:
        if self.kind == "category":
            known = self.labels.append(pd.Index(values.dropna().unique())).unique()
            return np.where(values.isna(), np.nan, known.get_indexer(values))
        if self.kind == "time":
            values = (values - self.start) / pd.Timedelta(days=1)
        return (logged(values.astype(float)) if self.log else values).to_numpy(float)


class Encoding:
    def __init__(
        self, inputs: list[Column], group: Column | None, data: Table | None = None
    ) -> None:
        """Further tables are read as the ``data`` were."""
        self.inputs, self.group = inputs, group
        self._reading = (data.spellings, data.decimal) if data else (None, None)
        self._new_groups = 0

    @property
    def kinds(self) -> dict[str, Kind]:
        return {column.name: column.kind for column in self.inputs}

    @property
    def categorical(self) -> list[int]:
        return [place for place, column in enumerate(self.inputs) if column.kind == "category"]

    @property
    def numeric(self) -> np.ndarray:
        """A mask over the inputs."""
        return np.array([column.kind != "category" for column in self.inputs])

    def points(self, rows: pd.DataFrame) -> Points:
        values = np.transpose([column.numbers(rows[column.name]) for column in self.inputs])
        if self.group is None or self.group.name not in rows:
            return Points(values, np.full(len(rows), np.nan))
        return Points(values, self.group.numbers(rows[self.group.name]))

    def new_groups(self, count: int) -> np.ndarray:
        """Labels that no other group has, or will be given. Those of named groups count from 0."""
        self._new_groups += count
        return np.arange(count, dtype=float) - self._new_groups

    def array(self, points: Points) -> np.ndarray:
        """The inputs of a belief: the values, and then any group. Each call makes its own new
        groups, so that a run and a target never share one by accident."""
        if self.group is None:
            return points.values
        groups, unnamed = points.groups.copy(), np.isnan(points.groups)
        groups[unnamed] = self.new_groups(unnamed.sum())
        return np.c_[points.values, groups]

    def encode(self, frame: pd.DataFrame) -> np.ndarray:
        """``array``, for a user's table."""
        table = Table(frame, "pool").read_with(*self._reading)
        rows = pd.DataFrame({n: table.values(n, kind).array for n, kind in self.kinds.items()})
        if gaps := [name for name in rows if rows[name].isna().any()]:
            raise ValueError(f"{gaps[0]!r} has a missing value; fill it in, or drop the row")
        if self.group and table.has(self.group.name):
            rows[self.group.name] = table.values(self.group.name, "category").array
        return self.array(self.points(rows))

    def encode_array(self, values: np.ndarray) -> np.ndarray:
        table = ArrayTable(values, "pool")
        return table.features.astype(float) if table.wide else self.encode(table.frame)


def describe_categories(column: Column, seen: int, notes: list[str]) -> None:
    """``seen`` of its labels are in the data."""
    if len(new := column.labels[seen:]):
        listed = quoted(new, 5)
        notes.append(f"The data have no {column.name} {listed}, so predictions there are guesses.")
    plain = column.labels.str.normalize("NFKC").str.casefold()
    letters = plain.str.replace(r"[\s._-]", "", regex=True)
    if len(alike := column.labels[letters.duplicated(keep=False)]):
        listed = ", ".join(f"{each!r:.30}" for each in alike[:6])
        notes.append(f"{column.name} has lookalikes, taken as different categories: {listed}.")
