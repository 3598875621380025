"""Runs jobs in chunks on every local device, and averages each seed's replicates.

The (grid point, seed, replicate) triples of all the jobs lie end to end on one line. This module
cuts that line into the pieces that a compiled chunk takes, and gathers their sums by seed.
"""

import math
import os
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxeu.core.base import block_size
from jaxeu.core.base.numerics import full_precision
from jaxeu.driver.program import (
    Arrays,
    Layout,
    Pieces,
    Program,
    check_real,
    check_results,
    key_for,
    split_parameters,
)
from jaxeu.driver.width import Width, Work
from jaxeu.experiments.base import Experiment

MAX_THREADS = 8  # beyond this, Python cannot hand out chunks fast enough
PADDING = 1 / 16  # the share of an accelerator's lanes that whole tiles may leave idle

Advance = Callable[[int], None]  # hears how many replicates were just finished


class Job(NamedTuple):
    experiment: Experiment
    seeds: Sequence[int] | np.ndarray
    replicates: int

    @property
    def size(self) -> int:
        return len(self.seeds) * self.replicates


class Cut(NamedTuple):
    """The work of one call."""

    pieces: Pieces  # padded to the chunk's size with copies of the last
    rows: np.ndarray  # of the real pieces; a row is one seed of one job
    start: int  # on the line
    end: int


class Line:
    """Jobs that share a program, and differ only in the parameters named in ``axes``.

    ``seconds`` is how long one call should take at most.
    """

    def __init__(
        self,
        jobs: Sequence[Job],
        axes: Collection[str],
        x64: bool,
        seconds: float = math.inf,
        devices: Sequence[Any] = (),
    ) -> None:
        self.x64, self.devices = x64, tuple(devices or jax.local_devices())
        self.on_cpu = block_size.accelerator_memory() is None
        self.program = Program.of(jobs[0].experiment)
        self.shared, self.varying = split_parameters([job.experiment for job in jobs], axes, x64)
        self.seeds = np.concatenate([np.asarray(job.seeds, np.uint32) for job in jobs])
        self.replicates = np.array([job.replicates for job in jobs])
        self.first_rows = np.cumsum([0, *(len(job.seeds) for job in jobs)])
        self.starts = np.cumsum([0, *(job.size for job in jobs)])
        self.length = int(self.starts[-1])
        sizes = self.length, max(job.size for job in jobs)
        work = Work(*(-(-size // len(self.devices)) for size in sizes))
        name = self.program, x64, self.devices
        self.width = Width(self._compile_at, name, jobs[0].experiment, work, seconds)
        # XLA spreads small operations poorly over cores, so each core takes chunks of its own.
        # One more thread covers the time that the others spend in Python.
        self.threads = min(MAX_THREADS, cores() // len(self.devices) + 1) if self.on_cpu else 2

    def layout(self, lanes: int) -> Layout:
        """A CPU loops over replicates, so that no count of them compiles anew. An accelerator
        would wait for the host at each turn of such a loop, and takes them side by side."""
        if not self.program.averaged:
            return Layout(lanes)
        if self.on_cpu:
            return Layout(lanes, None)
        tile, seeds = lanes & -lanes, np.diff(self.first_rows)
        while seeds @ (-self.replicates % tile) > PADDING * self.length:
            tile //= 2
        return Layout(lanes // tile, tile)

    def _compile_at(self, lanes: int) -> jax.stages.Compiled:
        layout = self.layout(lanes)
        return self.program.compile(layout, self.devices, self.shared, self.varying, self.x64)

    def _piece_length(self, layout: Layout, job: int) -> int:
        if layout.tile:
            return layout.tile
        # Long enough to spread Python's cost, but short beside the job and beside the whole line.
        # Wide chunks have light lanes, which can take more turns.
        short = min(self.starts[job + 1] - self.starts[job], self.length // (2 * self.threads))
        turns = min(short // (layout.pieces * len(self.devices)), max(16, layout.pieces // 4))
        parts = -(-self.replicates[job] // max(1, turns))
        return int(-(-self.replicates[job] // parts))

    def cuts(self, start: int) -> Iterator[Cut]:
        """From ``start`` to the end of the line, or until the width changes."""
        lanes = self.width.lanes
        layout = self.layout(lanes)
        count = layout.pieces * len(self.devices)
        while start < self.length and lanes == self.width.lanes:
            job = int(np.searchsorted(self.starts, start, "right")) - 1
            row, done = divmod(start - self.starts[job], self.replicates[job])
            row += self.first_rows[job]
            length = self._piece_length(layout, job)
            rows = np.arange(row, min(row + count, self.first_rows[-1]))
            jobs = np.searchsorted(self.first_rows, rows, "right") - 1
            left = self.replicates[jobs]
            left[0] -= done
            ends = np.cumsum(-(-left // length))  # each row's last piece, plus one
            real = min(count, ends[-1])
            piece = np.minimum(np.arange(count), real - 1)
            own = np.searchsorted(ends, piece, "right")
            rest = left[own] - (piece - np.r_[0, ends][own]) * length
            first, counts = self.replicates[jobs[own]] - rest, np.minimum(rest, length)
            pieces = Pieces(
                {name: values[jobs[own]] for name, values in self.varying.items()},
                self.seeds[rows[own]],
                first.astype(np.uint32),
                counts.astype(np.uint32),
            )
            end = start + int(counts[:real].sum())
            yield Cut(pieces, rows[own[:real]], start, end)
            start = end

    def call(self, chunk: jax.stages.Compiled, cut: Cut) -> tuple[Cut, Arrays, float]:
        """The cut with one entry a row, each row's sums, and the seconds that they took."""
        began = time.perf_counter()
        with jax.enable_x64(self.x64):
            results = jax.block_until_ready(chunk(self.shared, cut.pieces))
        real = len(cut.rows)
        if self.program.averaged:
            firsts = np.flatnonzero(np.diff(cut.rows, prepend=-1))
            with np.errstate(invalid="ignore", over="ignore"):
                sums = {k: np.add.reduceat(v.on_host()[:real], firsts) for k, v in results.items()}
            cut = cut._replace(rows=cut.rows[firsts])
        else:
            sums = {name: np.asarray(values)[:real] for name, values in results.items()}
        return cut, sums, time.perf_counter() - began

    def sums(self) -> Iterator[tuple[Cut, Arrays]]:
        """Along the whole line. A call that runs out of memory is made again, half as wide."""
        position = 0
        while position < self.length:
            call, lanes = partial(self.call, self.width.compiled()), self.width.lanes
            try:
                for cut, sums, seconds in in_order(call, self.cuts(position), self.threads):
                    position = cut.end
                    if lanes == self.width.lanes:
                        calls_left = (self.length - cut.end) / (cut.end - cut.start)
                        self.width.adapt(seconds, calls_left)
                    yield cut, sums
            except Exception as error:
                self.width.lanes = lanes
                self.width.halve_after(error)

    def averages(self, advance: Advance) -> Iterator[Arrays]:
        current = 0
        totals: Arrays = {}
        for cut, sums in self.sums():
            advance(cut.end - cut.start)
            while self.starts[current] < cut.end:
                low, high = self.first_rows[current : current + 2]
                own = slice(*np.searchsorted(cut.rows, [low, high]))
                totals = totals or {
                    name: np.zeros((high - low, *a.shape[1:]), a.dtype) for name, a in sums.items()
                }
                for name, values in sums.items():
                    totals[name][cut.rows[own] - low] += values[own]
                if self.starts[current + 1] > cut.end:
                    break
                if self.program.averaged:
                    totals = {name: a / self.replicates[current] for name, a in totals.items()}
                yield totals
                current, totals = current + 1, {}


def averages(
    jobs: Sequence[Job], axes: Collection[str], x64: bool, advance: Advance, seconds: float
) -> Iterator[Arrays]:
    """For each job in turn, ``simulate``'s results averaged over replicates: ``[seeds, ...]``."""
    if jobs[0].experiment.compiled:
        return Line(jobs, axes, x64, seconds).averages(advance)
    return (_in_plain_python(job, x64, advance) for job in jobs)


def _in_plain_python(job: Job, x64: bool, advance: Advance) -> Arrays:
    """The types of Python's results may vary from call to call, so all become floats."""
    totals: Arrays = {}
    for row, seed in enumerate(np.asarray(job.seeds, np.uint32)):
        for replicate in range(job.replicates):
            with jax.enable_x64(x64), full_precision():
                key = jax.jit(key_for)(seed, np.uint32(replicate))
                results = check_results(job.experiment.simulate(key))
            arrays = {name: check_real(name, np.asarray(a)) for name, a in results.items()}
            now = {name: a.shape for name, a in arrays.items()}
            totals = totals or {name: np.zeros((len(job.seeds), *s)) for name, s in now.items()}
            if (first := {name: a.shape[1:] for name, a in totals.items()}) != now:
                raise ValueError(f"simulate gave shapes {first} and then {now}; keep them fixed")
            for name, values in arrays.items():
                totals[name][row] += values.astype(np.float64)
            advance(1)
    return {name: total / job.replicates for name, total in totals.items()}


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_order(function: Callable[[Any], Any], tasks: Iterable[Any], threads: int) -> Iterator[Any]:
    """``map`` on a pool of threads, with a bounded number of tasks under way."""
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[Any]] = deque()
    try:
        for task in tasks:
            pending.append(pool.submit(function, task))
            if len(pending) >= 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
