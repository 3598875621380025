"""Runs (grid point, seed, replicate) triples in fixed-size chunks, on every local device."""

import os
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import AxisType, PartitionSpec

from jaxeu.core import budget
from jaxeu.experiments.base import Experiment
from jaxeu.experiments.parameters import parameters_of

CHUNK = 1 / 4  # numbers for each byte of a core's cache
MAX_THREADS = 8  # beyond this, Python cannot hand out chunks fast enough

Arrays = dict[str, np.ndarray]
Advance = Callable[[int], None]  # hears how many replicates were just finished


class Job(NamedTuple):
    experiment: Experiment
    seeds: Sequence[int] | np.ndarray
    replicates: int

    @property
    def size(self) -> int:
        return len(self.seeds) * self.replicates


class Kernel(NamedTuple):
    """``call(jobs, seeds, replicates)`` simulates ``width`` lanes, from three indices each."""

    call: Callable[[np.ndarray, np.ndarray, np.ndarray], Any]
    width: int
    threads: int


def key_for(seed: Any, replicate: Any) -> jax.Array:
    """Draws depend on these two numbers alone: not on parameters, chunks or devices."""
    return jax.random.fold_in(jax.random.fold_in(jax.random.key(0), seed), replicate)


def traced_parameters(experiment: Experiment) -> Arrays:
    def numeric(value: Any) -> bool:
        entries = value if isinstance(value, list | tuple) else [value]
        return all(type(entry) in (int, float) for entry in entries)

    return {
        name: np.asarray(value)
        for name, value in parameters_of(experiment).items()
        if experiment.compiled and name not in experiment.static and numeric(value)
    }


@dataclass(frozen=True)
class Program:
    """Equal for experiments that one compilation serves."""

    kind: type[Experiment]
    signature: str
    static: dict[str, Any] = field(compare=False)

    @classmethod
    def of(cls, experiment: Experiment) -> "Program":
        shapes = {name: (a.shape, a.dtype) for name, a in traced_parameters(experiment).items()}
        static = {name: v for name, v in parameters_of(experiment).items() if name not in shapes}
        return cls(type(experiment), repr((static, shapes)), static)


def averages(
    jobs: Sequence[Job], axes: Collection[str], x64: bool, advance: Advance
) -> Iterator[Arrays]:
    """For each job in turn, the results of ``simulate`` averaged over replicates: ``[seeds, ...]``.

    The jobs share a program, and differ only in the parameters named in ``axes``. They are laid
    end to end, so one chunk may hold several.
    """
    lanes = np.cumsum([0, *(job.size for job in jobs)])
    rows = np.cumsum([0, *(len(job.seeds) for job in jobs)])
    seeds = np.concatenate([np.asarray(job.seeds, np.uint32) for job in jobs])
    replicates, total = np.array([job.replicates for job in jobs]), int(lanes[-1])
    call, width, threads = kernel(jobs, axes, x64)
    # Compiled results that are never averaged keep their type. Python's may vary from call to call.
    experiment = jobs[0].experiment
    averaged = type(experiment).replicates is not Experiment.replicates or not experiment.compiled
    # A task is several chunks, to spread Python's cost, but short beside a seed and beside the run.
    span = width * max(1, min(16, replicates.min() // width, total // (32 * width)))

    def compute(first: int) -> tuple[int, np.ndarray, Arrays]:
        real = min(span, total - first)
        lane = np.minimum(first + np.arange(real + -real % width), total - 1)
        job = np.searchsorted(lanes, lane, "right") - 1
        row, replicate = np.divmod(lane - lanes[job], replicates[job])
        row += rows[job]
        indices = (a.reshape(-1, width) for a in (job, seeds[row], replicate.astype(np.uint32)))
        with jax.enable_x64(x64):
            results = [jax.block_until_ready(each) for each in map(call, *indices)]
        if not isinstance(results[0], dict):
            raise ValueError("simulate must return a dict, from each output's name to its value")
        starts = np.flatnonzero(np.diff(row[:real], prepend=-1))
        sums = {name: np.concatenate([r[name] for r in results])[:real] for name in results[0]}
        for name in (name for name, values in sums.items() if values.dtype.kind not in "fiubV"):
            raise ValueError(f"the result {name!r} must hold real numbers")
        if averaged:
            sums = {name: np.add.reduceat(a, starts, dtype=np.float64) for name, a in sums.items()}
        return first + real, row[starts], sums

    current, done = 0, 0
    totals: Arrays = {}
    for end, row, sums in in_order(compute, range(0, total, span), threads):
        advance(end - done)
        done = end
        while current < len(jobs) and lanes[current] < end:
            low, high = rows[current : current + 2]
            own = slice(*np.searchsorted(row, [low, high]))
            totals = totals or {
                name: np.zeros((high - low, *a.shape[1:]), a.dtype) for name, a in sums.items()
            }
            first, now = ({name: a.shape[1:] for name, a in d.items()} for d in (totals, sums))
            if first != now:
                raise ValueError(f"simulate gave shapes {first} and then {now}; keep them fixed")
            for name, values in sums.items():
                totals[name][row[own] - low] += values[own]
            if lanes[current + 1] > end:
                break
            yield {name: a / replicates[current] if averaged else a for name, a in totals.items()}
            current, totals = current + 1, {}


def kernel(jobs: Sequence[Job], axes: Collection[str], x64: bool) -> Kernel:
    experiment = jobs[0].experiment
    if not experiment.compiled:

        def plainly(job: np.ndarray, seed: np.ndarray, replicate: np.ndarray) -> Any:
            results = jobs[job[0]].experiment.simulate(jax.jit(key_for)(seed[0], replicate[0]))
            if not isinstance(results, dict):
                return results
            return {name: np.asarray(value)[None] for name, value in results.items()}

        return Kernel(plainly, 1, 0)

    devices = tuple(jax.local_devices())
    on_cpu = devices[0].platform == "cpu"
    fitting = max(1, budget.entries(CHUNK) // experiment.footprint())
    # A CPU's chunk is small, so it stays one size and no new count of seeds recompiles.
    each = -(-sum(job.size for job in jobs) // len(devices))
    width = min(fitting, 1024 if on_cpu else 1 << (each - 1).bit_length()) * len(devices)

    shared = traced_parameters(experiment)
    varying = {
        name: np.array([getattr(job.experiment, name) for job in jobs])
        for name in axes
        if shared.pop(name, None) is not None
    }

    for name, values in (shared | varying).items():
        if values.dtype.kind != "f" and abs(values).max() >= 2 ** (63 if x64 else 31):
            raise ValueError(f"{name} is too large an integer for this precision; make it static")

    def arguments(job: np.ndarray, seed: np.ndarray, replicate: np.ndarray) -> tuple[Any, ...]:
        return shared, {name: values[job] for name, values in varying.items()}, seed, replicate

    with jax.enable_x64(x64):
        blank = arguments(*np.zeros((3, width), np.uint32))
        compiled = _chunk(Program.of(experiment), devices).lower(*blank).compile()
    # XLA spreads small operations poorly over cores, so each core takes chunks of its own.
    # One more thread covers the time that the others spend in Python.
    threads = min(MAX_THREADS, cores() // len(devices) + 1) if on_cpu else 2
    return Kernel(lambda *indices: compiled(*arguments(*indices)), width, threads)


@lru_cache(maxsize=32)
def _chunk(program: Program, devices: tuple[Any, ...]) -> jax.stages.Wrapped:
    def lane(shared: Arrays, own: Arrays, seed: jax.Array, replicate: jax.Array) -> Any:
        # Built afresh, so that nothing derived from one grid point's values outlives it.
        experiment = program.kind.model_construct(None, **program.static | shared | own)
        return experiment.simulate(key_for(seed, replicate))

    mesh = jax.make_mesh((len(devices),), ("lanes",), (AxisType.Auto,), devices=devices)
    whole, split = PartitionSpec(), PartitionSpec("lanes")
    sharded = jax.shard_map(
        jax.vmap(lane, (None, 0, 0, 0)),
        mesh=mesh,
        in_specs=(whole, split, split, split),
        out_specs=split,
        check_vma=False,
    )
    # XLA stops at 256-bit vectors by default, which wastes a fifth of the time on wider CPUs.
    options = {"xla_cpu_prefer_vector_width": 512} if devices[0].platform == "cpu" else None
    return jax.jit(sharded, compiler_options=options)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_order(function: Callable[[int], Any], tasks: range, threads: int) -> Iterator[Any]:
    """``map`` on a pool of threads, with a bounded number of tasks under way."""
    if not threads:
        yield from map(function, tasks)
        return
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[Any]] = deque()
    try:
        for task in tasks:
            pending.append(pool.submit(function, task))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
