"""The network that every built-in estimator trains, so that only their methods differ.

It has one hidden layer, in float32. Each layer divides by the root of its inputs, so the
prior on every weight is N(0, 1). A layer's last column is its bias.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxeu.core.base.numerics import einsum
from jaxeu.core.measures.laws import Categorical, Law, Normal
from jaxeu.learners.ensemble import descend
from jaxeu.learners.task import Task

HIDDEN = 50
BATCH = 32
DECK = 1536
RATE = 0.05
PADDED_ROWS = 256  # so that one compilation serves every size


def _cosine(sums: Float[Array, "hidden batch"]) -> Array:
    """Random Fourier features (Rahimi and Recht, 2007), whose prior is stationary."""
    phases = np.linspace(0, np.pi, len(sums), endpoint=False, dtype="float32")
    return 2**0.5 * jnp.cos(sums + phases[:, None])


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {"relu": jax.nn.relu, "cosine": _cosine}


class Weights(NamedTuple):
    hidden: Float[Array, "hidden inputs+1"]
    output: Float[Array, "outputs hidden+1"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Data:
    x: Float[Array, "padded d"]
    y: Float[Array, " padded"]
    rows: Any
    queries: Float[Array, "q d"]
    noise_variance: Any
    classes: int | None = field(metadata={"static": True})
    activation: str = field(default="relu", metadata={"static": True})
    rate: Any = RATE
    strength: Any = 1.0  # of the method's own regulariser

    @classmethod
    def of(cls, task: Task) -> "Data":
        spare = 0, -len(task.y) % PADDED_ROWS
        x, y, queries = (np.asarray(a, np.float32) for a in (task.x, task.y, task.queries))
        arrays = np.pad(x, (spare, (0, 0))), np.pad(y, spare), np.float32(len(y)), queries
        padded_x, padded_y, rows, places = jax.device_put(arrays)
        return cls(padded_x, padded_y, rows, places, task.noise_variance, task.classes)

    def draw_weights(self, key: PRNGKeyArray, scale: Any, outputs: int | None = None) -> Weights:
        shapes = (HIDDEN, self.x.shape[1] + 1), (outputs or self.classes or 1, HIDDEN + 1)
        pairs = zip(jax.random.split(key), shapes, strict=True)
        return Weights(
            *(jnp.float32(scale) * jax.random.normal(*each, "float32") for each in pairs)
        )

    def forward(self, weights: Weights, x: Array, mask: Any = 1) -> Float[Array, "outputs batch"]:
        return forward(self.activation, weights, x, mask)

    def misfit(self, outputs: Float[Array, "outputs batch"], y: Array) -> Float[Array, " batch"]:
        """The negative log likelihood, less a constant."""
        if self.classes:
            return -(jax.nn.log_softmax(outputs, 0) * self.one_hot(y)).sum(0)
        return (outputs[0] - y) ** 2 / jnp.float32(2 * self.noise_variance)

    def one_hot(self, y: Array) -> Float[Array, "classes batch"]:
        return (y == jnp.arange(self.classes)[:, None]).astype(y.dtype)

    def law(self, outputs: Float[Array, "members outputs q"]) -> Law:
        if self.classes:
            return Categorical(logits=outputs.swapaxes(1, 2))
        return Normal(outputs[:, 0], jnp.sqrt(self.noise_variance))


def _with_bias(units: Array) -> Array:
    return jnp.pad(units * len(units) ** -0.5, ((0, 1), (0, 0)), constant_values=1)


def features(activation: str, weights: Weights, x: Array, mask: Any = 1) -> Array:
    sums = einsum("hi,ib->hb", weights.hidden, _with_bias(x.T))
    return _with_bias(mask * ACTIVATIONS[activation](sums))


def forward(activation: str, weights: Weights, x: Array, mask: Any = 1) -> Array:
    return einsum("oh,hb->ob", weights.output, features(activation, weights, x, mask))


def distance(weights: Weights, anchor: Weights | None = None) -> Array:
    """The negative log density of a unit normal about ``anchor``, or about zero."""
    gaps = jax.tree.map(jnp.subtract, weights, anchor) if anchor else weights
    return ((gaps.hidden**2).sum() + (gaps.output**2).sum()) / 2


Loss = Callable[[Weights, Array, Array, Array], Array]  # of the weights, x, y and the step


def in_turn(deck: Array, step: Array) -> Array:
    """A step's batch of a deck's last axis. Drawing afresh would take longer than the step."""
    return jax.lax.dynamic_slice_in_dim(
        deck, step * BATCH % (deck.shape[-1] - BATCH + 1), BATCH, -1
    )


def iterates(
    key: PRNGKeyArray, data: Data, loss: Loss, start: Weights, checkpoints: Any, rate: Any
) -> Weights:
    """Adam, over batches from a shuffled deck that holds each row equally often."""
    deck = jax.random.permutation(key, max(DECK, len(data.y))) % data.rows.astype(int)

    def batch_loss(weights: Weights, _: None, step: Array) -> tuple[Array, None]:
        rows = in_turn(deck, step)
        return loss(weights, data.x[rows], data.y[rows], step), None

    return descend(batch_loss, start, optax.adam(rate), checkpoints)[0]


def train(key: PRNGKeyArray, data: Data, loss: Loss, start: Weights, steps: Any) -> Weights:
    """The last iterate, as the rate falls evenly to zero."""

    def rate(step: Array) -> Array:
        return jnp.float32(data.rate * (1 - step / steps))

    return Weights(
        *(a[0] for a in iterates(key, data, loss, start, steps + np.zeros(1, int), rate))
    )
