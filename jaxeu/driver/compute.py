"""Jobs → checked rows, with as few compilations as their parameters allow."""

import math
import platform
from collections import deque
from collections.abc import Collection, Generator, Sequence
from concurrent.futures import as_completed
from functools import cache
from importlib.metadata import version
from typing import Literal

import jax
import numpy as np
from joblib.externals.loky import ProcessPoolExecutor

from jaxeu.driver.chunks import Advance, Job, averages, cores
from jaxeu.driver.program import Arrays, Program, key_for
from jaxeu.driver.storage.rows import Rows
from jaxeu.experiments.base import Experiment

Precision = Literal["float32", "float64"]
THREAD_VARIABLES = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"


def resolve_precision(precision: str | None) -> Precision:
    on_tpu = jax.default_backend() == "tpu"
    if precision == "float32" or (precision is None and on_tpu):
        return "float32"
    if precision not in ("float64", None):
        raise ValueError(f'precision must be "float32" or "float64", but is {precision!r}')
    if on_tpu:
        raise ValueError('a TPU has no float64; use precision="float32"')
    return "float64"


@cache
def environment() -> dict[str, str]:
    """What, beside the experiment, could change a result's last digits."""
    packages = {name: version(name) for name in ("jaxeu", "jax", "jaxlib", "numpy", "flax")}
    device = jax.local_devices()[0].device_kind
    return {"device": device, "python": platform.python_version(), **packages}


def job_for(experiment: Experiment, seeds: Sequence[int] | np.ndarray) -> Job:
    replicates = experiment.replicates()
    if not isinstance(replicates, int) or not 1 <= replicates < 2**32:
        raise ValueError(f"replicates() must give a count from 1 to 2**32, but gave {replicates!r}")
    return Job(experiment, seeds, replicates)


def by_program(jobs: Sequence[Job]) -> list[list[int]]:
    """The jobs' positions, grouped by the compilation that serves them."""
    groups: dict[object, list[int]] = {}
    experiments = {id(job.experiment): job.experiment for job in jobs}  # units share them
    programs = {identity: Program.of(each) for identity, each in experiments.items()}
    for position, job in enumerate(jobs):
        groups.setdefault(programs[id(job.experiment)], []).append(position)
    return list(groups.values())


def outcomes(
    jobs: Sequence[Job],
    axes: Collection[str],
    precision: Precision,
    advance: Advance,
    chunk_seconds: float = math.inf,
) -> Generator[tuple[int, Rows | Exception]]:
    """Each job's position, with its rows or with what it raised. No failure stops the rest.

    A caller that stores the rows as they come gives ``chunk_seconds``, so that they come often.
    """
    x64 = precision == "float64"
    for group in by_program(jobs):
        waiting, alone = deque(group), False
        while waiting:
            together = jobs[waiting[0]].experiment.compiled and not alone
            batch = [jobs[i] for i in (waiting if together else [waiting[0]])]
            try:
                each = averages(batch, axes, x64, advance, chunk_seconds)
                for job, means in zip(batch, each, strict=True):
                    try:
                        outcome: Rows | Exception = rows_of(job, means, precision)
                    except Exception as error:
                        outcome = error
                    yield waiting.popleft(), outcome
                alone = False
            except Exception as error:
                # A chunk holds several jobs, so only one that fails alone is to blame.
                alone = True
                if len(batch) == 1:
                    yield waiting.popleft(), _with_hint(error)
            except SystemExit as request:
                if request.code:
                    raise
                yield waiting.popleft(), RuntimeError("the experiment called sys.exit")


def outcomes_in_processes(
    jobs: Sequence[Job], precision: Precision, advance: Advance, processes: int
) -> Generator[tuple[int, Rows | Exception]]:
    """``outcomes``, for jobs in plain Python, side by side and in any order.

    The processes are new, so they hold no code that the user has edited since an earlier call.
    """
    threads = str(max(1, cores() // processes))
    variables = dict.fromkeys(THREAD_VARIABLES, threads)
    variables["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or the first would take the whole card
    pool = ProcessPoolExecutor(processes, env=variables)
    try:
        futures = {pool.submit(_outcome, job, precision): i for i, job in enumerate(jobs)}
        for future in as_completed(futures):
            advance(jobs[futures[future]].size)
            error = future.exception()
            yield futures[future], error if isinstance(error, Exception) else future.result()
    finally:
        pool.shutdown(kill_workers=True)


def _outcome(job: Job, precision: Precision) -> Rows | Exception:
    ((_, outcome),) = outcomes([job], (), precision, lambda _: None)
    return outcome


def _with_hint(error: Exception) -> Exception:
    if isinstance(error, TypeError | IndexError) and "trace" in str(error).lower():
        error.add_note(
            "A parameter that sets a shape or a branch must be named in static. "
            "Code that is not JAX needs compiled = False."
        )
    return error


def rows_of(job: Job, means: Arrays, precision: Precision) -> Rows:
    experiment = job.experiment
    with jax.enable_x64(precision == "float64"):
        given = {name: np.array(value) for name, value in experiment.summarise(means).items()}
        if given.keys() != experiment.outputs.keys():
            raise ValueError(
                f"the results are {sorted(given)}, but outputs declares "
                f"{sorted(experiment.outputs)}; make them agree"
            )
        labels = {name: np.asarray(each) for name, each in experiment.coordinates().items()}
        for name in labels.keys() - set().union(*experiment.outputs.values()):
            raise ValueError(f"coordinates() labels {name!r}, but no output has that dimension")
        coordinates, outputs = {}, {}
        for name, dimensions in experiment.outputs.items():
            values = given[name]
            for dimension, size in zip(dimensions, values.shape[1:], strict=False):
                coordinates[dimension] = labels.setdefault(dimension, np.arange(size))
            _check_output(name, values, len(job.seeds), {d: labels.get(d) for d in dimensions})
            outputs[name] = values.astype(precision) if values.dtype.kind == "f" else values
        rows = Rows(np.asarray(job.seeds, np.int64), coordinates, outputs)
        if experiment.compiled and rows.spoiled().all():
            # Compiled code can refuse its input only with NaN. Run uncompiled, it says why.
            try:
                experiment.simulate(key_for(job.seeds[0], 0))
            except (ArithmeticError, AttributeError, TypeError):
                return rows  # it counts on its parameters being arrays
    return rows


def _check_output(
    name: str, values: np.ndarray, seeds: int, labels: dict[str, np.ndarray | None]
) -> None:
    if values.dtype.kind not in "fiub" or not values.size:
        raise ValueError(f"the output {name!r} must hold one or more real numbers")
    sizes = {dimension: None if a is None else len(a) for dimension, a in labels.items()}
    if values.shape != (seeds, *sizes.values()):
        raise ValueError(
            f"the output {name!r} has shape {values.shape[1:]}, but its dimensions and their "
            f"sizes are {sizes}; make simulate, outputs and coordinates agree"
        )
    for dimension, each in labels.items():
        if each is None or each.shape != np.unique(each).shape:
            raise ValueError(f"the coordinates of {dimension!r} must be distinct numbers or texts")
