"""What some units will cost, from short trials on this machine."""

import statistics
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np

from jaxeu.driver.chunks import Job, Line, averages, in_order
from jaxeu.driver.compute import by_program, environment, rows_of
from jaxeu.driver.program import Arrays
from jaxeu.driver.storage.manifest import Manifest, Unit
from jaxeu.driver.storage.store import Store, reason
from jaxeu.driver.sweep import jobs_for

PROGRAMS = 4  # at most this many are tried, and the rest taken to cost their mean
TRIAL_SECONDS = 0.5
TRIAL_FILES = 20


class Cost(NamedTuple):
    seconds: float
    bytes: float


class _Rates(NamedTuple):
    compiling: float  # seconds
    replicate: float
    unit: float
    file: float  # bytes
    row: float


def estimate(manifest: Manifest, units: Sequence[Unit], chunk_seconds: float) -> Cost:
    jobs = jobs_for(manifest, units)
    groups = by_program(jobs)
    tried = {}
    for group in groups[:: -(-len(groups) // PROGRAMS)]:
        unit, own = units[group[0]], [jobs[i] for i in group]
        try:
            tried[group[0]] = _trial(manifest, unit, own, chunk_seconds)
        except Exception as error:
            raise ValueError(f"a trial of {unit} raised {reason(error)}") from None
    typical = _Rates(*map(statistics.mean, zip(*tried.values(), strict=True)))
    seconds = size = 0.0
    for group in groups:
        rates = tried.get(group[0], typical)
        seconds += rates.compiling + sum(rates.unit + rates.replicate * jobs[i].size for i in group)
        size += sum(rates.file + rates.row * len(jobs[i].seeds) for i in group)
    return Cost(seconds, size)


def _trial(manifest: Manifest, unit: Unit, jobs: list[Job], chunk_seconds: float) -> _Rates:
    x64 = manifest.definition.x64
    if jobs[0].experiment.compiled:
        line = Line(jobs, manifest.parameter_axes, x64, chunk_seconds)
        compiling, replicate, row = time_calls(line)
    else:
        compiling, replicate, row = _plain(jobs[0], x64)
    return _Rates(compiling, replicate, *_storing(manifest, unit, jobs[0], row))


def time_calls(line: Line) -> tuple[float, float, Arrays]:
    """Seconds to compile; seconds a replicate, at the width that the line will reach; a row."""
    compiling, lanes, cuts = 0.0, 0, []
    while lanes != line.width.lanes:
        start = time.perf_counter()
        call, lanes = partial(line.call, line.width.compiled()), line.width.lanes
        compiling += time.perf_counter() - start
        cuts = list(islice(line.cuts(0), line.threads))
        try:
            _, sums, seconds = call(cuts[0])
            if seconds < TRIAL_SECONDS:  # the first call also loads the program
                seconds = call(cuts[0])[2]
            line.width.adapt(seconds, line.length / cuts[0].end - 1)
        except Exception as error:
            line.width.halve_after(error)
    calls = len(cuts)
    if calls == line.threads:
        calls *= max(1, min(round(TRIAL_SECONDS / seconds), line.length // cuts[-1].end))
    start = time.perf_counter()
    done = sum(
        cut.end - cut.start for cut, *_ in in_order(call, islice(cycle(cuts), calls), line.threads)
    )
    summed = min(cuts[0].end, line.replicates[0])
    row = {name: a[:1] / summed if line.program.averaged else a[:1] for name, a in sums.items()}
    return compiling, (time.perf_counter() - start) / done, row


def _plain(job: Job, x64: bool) -> tuple[float, float, Arrays]:
    times: list[float] = []
    while len(times) < 2 or (sum(times[1:]) < TRIAL_SECONDS and len(times) < 100):
        start = time.perf_counter()
        (row,) = averages([Job(job.experiment, [len(times)], 1)], (), x64, lambda _: None, 0)
        times.append(time.perf_counter() - start)
    warm = statistics.mean(times[1:])
    return max(0, times[0] - warm), warm, row


def _storing(manifest: Manifest, unit: Unit, job: Job, row: Arrays) -> tuple[float, float, float]:
    """Seconds to check and write a unit, in a temporary store; a file's bytes; and a row's."""
    means = {name: np.repeat(values, len(job.seeds), 0) for name, values in row.items()}
    precision = manifest.definition.precision
    times: list[float] = []
    with tempfile.TemporaryDirectory() as folder:
        store = Store(folder)
        while len(times) < 2 or (sum(times[1:]) < TRIAL_SECONDS and len(times) < TRIAL_FILES):
            start = time.perf_counter()
            store.write(manifest, unit, rows := rows_of(job, means, precision), environment())
            times.append(time.perf_counter() - start)
            store.file(unit).unlink()
        store.write(manifest, unit, first := rows.first(1), environment())
        per_row = sum(values.nbytes for values in (first.seeds, *first.outputs.values()))
        return statistics.mean(times[1:]), store.file(unit).stat().st_size, per_row
