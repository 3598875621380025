"""What a store holds: the definition of its numbers, and the grid and seeds that they cover."""

import hashlib
import json
import math
from collections.abc import Collection, Iterator
from itertools import product
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, computed_field, model_validator

# Format 2 adds paired axes and rows of lost definitions. A store with neither stays in format 1.
FORMAT = 2

Plots = dict[str, tuple[str, str]]  # as an experiment declares them

MAX_SEEDS = 10**6
MAX_ROWS = 10**7  # grid points × seeds
MAX_UNITS = 10**5
SHOWN = 200  # characters of a changed value
# An entry of a definition's source that is no file. It parts code whose behaviour has changed.
BEHAVIOUR = "(behaviour)"


def digest(value: Any) -> str:
    """Part of the format: it names the units' files, and ties them to their definition."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def label(value: Any) -> Any:
    """A grid value as a coordinate: a list or a table becomes its JSON text."""
    return value if isinstance(value, str | int | float) else json.dumps(value)


def places(grid: dict[str, list[Any]]) -> Iterator[tuple[int, ...]]:
    return product(*(range(len(values)) for values in grid.values()))


def point_at(
    grid: dict[str, list[Any]], paired: Collection[str], place: tuple[int, ...]
) -> dict[str, Any]:
    """Each varying parameter's value."""
    point: dict[str, Any] = {}
    for (axis, values), i in zip(grid.items(), place, strict=True):
        point |= values[i] if axis in paired else {axis: values[i]}
    return point


class Unit(NamedTuple):
    """One grid point × one block of seeds: one file."""

    name: str
    place: tuple[int, ...]  # along each grid axis
    point: dict[str, Any]
    seeds: range

    def __str__(self) -> str:
        values = "".join(f"{axis}={label(value)}, " for axis, value in self.point.items())
        return f"{values}seeds {self.seeds[0]}-{self.seeds[-1]}"


class Definition(BaseModel):
    """All that decides a row's numbers, but for its grid point and its seed."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")

    experiment: str
    revision: int
    source: dict[str, str]  # a digest of each of a user's own files, when its first row was made
    precision: Literal["float32", "float64"]
    parameters: dict[str, Any]  # defaults included

    @property
    def fingerprint(self) -> str:
        return digest(
            [self.experiment, self.revision, self.source, self.precision, self.parameters]
        )

    @property
    def x64(self) -> bool:
        return self.precision == "float64"

    def without_source(self) -> str:
        return self.model_copy(update={"source": {}}).fingerprint

    def differences(self, new: "Definition") -> list[str]:
        files = sorted({name for name, _ in self.source.items() ^ new.source.items()})
        outer = (each.model_dump(exclude={"source", "parameters"}) for each in (self, new))
        return [
            *_changes(*outer),
            *_changes(self.parameters, new.parameters),
            *["the code or its data give other results"] * (BEHAVIOUR in files),
            *(f"the source of {name} has changed" for name in files if name != BEHAVIOUR),
        ]


class Evidence(BaseModel):
    """What a user's code was when it last gave the stored rows. No row depends on it."""

    model_config = ConfigDict(frozen=True)

    code: dict[str, str] = {}  # a digest of each file, without its comments
    libraries: dict[str, str] = {}  # the version of each that those files import
    programs: dict[str, dict[str, str]] = {}  # a traced program's digest, by machine and grid point


def _changes(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    pairs = {
        key: [json.dumps(d[key], sort_keys=True) if key in d else "unset" for d in (old, new)]
        for key in old | new
    }
    return [_change(key, old, new, a, b) for key, (a, b) in pairs.items() if a != b]


def _change(key: str, old: dict[str, Any], new: dict[str, Any], a: str, b: str) -> str:
    """Of long lists, the first entry that differs."""
    if max(len(a), len(b)) <= SHOWN:
        return f"{key} was {a} and is now {b}"
    if isinstance(old.get(key), list) and isinstance(new.get(key), list):
        entries = ({f"{key}[{i}]": entry for i, entry in enumerate(d[key])} for d in (old, new))
        return _changes(*entries)[0]
    return f"{key} was {a[:SHOWN]}… and is now {b[:SHOWN]}…"


class Manifest(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")

    description: str
    definition: Definition
    outputs: dict[str, list[str]]
    grid: dict[str, list[Any]]
    seeds: int
    block: int
    mixed_with: list[Definition] = []  # earlier ones, whose rows the user chose to keep
    environments: list[dict[str, str]] = []
    paired: list[str] = []  # the axes whose every value is a table of several parameters
    lost: list[str] = []  # fingerprints of earlier definitions, whose manifest is gone
    plots: Plots
    evidence: Evidence = Evidence()

    @computed_field  # type: ignore[prop-decorator]
    @property
    def format(self) -> int:
        return 2 if self.paired or self.lost else 1

    @model_validator(mode="before")
    @classmethod
    def _with_plots(cls, fields: Any) -> Any:
        """The first release recorded none, and chose them by these names."""
        if "plots" in fields:
            return fields
        plots = {"floor_plan": ("row", "column"), "comparison": ("exact", "estimate")}
        return fields | {"plots": plots}

    @property
    def parameter_axes(self) -> list[str]:
        """The parameters that vary over the grid."""
        return list(self.point((0,) * len(self.grid)))

    def point(self, place: tuple[int, ...]) -> dict[str, Any]:
        return point_at(self.grid, self.paired, place)

    @property
    def fingerprints(self) -> set[str]:
        return {each.fingerprint for each in (self.definition, *self.mixed_with)} | {*self.lost}

    def forced_changes(self) -> list[str]:
        """How the definitions of the older rows differ from the present one."""
        known = [change for old in self.mixed_with for change in old.differences(self.definition)]
        return known + ["other settings or code, whose record was lost"] * bool(self.lost)

    def units(self) -> list[Unit]:
        """Point by point. A unit's name depends on its values, never on their order."""
        units = []
        for place in places(self.grid):
            point = self.point(place)
            prefix = digest(point)
            for first in range(0, self.seeds, self.block):
                seeds = range(first, min(first + self.block, self.seeds))
                units.append(Unit(f"{prefix}-{first:07}", place, point, seeds))
        return units

    def extended_to(self, new: "Manifest", force: bool) -> "Manifest":
        """The manifest of this store once it takes on ``new``, or a ``ValueError`` if it cannot."""
        changes = self.definition.differences(new.definition)
        if obstacles := self._obstacles(new):
            raise ValueError(
                f"{'; '.join(obstacles + changes)}. A store can only gain seeds and grid values: "
                "undo the change, or choose another --out"
            )
        if changes and not force:
            raise ValueError(
                f"{'; '.join(changes)}. Undo the change or choose another --out; "
                "or pass --force to mix new rows with the old"
            )
        mixed = [d for d in (*self.mixed_with, self.definition) if d != new.definition]
        kept = {"mixed_with": mixed, "environments": self.environments, "lost": self.lost}
        return new.model_copy(update=kept)

    def _obstacles(self, new: "Manifest") -> list[str]:
        """The differences under which old rows would be lost, or would not fit."""
        layouts = [
            {"[grid]": sorted(each.grid), "block": each.block, "outputs": each.outputs}
            | {"[paired]": sorted(each.paired)}
            for each in (self, new)
        ]
        found = _changes(*layouts)
        if new.seeds < self.seeds:
            found.append(f"seeds was {self.seeds} and is now {new.seeds}")
        for axis in self.grid.keys() & new.grid.keys():
            kept = set(map(digest, new.grid[axis]))
            if lost := [value for value in self.grid[axis] if digest(value) not in kept]:
                found.append(f"{axis} no longer holds {json.dumps(lost):.80}")
        return found


def check_size(grid: dict[str, list[Any]], seeds: int, block: int) -> None:
    points = math.prod(map(len, grid.values()))
    if points * seeds > MAX_ROWS:
        raise ValueError(
            f"{points:,} grid points × {seeds:,} seeds is past the limit of {MAX_ROWS:,} rows; "
            "split the grid into several sweeps"
        )
    if (units := points * -(-seeds // block)) > MAX_UNITS:
        raise ValueError(
            f"the grid and seeds make {units:,} units, past the limit of {MAX_UNITS:,}; "
            "raise block, or split the grid into several sweeps"
        )
