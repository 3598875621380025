"""What some units will cost, from short trials on this machine."""

import statistics
import time
from collections.abc import Sequence
from typing import NamedTuple

from jaxeu.driver.chunks import Job
from jaxeu.driver.compute import by_program, environment, outcomes
from jaxeu.driver.manifest import Manifest, Unit, label
from jaxeu.driver.rows import Rows, encode
from jaxeu.driver.sweep import jobs_for

PROGRAMS = 4  # at most this many are tried, and the rest taken to cost their mean
TRIAL_SECONDS = 0.5


class Cost(NamedTuple):
    seconds: float
    bytes: float


class _Rates(NamedTuple):
    compiling: float
    replicate: float
    file: float
    row: float


def estimate(manifest: Manifest, units: Sequence[Unit]) -> Cost:
    jobs = jobs_for(manifest, units)
    groups = by_program(jobs)
    stride = -(-len(groups) // PROGRAMS)
    tried = {
        group[0]: _trial(
            manifest, units[group[0]], jobs[group[0]], sum(jobs[i].size for i in group)
        )
        for group in groups[::stride]
    }
    typical = _Rates(*map(statistics.mean, zip(*tried.values(), strict=True)))
    seconds = size = 0.0
    for group in groups:
        rates = tried.get(group[0], typical)
        seconds += rates.compiling + rates.replicate * sum(jobs[i].size for i in group)
        size += sum(rates.file + rates.row * len(jobs[i].seeds) for i in group)
    return Cost(seconds, size)


def _trial(manifest: Manifest, unit: Unit, job: Job, most: int) -> _Rates:
    def timed(size: int) -> tuple[float, Rows]:
        replicates = min(size, job.replicates)
        small = Job(job.experiment, range(size // replicates), replicates)
        start = time.perf_counter()
        ((_, rows),) = outcomes(
            [small], manifest.grid, manifest.definition.precision, lambda _: None
        )
        if isinstance(rows, Exception):
            raise ValueError(f"a trial of {unit} raised {type(rows).__name__}: {rows}")
        return time.perf_counter() - start, rows

    first, row = timed(1)
    size = min(8 if job.experiment.compiled else 1, most)
    while (seconds := timed(size)[0]) < TRIAL_SECONDS and 4 * size <= most:
        size *= 4
    size -= size % min(size, job.replicates)
    labels = {axis: label(value) for axis, value in unit.point.items()}
    overhead = len(encode(row, labels, environment()))
    per_row = sum(values.nbytes for values in (row.seeds, *row.outputs.values()))
    return _Rates(max(0, first - seconds / size), seconds / size, overhead, per_row)
