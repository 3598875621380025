"""Prints a result as a title and a few labelled lines, whatever the size of its arrays.

A NamedTuple or dataclass returns ``labelled_fields(self)`` from its ``__repr__``. Any other class
returns ``labelled(title, rows)``.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

DIGITS = 4  # significant ones, as scipy.optimize prints
MOST_LISTED = 6  # numbers of an array, which then fit on one line of 100 columns
MOST_LISTED_INTEGERS = 20  # these are shorter, and as they are often indices, a mean says little


def labelled(title: str, rows: Mapping[str, object]) -> str:
    """The title, and under it each row's label and ``summary``, with the colons aligned.

    >>> print(labelled("Fit", {"rows": 50, "weights": np.linspace(0, 1, 100)}))
    Fit
         rows: 50
      weights: mean 0.5, from 0 to 1, shape (100,)
    """
    width = 2 + max(map(len, rows), default=0)
    lines = [title]
    for label, value in rows.items():
        text = summary(value).replace("\n", "\n" + " " * (width + 2))
        lines.append(f"{label:>{width}}: {text}")
    return "\n".join(lines)


def labelled_fields(result: Any, note: str = "") -> str:
    """A NamedTuple's or a dataclass's public fields, under its class's name and a ``note``."""
    if dataclasses.is_dataclass(result):
        rows = {each.name: getattr(result, each.name) for each in dataclasses.fields(result)}
    else:
        rows = result._asdict()
    title = type(result).__name__ + (f" ({note})" if note else "")
    return labelled(title, {name: value for name, value in rows.items() if name[0] != "_"})


def is_concrete(value: object) -> bool:
    """Whether it holds numbers that can be read here: a traced or deleted array does not."""
    if isinstance(value, jax.core.Tracer):
        return False
    if isinstance(value, jax.Array):
        is_key = jnp.issubdtype(value.dtype, jax.dtypes.prng_key)
        return not is_key and not value.is_deleted() and value.is_fully_addressable
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biu" or jnp.issubdtype(value.dtype, jnp.floating)
    return isinstance(value, int | float)


def summary(value: object) -> str:
    """A few numbers in full, many by their mean and range, and traced ones by their shape."""
    if is_concrete(value):
        return _numbers(np.asarray(value))
    if isinstance(value, jax.core.Tracer):
        return f"traced {value.dtype}{list(value.shape)}"
    if isinstance(value, jax.Array | jax.ShapeDtypeStruct):
        return f"{value.dtype}{list(value.shape)}"
    if isinstance(value, dict) and value:
        return "\n".join(f"{name}: {summary(entry)}" for name, entry in value.items())
    if type(value) in (list, tuple) and isinstance(value, list | tuple):
        entries = [summary(entry) for entry in value[:MOST_LISTED]]
        more = [f"and {len(value) - MOST_LISTED} more"] if len(value) > MOST_LISTED else []
        return f"({', '.join(entries + more)})"
    return str(value)


def _numbers(values: np.ndarray) -> str:
    whole = values.dtype.kind in "biu"
    if not values.size:
        return f"empty, shape {values.shape}"
    finite = values[np.isfinite(values)].astype(np.float64)
    spec = "" if whole else f"z.{_digits(finite, values.dtype)}g"
    if values.size <= (MOST_LISTED_INTEGERS if whole else MOST_LISTED):
        return _listed(values.tolist(), spec)
    parts = []
    if finite.size == values.size and finite.min() == finite.max():
        parts.append(f"all {values.flat[0].item():{spec}}")
    elif whole:
        parts.append(f"from {values.min()} to {values.max()}")
    elif finite.size:
        parts.append(f"mean {finite.mean():{spec}}")
        parts.append(f"from {finite.min():{spec}} to {finite.max():{spec}}")
    for name, count in ("infinite", np.isinf(values).sum()), ("NaN", np.isnan(values).sum()):
        if count:
            parts.append(f"{count} {name}")
    return ", ".join([*parts, f"shape {values.shape}"])


def _digits(finite: np.ndarray, dtype: np.dtype) -> int:
    """More than ``DIGITS`` for large numbers, so that neighbours near 1e6 do not print alike."""
    size = abs(finite).max(initial=1.0)
    before_point = int(math.log10(size)) + 1
    held = np.finfo(np.float64 if dtype == np.float64 else np.float32).precision + 1
    return max(DIGITS, min(before_point + 2, held)) if before_point <= held else DIGITS


def _listed(entries: list | float, spec: str) -> str:
    if isinstance(entries, list):
        return f"[{', '.join(_listed(entry, spec) for entry in entries)}]"
    return format(entries, spec)
