"""The basis over all of a network's weights: its Jacobian.

Past ``MOST_WEIGHTS``, each gradient is compressed to that length by a count sketch (Charikar et
al., 2002): its entries get fixed random signs, and are summed in strides. That keeps the inner
products between gradients, which are all that the belief depends on, to within about 1%.
"""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int8

from jaxeu.core.base import block_size, sharding
from jaxeu.core.base.batching import in_slices
from jaxeu.core.base.numerics import fold
from jaxeu.core.base.pytree import unchecked
from jaxeu.core.beliefs.glm.design import Design, Jacobian, widest
from jaxeu.core.beliefs.glm.gaussians import Downdated
from jaxeu.core.beliefs.network.basis import ROWS, NetworkBasis

MOST_WEIGHTS = 32_749  # a prime, so that its strides do not line up with any layer's shape

Weights = dict[int, Array]  # by their place among the network's leaves


class TangentBasis(NetworkBasis):
    signs: Int8[Array, " weights"] | None  # of the count sketch, if there is one

    @property
    def size(self) -> int:
        """The network's own number of weights."""
        return sum(array.size for array in self.own_weights.values())

    @property
    def own_weights(self) -> Weights:
        return {place: self.arrays[place] for place in self.network.weights}

    @property
    def description(self) -> str:
        return f"a network, linearised in {self.size:,} weights"

    def squared_length(self) -> Array:
        squares = [jnp.sum(array.astype(widest()) ** 2) for array in self.own_weights.values()]
        return jnp.stack(squares).sum()

    def variance_share(self, determined: Any) -> Any:
        """After so many weights are determined, the count sketch acts as if the prior had this
        share of its variance."""
        return 1.0 if self.signs is None else 1 - determined / MOST_WEIGHTS

    def prior(self, variance: Any, determined: Any) -> Downdated:
        """Independent weights about the trained ones, with the count sketch's bias removed."""
        mean = self.trained()
        variance = jnp.asarray(variance / self.variance_share(determined), mean.dtype)
        return Downdated(mean, variance, jnp.zeros((len(mean), 0), mean.dtype))

    def entries(self, x: Array) -> int:
        return self.outputs * self.weights(x)

    def weights(self, x: Array) -> int:
        return min(self.size, MOST_WEIGHTS)

    def trained(self) -> Array:
        return self._compressed(self.own_weights)

    def slopes(self, outputs: Array, x: Array) -> Design:
        n, k = outputs.shape
        rows, which = np.divmod(np.arange(n * k), k)
        cotangents = jnp.eye(k, dtype=outputs.dtype)[which, None]
        return Jacobian(outputs, self.gradients(x, rows[:, None], cotangents).reshape(n, k, -1))

    def gradients(
        self, x: Array, groups: Array | np.ndarray, cotangents: Float[Array, "groups rows k"]
    ) -> Float[Array, "groups weights"]:
        """Σ Jᵀ cotangent over each group of rows, whose positions in ``x`` are ``groups``."""

        def gradient(group: tuple[Array, Array]) -> Array:
            rows, cotangent = group
            pulled = sharding.vjp(
                lambda own: self.contrasts(own, x[rows]), self.own_weights, cotangent
            )
            return self._compressed(pulled)

        most = min(block_size.entries(1) // self.size, 4 * ROWS // groups.shape[1])
        return in_slices(jax.vmap(gradient), (jnp.asarray(groups), cotangents), most)

    def transposed(self, x: Array, cotangents: Float[Array, "n k"]) -> Float[Array, " weights"]:
        """Σ Jᵀ cotangent over all the rows."""
        groups = np.arange(len(x) + -len(x) % ROWS).reshape(-1, ROWS)
        padded = jnp.pad(cotangents, ((0, groups.size - len(x)), (0, 0)))
        return self.gradients(x, groups % len(x), padded[groups]).sum(0)

    def moved(self, step: Weights, x: Array) -> Float[Array, "n k"]:
        """The first-order change in the outputs when the weights take a step."""

        def block(x: Array) -> Array:
            return jax.jvp(lambda own: self.contrasts(own, x), [self.own_weights], [step])[1]

        return in_slices(block, x, ROWS)

    def expanded(self, step: Float[Array, " weights"]) -> Weights:
        """The step in the network's own weights that one in the basis's stands for."""
        flat = step if self.signs is None else jnp.resize(step, (self.size,)) * self.signs
        own = self.own_weights
        parts = jnp.split(flat, np.cumsum([array.size for array in own.values()])[:-1])
        return {
            place: part.reshape(array.shape).astype(array.dtype)
            for (place, array), part in zip(own.items(), parts, strict=True)
        }

    def _compressed(self, weights: Weights) -> Float[Array, " weights"]:
        flat = jnp.concatenate([jnp.ravel(weights[place]) for place in self.network.weights])
        if self.signs is not None:
            signed = flat.astype(jnp.promote_types(flat.dtype, jnp.float32)) * self.signs
            strides = jnp.pad(signed, (0, -self.size % MOST_WEIGHTS)).reshape(-1, MOST_WEIGHTS)
            flat = fold(jnp.add, strides)
        return flat.astype(widest())


def tangent_basis(basis: NetworkBasis, places: Iterable[Any] | None = None) -> TangentBasis:
    """Over the leaves at ``places``; by default, all that hold weights."""
    network = basis.network
    if places is not None:
        network = network._replace(weights=tuple(sorted(places)))
    size, signs = sum(basis.arrays[place].size for place in network.weights), None
    if size > MOST_WEIGHTS:
        signs = jnp.asarray(2 * np.random.default_rng(0).integers(2, size=size, dtype=np.int8) - 1)
    fields = {name: getattr(basis, name) for name in ("outputs", "arrays", "likelihood")}
    return unchecked(TangentBasis, **fields, network=network, signs=signs)
