"""A base for immutable pytrees whose constructors check their arguments."""

from collections.abc import Iterable
from typing import Any, ClassVar, Self

import jax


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
        return cls._build(**dict(zip((*names, *cls._static), (*children, *static), strict=True)))

    @classmethod
    def _build(cls, **fields: Any) -> Self:
        """An instance with these attributes, unchecked."""
        instance = object.__new__(cls)
        instance._set(**fields)
        return instance

    def _set(self, **fields: Any) -> None:
        vars(self).update(fields)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"{type(self).__name__} is immutable; build a new one")

    def __repr__(self) -> str:
        shown = (f"{name}={value}" for name, value in vars(self).items() if name[0] != "_")
        return f"{type(self).__name__}({', '.join(shown)})"
