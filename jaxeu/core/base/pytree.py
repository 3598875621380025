"""Immutable pytrees whose constructors check their arguments.

Laws, kernels and beliefs all derive from ``Pytree``, so they pass through ``jit``, ``vmap`` and
``grad`` as arrays do.
"""

import inspect
from collections.abc import Iterable
from typing import Any, ClassVar, Self, TypeVar

import jax
import numpy as np

from jaxeu.core.base.printing import labelled


class Pytree:
    """Every attribute is a child, but for those named in ``_static``.

    JAX rebuilds a pytree from gradients and placeholders that no check would pass, so
    rebuilding goes round ``__init__``. A registered dataclass cannot do that.
    """

    _static: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_with_keys(cls, cls._flatten, cls._unflatten)

    def _flatten(self) -> tuple[list[tuple[Any, Any]], Any]:
        names = tuple(sorted(vars(self).keys() - set(self._static)))
        children = [(jax.tree_util.GetAttrKey(name), vars(self)[name]) for name in names]
        return children, (names, tuple(vars(self)[name] for name in self._static))

    @classmethod
    def _unflatten(cls, structure: Any, children: Iterable[Any]) -> Self:
        names, static = structure
        return unchecked(
            cls, **dict(zip((*names, *cls._static), (*children, *static), strict=True))
        )

    def _set(self, **fields: Any) -> None:
        vars(self).update(fields)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"{type(self).__name__} is immutable; build a new one")

    def __repr__(self) -> str:
        return labelled(type(self).__name__, public_fields(self))


class Records(Pytree):
    """Named arrays that share their first axis. It is indexed and measured as one array is."""

    def __len__(self) -> int:
        return len(jax.tree.leaves(self)[0])

    def __getitem__(self, which: Any) -> Self:
        return jax.tree.map(lambda field: field[which], self)

    @property
    def dtype(self) -> Any:
        return jax.tree.leaves(self)[0].dtype


def public_fields(tree: Pytree) -> dict[str, object]:
    """In the order of the class's annotations, which a trip through ``jit`` does not change."""
    names = [name for kind in type(tree).__mro__[::-1] for name in inspect.get_annotations(kind)]
    fields = vars(tree)
    return {name: fields[name] for name in (*names, *fields) if name in fields and name[0] != "_"}


Tree = TypeVar("Tree", bound=Pytree)


def unchecked(kind: type[Tree], /, **fields: Any) -> Tree:
    """An instance with these attributes, made without its constructor."""
    instance = object.__new__(kind)
    instance._set(**fields)
    return instance


def replaced(tree: Tree, /, **changes: Any) -> Tree:
    return unchecked(type(tree), **vars(tree) | changes)


def as_pytree(function: Any, name: str) -> Any:
    """``function`` as a pytree of numbers, so that it can be an argument of ``jit``."""
    if not callable(function) or isinstance(function, type):
        raise ValueError(f"{name} must be a function or a callable instance, but is {function!r}")
    numbers = jax.Array | np.ndarray | np.generic | float | int
    if all(isinstance(leaf, numbers) for leaf in jax.tree.leaves(function)):
        return function
    return jax.tree_util.Partial(function)
