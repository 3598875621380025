"""``run``: an experiment for many seeds, returned as a labelled dataset."""

import warnings
from collections.abc import Sequence, Sized
from typing import Any

import numpy as np
import xarray as xr

from jaxeu.core.base.progress import steps
from jaxeu.driver.compute import Precision, environment, job_for, outcomes, resolve_precision
from jaxeu.driver.dataset import assemble, attributes
from jaxeu.driver.storage.manifest import MAX_SEEDS
from jaxeu.experiments.base import Experiment
from jaxeu.experiments.parameters import as_json, validated
from jaxeu.experiments.registry import find


def run(
    name: str | type[Experiment],
    /,
    seeds: int | Sequence[int] = 10,
    precision: Precision | None = None,
    **parameters: Any,
) -> xr.Dataset:
    """Run an experiment for many random seeds, and return the results in memory.

    The work is vectorised and spread over every local device. A ``RuntimeWarning`` says if any seed
    gave NaN or infinity. To cover a grid of parameters, or to save results as they come, use the
    command ``jaxeu sweep``.

    Args:
        name: a built-in experiment's name, such as ``"strict_increase"``; or your own
            ``Experiment``, as its class or as ``"module:Class"``.
        seeds: a count, for the seeds 0, 1, …; or a list of distinct seeds. A seed's result does not
            depend on which others are run with it.
        precision: ``"float64"`` or ``"float32"``. The default is float64, or float32 on a TPU.
            Networks train in float32 either way.
        **parameters: the experiment's parameters. For the paper's experiments, the defaults are the
            published values.

    Returns:
        An ``xarray.Dataset`` with one variable for each output, whose first dimension is ``seed``.
        Its attributes record the parameters, the precision and the package versions.

    Raises:
        ValueError: if the experiment or a parameter is unknown, or a value is not allowed.

    Example::

        results = eu.run("exchange_rates", seeds=1, overlap=1, sizes=[0, 1])
        results.epistemic.values  # [[0.3681, 0.1463]]
    """
    experiment = validated(find(name), parameters)
    job, precision = job_for(experiment, _seed_numbers(seeds)), resolve_precision(precision)
    title = name if isinstance(name, str) else name.__name__
    ((_, rows),) = outcomes([job], (), precision, steps(title, job.size))
    if isinstance(rows, Exception):
        raise rows
    if spoiled := rows.spoiled().sum():
        message = f"{title} gave NaN or infinity for {spoiled} of {len(rows.seeds)} seeds"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    settings = as_json(experiment)
    notes = attributes(title, experiment.revision, precision, settings, [environment()])
    return assemble([((), 0, rows)], experiment.outputs, {}, rows.seeds, notes)


def _seed_numbers(seeds: Any) -> np.ndarray:
    given = seeds
    if isinstance(seeds, int | np.integer) and not isinstance(seeds, bool):
        given = range(seeds)
    if isinstance(given, range):
        given = given[: MAX_SEEDS + 1]  # or its length could overflow
    if isinstance(given, Sized) and np.iterable(given) and 1 <= len(given) <= MAX_SEEDS:
        numbers = np.asarray(given)
        whole = numbers.ndim == 1 and numbers.dtype.kind in "iu"
        in_range = whole and 0 <= numbers.min() <= numbers.max() < 2**32
        if in_range and len(np.unique(numbers)) == len(numbers):
            return numbers.astype(np.uint32)
    raise ValueError(
        f"seeds must be a count from 1 to {MAX_SEEDS:,}, or a list of that many different "
        f"integers in [0, 2**32), but is {seeds!r:.60}"
    )
