"""Keeps each device's work its own under a caller's ``jax.shard_map``.

There an array's type says over which mesh axes it varies. Arithmetic infers that, but loops
(see ``loops``), foreign calls, samplers and reverse-mode derivatives must be told. Outside
``shard_map`` nothing here has any effect, and nothing is traced twice.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jaxtyping import Array, PyTree

Tree = TypeVar("Tree")
Axes = frozenset[str]


def varying_axes(tree: PyTree) -> Axes:
    """The mesh axes over which any of the leaves varies."""
    tracers = (leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.core.Tracer))
    return frozenset().union(*(jax.typeof(leaf).manual_axis_type.varying for leaf in tracers))


def varying(tree: Tree, axes: Axes) -> Tree:
    """The same values, typed as varying over ``axes``."""

    def cast(leaf: Array) -> Array:
        missing = axes - varying_axes(leaf)
        return jax.lax.pcast(leaf, tuple(missing), to="varying") if missing else leaf

    return jax.tree.map(cast, tree) if axes else tree


def result_axes(function: Callable[..., PyTree], *arguments: PyTree) -> Axes:
    """The ``varying_axes`` of the arguments and of the function's result, without running it."""
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return frozenset()
    found: list[Axes] = []
    jax.eval_shape(lambda *traced: found.append(varying_axes(function(*traced))), *arguments)
    return found[0] | varying_axes(arguments)


def grad(function: Callable[[Tree], Any], point: Tree, has_aux: bool = False) -> Any:
    """``jax.grad(function)(point)``, on each device by itself.

    JAX would sum the derivative with respect to a replicated array over all the devices.
    """
    return jax.grad(function, has_aux=has_aux)(varying(point, result_axes(function, point)))


def vjp(function: Callable[[Tree], Array], point: Tree, cotangent: Array) -> Tree:
    """The product of ``cotangent`` and the Jacobian at ``point``, on each device by itself."""
    axes = result_axes(function, point) | varying_axes(cotangent)
    _, pullback = jax.vjp(function, varying(point, axes))
    return pullback(varying(cotangent, axes))[0]


def key_for(key: Array, parameters: PyTree) -> Array:
    """``key``, typed to vary as a sampler's ``parameters`` do, which some samplers require."""
    return varying(key, varying_axes(parameters))
