"""Reads and checks a sweep's TOML file."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from jaxeu.driver.storage.manifest import MAX_SEEDS
from jaxeu.experiments.parameters import validated

BLOCK = 100

Axes = dict[str, Annotated[list[Any], Field(min_length=1)]]
OneLine = Annotated[str, Field(pattern=r"^[^\r\n]+$")]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)


class Slurm(_Table):
    """What each job asks for."""

    partition: OneLine | None = None
    account: OneLine | None = None
    shards: Annotated[int, Field(ge=1, le=1000)] = 1  # Slurm refuses longer arrays
    gpus: Annotated[int, Field(ge=0, le=64)] = 0
    cpus: Annotated[int, Field(ge=1)] | None = None
    memory: Annotated[str, Field(pattern=r"^\d+[KMGT]B?$")] | None = None
    time: Annotated[int, Field(ge=2)] = 60  # minutes
    requeues: Annotated[int, Field(ge=0)] = 10
    setup: list[str] = []
    options: dict[Annotated[str, Field(pattern=r"^\w[\w-]*$")], OneLine | int | Literal[True]] = {}

    @field_validator("time", mode="before")
    @classmethod
    def _minutes(cls, value: Any) -> Any:
        if isinstance(value, int):
            return value
        if not (match := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)", str(value))):
            raise ValueError('give whole minutes, "HH:MM:SS" or "D-HH:MM:SS"')
        days, hours, minutes, seconds = map(int, match.groups("0"))
        return (days * 24 + hours) * 60 + minutes + (seconds > 0)


class SweepFile(_Table):
    experiment: str
    seeds: Annotated[int, Field(ge=1, le=MAX_SEEDS)] = 10
    block: Annotated[int, Field(ge=1, le=10**5)] = BLOCK
    precision: Literal["float32", "float64"] | None = None
    parameters: dict[str, Any] = {}
    grid: Axes = {}
    paired: dict[str, Axes] = {}  # each is one axis, along which its parameters move together
    slurm: Slurm = Slurm()

    @field_validator("paired", mode="before")
    @classmethod
    def _named(cls, tables: Any) -> Any:
        if not isinstance(tables, dict) or not all(isinstance(t, dict) for t in tables.values()):
            raise ValueError(
                "write [paired.NAME] in single brackets, with a list for each parameter"
            )
        return tables

    def axes(self) -> dict[str, list[Any]]:
        """The grid, and then each paired axis as a list of tables."""
        axes = dict(self.grid)
        for name, columns in self.paired.items():
            lengths = {parameter: len(values) for parameter, values in columns.items()}
            if len(set(lengths.values())) != 1:
                raise ValueError(f"[paired.{name}] needs lists of one length, but has {lengths}")
            rows = zip(*columns.values(), strict=True)
            axes[name] = [dict(zip(columns, row, strict=True)) for row in rows]
        return axes


def _tables(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"{path} is not valid TOML: {error}; correct that line") from None


def read_slurm(path: Path) -> Slurm:
    """The file's ``[slurm]`` table alone."""
    if not isinstance(table := _tables(path).get("slurm"), dict):
        raise ValueError(f"{path} has no [slurm] table; put its keys under that line")
    return validated(Slurm, table, "[slurm] key")


def read(path: Path, seeds: int | None = None) -> SweepFile:
    """``seeds`` takes the place of the file's own."""
    tables = _tables(path)
    if seeds is not None:
        tables["seeds"] = seeds
    if isinstance(tables.get("slurm"), dict):
        tables["slurm"] = validated(Slurm, tables["slurm"], "[slurm] key")
    return validated(SweepFile, tables, "top-level key")
