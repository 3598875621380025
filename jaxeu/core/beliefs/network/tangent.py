"""The basis over all of a network's weights: its Jacobian."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxeu.core.base.pytree import unchecked
from jaxeu.core.beliefs.glm.design import Design, Jacobian, widest
from jaxeu.core.beliefs.network.basis import NetworkBasis


class TangentBasis(NetworkBasis):
    def entries(self, x: Array) -> int:
        return self.outputs * self.weights(x)

    def weights(self, x: Array) -> int:
        return sum(self.arrays[i].size for i in self.network.weights)

    def trained(self) -> Array:
        parts = [jnp.ravel(self.arrays[i]) for i in self.network.weights]
        return jnp.concatenate(parts).astype(widest())

    def slopes(self, outputs: Array, x: Array) -> Design:
        return Jacobian(outputs, jax.vmap(self._jacobian)(x))

    def _jacobian(self, x: Array) -> Array:
        weights = {i: self.arrays[i] for i in self.network.weights}
        parts = jax.jacrev(lambda changed: self.contrasts(changed, x[None])[0])(weights)
        return jnp.hstack([parts[i].reshape(self.outputs, -1) for i in weights]).astype(widest())


def tangent_basis(basis: NetworkBasis) -> TangentBasis:
    return unchecked(TangentBasis, **vars(basis))
