"""JAX's loops and branches beside plain Python's, so that one algorithm can run either way.

Planning is compiled if a belief can be traced, and is otherwise the same code, uncompiled.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxeu.core.base import loops


class Control(NamedTuple):
    scan: Callable[..., Any]
    cond: Callable[..., Any]
    vmap: Callable[..., Any]


def _stacked(results: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.array(leaves), *results) if results else None


def _scan(step: Callable[[Any, Any], Any], state: Any, rows: Any) -> tuple[Any, Any]:
    leaves, structure = jax.tree.flatten(jax.device_get(rows))
    results = []
    for row in zip(*leaves, strict=True):
        state, result = step(state, jax.tree.unflatten(structure, row))
        results.append(result)
    return state, _stacked(results)


def _cond(which: Any, yes: Callable[[], Any], no: Callable[[], Any]) -> Any:
    return yes() if which else no()


def _vmap(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *columns: _stacked([function(*row) for row in zip(*columns, strict=True)])


def control(traceable: bool) -> Control:
    return Control(loops.scan, loops.cond, jax.vmap) if traceable else Control(_scan, _cond, _vmap)
