"""Compares parameters by all that they hold.

``repr`` cannot do that, since it abbreviates and rounds arrays, and ``==`` on arrays gives no
truth value. The driver uses these keys to decide which runs may share a compilation.
"""

import hashlib
import io
import pickle
from collections.abc import Hashable
from types import FunctionType, ModuleType
from typing import Any

import jax
import numpy as np


def content_key(value: Any) -> Hashable:
    """Equal for values of the same types and contents. Code counts by its identity.

    >>> a, b = np.zeros((2, 2000))
    >>> b[1000] = 1
    >>> repr(a) == repr(b), content_key({"x": a}) == content_key({"x": b})
    (True, False)
    """
    if value is None or type(value) in (bool, int, float, str, bytes):
        return repr(value)
    if type(value) in (list, tuple):
        return type(value), *map(content_key, value)
    if type(value) is dict:
        return dict, *map(content_key, value.items())
    pickler = _Pickler(stream := io.BytesIO())
    try:
        pickler.dump(value)
    except Exception:  # it holds a lock or an open file, say, so its content cannot be known
        return object()
    return hashlib.sha256(stream.getbuffer()).digest(), *pickler.code


class _Pickler(pickle.Pickler):
    """Sets code aside, so that a local class or a lambda is no obstacle."""

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.code: list[Any] = []

    def persistent_id(self, part: Any) -> Any:
        if isinstance(part, type | FunctionType | ModuleType | jax.stages.Wrapped):
            self.code.append(part)
            return len(self.code)
        if isinstance(part, np.ndarray) and not part.dtype.hasobject and type(part) is np.ndarray:
            return repr((part.dtype, part.shape, hashlib.sha256(part.tobytes()).digest()))
        return repr(part) if type(part) is str else None
