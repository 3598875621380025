"""The plans of earlier rounds, and what came of them. It needs no JAX.

Each saved diagnosis has a journal of its plan and of those before it. The next one finds their runs
among its own rows by their inputs, so it does not matter how the results were typed in.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, ValidationError

from jaxeu.tables.columns import Kind, name_key
from jaxeu.tables.table import Table

JOURNAL = "rounds.json"
SAMPLED_ROWS = 32
# A run was made as planned if each number is within both of these shares: of its column's range,
# and of its own size.
OF_RANGE, OF_SIZE = 0.02, 0.05
EPOCH = pd.Timestamp(0, tz="UTC")


class _Model(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")


class Interval(_Model):
    """What was predicted for one run: a 95% interval, or the classes that make up 95%."""

    prediction: float
    low: float
    high: float
    classes: list[str] = []


class Expectation(_Model):
    """For one response: the error at the time and after the plan, each with its 80% range."""

    now: tuple[float, float, float]
    after: tuple[float, float, float]
    intervals: list[Interval]


class Snapshot(_Model):
    """Enough of a table to know it again once it has grown, and nothing that shows its cells."""

    inputs: dict[str, Kind]
    responses: list[str]
    rows: int
    results: int
    hashes: list[int]  # the least few of its rows'

    def is_part_of(self, other: "Snapshot", hashes: Sequence[int]) -> bool:
        return self.responses == other.responses and np.isin(self.hashes, hashes).mean() >= 0.5

    def is_same_round(self, other: "Snapshot") -> bool:
        grown = other.rows > self.rows or other.results > self.results
        return self.is_part_of(other, other.hashes) and not grown


class Settings(_Model):
    """A plan's runs, as ``comparable`` gives them."""

    columns: dict[str, list[float] | list[str]]
    ranges: dict[str, float]  # of the numeric columns
    known: list[int]  # how many rows each run's setting had already


class Record(_Model):
    number: int
    data: Snapshot
    targets: int  # their hash
    settings: Settings
    expected: dict[str, Expectation]  # by response


class Journal(_Model):
    format: Literal[1] = 1
    files: dict[str, str]  # the hash of each, as it was written
    records: list[Record]


class History(NamedTuple):
    """The earlier rounds of this table."""

    records: list[Record]
    made: list[np.ndarray]  # for each, the positions of its runs in the data; -1 if one is absent
    data: Snapshot
    settings: pd.DataFrame  # of every row of the data
    planned: np.ndarray  # which of those came with jaxeu's own columns
    number: int  # of this round


def read_journal(folder: Path) -> Journal | None:
    if not (path := folder / JOURNAL).is_file():
        return None
    try:
        return Journal.model_validate_json(path.read_bytes())
    except ValidationError:
        raise ValueError(
            f"{path} is damaged, or is from a later jaxeu; delete it to forget the earlier rounds, "
            "or give another --out"
        ) from None


def comparable(table: Table, kinds: dict[str, Kind]) -> pd.DataFrame:
    """Those of the columns that it has, in a form that no way of saving a table changes."""

    def column(name: str, kind: Kind) -> np.ndarray:
        values = table.values(name, kind)
        if kind == "category":
            return values.fillna("").to_numpy(object)
        if kind == "time":
            values = (values - EPOCH) / pd.Timedelta(days=1)
        return values.to_numpy(float)

    own = {name_key(n): column(n, kind) for n, kind in kinds.items() if table.has(n)}
    return pd.DataFrame(own).sort_index(axis=1)


def hashes(rows: pd.DataFrame) -> np.ndarray:
    """Sorted, and small enough for any reader of JSON."""
    alike = rows.astype(dict.fromkeys(rows.select_dtypes("number"), np.float32))
    return np.unique(pd.util.hash_pandas_object(alike, index=False).to_numpy() >> 12).astype(int)


def recall(
    journal: Journal | None,
    data: Table,
    inputs: dict[str, Kind],
    responses: dict[str, Kind],
    sheets: np.ndarray,
) -> History:
    """``sheets`` holds the round that each row says it came from."""
    measured = np.any([data.text(name).notna() for name in responses], axis=0)

    def row_hashes(kinds: dict[str, Kind]) -> np.ndarray:
        return hashes(comparable(data, kinds | responses)[measured])

    def reads(snapshot: Snapshot) -> bool:
        own = {name_key(name): kind for name, kind in inputs.items()}
        return all(own.get(name_key(name)) == kind for name, kind in snapshot.inputs.items())

    snapshot = Snapshot(
        inputs=inputs,
        responses=sorted(map(name_key, responses)),
        rows=len(data.frame),
        results=int(measured.sum()),
        hashes=row_hashes(inputs)[:SAMPLED_ROWS].tolist(),
    )
    records = [
        each
        for each in (journal.records if journal else [])
        if reads(each.data)
        and each.data.is_part_of(snapshot, row_hashes(each.data.inputs).tolist())
    ]
    if records and records[-1].data.is_same_round(snapshot):
        records.pop()
    settings, planned = comparable(data, inputs), sheets != 0
    made = [_made(each.settings, settings, planned) for each in records]
    number = 1 + max([0, sheets.max(), *(each.number for each in records)])
    return History(records, made, snapshot, settings, planned, int(number))


def settings_of(runs: pd.DataFrame, history: History) -> Settings:
    """``runs`` are ``comparable``."""
    numeric = pd.concat([history.settings[list(runs)], runs]).select_dtypes("number")
    ranges = (numeric.max() - numeric.min()).to_dict()
    plan = Settings(columns=runs.to_dict("list"), ranges=ranges, known=[0] * len(runs))
    known = [len(_near(plan, run, history.settings)[0]) for run in range(len(runs))]
    return plan.model_copy(update={"known": known})


def _near(plan: Settings, run: int, rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the rows at that run's setting, and how far each is from it."""
    kept, distances = np.arange(len(rows)), np.zeros(len(rows))
    for name, values in plan.columns.items():
        theirs, wanted = rows[name].iloc[kept].to_numpy(), values[run]
        if isinstance(wanted, str):
            gaps = 2.0 * (theirs != wanted)
        else:
            slack = min(OF_RANGE * plan.ranges[name], OF_SIZE * abs(wanted))
            gaps = abs(theirs - wanted) / max(slack, 1e-9 * plan.ranges[name], 1e-300)
        kept, distances = kept[gaps <= 1], (distances + gaps)[gaps <= 1]
    return kept, distances


def _made(plan: Settings, rows: pd.DataFrame, planned: np.ndarray) -> np.ndarray:
    """Of the rows at one setting, the new ones are those that came on a sheet, or else the last."""
    found = np.full(len(plan.known), -1)
    for run, known in enumerate(plan.known):
        near, distances = _near(plan, run, rows)
        new = np.argsort(planned[near], kind="stable")[known:]
        if len(new := new[~np.isin(near[new], found)]):
            found[run] = near[new[distances[new].argmin()]]
    return found
