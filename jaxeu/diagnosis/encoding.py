"""From a table's columns to the numbers that a belief takes. ``problem`` is the caller."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxeu.diagnosis.columns import Kind
from jaxeu.diagnosis.response import logged
from jaxeu.diagnosis.wording import quoted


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
        labels = pd.Index(values.dropna().unique() if kind == "category" else [])
        start = values.loc["data"].min() if kind == "time" else None
        return cls(str(values.name), kind, log, labels, start)

    def numbers(self, values: pd.Series) -> np.ndarray:
        if self.kind == "category":
            known = self.labels.append(pd.Index(values.dropna().unique())).unique()
            return known.get_indexer(values).astype(float)
        if self.kind == "time":
            values = (values - self.start) / pd.Timedelta(days=1)
        return (logged(values.astype(float)) if self.log else values).to_numpy(float)


class Encoding(NamedTuple):
    inputs: list[Column]
    group: Column | None

    @property
    def kinds(self) -> dict[str, Kind]:
        return {column.name: column.kind for column in self.inputs}

    def numbers(self, rows: pd.DataFrame, first_new_group: int) -> np.ndarray:
        """The inputs, and then any group. A row that names none is in a new group of its own."""
        columns = [column.numbers(rows[column.name]) for column in self.inputs]
        if self.group is not None:
            named = self.group.numbers(rows.reindex(columns=[self.group.name]).iloc[:, 0])
            columns.append(np.where(named < 0, -first_new_group - np.arange(len(rows)), named))
        return np.transpose(columns)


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
