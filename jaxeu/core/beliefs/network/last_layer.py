"""The basis over a network's last dense layer, and the search for that layer."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxeu.core.base import sharding
from jaxeu.core.base.pytree import replaced, unchecked
from jaxeu.core.beliefs.glm.design import Design, Features, widest
from jaxeu.core.beliefs.network import probes
from jaxeu.core.beliefs.network.basis import NetworkBasis

MOVE = 10  # times an array's largest entry: enough to show any curvature


class Head(NamedTuple):
    """Where the last layer's arrays are among the leaves."""

    kernel: int
    axis: int  # of the outputs: 1 in flax, and 0 in equinox
    bias: int | None


class LastLayerBasis(NetworkBasis):
    _static = ("outputs", "network", "head")
    head: Head

    @property
    def description(self) -> str:
        return "a network, linearised in its last layer"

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
        return Features(outputs, jax.vmap(self._features)(x))

    def _features(self, x: Array) -> Array:
        """What the first output's weights multiply. The second output is taken from the first, so
        that log probabilities serve as logits."""
        head = self.head

        def first(changed: dict[int, Array]) -> Array:
            outputs = self.network(self.arrays, changed, x[None])[0]
            return outputs[0] - outputs[1:2].sum()

        places = [head.kernel] if head.bias is None else [head.kernel, head.bias]
        slopes = sharding.grad(first, {place: self.arrays[place] for place in places})
        features = slopes[head.kernel].take(0, head.axis).astype(widest())
        return features if head.bias is None else jnp.append(features, slopes[head.bias].ravel()[0])

    @jax.jit
    def misfit(self, x: Array) -> Array:
        """How far a change to the head's weights moves the outputs otherwise than as a last layer's
        would, as a share of the move.

        The bias is also changed alone, since a wide kernel's effect would hide its own.
        """
        head, design, rng = self.head, self.design(x), np.random.default_rng(0)
        moves = [[head.kernel]] if head.bias is None else [[head.kernel, head.bias], [head.bias]]
        shares = []
        for places in moves:
            changed = probes.perturbed(self.arrays, places, MOVE, rng)
            moved = replaced(self, arrays=[changed.get(i, a) for i, a in enumerate(self.arrays)])
            change = moved.contrasts({}, x) - self.contrasts({}, x)
            expected = design.times(moved.trained() - self.trained())
            shares.append(jnp.linalg.norm(change - expected) / jnp.linalg.norm(change))
        return jnp.stack(shares).max()


def last_layer_basis(basis: NetworkBasis, outputs: int, x: Any) -> LastLayerBasis:
    """The last layer is found by what it does, since the order of leaves is that of their names."""
    with jax.core.eval_context():  # which layer is last does not depend on the numbers
        known = replaced(basis, arrays=probes.concrete(basis.arrays))
        rows = jnp.asarray(probes.some_rows(x, basis.network.dtype))
        for head in _heads(known, outputs, rows):
            if unchecked(LastLayerBasis, **vars(known), head=head).misfit(rows) < probes.TOLERANCE:
                return unchecked(LastLayerBasis, **vars(basis), head=head)
    raise ValueError(
        "the outputs do not come straight from a dense layer; have apply return that layer's own "
        'outputs, or use over="all"'
    )


def _heads(basis: NetworkBasis, outputs: int, x: Array) -> list[Head]:
    """Every kernel and bias that have a last layer's shapes, with the likeliest first."""

    def unevenness(place: int) -> float:
        """A bias moves the outputs of all rows alike."""
        changed = probes.perturbed(basis.arrays, [place], MOVE, np.random.default_rng(0))
        change = np.asarray(basis.contrasts(changed, x) - basis.contrasts({}, x))
        size = abs(change).max()
        return np.ptp(change, axis=0).max() / size if size > 0 else np.inf

    shapes = {place: basis.arrays[place].shape for place in reversed(basis.network.weights)}
    bias_shapes = [(outputs,), (1, outputs)] + [()] * (outputs == 1)
    biases = [place for place, shape in shapes.items() if shape in bias_shapes]
    if len(biases) > 1:
        biases.sort(key=unevenness)
    kernels = [place for place, shape in shapes.items() if len(shape) == 2]
    kernels.sort(key=lambda place: place in biases)  # a row of biases can pass for a kernel
    return [
        Head(kernel, axis, bias)
        for kernel in kernels
        for axis in (1, 0)
        if shapes[kernel][axis] == outputs
        for bias in [*biases, None]
        if bias != kernel
    ]
