"""A folder of results that no crash, full disk or second writer can spoil.

Every file is written under a name that starts with a dot, and then renamed. A lock is held only
to compare a file with the one that it would replace.
"""

import json
import os
import traceback
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import NamedTuple

from jaxeu.driver.storage.files import READ_ONLY, draft_of, locked, write_whole
from jaxeu.driver.storage.manifest import FORMAT, Manifest, Unit, digest, label
from jaxeu.driver.storage.rows import Rows, decode, encode


class Found(NamedTuple):
    """What the store has for a unit."""

    rows: Rows | None = None  # perhaps for its first seeds only
    environment: Mapping[str, str] | None = None
    damaged: bool = False
    definition: str | None = None  # the fingerprint of the one that made the rows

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

    def exists(self) -> bool:
        return self._manifest.exists()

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
                "file and run its sweep again, with --force if it ever had that: finished units "
                "are kept"
            ) from None
        raise ValueError(f"{self.folder} has the newer format {fields['format']}; upgrade jaxeu")

    def merged(self, wanted: Manifest, force: bool = False) -> Manifest:
        """The manifest that ``adopt`` would leave, without writing anything."""
        merged, recorded = wanted, self._manifest.exists()
        if recorded:
            current = self.manifest()
            try:
                merged = current.extended_to(wanted, force)
            except ValueError as error:
                raise ValueError(f"{self.folder} holds a different sweep: {error}") from None
        if recorded and not force:
            return merged
        lost = set(merged.lost)
        for unit in merged.units():
            with suppress(FileNotFoundError, ValueError):  # it will be computed
                fingerprint = decode(self.file(unit), merged.outputs)[1]["definition"]
                lost |= {fingerprint} - merged.fingerprints
            if lost and not force:
                raise self._foreign(unit)
        return merged.model_copy(update={"lost": sorted(lost)})

    def _foreign(self, unit: Unit) -> ValueError:
        return ValueError(
            f"{self.file(unit)} was computed with other settings or code than this sweep's. "
            "Move that sweep's files out of this store; or, to mix them in, run it with --force"
        )

    def adopt(self, wanted: Manifest, force: bool = False) -> Manifest:
        """Create the store, or extend it."""
        self.merged(wanted, force)  # so that a refusal leaves no trace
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

        self._update(joined)

    def amend(self, change: Callable[[Manifest], Manifest]) -> None:
        self._update(lambda: change(self.manifest()))

    def note_environment(self, environment: dict[str, str]) -> None:
        def noted(current: Manifest) -> Manifest:
            if environment in current.environments:
                return current
            return current.model_copy(update={"environments": [*current.environments, environment]})

        self.amend(noted)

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
            raise self._foreign(unit)
        if stamp["unit"] != unit.name:
            return Found(damaged=True)
        # A writer with more seeds may have been here since the manifest was read.
        return Found(rows.first(len(unit.seeds)), stamp["environment"], False, stamp["definition"])

    def write(self, manifest: Manifest, unit: Unit, rows: Rows, environment: Mapping) -> None:
        stamp = {
            "format": manifest.format,
            "unit": unit.name,
            "definition": manifest.definition.fingerprint,
            "environment": environment,
        }
        labels = {axis: label(value) for axis, value in unit.point.items()}
        # After a forced change, the seeds that a part-filled block has would come out otherwise.
        if len(manifest.fingerprints) > 1 and (earlier := self.read(manifest, unit).rows):
            rows = rows.continuing(earlier)
        with draft_of(self.file(unit), encode(rows, labels, stamp)) as draft, self._lock():
            if not self.read(manifest, unit).covers(unit):
                draft.replace(self.file(unit))
        self.failure_log(unit).unlink(missing_ok=True)

    def record_failure(self, unit: Unit, error: Exception) -> None:
        """The log's first line is the short reason."""
        text = f"{reason(error)}\n\n{unit}\n"
        text += "".join(traceback.format_exception(error))
        write_whole(self.failure_log(unit), text.encode(errors="replace"))

    def failure(self, unit: Unit) -> str | None:
        try:
            return self.failure_log(unit).read_text("utf-8", "replace").partition("\n")[0]
        except FileNotFoundError:
            return None

    def remove_drafts(self, finished: set[str]) -> None:
        """Clear away what killed writers left of units that have since been finished."""
        for draft in self._units.glob(".*.draft"):
            if draft.name.split(".")[1] in finished:
                with suppress(OSError):  # the store may be read-only by now
                    draft.unlink()

    def _lock(self) -> AbstractContextManager[None]:
        return locked(self.folder / ".lock")

    def _update(self, change: Callable[[], Manifest]) -> Manifest:
        try:
            self._units.mkdir(parents=True, exist_ok=True)
            with self._lock():
                manifest = change()
                if not self._manifest.exists() or _text(self.manifest()) != _text(manifest):
                    write_whole(self._manifest, _text(manifest))
        except OSError as error:
            if error.errno not in READ_ONLY or not self._manifest.exists():
                raise
            manifest = change()
            if _substance(manifest) != _substance(self.manifest()):
                raise
        return manifest


def _text(manifest: Manifest) -> bytes:
    return (manifest.model_dump_json(indent=2) + "\n").encode()


def _substance(manifest: Manifest) -> tuple:
    """What a read-only store must record already, if it is to serve as it stands."""
    units = {(unit.name, unit.seeds) for unit in manifest.units()}
    return manifest.fingerprints, units, manifest.environments


def reason(error: Exception) -> str:
    """One line."""
    first_line = str(error).partition("\n")[0].removesuffix("Traceback (most recent call last):")
    return " ".join([f"{type(error).__name__}:", first_line, *getattr(error, "__notes__", [])[-1:]])
