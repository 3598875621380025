"""Which of a store's units are done, failed or missing."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from jaxeu.driver.storage.manifest import Manifest, Unit
from jaxeu.driver.storage.store import Found, Store

STRAYS = "Not in the manifest, so left out (run the sweep that has them, or move them away)"
SHOWN = 10  # entries of a long list that a message spells out


@dataclass
class Survey:
    done: list[Unit] = field(default_factory=list)
    missing: list[Unit] = field(default_factory=list)  # the failed and the damaged among them
    failed: list[tuple[Unit, str]] = field(default_factory=list)
    damaged: list[str] = field(default_factory=list)
    spoiled: list[tuple[Unit, int]] = field(default_factory=list)  # rows with NaN or infinity

    def add(self, store: Store, unit: Unit, found: Found) -> None:
        if found.rows is not None and (count := int(found.rows.spoiled().sum())):
            self.spoiled.append((unit, count))
        if found.covers(unit):
            self.done.append(unit)
            return
        self.missing.append(unit)
        if found.damaged:
            self.damaged.append(str(store.file(unit)))
        if reason := store.failure(unit):
            self.failed.append((unit, reason))

    def nan_rows(self) -> str:
        return f"NaN or infinity in {sum(count for _, count in self.spoiled):,} rows"

    def tally(self) -> str:
        done, missing, failed = len(self.done), len(self.missing), len(self.failed)
        return (
            f"{done:,} of {done + missing:,} units done, {failed:,} failed, "
            f"{missing - failed:,} missing"
        )


def survey(store: Store, manifest: Manifest, units: Iterable[Unit]) -> Survey:
    result = Survey()
    for unit in units:
        result.add(store, unit, store.read(manifest, unit))
    return result


def shortened(entries: list) -> list[str]:
    rest = [f"and {len(entries) - SHOWN:,} more"] if len(entries) > SHOWN else []
    return [*map(str, entries[:SHOWN]), *rest]
