"""A regression ensemble's members, which predict normal laws.

They answer as a finite model's table does, with real labels in place of classes.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri
from jaxtyping import Array, Float, PRNGKeyArray

from jaxeu.core.base.checks import Numbers
from jaxeu.core.base.numerics import log_or
from jaxeu.core.beliefs.ensemble.columns import columns
from jaxeu.core.beliefs.finite.table import listed_inputs
from jaxeu.core.measures.decomposition import Uncertainty, split_normal
from jaxeu.core.measures.even_nodes import ORDER
from jaxeu.core.measures.laws import Normal


class NormalMembers(NamedTuple):
    law: Normal
    log_weights: Float[Array, " members"]

    @property
    def weights(self) -> Float[Array, " members"]:
        return jax.nn.softmax(self.log_weights)

    @property
    def width(self) -> int:
        return ORDER

    def inputs(self, value: Numbers, name: str) -> Any:
        return listed_inputs(value, name, self.law.batch_shape[1])

    def at(self, x: Numbers, name: str) -> Normal:
        return columns(self.law, x, name)

    def labels(self, key: PRNGKeyArray, x: Array, truth: Array) -> tuple[Array, float]:
        """Labels at ``x`` from one member. Gradients pass through them, so need no log chance."""
        law = self.at(x, "x")
        return law.mean[truth] + law.std[truth] * jax.random.normal(key, x.shape, law.std.dtype), 0

    def after(self, x: Array, y: Array) -> "NormalMembers":
        return self._replace(log_weights=self.log_weights + self._relative_logs(x, y).sum(1))

    def running_weights(self, x: Array, y: Array, sizes: Array) -> Float[Array, "members sizes"]:
        running = jnp.pad(self._relative_logs(x, y).cumsum(1), ((0, 0), (1, 0)))[:, sizes]
        return jax.nn.softmax(self.log_weights[:, None] + running, 0)

    def uncertainty(
        self, x: Array, name: str, weights: Float[Array, "members sets"]
    ) -> Uncertainty:
        law, shape = self.at(x, name), (*weights.shape, len(x))
        mean, std = (jnp.broadcast_to(a[:, None], shape) for a in (law.mean, law.std))
        return split_normal(mean, std, weights[..., None], None)

    def _relative_logs(self, x: Array, y: Array) -> Float[Array, "members n"]:
        logs = self.at(x, "x").log_prob(y)
        return logs - jax.lax.stop_gradient(logs.max(0))


def after_labels(
    key: PRNGKeyArray,
    weights: Float[Array, "futures members"],
    mean: Float[Array, "#futures members"],
    std: Float[Array, "#futures members"],
) -> Float[Array, "futures members"]:
    """Each future's weights, after a label from its own prediction."""
    for_member, for_label = (levels(each, weights) for each in jax.random.split(key))
    ends = weights.cumsum(1)
    truth = (ends >= for_member[:, None] * ends[:, -1:]).argmax(1, keepdims=True)
    centre, scale = (
        jnp.take_along_axis(jnp.broadcast_to(a, weights.shape), truth, 1) for a in (mean, std)
    )
    scores = (centre - mean + scale * ndtri(for_label)[:, None]) / std
    return jax.nn.softmax(log_or(weights, -jnp.inf) - jnp.log(std) - scores**2 / 2)


def levels(key: PRNGKeyArray, like: Array) -> Array:
    """A quantile for each row. Evenly spaced ones, in a random order, leave less noise."""
    return (jax.random.permutation(key, len(like)) + 0.5).astype(like.dtype) / len(like)
