"""The basis over a network's last dense layer, and the search for that layer."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxeu.core.base import checks
from jaxeu.core.base.numerics import einsum
from jaxeu.core.base.pytree import replaced, unchecked
from jaxeu.core.beliefs.glm.design import Design, Features, widest
from jaxeu.core.beliefs.network.basis import NetworkBasis


class Head(NamedTuple):
    """Where the last layer's arrays are among the leaves."""

    kernel: int
    axis: int  # of the outputs: 1 in flax, and 0 in equinox
    bias: int | None


class LastLayerBasis(NetworkBasis):
    _static = ("outputs", "network", "head")
    head: Head

    def entries(self, x: Array) -> int:
        head = self.head
        return self.arrays[head.kernel].shape[1 - head.axis] + (head.bias is not None)

    def trained(self) -> Array:
        head = self.head
        kernel = jnp.moveaxis(self.arrays[head.kernel], head.axis, 1)
        if head.bias is not None:
            kernel = jnp.vstack([kernel, jnp.ravel(self.arrays[head.bias])])
        return self.likelihood.contrast(kernel.astype(widest())).ravel()

    def slopes(self, outputs: Array, x: Array) -> Design:
        return Features(outputs, jax.vmap(lambda a: self._features(self.head, a))(x))

    def _features(self, head: Head, x: Array) -> Array:
        """What the first output's weights multiply. The second output is taken from the first, so
        that log probabilities serve as logits."""

        def first(kernel: Array) -> Array:
            outputs = self.network(self.arrays, {head.kernel: kernel}, x[None])[0]
            return outputs[0] - outputs[1:2].sum()

        features = jax.grad(first)(self.arrays[head.kernel]).take(0, head.axis).astype(widest())
        return features if head.bias is None else jnp.append(features, 1)

    @jax.jit
    def misfit(self, x: Array) -> Array:
        """How far a change to the head's weights moves the outputs otherwise than as a last layer's
        would, as a share of the move."""
        head: Any = self.head
        rng, arrays = np.random.default_rng(0), list(self.arrays)
        for place in {head.kernel, head.bias} - {None}:
            old = arrays[place]
            scale = 10 * jnp.maximum(abs(old).max(), 0.1)  # enough to show any curvature
            arrays[place] = old + scale * rng.normal(size=old.shape).astype(old.dtype)
        moved, design = replaced(self, arrays=arrays), self.design(x)
        change = moved.contrasts({}, x) - self.contrasts({}, x)
        expected = design.times(moved.trained() - self.trained())
        return jnp.sqrt(einsum("nk,nk->", *[change - expected] * 2) / (change * change).sum())


def last_layer_basis(
    basis: NetworkBasis, paths: dict[int, Any], outputs: int, x: Array
) -> LastLayerBasis:
    """The last layer is found by what it does, since the order of leaves is that of their names."""

    def biases(kernel: int) -> list[int | None]:
        beside = (i for i, path in paths.items() if path[:-1] == paths[kernel][:-1] and i != kernel)
        return [*(i for i in beside if basis.arrays[i].shape in shapes), None]

    shapes = [(outputs,), (1, outputs)] + [()] * (outputs == 1)
    bases = [
        unchecked(LastLayerBasis, **vars(basis), head=Head(kernel, axis, bias))
        for kernel in reversed(paths)
        for axis in (1, 0)
        if basis.arrays[kernel].ndim == 2 and basis.arrays[kernel].shape[axis] == outputs
        for bias in biases(kernel)
    ]
    traced = checks.is_tracing() or any(map(checks.is_traced, [x, *basis.arrays]))
    with jax.core.eval_context():  # which layer is last does not depend on the numbers
        arrays, x = jax.tree.map(_made_up, (basis.arrays, x)) if traced else (basis.arrays, x)
        for each in bases:
            if replaced(each, arrays=arrays).misfit(x) < 0.05:  # which allows for bfloat16
                return each
    raise ValueError(
        "the outputs do not come straight from a dense layer; have apply return that layer's own "
        'outputs, or use over="all"'
    )


def _made_up(like: Array) -> Array:
    """A concrete array in place of a traced one. It is positive, as a stored variance must be."""
    numbers = np.random.default_rng(0).uniform(0.1, 1, like.shape)
    return jnp.asarray(numbers / max(like.shape, default=1) ** 0.5).astype(like.dtype)
