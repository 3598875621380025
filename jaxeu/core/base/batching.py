"""Batches that keep memory bounded, and that cannot deadlock.

``in_slices`` maps a function over a long axis a block at a time. Every factorisation goes through
``without_batched_lapack``.
"""

from collections.abc import Callable
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array

from jaxeu.core.base.native.calls import with_kernel


def without_batched_lapack(
    function: Callable[..., Any],
    kernel_for: Callable[..., Callable[..., Any] | None] = lambda *_: None,
    on_gpu: Callable[..., Any] = lambda *_: None,
) -> Callable[..., Any]:
    """Make ``vmap`` of ``function`` a loop on CPUs, and leave it a batch elsewhere.

    In jax 0.10 a batched LAPACK call waits on the thread pool that it runs in, so two at once can
    wait for ever. They may come from one program, two threads or two devices.

    ``kernel_for`` a batch may give a native kernel, and ``on_gpu`` may compute the batch; either
    declines with None. The result cannot be differentiated without a ``custom_jvp`` around it.
    """
    wrapped = custom_vmap(function)

    def for_cpu(*stacked: Any) -> Any:
        return jax.lax.map(lambda row: wrapped(*row), stacked)

    def for_gpu(*stacked: Any) -> Any:
        found = on_gpu(*stacked)
        return jax.vmap(function)(*stacked) if found is None else found

    def in_jax(*stacked: Any) -> Any:
        others = jax.vmap(function)
        return jax.lax.platform_dependent(*stacked, cpu=for_cpu, cuda=for_gpu, default=others)

    @wrapped.def_vmap
    def rule(size: int, batched: list[Any], *trees: Any) -> tuple[Any, Any]:
        stacked = jax.tree.map(
            lambda a, is_batched: a if is_batched else jnp.broadcast_to(a, (size, *jnp.shape(a))),
            list(trees),
            list(batched),
        )
        kernel = kernel_for(*stacked)
        result = (in_jax if kernel is None else with_kernel(kernel, in_jax))(*stacked)
        return result, jax.tree.map(lambda _: True, result)

    return wrapped


def in_slices(function: Callable[[Any], Any], tree: Any, most: int, axis: int = 0) -> Any:
    """``function(tree)``, on at most ``most`` entries of ``axis`` at a time.

    Its results hold those entries on axis 0. Under ``vmap`` the lanes share the allowance: as many
    run at once as fill it. Only a derivative still gives each lane the whole of it.
    """
    length = jax.tree.leaves(tree)[0].shape[axis]
    # The rules below must see every traced value, and ``function`` may close over some.
    traced, shapes = jax.make_jaxpr(
        lambda: _sliced(function, tree, most, axis), return_shape=True
    )()

    def plain(values: list[Array]) -> list[Array]:
        return jax.core.eval_jaxpr(traced.jaxpr, values)

    batchable = custom_vmap(plain)

    @batchable.def_vmap
    def in_groups(_: int, batched: list[list[bool]], values: list[Array]) -> tuple[Any, Any]:
        own, with_own = _partition(values, batched[0])
        lanes = jax.vmap(lambda own: plain(with_own(own)))
        result = in_slices(lanes, own, most // max(1, min(length, most)))
        return result, [True] * len(result)

    def derivative(primals: tuple[list[Array]], tangents: tuple[list[Any]]) -> Any:
        """Reverse mode cannot pass through ``custom_vmap``, so this goes round it."""
        moving = [not isinstance(tangent, SymbolicZero) for tangent in tangents[0]]
        own, with_own = _partition(primals[0], moving)
        return jax.jvp(lambda own: plain(with_own(own)), [own], [[*compress(tangents[0], moving)]])

    differentiable = jax.custom_jvp(lambda values: batchable(values))
    differentiable.defjvp(derivative, symbolic_zeros=True)
    return jax.tree.unflatten(jax.tree.structure(shapes), differentiable(list(traced.consts)))


def _partition(values: list, chosen: list[bool]) -> tuple[list, Callable[[list], list]]:
    """The chosen values, and a function that puts others in their places."""

    def replaced(others: list) -> list:
        new = iter(others)
        return [next(new) if flag else old for old, flag in zip(values, chosen, strict=True)]

    return [*compress(values, chosen)], replaced


def _sliced(function: Callable[[Any], Any], tree: Any, most: int, axis: int) -> Any:
    """The last slice overlaps the one before, so the input is neither padded nor copied."""
    length = jax.tree.leaves(tree)[0].shape[axis]
    slices = -(-length // max(1, most))
    if slices <= 1:
        return function(tree)
    size = -(-length // slices)
    starts = np.minimum(size * np.arange(slices), length - size)

    def one(start: Array) -> Any:
        some = jax.tree.map(lambda a: jax.lax.dynamic_slice_in_dim(a, start, size, axis), tree)
        return function(some)

    entry = np.arange(length)
    return jax.tree.map(
        lambda a: a[entry // size, entry - starts[entry // size]], jax.lax.map(one, starts)
    )
