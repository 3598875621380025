"""What flax's linen, flax's nnx and equinox each call a parameter, and their inference modes.

None of them is imported here: a user who holds one's objects has already imported it.
"""

import sys
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from jaxeu.core.base.pytree import Pytree

RUNNING_STATISTICS = ("mean", "var")  # the names in the batch norm of linen and of nnx


class SplitModule(Pytree):
    """An nnx module as ``nnx.split`` gives it, in which a tied weight is one leaf."""

    _static = ("graph",)
    graph: Any
    state: PyTree

    def __init__(self, graph: Any, state: PyTree) -> None:
        self._set(graph=graph, state=state)


def _is_instance(node: object, module: str, *names: str) -> bool:
    loaded = sys.modules.get(module)
    return loaded is not None and any(isinstance(node, getattr(loaded, name)) for name in names)


def in_inference_mode(params: PyTree) -> PyTree:
    """A copy whose nnx and equinox modules use no dropout and no batch statistics.

    Each nnx module becomes a ``SplitModule``, which ``merged`` puts together again.
    """

    def is_module(node: object) -> bool:
        return _is_instance(node, "flax.nnx", "Module") or _is_instance(node, "equinox", "Module")

    def flag(path: jax.tree_util.KeyPath, leaf: object) -> object:
        """As ``eqx.nn.inference_mode``, which fails on static flags and on partitioned modules."""
        is_flag = isinstance(leaf, bool) and path[-1] == jax.tree_util.GetAttrKey("inference")
        return True if is_flag else leaf

    def switched(node: Any) -> Any:
        if _is_instance(node, "equinox", "Module"):
            return jax.tree.map_with_path(flag, node)
        if _is_instance(node, "flax.nnx", "Module"):
            nnx = sys.modules["flax.nnx"]
            copy = nnx.clone(node)
            copy.eval()
            return SplitModule(*nnx.split(copy))
        return node

    return jax.tree.map(switched, params, is_leaf=is_module)


def merged(params: PyTree) -> PyTree:
    """``params`` as the user's ``apply`` takes them."""

    def is_split(node: object) -> bool:
        return isinstance(node, SplitModule)

    def module(node: Any) -> Any:
        return sys.modules["flax.nnx"].merge(node.graph, node.state) if is_split(node) else node

    return jax.tree.map(module, params, is_leaf=is_split)


def parameters(params: PyTree, used: set[int]) -> list[int]:
    """Of the leaves at the ``used`` places, those that are parameters and not state."""

    def within(node: Any, first: int, in_nnx: bool, declared: bool) -> list[int]:
        """``first`` is the place of the node's first leaf; it is ``declared`` under "params"."""
        places = [i for i in range(first, first + len(jax.tree.leaves(node))) if i in used]
        if not places or _is_instance(node, "equinox.nn", "State", "StateIndex"):
            return []
        if _is_instance(node, "flax.nnx", "Variable"):
            return places if _is_instance(node, "flax.nnx", "Param") else []
        if isinstance(node, jax.Array | np.ndarray):
            return [] if in_nnx else places

        in_nnx = in_nnx or isinstance(node, SplitModule) or _is_instance(node, "flax.nnx", "State")
        is_container = not in_nnx and not _is_instance(node, "equinox", "Module")
        statistics = not declared and _holds_running_statistics(node)
        found = []
        for (key,), child in jax.tree.leaves_with_path(node, is_leaf=lambda part: part is not node):
            name = getattr(key, "key", getattr(key, "name", None))
            own = within(child, first, in_nnx, declared or name == "params")
            if own and name == "params" and is_container:  # linen's variables, or a train state
                return own
            if not (statistics and name in RUNNING_STATISTICS):
                found += own
            first += len(jax.tree.leaves(child))
        return found

    return within(params, 0, in_nnx=False, declared=False)


def _holds_running_statistics(node: object) -> bool:
    """For statistics that were taken out of their collection, and so have only their names."""
    return isinstance(node, Mapping) and all(
        isinstance(node.get(name), jax.Array | np.ndarray) for name in RUNNING_STATISTICS
    )


def training_mode(error: Exception) -> str | None:
    """What a framework's error shows to be in training mode, if anything."""
    if _is_instance(error, "flax.errors", "ModifyScopeVariableError", "TraceContextError"):
        return "it updates its own state, as batch norm and dropout do"
    if _is_instance(error, "flax.errors", "InvalidRngError") or "Dropout" in str(error):
        return "it asks for a random key, as dropout does"
    if isinstance(error, NameError) and "unbound axis name" in str(error):
        return "it averages over the batch, as batch norm does"
    return None
