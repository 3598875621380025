"""Reading a user's network: which of its arrays are weights, and what its outputs are."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxeu.core.base import checks
from jaxeu.core.base.numerics import full_precision

PROBE_ROWS = 8


class Network(NamedTuple):
    """A network with its floating arrays taken out. It is hashable, so that it can be static."""

    apply: Callable[[Any, Any], Any]
    structure: Any
    others: tuple[Any, ...]  # the leaves that are no arrays; None in an array's place
    weights: tuple[int, ...]  # the places of the leaves that are weights
    shape: tuple[int, ...]  # of one input
    dtype: Any

    def __call__(self, arrays: list[Any], changed: dict[int, Array], x: Array) -> Array:
        """The outputs ``[n, outputs]``, with some of the arrays changed."""
        leaves = [changed.get(i, array) for i, array in enumerate(arrays)]
        leaves = [other if a is None else a for a, other in zip(leaves, self.others, strict=True)]
        with full_precision():
            outputs = self.apply(self.structure.unflatten(leaves), x.astype(self.dtype))
        if not hasattr(outputs, "shape") or outputs.shape[:1] != x.shape[:1] or outputs.ndim > 2:
            raise ValueError(
                f"apply(params, x) must return one array [n] or [n, outputs], but for {len(x)} "
                f"inputs it returned {jax.tree.map(jnp.shape, outputs)}"
            )
        return outputs.reshape(len(x), -1)


def taken_apart(apply: Any, params: Any, x: Any) -> tuple[Network, list[Any], dict[int, Any]]:
    """The network, its arrays, and the path to each array of weights by its place."""
    if not callable(apply):
        raise ValueError(f"apply must be a function apply(params, x), but is {apply!r:.60}")
    found, structure = jax.tree.flatten_with_path(params)
    arrays = [jnp.asarray(a) if isinstance(a, jax.Array | np.ndarray) else None for _, a in found]
    others = tuple(leaf if a is None else None for (_, leaf), a in zip(found, arrays, strict=True))
    paths = {
        place: path
        for place, ((path, _), array) in enumerate(zip(found, arrays, strict=True))
        if array is not None and jnp.issubdtype(array.dtype, jnp.floating)
    }
    named = {i: path for i, path in paths.items() if path[:1] == (jax.tree_util.DictKey("params"),)}
    if not paths:
        raise ValueError("params holds no arrays of floats; give the network's weights")
    dtype = jax.dtypes.canonicalize_dtype(x.dtype)
    paths = named or paths
    return Network(apply, structure, others, tuple(paths), x.shape[1:], dtype), arrays, paths


def check_outputs(outputs: Array, likelihood: str) -> None:
    count = outputs.shape[1]
    if (count > 1) != (likelihood == "categorical"):
        wanted = "a logit for each class" if count == 1 else "one"
        other = '; for a single logit, use "bernoulli"' if count == 1 else ""
        raise ValueError(
            f"the network gives {count} for each input, but a {likelihood} likelihood needs "
            f"{wanted}{other}"
        )
    if checks.is_traced(outputs):
        return
    values = checks.finite(outputs, "what apply returns")
    if count > 1 and values.min() >= 0 and abs(values.sum(1) - 1).max() < checks.SUM_TOLERANCE:
        raise ValueError("apply returns probabilities; give the logits, from before the softmax")
