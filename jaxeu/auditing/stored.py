"""An audit as a sweep, so that it resumes and can be shared out.

Each version of an estimator and its settings has a store of its own. An edit therefore starts
afresh, while more problems, changes or seeds extend the store.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from jaxeu.auditing import own, suites
from jaxeu.auditing.audit import Audit, Design
from jaxeu.auditing.trial import PricedTrial, Trial
from jaxeu.driver.storage.manifest import Manifest
from jaxeu.driver.storage.store import Store
from jaxeu.driver.sweep import plan
from jaxeu.driver.sweep_file import SweepFile

BLOCK = 10


def prepare(
    design: Design, out: Path, folders: Sequence[Path], here: bool = True
) -> tuple[Store, Manifest]:
    """The store, and the part of it that ``design`` needs. One of the first release is kept."""

    def planned(kind: type[Trial], **parameters: object) -> tuple[Store, Manifest]:
        sweep = SweepFile(
            experiment=f"{kind.__module__}:{kind.__name__}",
            seeds=design.seeds,
            block=BLOCK,
            parameters={"estimator": design.estimator, "settings": design.settings, **parameters},
            grid={"problem": [*design.problems], "change": [*design.changes]},
        )
        wanted = plan(sweep, folders, here)
        name = re.sub(r"\W", "_", design.name)[-60:]
        return Store(out / "runs" / f"{name}-{wanted.definition.fingerprint}"), wanted

    problems = {each: suites.find(each) for each in design.problems}
    store, wanted = planned(Trial)
    if not store.folder.exists() or any(each.suite != "basic" for each in problems.values()):
        digests = {name: own.contents(p) for name, p in problems.items() if p.suite == "own"}
        store, wanted = planned(PricedTrial, contents=digests)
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
    return design.scored(parts, failed, PricedTrial if "worth" in manifest.outputs else Trial)
