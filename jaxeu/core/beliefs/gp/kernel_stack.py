"""Gram matrices for all of a mixture's kernels at once, so that a thousand compile as one.

Every GP calculation gets its covariances here, and its inputs through ``points``.
"""

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jaxeu.core.base import checks
from jaxeu.core.base.numerics import full_precision
from jaxeu.core.base.pytree import Pytree, as_pytree, unchecked
from jaxeu.core.beliefs.gp.kernels import Covariance, Kernel

Kernels = Sequence[Callable[[Any, Any], Any]] | Kernel  # a list; or one, stacked by ``vmap``


class KernelStack(Pytree):
    """Kernels of one structure are stacked into a family, which is traced once."""

    _static = ("places",)
    families: tuple[Any, ...]
    places: tuple[tuple[int, ...], ...]  # where each family's members stood in the caller's list

    def __init__(self, kernels: Kernels) -> None:
        if count := _stacked(kernels):
            self._set(families=(kernels,), places=(tuple(range(count)),))
            return
        if not isinstance(kernels, Sequence) or not kernels:
            raise ValueError("kernels must be a list of one or more kernels, such as [kernel]")
        trees = [as_pytree(kernel, "each of kernels") for kernel in kernels]
        places: dict[Any, list[int]] = {}
        for place, tree in enumerate(trees):
            leaves, structure = jax.tree.flatten(tree)
            places.setdefault((structure, tuple(map(np.shape, leaves))), []).append(place)
        families = (
            jax.tree.map(lambda *leaves: checks.array(leaves, "kernel"), *(trees[i] for i in own))
            for own in places.values()
        )
        self._set(families=tuple(families), places=tuple(map(tuple, places.values())))

    def __len__(self) -> int:
        return sum(map(len, self.places))

    def cross(
        self, a: Float[Array, "n d"], b: Float[Array, "k d"]
    ) -> Float[Array, "components n k"]:
        return self._each(
            lambda kernel: jax.vmap(lambda u: jax.vmap(lambda v: _evaluate(kernel, u, v))(b))(a)
        )

    def diagonal(self, a: Float[Array, "n d"]) -> Float[Array, "components n"]:
        return self._each(lambda kernel: jax.vmap(lambda u: _evaluate(kernel, u, u))(a))

    def gram_of(self, component: Array, x: Float[Array, "n d"]) -> Float[Array, "n n"]:
        """One kernel's alone, at a traced place in the list."""
        gram = jnp.zeros((len(x), len(x)), x.dtype)
        for family, own in zip(self.families, self.places, strict=True):
            here = jnp.array(own) == component
            kernel = jax.tree.map(itemgetter(here.argmax()), jax.tree.map(jnp.asarray, family))
            gram = jnp.where(here.any(), _alone(kernel).cross(x, x)[0], gram)
        return gram

    def in_turn(self, function: Callable[["KernelStack", Any], Any], arguments: Any) -> Any:
        """``function`` of one kernel and its row of ``arguments`` at a time, to spare memory."""

        def one(kernel_and_row: tuple[Any, Any]) -> Any:
            kernel, row = kernel_and_row
            return function(_alone(kernel), row)

        parts = [
            jax.lax.map(one, (family, jax.tree.map(itemgetter(np.array(own)), arguments)))
            for family, own in zip(self.families, self.places, strict=True)
        ]
        return jax.tree.map(lambda *leaves: self._in_order(leaves), *parts)

    def _each(self, function: Callable[[Covariance], Array]) -> Array:
        parts = [
            jax.vmap(function, axis_size=len(own))(family)
            for family, own in zip(self.families, self.places, strict=True)
        ]
        return self._in_order(parts)

    def _in_order(self, parts: Sequence[Array]) -> Array:
        if len(parts) == 1:
            return parts[0]
        return jnp.concatenate(parts)[np.argsort(np.concatenate(self.places))]


def _alone(kernel: Any) -> KernelStack:
    """The stack of one member of a family."""
    family = jax.tree.map(lambda leaf: leaf[None], kernel)
    return unchecked(KernelStack, families=(family,), places=((0,),))


def _stacked(kernels: Kernels) -> int:
    """How many kernels ``vmap`` has stacked into this one; 0 if it is not such a stack."""
    leaves = jax.tree.leaves(kernels) if isinstance(kernels, Kernel) else []
    lengths = {len(leaf) if np.ndim(leaf) else 0 for leaf in leaves}
    return lengths.pop() if len(lengths) == 1 else 0


@partial(jax.jit, inline=True)  # so that it is traced once for all the matrices
def _evaluate(kernel: Covariance, a: Array, b: Array) -> Array:
    with full_precision():
        value = jnp.asarray(kernel(a, b), a.dtype)
    if value.size != 1:
        raise ValueError(f"a kernel must return one number, but returned shape {value.shape}")
    return value.reshape(())


def points(value: Any, name: str, dtype: DTypeLike | None = None, width: int | None = None) -> Any:
    """Inputs as ``[n, d]``, from ``[n, d]``, ``[n]`` or one number; ``d`` must equal ``width``."""
    given = checks.array(value, name, dtype)
    if given.ndim > 2:
        raise ValueError(f"{name} must have shape [n] or [n, d], but has shape {given.shape}")
    rows = given if given.ndim == 2 else given.reshape(-1, 1)
    if not len(rows):
        return rows.reshape(0, width or rows.shape[1])
    if width not in (None, rows.shape[1]):
        raise ValueError(
            f"{name} has shape {given.shape}, but the other inputs have {width} dimensions; "
            f"give it shape [n, {width}]"
        )
    return rows
