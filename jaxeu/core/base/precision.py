"""Notices when float32 is too coarse for the input, and computes in float64 where it must.

Without ``jax_enable_x64``, JAX rounds every float64 and int64 to 24 bits. Timestamps near 1.7e9
then fall on multiples of 128, and rows that differ become one.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxeu.core.base import checks

BLURRED = 0.1  # of a standard deviation; gaps that rounding changes by more are refused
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
    device = jax.devices("cpu")[0] if jax.default_backend() == "tpu" else None  # it has no float64
    with jax.enable_x64(True), jax.default_device(device):
        yield


def _keeps_float64(thing: Any) -> bool:
    return getattr(thing, "keeps_float64", False) is True


def in_beliefs_precision(function: Function) -> Function:
    """A fitted belief is often too ill-conditioned for float32, so it keeps float64 in NumPy
    arrays. Calls on one compute in float64, unless they are traced, and round their results."""

    @wraps(function)
    def wrapped(*arguments: Any, **options: Any) -> Any:
        given = [*arguments, *options.values()]
        if jax.enable_x64.value or not any(map(_keeps_float64, given)):
            return function(*arguments, **options)
        if checks.is_tracing() or any(map(checks.is_traced, jax.tree.leaves(given))):
            return function(*arguments, **options)
        with float64():
            result = jax.device_get(function(*arguments, **options))
        return result if _keeps_float64(result) else jax.tree.map(jnp.asarray, result)

    return cast(Function, wrapped)
