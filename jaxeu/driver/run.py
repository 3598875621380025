"""An experiment × seeds → a labelled dataset."""

import warnings
from collections.abc import Callable, Sequence, Sized
from importlib.metadata import version
from typing import Any, Literal

import jax
import numpy as np
import xarray as xr

from jaxeu.driver.chunks import key_for, mean_over_replicates
from jaxeu.experiments.base import Experiment
from jaxeu.experiments.registry import find

Precision = Literal["float32", "float64"]

MAX_SEEDS = 10**6


def run(
    name: str,
    /,
    seeds: int | Sequence[int] = 10,
    precision: Precision | None = None,
    **parameters: Any,
) -> xr.Dataset:
    """Run a built-in experiment on every local device.

    Args:
        name: ``strict_increase``, ``falsification``, ``collapse``, ``inflation`` or
            ``exchange_rates``.
        seeds: a count, for seeds 0, 1, ...; or the seeds themselves. A seed gives the same
            row whichever others run with it.
        precision: float64 by default, or float32 on a TPU. Networks train in float32 either way.
        **parameters: changes to the experiment's defaults, which are the published settings.

    Returns:
        One variable for each output, with ``seed`` as its first dimension.

    >>> run("exchange_rates", seeds=1, overlap=1, sizes=[0, 1]).epistemic.values.round(4)
    array([[0.3681, 0.1463]])
    """
    return execute(find(name).configured(parameters), seeds, precision)


def execute(
    experiment: Experiment,
    seeds: int | Sequence[int],
    precision: Precision | None,
    advance: Callable[[int], None] = lambda _: None,
) -> xr.Dataset:
    """``run`` for a configured experiment. ``advance`` hears of each finished replicate."""
    numbers, precision = seed_numbers(seeds), resolve_precision(precision)
    x64 = precision == "float64"
    means = mean_over_replicates(experiment, numbers, x64, advance)
    with jax.enable_x64(x64):
        _explain_nan(experiment, numbers, means)
        outputs = {name: np.array(value) for name, value in experiment.summarise(means).items()}
    variables = {}
    for name, dimensions in experiment.outputs.items():
        values = outputs[name]
        dtype = precision if values.dtype.kind == "f" else values.dtype
        variables[name] = (("seed", *dimensions), values.astype(dtype))
    coordinates = {name: list(labels) for name, labels in experiment.coordinates().items()}
    attributes = {
        "experiment": experiment.name,
        "revision": experiment.revision,
        "parameters": experiment.model_dump_json(),
        "precision": precision,
        "device": jax.local_devices()[0].device_kind,
        "jaxeu": version("jaxeu"),
        "jax": jax.__version__,
    }
    return xr.Dataset(variables, {"seed": numbers.astype(int), **coordinates}, attributes)


def seed_numbers(seeds: Any) -> np.ndarray:
    if isinstance(seeds, int | np.integer) and not isinstance(seeds, bool):
        seeds = range(seeds)
    if isinstance(seeds, Sized) and 1 <= len(seeds) <= MAX_SEEDS:
        numbers = np.asarray(seeds)
        whole = numbers.ndim == 1 and numbers.dtype.kind in "iu"
        in_range = whole and 0 <= numbers.min() <= numbers.max() < 2**32
        if in_range and len(np.unique(numbers)) == len(numbers):
            return numbers.astype(np.uint32)
    raise ValueError(
        f"seeds must be a count from 1 to {MAX_SEEDS:,}, or a list of that many different "
        f"integers in [0, 2**32), but is {seeds!r:.60}"
    )


def resolve_precision(precision: str | None) -> Precision:
    on_tpu = jax.default_backend() == "tpu"
    if precision == "float32" or (precision is None and on_tpu):
        return "float32"
    if precision not in ("float64", None):
        raise ValueError(f'precision must be "float32" or "float64", but is {precision!r}')
    if on_tpu:
        raise ValueError('a TPU has no float64; use precision="float32"')
    return "float64"


def _explain_nan(experiment: Experiment, seeds: np.ndarray, means: dict[str, np.ndarray]) -> None:
    """Compiled code can refuse its input only with NaN. Run uncompiled, it says why."""
    spoiled = np.zeros(len(seeds), bool)
    for values in means.values():
        spoiled |= ~np.isfinite(values.reshape(len(seeds), -1)).all(1)
    if spoiled.any():
        experiment.simulate(key_for(seeds[spoiled][0], 0))
        message = (
            f"{experiment.name} gave NaN or infinity for {spoiled.sum()} of {len(seeds)} seeds"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=4)
