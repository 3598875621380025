"""What the bases of a network share, whichever of its weights count as unknown."""

from typing import Any, ClassVar

from jaxtyping import Array

from jaxeu.core.base import checks
from jaxeu.core.base.batching import in_slices
from jaxeu.core.base.pytree import replaced
from jaxeu.core.beliefs.glm.design import Basis, Design, widest
from jaxeu.core.beliefs.glm.likelihoods.protocol import Likelihood
from jaxeu.core.beliefs.network.reading import Network

ROWS = 256  # that go through the network at once


class NetworkBasis(Basis):
    _static: ClassVar[tuple[str, ...]] = ("outputs", "network")
    network: Network
    arrays: list[Any]  # the network's leaves, by place
    likelihood: Likelihood

    def inputs(self, value: Any, name: str, like: Any = None) -> Any:
        given, shape = checks.array(value, name), self.network.shape
        if not given.ndim or given.shape[1:] != shape:
            raise ValueError(
                f"{name} has shape {given.shape}, but the network was given inputs of shape "
                f"[{', '.join(map(str, ('n', *shape)))}]"
            )
        return self.network.inputs(given, name)

    def adapted(self, x: Array, counts: Array) -> Basis:
        return self

    def contrasts(self, changed: dict[int, Array], x: Array) -> Array:
        """The outputs ``[n, k]`` as the likelihood takes them, with some of the arrays changed."""
        return self.likelihood.contrast(self.network(self.arrays, changed, x).astype(widest()))

    def trained(self) -> Array:
        """The trained values of the unknown weights, as one vector."""
        raise NotImplementedError

    def slopes(self, outputs: Array, x: Array) -> Design:
        """The derivatives of the outputs in the unknown weights, with ``outputs`` as the offset."""
        raise NotImplementedError

    def design(self, x: Array) -> Design:
        def block(x: Array) -> Design:
            outputs = self.contrasts({}, x)
            design = self.slopes(outputs, x)
            return replaced(design, offset=outputs - design.times(self.trained()))

        return in_slices(block, x, ROWS)
