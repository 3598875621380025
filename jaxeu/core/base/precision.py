"""Notices when float32 is too coarse for the input, and computes in float64 where it must.

Without ``jax_enable_x64``, JAX rounds every float64 and int64 to 24 bits. Timestamps near 1.7e9
then fall on multiples of 128, and rows that differ become one.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxlib import xla_client

from jaxeu.core.base import checks

BLURRED = 0.1  # of a standard deviation; gaps that rounding changes by more are refused
VISIBLE = 0.01  # of a standard deviation; it moves a log density by the 0.01 nat allowed elsewhere
CURE = 'subtract a common origin first, or call jax.config.update("jax_enable_x64", True)'

Function = TypeVar("Function", bound=Callable[..., Any])


def rounding(value: Any, dtype: Any) -> np.ndarray | None:
    """What a cast to ``dtype`` takes from each entry; None if nothing is known to be lost."""
    given = checks.array(value, "an array")
    if not isinstance(given, np.ndarray) or given.dtype == dtype or dtype != np.float32:
        return None
    with np.errstate(invalid="ignore", over="ignore"):
        lost = np.nan_to_num(given.astype(np.float64) - given.astype(dtype), posinf=0, neginf=0)
    return lost if lost.any() else None


def check_gaps(value: Any, name: str, dtype: Any, std: Any) -> None:
    """Refuse a cast that changes the gaps between neighbouring values, measured in ``std``."""
    if (lost := rounding(value, dtype)) is None or checks.is_traced(std) or not np.size(std):
        return
    if abs(lost).max() < BLURRED / 2 * np.min(std):
        return
    values, lost, stds = (
        a.ravel() for a in np.broadcast_arrays(checks.array(value, name), lost, std)
    )
    order = values.argsort()
    scale = np.maximum(stds[order][1:], stds[order][:-1])
    change, gap = abs(np.diff(lost[order])), np.diff(values[order])
    # Values more than ten stds apart are as good as disjoint, however they are rounded.
    if (blurred := (change > BLURRED * scale) & (gap < 10 * scale + change)).any():
        near = values[order][blurred.argmax()]
        raise ValueError(f"float32 is too coarse to tell {name} apart near {near:.6g}; {CURE}")


def check_columns(value: Any, name: str, dtype: Any) -> None:
    """Refuse a cast that moves a column's entries by a visible share of their spread."""
    if (lost := rounding(value, dtype)) is None:
        return
    given = checks.array(value, name)
    spread = given.std(0)
    varies = spread > 1e-12 * abs(given).max(0)  # by more than float64's own rounding
    if (varies & (np.ptp(lost, axis=0) > BLURRED * spread)).any():
        raise ValueError(f"float32 is too coarse to tell the rows of {name} apart; {CURE}")


@contextmanager
def float64() -> Iterator[None]:
    """For host code only: inside a function that a caller transforms, JAX cannot honour it."""
    device = _cpu() if jax.default_backend() == "tpu" else None  # it has no float64
    with jax.enable_x64(True), jax.default_device(device):
        yield


@cache
def _cpu() -> Any:
    """Under ``JAX_PLATFORMS=tpu``, JAX starts no CPU backend, so one is made apart from its own."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        client: Any = xla_client.make_cpu_client()
        return client.local_devices()[0]


def keeps_float64(thing: object) -> bool:
    """Whether it is a belief or a distribution that holds float64 in NumPy arrays, or is a list
    that starts with beliefs and holds such a one."""
    if isinstance(thing, list) and thing and hasattr(thing[0], "condition"):
        return any(map(keeps_float64, thing))
    return getattr(thing, "keeps_float64", False) is True


def is_numpy_float64(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic) and value.dtype == np.float64


def needs_float64(mean: Any, std: Any, dtype: Any) -> bool:
    """Whether means that came with float64's digits lie so far from zero that ``dtype``'s steps
    would show in their distributions' quantiles and densities."""
    if dtype != np.float32 or not isinstance(std, np.ndarray | np.generic):
        return False
    if not isinstance(mean, np.ndarray) or mean.dtype.itemsize < 8:
        return False
    return bool((np.finfo(dtype).eps * abs(mean) > VISIBLE * np.asarray(std, float)).any())


def check_resolved(mean: Any, std: Any) -> Any:
    """A prediction's ``std``, unless float32's steps at its ``mean`` would distort its bands.

    That is so for a belief that was stated in float32, or is traced, with labels far from zero.
    """
    if mean.dtype != np.float32:
        return std
    centre, spread = (checks.array(each, "a prediction") for each in (mean, std))
    too_coarse = np.finfo(np.float32).eps * abs(centre) > BLURRED * spread
    message = f"float32 is too coarse for the spread of a prediction near {{}}; {CURE}"
    return checks.require(std, ~too_coarse, message, shown=centre)


def in_beliefs_precision(function: Function) -> Function:
    """Compute in float64 if an argument keeps it, unless the call is traced, and round the result.

    A fitted belief is often too ill-conditioned for float32, and its labels may lie far from zero.
    So it keeps float64 in NumPy arrays, as do the normal distributions that it predicts. A result
    that is such a belief or distribution is not rounded.
    """
    return _in_float64(function, rounded=True)


def in_labels_precision(function: Function) -> Function:
    """``in_beliefs_precision``, for a result on the labels' scale, such as a quantile. It stays a
    NumPy array of float64, since float32 holds only whole numbers near 1e7."""
    return _in_float64(function, rounded=False)


def _in_float64(function: Function, rounded: bool) -> Function:
    @wraps(function)
    def wrapped(*arguments: Any, **options: Any) -> Any:
        given = [*arguments, *options.values()]
        if jax.enable_x64.value or not any(map(keeps_float64, given)):
            return function(*arguments, **options)
        if checks.is_tracing() or any(map(checks.is_traced, jax.tree.leaves(given))):
            return function(*arguments, **options)
        with float64():
            result = jax.device_get(function(*arguments, **options))
        if not rounded or keeps_float64(result):
            return result
        return jax.tree.map(jnp.asarray, result)

    return cast(Function, wrapped)
