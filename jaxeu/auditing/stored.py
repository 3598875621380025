"""An audit as a sweep, so that it resumes and can be shared out.

Each version of an estimator and its settings has a store of its own. An edit therefore starts
afresh, while more problems, changes or seeds extend the store.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from jaxeu.auditing.audit import Audit, Design
from jaxeu.driver.manifest import Manifest
from jaxeu.driver.store import Store
from jaxeu.driver.sweep import plan
from jaxeu.driver.sweep_file import SweepFile

BLOCK = 10


def prepare(design: Design, out: Path, folders: Sequence[Path]) -> tuple[Store, Manifest]:
    """The store, and the part of it that ``design`` needs."""
    sweep = SweepFile(
        experiment="jaxeu.auditing.trial:Trial",
        seeds=design.seeds,
        block=BLOCK,
        parameters={"estimator": design.estimator, "settings": design.settings},
        grid={"problem": [*design.problems], "change": [*design.changes]},
    )
    wanted = plan(sweep, folders)
    name = re.sub(r"\W", "_", design.name)[-60:]
    store = Store(out / "runs" / f"{name}-{wanted.definition.fingerprint}")
    store.widen(wanted)
    return store, wanted


def gather(design: Design, store: Store, manifest: Manifest) -> Audit:
    parts, failed = [], {}
    for unit in manifest.units():
        found = store.read(manifest, unit)
        if found.rows and found.covers(unit):
            parts.append((unit.place, unit.seeds[0], found.rows))
        else:
            failed[unit.place] = f"{store.failure(unit)} ({store.failure_log(unit)})"
    return design.scored(parts, failed)
