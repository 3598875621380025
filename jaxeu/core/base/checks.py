"""Turns arguments into arrays, and refuses wrong ones.

Concrete arguments stay in NumPy until they are checked, so a wrong value raises even inside
a caller's ``jit``. A large array on an accelerator is checked there, and only the verdict comes
back. A traced value cannot raise, and becomes NaN instead.
"""

import math
import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jaxeu.core.base.numerics import einsum

Numbers = ArrayLike | Sequence[Any]

# A softmax taken in bfloat16 can miss 1 by two roundings of 2**-8 each.
SUM_TOLERANCE = 0.009
SMALL = 4096  # numbers that cost less to fetch from a device than to check on it
BLOCK = 2**16  # numbers that are checked at a time, so that they stay in the cache
ALIGNMENT = 64  # bytes


def is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def is_tracing() -> bool:
    """Whether a caller's ``jit`` would record an operation, even on concrete arrays."""
    return is_traced(jnp.add(0, 0))


def _stays_on_device(value: Any) -> bool:
    """NumPy reads one CPU's array in place. Inside ``jit``, a check in JAX could not raise."""
    if not isinstance(value, jax.Array) or is_traced(value) or value.size <= SMALL:
        return False
    devices = [device.platform for device in value.devices()]
    return devices != ["cpu"] and not is_tracing()


def _numpy_for(*values: Any) -> Any:
    return jnp if any(isinstance(value, jax.Array) for value in values) else np


def _is_tensor(value: Any) -> bool:
    """Whether it is torch's, which is never imported."""
    return hasattr(value, "detach") and hasattr(value, "is_floating_point")


def _without_tensors(value: Any) -> Any:
    """NumPy refuses a tensor that has a gradient, is in bfloat16 or lies on an accelerator."""
    if isinstance(value, list | tuple):
        return [_without_tensors(entry) for entry in value]
    if not _is_tensor(value):
        return value
    half = value.is_floating_point() and value.element_size() < 4
    value = value.detach().cpu()
    return (value.float() if half else value).numpy()


def _in_numpy(value: Any) -> np.ndarray:
    """Lists are searched for tensors only if they must be, since long ones are slow to walk."""
    try:
        return np.asarray(_without_tensors(value) if _is_tensor(value) else value)
    except (TypeError, RuntimeError):
        return np.asarray(_without_tensors(value))


def float_dtype(*values: Any) -> np.dtype:
    """The widest float among the arrays, at least float32. Lists and tensors have no say."""
    dtypes = [
        jnp.promote_types(jax.dtypes.canonicalize_dtype(value.dtype), jnp.float32)
        for value in values
        if isinstance(value, jax.Array | np.ndarray | np.generic)
        and jnp.issubdtype(value.dtype, jnp.floating)
        and not getattr(value, "weak_type", False)
    ]
    return jnp.result_type(*dtypes) if dtypes else jnp.result_type(float)


def array(value: Any, name: str, dtype: DTypeLike | None = None) -> Any:
    """A NumPy array, unless ``value`` is traced or stays on its device."""
    result: Any
    try:
        result = value if _stays_on_device(value) else _in_numpy(value)
    except jax.errors.TracerArrayConversionError:
        result = jnp.asarray(_without_tensors(value))
    except ValueError:
        raise ValueError(f"{name} has rows of different lengths; make them equal") from None
    if result.dtype == object and hasattr(value, "columns") and hasattr(value, "iloc"):
        if text := [column for column, dtype in value.dtypes.items() if dtype.kind not in "biuf"]:
            raise ValueError(f"{name} must hold real numbers, but its column {text[0]!r} does not")
        result = value.to_numpy(float, na_value=math.nan)  # pandas's, with columns of mixed types
    if not any(jnp.issubdtype(result.dtype, kind) for kind in (jnp.floating, jnp.integer, bool)):
        raise ValueError(f"{name} must hold real numbers, but got {value!r:.60}")
    return result if dtype is None else result.astype(dtype, copy=False)


def require(value: Any, ok: Any, message: str, shown: Any = None) -> Any:
    """``value``, given that ``ok`` holds everywhere.

    If it does not, raise ``message`` with the first offending entry of ``shown`` (by default
    of ``value``) in its braces. Under a trace, multiply by NaN there: ``where`` would leave a
    gradient of zero, which looks like an answer.
    """
    if is_traced(ok) or is_traced(value):
        return value * jnp.where(ok, 1.0, jnp.nan).astype(jnp.result_type(value))
    if not np.all(ok):
        entries, ok = _numpy_for(ok).broadcast_arrays(value if shown is None else shown, ok)
        raise ValueError(message.format(f"{entries.ravel()[ok.argmin()].item():.6g}"))
    return value


def tainted(value: Any, source: Any) -> Any:
    """``value``, but NaN wherever ``source`` is not finite, so that a traced refusal arrives."""
    return value + 0 * source


def _setting(value: Any, name: str, dtype: DTypeLike | None) -> Any:
    """Floats. With no ``dtype``, concrete ones keep every digit until they meet the data."""
    value = array(value, name)
    if dtype is None and isinstance(value, np.ndarray):
        return value.astype(np.float64)  # a copy, since a model keeps it
    return value.astype(float_dtype(value) if dtype is None else dtype, copy=False)


def finite(value: Any, name: str, dtype: DTypeLike | None = None) -> Any:
    value = _setting(value, name, dtype)
    message = f"{name} must be finite, but holds {{}}; drop or fill in NaN and infinite entries"
    return require(value, abs(value) < math.inf, message)


def positive(value: Any, name: str, dtype: DTypeLike | None = None) -> Any:
    value = _setting(value, name, dtype)
    ok = (value > 0) & (value < math.inf)
    return require(value, ok, f"{name} must be positive and finite, but holds {{}}")


def between(value: Any, name: str, low: Any, high: Any, dtype: DTypeLike | None = None) -> Any:
    value = _setting(value, name, dtype)
    ok = (value >= low) & (value <= high)
    return require(value, ok, f"{name} must lie in [{low:g}, {high:g}], but holds {{}}")


def scalar(value: Any, name: str) -> Any:
    if value.ndim:
        raise ValueError(f"{name} must be one number, but has shape {value.shape}; vmap for more")
    return value


def some(inputs: Any, name: str) -> Any:
    if not inputs.size:
        raise ValueError(f"{name} is empty; give at least one input")
    return inputs


def count(value: Any, name: str, least: int = 0) -> int:
    """A Python integer that sets a shape."""
    if not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be a Python integer of at least {least}, but is {value!r}")
    return operator.index(value)


def key(value: Any) -> Any:
    typed = isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)
    if np.shape(value) != (() if typed else (2,)) or not hasattr(value, "dtype"):
        raise ValueError(
            f"key must be one JAX key, such as jax.random.key(0), but is {value!r:.60}"
        )
    return value


def counts(values: Any, name: str) -> tuple[int, ...]:
    """A list of Python integers that set shapes."""
    if not np.iterable(values):
        raise ValueError(f"{name} must be a list of integers, but is {values!r}")
    return tuple(count(value, f"each of {name}") for value in values)


def indices(value: Any, name: str, size: int, dtype: DTypeLike) -> tuple[Any, Any]:
    """Integers in ``range(size)``, and a factor that is NaN where a traced one is not."""
    value = array(value, name)
    if value.dtype.itemsize < 4:  # or ``size`` would wrap round, or round, in the comparison
        value = value.astype(np.float32)
    ok = (value >= 0) & (value < size) & (value.round() == value)
    message = f"{name} must hold integers from 0 to {size - 1}, but holds {{}}"
    factor = require(_numpy_for(value).ones(value.shape, dtype), ok, message, shown=value)
    return jnp.where(ok, value, 0).astype(jnp.int32), factor


def probabilities(value: Any, name: str, axes: tuple[int, ...] = (-1,)) -> jax.Array:
    """Non-negative entries that sum to 1 over ``axes``, rescaled to undo their rounding."""
    value = array(value, name, float_dtype(value))
    if value.ndim < len(axes):
        raise ValueError(f"{name} needs {len(axes)} or more axes, but has shape {value.shape}")
    where = "its last axis" if len(axes) == 1 else f"its last {len(axes)} axes"
    unnormalised = f"{name} must sum to 1 over {where}, but one sum is {{}}; normalise it"

    def normalised(rows: Any, out: Any = None) -> Any:
        rows = require(rows, rows >= 0, f"{name} must not be negative or NaN, but holds {{}}")
        # Over a few classes, a product is several times as fast as ``sum``.
        ones = np.ones(rows.shape[-1], rows.dtype)
        total = einsum("...c,c->...", rows, ones) if out is None else rows @ ones
        total = require(total, abs(total - 1) <= SUM_TOLERANCE, unnormalised)[..., None]
        return rows / total if out is None else np.divide(rows, total, out)

    shape, classes = value.shape[: -len(axes)], math.prod(value.shape[-len(axes) :])
    if isinstance(value, jax.Array):
        return normalised(value.reshape(*shape, classes)).reshape(value.shape)
    rows = value.reshape(math.prod(shape), classes)
    result, blocks = _aligned_like(rows), 1 + rows.size // BLOCK
    for some, out in zip(np.array_split(rows, blocks), np.array_split(result, blocks), strict=True):
        normalised(some, out)
    return jax.device_put(result.reshape(value.shape), may_alias=True)


def _aligned_like(array: np.ndarray) -> np.ndarray:
    """Empty, and placed so that XLA adopts it. Its own copy would take longer than BALD does."""
    spare = np.empty(array.nbytes + ALIGNMENT, np.uint8)
    first = -spare.ctypes.data % ALIGNMENT
    return spare[first : first + array.nbytes].view(array.dtype).reshape(array.shape)


def weights(value: Any, members: int, dtype: DTypeLike | None = None) -> Any:
    """One weight a member, summing to 1; equal if ``value`` is None."""
    value = _setting(np.ones(members) if value is None else value, "weights", None)
    if value.shape != (members,):
        raise ValueError(f"weights has shape {value.shape}; give one for each of {members} members")
    ok = (value >= 0) & (value < math.inf)
    value = require(value, ok, "weights must be finite and not negative, but holds {}")
    top = require(value.max(), value.max() > 0, "weights sum to {}; make one of them positive")
    if is_traced(top):
        top = jax.lax.stop_gradient(top)
    value = value / top**0.5  # so that the sum cannot overflow, nor a reciprocal underflow
    return (value / value.sum()).astype(dtype or value.dtype)


def mask(value: Any, rows: int, dtype: DTypeLike) -> Any:
    """1 for each row that counts and 0 for the rest; all count if ``value`` is None."""
    value = array(np.ones(rows) if value is None else value, "mask", dtype)
    if value.shape != (rows,):
        raise ValueError(f"mask has shape {value.shape}; give one entry for each of {rows} rows")
    return require(value, (value == 0) | (value == 1), "mask must be true or false, but holds {}")


def masked(value: Any, keep: Any) -> Any:
    """``value`` with zeros in the rows that do not count, whatever stood there."""
    kept = keep.reshape(-1, *(1,) * (value.ndim - 1)) != 0
    return _numpy_for(value, keep).where(kept, value, np.zeros((), value.dtype))


def prefix_sizes(value: Any, rows: int, dtype: DTypeLike) -> tuple[Any, Any]:
    """The lengths of prefixes of ``rows`` rows, as ``indices`` returns them."""
    sizes, factor = indices(value, "sizes", rows + 1, dtype)
    if sizes.ndim != 1:
        raise ValueError(f"sizes must be a list of integers, but has shape {sizes.shape}")
    return sizes, factor


def per_query(result: jax.Array, queries: Numbers) -> jax.Array:
    """Drop the queries' axis, the last, if the caller gave a single number."""
    return result if array(queries, "queries").ndim else result[..., 0]
