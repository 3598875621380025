"""An audit as a sweep, so that it resumes and can be shared out.

Each version of an estimator and its settings has a store of its own. A change in its results
therefore starts afresh, while more problems, changes or seeds extend the store.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from jaxeu.auditing import own, suites
from jaxeu.auditing.audit import Audit, Design
from jaxeu.auditing.trial import PricedTrial, Trial
from jaxeu.driver import freshness
from jaxeu.driver.storage.manifest import Manifest
from jaxeu.driver.storage.store import Store
from jaxeu.driver.sweep import plan
from jaxeu.driver.sweep_file import Slurm, SweepFile

BLOCK = 10


class Prepared(NamedTuple):
    store: Store
    manifest: Manifest
    change: str | None  # why an earlier store is stale


def prepare(
    design: Design, out: Path, folders: Sequence[Path], cluster: Slurm | None = None
) -> Prepared:
    """The store, and the part of it that ``design`` needs. One of the first release is kept."""
    name, runs = re.sub(r"\W", "_", design.name)[-60:], out / "runs"

    def planned(kind: type[Trial], **parameters: object) -> Manifest:
        sweep = SweepFile(
            experiment=f"{kind.__module__}:{kind.__name__}",
            seeds=design.seeds,
            block=BLOCK,
            parameters={"estimator": design.estimator, "settings": design.settings, **parameters},
            grid={"problem": [*design.problems], "change": [*design.changes]},
        )
        return plan(sweep, folders, here=cluster is None)

    def latest(wanted: Manifest) -> Store | None:
        """Of the stores whose definitions differ from this one only in their source."""
        files = runs.glob(f"{name}-*/manifest.json")
        for file in sorted(files, key=lambda each: -each.stat().st_mtime_ns):
            with suppress(ValueError):  # a damaged one is named if it is needed
                definition = Store(file.parent).manifest().definition
                if definition.without_source() == wanted.definition.without_source():
                    return Store(file.parent)
        return None

    problems = {each: suites.find(each) for each in design.problems}
    store = latest(wanted := planned(Trial))
    if store is None or any(each.suite != "basic" for each in problems.values()):
        digests = {each: own.contents(p) for each, p in problems.items() if p.suite == "own"}
        store = latest(wanted := planned(PricedTrial, contents=digests))
    verdict = freshness.judge(store, wanted, cluster) if store else freshness.Verdict(wanted)
    manifest = verdict.manifest
    if store is None or verdict.change:
        manifest = freshness.alone(verdict.anew(wanted) if verdict.change else wanted, cluster)
        store = Store(runs / f"{name}-{manifest.definition.fingerprint}")
    store.widen(manifest)
    return Prepared(store, manifest, verdict.change)


def gather(design: Design, store: Store, manifest: Manifest) -> Audit:
    parts, failed = [], {}
    for unit in manifest.units():
        found = store.read(manifest, unit)
        if found.rows and found.covers(unit):
            parts.append((unit.place, unit.seeds[0], found.rows))
        else:
            failed[unit.place] = f"{store.failure(unit)} ({store.failure_log(unit)})"
    return design.scored(parts, failed, PricedTrial if "worth" in manifest.outputs else Trial)
