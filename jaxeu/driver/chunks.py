"""Runs an experiment's (seed, replicate) pairs in fixed-size chunks, on every local device."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, PartitionSpec

from jaxeu.experiments.base import Experiment

# The numbers that one device works on at once: about a core's cache, or a slice of a card's memory.
CPU_BUDGET = 2**18
ACCELERATOR_BUDGET = 2**26
MAX_THREADS = 8  # beyond this, Python cannot hand out chunks fast enough


def key_for(seed: Any, replicate: Any) -> jax.Array:
    """Draws depend on these two numbers alone: not on parameters, chunks or devices."""
    return jax.random.fold_in(jax.random.fold_in(jax.random.key(0), seed), replicate)


def mean_over_replicates(
    experiment: Experiment, seeds: np.ndarray, x64: bool, advance: Callable[[int], None]
) -> dict[str, np.ndarray]:
    """Each result of ``simulate``, averaged in float64 over replicates: ``[seeds, ...]``.

    ``advance`` is told how many replicates each chunk finished.
    """
    replicates = experiment.replicates()
    total = len(seeds) * replicates
    devices = tuple(jax.local_devices())
    on_cpu = devices[0].platform == "cpu"
    fitting = max(1, (CPU_BUDGET if on_cpu else ACCELERATOR_BUDGET) // experiment.footprint())
    # A CPU's chunk is small, so it stays one size and no new count of seeds recompiles.
    needed = 1024 if on_cpu else 1 << (-(-total // len(devices)) - 1).bit_length()
    width = min(fitting, needed) * len(devices)

    names = type(experiment).model_fields.keys() - experiment.static
    traced = {name: np.asarray(getattr(experiment, name)) for name in names}
    static = experiment.model_copy(update=dict.fromkeys(names))
    with jax.enable_x64(x64):
        lanes = jax.ShapeDtypeStruct((width,), np.uint32)
        compiled = _chunk(static, devices).lower(traced, lanes, lanes).compile()

    def compute(first: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        rows, replicate = np.divmod(np.minimum(first + np.arange(width), total - 1), replicates)
        with jax.enable_x64(x64):
            results = compiled(traced, seeds[rows], replicate.astype(np.uint32))
        real = min(width, total - first)
        return rows[:real], {name: np.asarray(value)[:real] for name, value in results.items()}

    # XLA spreads small operations poorly over cores, so each core takes chunks of its own.
    # One more thread covers the time that the others spend in Python.
    threads = min(MAX_THREADS, _cores() // len(devices) + 1) if on_cpu else 2
    sums: dict[str, np.ndarray] = {}
    for rows, results in _in_order(compute, range(0, total, width), threads):
        starts = np.flatnonzero(np.diff(rows, prepend=-1))
        for name, values in results.items():
            if name not in sums:
                sums[name] = np.zeros((len(seeds), *values.shape[1:]))
            sums[name][rows[starts]] += np.add.reduceat(values, starts, dtype=np.float64)
        advance(len(rows))
    return {name: values / replicates for name, values in sums.items()}


@lru_cache(maxsize=32)
def _chunk(static: Experiment, devices: tuple[Any, ...]) -> jax.stages.Wrapped:
    def chunk(traced: dict[str, jax.Array], seeds: jax.Array, replicates: jax.Array) -> Any:
        experiment = static.model_copy(update=traced)
        return jax.vmap(experiment.simulate)(jax.vmap(key_for)(seeds, jnp.asarray(replicates)))

    mesh = jax.make_mesh((len(devices),), ("lanes",), (AxisType.Auto,), devices=devices)
    whole, split = PartitionSpec(), PartitionSpec("lanes")
    sharded = jax.shard_map(
        chunk, mesh=mesh, in_specs=(whole, split, split), out_specs=split, check_vma=False
    )
    # XLA stops at 256-bit vectors by default, which wastes a fifth of the time on wider CPUs.
    options = {"xla_cpu_prefer_vector_width": 512} if devices[0].platform == "cpu" else None
    return jax.jit(sharded, compiler_options=options)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _in_order(function: Callable[[int], Any], jobs: range, threads: int) -> Iterator[Any]:
    """``map`` on a pool of threads, with a bounded number of jobs under way."""
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[Any]] = deque()
    try:
        for job in jobs:
            pending.append(pool.submit(function, job))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
