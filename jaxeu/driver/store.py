"""A folder of results that no crash, full disk or second writer can spoil.

Every file is written under a name that starts with a dot, and then renamed. A lock is held only
to compare a file with the one that it would replace.
"""

import json
import os
import traceback
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from jaxeu.driver.manifest import FORMAT, Manifest, Unit, digest, label
from jaxeu.driver.rows import Rows, decode, encode


class Found(NamedTuple):
    """What the store has for a unit."""

    rows: Rows | None = None  # perhaps for its first seeds only
    environment: Mapping[str, str] | None = None
    damaged: bool = False

    def covers(self, unit: Unit) -> bool:
        return self.rows is not None and len(self.rows.seeds) >= len(unit.seeds)


class Store:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        self.logs = self.folder / "logs"
        self._manifest = self.folder / "manifest.json"
        self._units = self.folder / "units"

    def file(self, unit: Unit) -> Path:
        return self._units / f"{unit.name}.parquet"

    def failure_log(self, unit: Unit) -> Path:
        return self.logs / f"{unit.name}.failed"

    def manifest(self) -> Manifest:
        if not self._manifest.exists():
            inner = sorted(self.folder.glob("*/manifest.json")) or sorted(
                self.folder.glob("*/*/manifest.json")
            )
            cure = f"one inside it is {inner[0].parent}" if inner else "give a sweep's --out folder"
            raise ValueError(f"{self.folder} is not a store, as it has no manifest.json; {cure}")
        try:
            fields = json.loads(self._manifest.read_bytes())
            if fields["format"] <= FORMAT:
                return Manifest.model_validate(fields)
        except (ValueError, KeyError, TypeError):
            raise ValueError(
                f"{self._manifest} is damaged, or not jaxeu's. If this is a store, delete that "
                "file and run its sweep again: finished units are kept"
            ) from None
        raise ValueError(f"{self.folder} has the newer format {fields['format']}; upgrade jaxeu")

    def merged(self, wanted: Manifest, force: bool = False) -> Manifest:
        """The manifest that ``adopt`` would leave, without writing anything."""
        if not self._manifest.exists():
            return wanted
        current = self.manifest()
        try:
            return current.extended_to(wanted, force)
        except ValueError as error:
            raise ValueError(f"{self.folder} holds a different sweep: {error}") from None

    def adopt(self, wanted: Manifest, force: bool = False) -> Manifest:
        """Create the store, or extend it."""
        self.merged(wanted, force)  # so that a refusal leaves no trace
        self._units.mkdir(parents=True, exist_ok=True)
        return self._update(lambda: self.merged(wanted, force))

    def widen(self, wanted: Manifest) -> None:
        """Create the store, or make it hold ``wanted`` beside all that it holds already."""

        def joined() -> Manifest:
            current = self.manifest() if self._manifest.exists() else wanted
            grid = {
                axis: list({digest(each): each for each in current.grid[axis] + values}.values())
                for axis, values in wanted.grid.items()
            }
            seeds = max(current.seeds, wanted.seeds)
            return self.merged(wanted.model_copy(update={"grid": grid, "seeds": seeds}))

        self._units.mkdir(parents=True, exist_ok=True)
        self._update(joined)

    def note_environment(self, environment: dict[str, str]) -> None:
        def noted() -> Manifest:
            current = self.manifest()
            if environment in current.environments:
                return current
            return current.model_copy(update={"environments": [*current.environments, environment]})

        self._update(noted)

    def clear(self) -> None:
        """Remove the store's own files, and no others."""
        if self._manifest.exists():
            for unit in self.manifest().units():
                self.file(unit).unlink(missing_ok=True)
            self._manifest.unlink()

    def strays(self, manifest: Manifest) -> list[Path]:
        """Files among the units that ``manifest`` does not list."""
        return sorted(
            set(self._units.glob("[!.]*.parquet")) - set(map(self.file, manifest.units()))
        )

    def read(self, manifest: Manifest, unit: Unit) -> Found:
        try:
            rows, stamp = decode(self.file(unit), manifest.outputs)
        except FileNotFoundError:
            return Found()
        except ValueError:
            return Found(damaged=True)
        if stamp["definition"] not in manifest.fingerprints or len(rows.seeds) > manifest.block:
            raise ValueError(
                f"{self.file(unit)} was computed with other settings or code than "
                f"{self._manifest} records; move that sweep's files out of this store"
            )
        if stamp["unit"] != unit.name:
            return Found(damaged=True)
        # A writer with more seeds may have been here since the manifest was read.
        count = len(unit.seeds)
        outputs = {name: values[:count] for name, values in rows.outputs.items()}
        return Found(Rows(rows.seeds[:count], rows.coordinates, outputs), stamp["environment"])

    def write(self, manifest: Manifest, unit: Unit, rows: Rows, environment: Mapping) -> None:
        stamp = {
            "format": FORMAT,
            "unit": unit.name,
            "definition": manifest.definition.fingerprint,
            "environment": environment,
        }
        labels = {axis: label(value) for axis, value in unit.point.items()}
        # After a forced change, the seeds that a part-filled block has would come out otherwise.
        if manifest.mixed_with and (earlier := self.read(manifest, unit).rows):
            rows = rows.continuing(earlier)
        with _draft(self.file(unit), encode(rows, labels, stamp)) as draft, self._lock():
            if not self.read(manifest, unit).covers(unit):
                draft.replace(self.file(unit))
        self.failure_log(unit).unlink(missing_ok=True)

    def record_failure(self, unit: Unit, error: Exception) -> None:
        """The log's first line is the short reason."""
        text = f"{reason(error)}\n\n{unit}\n"
        text += "".join(traceback.format_exception(error))
        with _draft(self.failure_log(unit), text.encode(errors="replace")) as draft:
            draft.replace(self.failure_log(unit))

    def failure(self, unit: Unit) -> str | None:
        try:
            return self.failure_log(unit).read_text("utf-8", "replace").partition("\n")[0]
        except FileNotFoundError:
            return None

    def remove_drafts(self, finished: set[str]) -> None:
        """Clear away what killed writers left of units that have since been finished."""
        for draft in self._units.glob(".*.draft"):
            if draft.name.split(".")[1] in finished:
                draft.unlink(missing_ok=True)

    def _lock(self) -> FileLock:
        return FileLock(self.folder / ".lock")

    def _update(self, change: Callable[[], Manifest]) -> Manifest:
        with self._lock():
            manifest = change()
            content = (manifest.model_dump_json(indent=2) + "\n").encode()
            if not self._manifest.exists() or self._manifest.read_bytes() != content:
                with _draft(self._manifest, content) as draft:
                    draft.replace(self._manifest)
        return manifest


def reason(error: Exception) -> str:
    """One line."""
    first_line = str(error).partition("\n")[0].removesuffix("Traceback (most recent call last):")
    return " ".join([f"{type(error).__name__}:", first_line, *getattr(error, "__notes__", [])[-1:]])


@contextmanager
def _draft(target: Path, content: bytes) -> Iterator[Path]:
    """A hidden file beside ``target``, wholly on the disk. It is removed unless renamed."""
    target.parent.mkdir(exist_ok=True)
    draft = target.with_name(f".{target.stem}.{uuid.uuid4().hex}.draft")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        yield draft
    finally:
        draft.unlink(missing_ok=True)
