"""From the user's tables to standardised arrays: which columns count, and on what scale."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxeu.diagnosis.columns import Kind, kind_of, only_labels_rows
from jaxeu.diagnosis.table import Table

MAX_INPUTS = 50
LEAST_ROWS = 10


class Places(NamedTuple):
    """The complete rows of one table."""

    shown: pd.DataFrame  # in the user's units, indexed by position in that table
    x: np.ndarray
    novel: np.ndarray  # whether a row holds a value of a kind that the data lack


class Scale(NamedTuple):
    """The response is standardised, after its log is taken if that was asked."""

    centre: float
    std: float
    log: bool

    def restore(self, standard: np.ndarray) -> np.ndarray:
        values = self.centre + self.std * standard
        return np.exp(np.minimum(values, 700)) if self.log else values

    def half_width(self, middle: np.ndarray, standard: np.ndarray) -> np.ndarray:
        return (self.restore(middle + standard) - self.restore(middle - standard)) / 2


class Problem(NamedTuple):
    response: str
    kinds: dict[str, Kind]  # of the inputs
    places: dict[str, Places]  # by role
    y: np.ndarray
    scale: Scale
    notes: list[str]


def pose(
    tables: dict[str, Table],
    response: str,
    inputs: Sequence[str] | None,
    log: Sequence[str],
    category: Sequence[str],
) -> Problem:
    data, notes = tables["data"], list[str]()
    response, logged = data.find(response), {data.find(name) for name in log}
    if kind_of(data.text(response)) != "number":
        raise ValueError(f"the response {response!r} does not hold numbers; name one that does")
    kinds = _inputs(tables, response, inputs, {data.find(name) for name in category}, notes)
    rows = data.complete(kinds | {response: "number"}, notes)
    if len(rows) < LEAST_ROWS:
        raise ValueError(
            f"there are {len(rows)} complete rows in the data; a fit needs {LEAST_ROWS} or more"
        )
    rows = rows.sort_values(list(rows))  # their order in the file then changes nothing
    for name in [name for name in kinds if rows[name].nunique() == 1]:
        value, targets = rows[name].iloc[0], tables["targets"]
        if targets.has(name) and (targets.values(name, kinds[name]).dropna() != value).any():
            notes.append(f"{name} is constant in the data: other values are off the support.")
        else:
            notes.append(f"Set aside {name}: it is constant.")
            del kinds[name]
    if not any(rows[name].nunique() > 1 for name in kinds):
        raise ValueError("no input varies in the data; add a column that the response depends on")
    if rows[response].nunique() == 1:
        raise ValueError(f"the response {response!r} is constant; name one that varies")
    if (repeats := rows.duplicated().sum()) > 0.1 * len(rows):
        notes.append(f"{repeats:,} rows repeat another; remove any copies, which hide the noise.")

    frames = {
        role: table.complete(kinds, notes) for role, table in tables.items() if role != "data"
    }
    everything = pd.concat({"data": rows[list(kinds)]} | frames)
    encoded = [
        _encode(everything[name], kind, name in logged, notes) for name, kind in kinds.items()
    ]
    x, novel = np.transpose([each for each, _ in encoded]), np.any([n for _, n in encoded], 0)
    roles = everything.index.get_level_values(0)
    places = {
        role: Places(_shown(frame, tables[role]), x[roles == role], novel[roles == role])
        for role, frame in ({"data": rows[list(kinds)]} | frames).items()
    }
    y = _logged(rows[response].astype(float), response in logged).to_numpy()
    scale = Scale(y.mean(), y.std(), response in logged)
    return Problem(response, kinds, places, (y - scale.centre) / scale.std, scale, notes)


def _inputs(
    tables: dict[str, Table],
    response: str,
    chosen: Sequence[str] | None,
    categories: set[str],
    notes: list[str],
) -> dict[str, Kind]:
    data = tables["data"]
    names = [n for n in data.names if n != response] if chosen is None else map(data.find, chosen)
    kinds: dict[str, Kind] = {}
    for name in names:
        if name == response:
            raise ValueError(f"{name!r} is the response, so leave it out of --inputs")
        if data.text(name).isna().all():
            notes.append(f"Set aside {name}: it is empty.")
            continue
        kind = "category" if name in categories else kind_of(data.text(name))
        lone_number = kind == "number" and len(data.names) == 2
        if chosen is None and not lone_number and only_labels_rows(name, data.text(name), kind):
            notes.append(f"Set aside {name}: it only labels the rows. --inputs can keep it.")
            continue
        kinds[name] = kind
        if len(kinds) > MAX_INPUTS:
            raise ValueError(f"the limit is {MAX_INPUTS} inputs; choose some with --inputs")
    return kinds


def _encode(
    values: pd.Series, kind: Kind, log: bool, notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """One column of every table, as numbers; and where its value is novel."""
    if log and kind != "number":
        raise ValueError(f"--log needs numbers, but {values.name!r} is a {kind}")
    seen = values.loc["data"]
    novel = ~values.isin(seen) & (kind == "category" or seen.nunique() == 1)
    if kind == "category":
        if len(new := values[novel].unique()):
            listed = ", ".join(f"{each!r:.30}" for each in new[:5]) + ", …" * (len(new) > 5)
            notes.append(f"The data have no {values.name} {listed}: that is off the support.")
        codes, labels = pd.factorize(values)
        letters = (
            labels.str.normalize("NFKC").str.casefold().str.replace(r"[\s._-]", "", regex=True)
        )
        if len(alike := labels[letters.duplicated(keep=False)]):
            listed = ", ".join(f"{each!r:.30}" for each in alike[:6])
            notes.append(f"{values.name} has lookalikes, taken as different categories: {listed}.")
        return codes.astype(float), novel.to_numpy()
    if kind == "time":
        values = (values - seen.min()) / pd.Timedelta(days=1)
    values = _logged(values.astype(float), log)
    own = values.loc["data"]
    std = own.std(ddof=0) if own.nunique() > 1 else (values - own.mean()).abs().max()
    return np.clip((values - own.mean()) / std, -1e9, 1e9).to_numpy(), novel.to_numpy()


def _logged(values: pd.Series, log: bool) -> pd.Series:
    if log and values.min() <= 0:
        raise ValueError(
            f"--log needs positive numbers, but {values.name!r} holds {values.min():g}; "
            "shift the column, or leave it off --log"
        )
    return np.log(values) if log else values


def _shown(frame: pd.DataFrame, table: Table) -> pd.DataFrame:
    """With times as the user wrote them, in their own zone."""
    times = frame.select_dtypes("datetimetz")
    return frame.assign(**{name: table.text(name).to_numpy()[frame.index] for name in times})
