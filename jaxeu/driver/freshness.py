"""Whether a user's code would still give the rows that a store holds.

It is judged by ``behaviour``, so a changed data file or library is noticed, and a new comment is
not. A store keeps the definition that it began with for as long as the behaviour stays the same.
"""

import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice, repeat
from typing import NamedTuple

import numpy as np

from jaxeu.core.base import block_size
from jaxeu.core.base.native.calls import status
from jaxeu.driver import behaviour
from jaxeu.driver.chunks import Job
from jaxeu.driver.compute import by_program, environment, job_for, outcomes
from jaxeu.driver.storage.manifest import BEHAVIOUR, Manifest, Unit, digest
from jaxeu.driver.storage.store import Store, reason
from jaxeu.driver.sweep import jobs_for
from jaxeu.driver.sweep_file import Slurm

SECONDS = 30.0  # for one seed at each grid point, unless the code was edited; and for further seeds
SEEDS, FEWEST_TESTED = 32, 8  # at one grid point: the most to compute again, and the fewest to test
# Of an output's standard deviation over the seeds, a change that rounding may explain. A compiled
# program's rounding also depends on how many seeds run together.
PLAIN_SHARE, COMPILED_SHARE = 1e-4, 2e-2

Programs = dict[str, dict[str, str]]  # as ``Evidence`` holds them


class Verdict(NamedTuple):
    manifest: Manifest  # the one that was wanted, as the store would go on with it
    change: str | None = None  # in words, if the stored rows are stale

    def anew(self, wanted: Manifest) -> Manifest:
        """``wanted``, with a definition that differs from the stale one. Shards agree on it."""
        source = wanted.definition.source | {BEHAVIOUR: self.manifest.definition.fingerprint}
        definition = wanted.definition.model_copy(update={"source": source})
        return wanted.model_copy(update={"definition": definition})


def judge(
    store: Store, wanted: Manifest, cluster: Slurm | None = None, submitted: bool = False
) -> Verdict:
    """On the way to a ``cluster``, the code is run only to check stored rows; and if it needs a
    GPU, only an edit is noticed. A job that was ``submitted`` must match what it was submitted
    with, even if nothing is stored yet."""
    if not wanted.definition.source:  # built in, and vouched for by its revision
        return Verdict(wanted)
    recorded = store.manifest() if store.exists() else None
    if not recorded or recorded.definition.without_source() != wanted.definition.without_source():
        return Verdict(alone(wanted, cluster))
    kept = wanted.model_copy(update={"definition": recorded.definition})
    edited, stored = _edited_files(recorded, wanted), _stored_units(store, recorded, wanted)
    can_run = cluster is None or bool(stored and not cluster.gpus)
    if edited and (not can_run if stored else submitted):
        return Verdict(kept, _in_words("the code may give other results", recorded, wanted))
    programs, change = dict(recorded.evidence.programs), None
    if can_run:
        unproven, change = _trace(wanted, programs, stored, submitted)
        units = [stored[point] for point in unproven if point in stored]
        change = change or _recompute(store, recorded, wanted, units, bool(edited))
    elif not stored:
        programs = {}
    return Verdict(_with(kept, programs), change and _in_words(change, recorded, wanted))


def alone(wanted: Manifest, cluster: Slurm | None) -> Manifest:
    """With its evidence, for a definition that has no rows yet."""
    programs: Programs = {}
    if cluster is None:
        _trace(wanted, programs, {}, submitted=False)
    return _with(wanted, programs)


def _with(manifest: Manifest, programs: Programs) -> Manifest:
    evidence = manifest.evidence.model_copy(update={"programs": programs})
    return manifest.model_copy(update={"evidence": evidence})


def _edited_files(recorded: Manifest, wanted: Manifest) -> list[str]:
    """A store of the first release knows only its files' whole texts."""
    old, new = recorded.evidence.code, wanted.evidence.code
    if not old:
        old, new = recorded.definition.source, wanted.definition.source
    return sorted({name for name, _ in old.items() ^ new.items()} - {BEHAVIOUR})


def _in_words(change: str, recorded: Manifest, wanted: Manifest) -> str:
    causes = [f"the source of {name} has changed" for name in _edited_files(recorded, wanted)]
    old, new = recorded.evidence.libraries, wanted.evidence.libraries
    causes += [f"{a} was {old[a]} and is now {b}" for a, b in new.items() if old.get(a, b) != b]
    return f"{change}: {'; '.join(causes) or 'a file that it reads may have changed'}"


def _stored_units(store: Store, recorded: Manifest, wanted: Manifest) -> dict[str, Unit]:
    """For each wanted point that has one, a unit with rows of the present definition."""
    points = {digest(unit.point) for unit in wanted.units()}
    found: dict[str, Unit] = {}
    for unit in recorded.units():
        point = digest(unit.point)
        if point not in points or point in found:
            continue
        if store.read(recorded, unit).definition == recorded.definition.fingerprint:
            found[point] = unit
    return found


def _machine() -> str:
    """All that can change a traced program, beside the user's code."""
    return digest([environment(), status().in_use, block_size.entries(1)])


def _trace(
    wanted: Manifest, programs: Programs, stored: dict[str, Unit], submitted: bool
) -> tuple[list[str], str | None]:
    """Compares each program with the recorded ones, and adds it to ``programs``. It returns the
    points that this does not vouch for, and any change."""
    firsts = [unit for unit in wanted.units() if unit.seeds[0] == 0]
    jobs, points = jobs_for(wanted, firsts), [digest(unit.point) for unit in firsts]
    earlier, here = dict(programs), dict(programs.get(_machine(), {}))
    unproven: list[str] = []
    for group in by_program(jobs):
        # One point stands for all that share its program: a recorded one, if there is any.
        chosen = max(group, key=lambda i: any(points[i] in each for each in earlier.values()))
        point, now = points[chosen], None
        if jobs[chosen].experiment.compiled:
            with suppress(Exception):  # its units will fail, and say why
                now = behaviour.traced(jobs[chosen].experiment, wanted.definition.x64)
        known = now is not None and any(a.get(point) == now.digest for a in earlier.values())
        matters = submitted or any(points[i] in stored for i in group)
        if now is not None and not known and point in here and matters:
            return [], "its compiled program is not the one that the store began with"
        if now is not None:
            here[point] = now.digest
        if now is None or not known or now.calls_python:
            unproven += [points[i] for i in group]
    programs |= {_machine(): here} if here else {}
    return unproven, None


def _recompute(
    store: Store, recorded: Manifest, wanted: Manifest, units: Sequence[Unit], edited: bool
) -> str | None:
    """One seed at each unit's grid point, in a random order, and then more seeds in turn."""
    shuffled = (units[place] for place in np.random.default_rng().permutation(len(units)))
    waiting = deque(_checks(store, recorded, wanted, unit, edited) for unit in shuffled)
    untried, end = len(waiting), time.monotonic() + SECONDS
    while waiting and ((edited and untried) or time.monotonic() < end):
        for change in islice(checks := waiting.popleft(), 1):
            if change:
                return change
            waiting.append(checks)
        if untried == 1:
            end = time.monotonic() + SECONDS
        untried = max(untried - 1, 0)
    return None


def _checks(
    store: Store, recorded: Manifest, wanted: Manifest, unit: Unit, edited: bool
) -> Iterator[str | None]:
    """Any change, after each seed. One seed is enough unless the code is plain Python, and either
    was edited or is not deterministic."""
    (job,), point = jobs_for(wanted, [unit]), str(unit).rpartition("seeds")[0]
    pairs: list[tuple[behaviour.Results, behaviour.Results]] = []
    varying: list[str] = []
    for seed, old, allowed in islice(_stored_seeds(store, recorded, unit, job), SEEDS):
        compute = partial(_computed, job, seed, wanted)
        try:
            pairs.append((old, new := compute()))
            moved = {a: old[a] for a in behaviour.moved_outputs(old, new, allowed)}
            doubtful = {name: each for name, each in moved.items() if name not in varying}
            repeats = chain([new], (each() for each in repeat(compute)))
            name = behaviour.changed_output(doubtful, partial(next, repeats), allowed)
        except Exception as error:
            yield f"at {point}seed {seed}, the code now fails with {reason(error)}"
            return
        if name:
            yield f"at {point}seed {seed}, the code no longer gives the stored {name}"
        varying += doubtful
        tested = [name for name in varying if not behaviour.TIMING.search(name)]
        for name in tested if len(pairs) >= FEWEST_TESTED else ():
            if behaviour.has_shifted(*([pair[side][name] for pair in pairs] for side in (0, 1))):
                yield f"at {point}{len(pairs)} seeds, {name} no longer has the stored mean"
        yield None
        if job.experiment.compiled or not (edited or tested):
            return


def _stored_seeds(
    store: Store, recorded: Manifest, first: Unit, job: Job
) -> Iterator[tuple[int, behaviour.Results, dict[str, float]]]:
    """Each seed at a unit's point, with its results and how far rounding may move them. A forced
    change leaves older rows at the start of a block, so a mixed store gives only the last ones."""
    share = COMPILED_SHARE if job.experiment.compiled else PLAIN_SHARE
    others = (each for each in recorded.units() if each.point == first.point and each != first)
    for unit in chain([first], others):
        found = store.read(recorded, unit)
        if (rows := found.rows) is None or found.definition != recorded.definition.fingerprint:
            continue
        allowed = {
            name: share * float(np.nan_to_num(np.linalg.norm(np.std(values, 0))))
            for name, values in rows.outputs.items()
            if np.isfinite(values).all()
        }
        places = range(len(rows.seeds))[::-1]
        for place in places[: 1 if len(recorded.fingerprints) > 1 else None]:
            results = {name: values[place] for name, values in rows.outputs.items()}
            yield int(rows.seeds[place]), results, allowed


def _computed(job: Job, seed: int, wanted: Manifest) -> behaviour.Results:
    one = job_for(job.experiment, np.array([seed]))
    ((_, found),) = outcomes([one], (), wanted.definition.precision, lambda _: None)
    if isinstance(found, Exception):
        raise found
    return {name: values[0] for name, values in found.outputs.items()}
