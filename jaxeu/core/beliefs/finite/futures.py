"""What a finite model expects to believe after labels that it has not yet seen."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxeu.core.base.numerics import einsum, evenly_chosen, scored
from jaxeu.core.beliefs.finite.model import FiniteModel
from jaxeu.core.measures.laws import Categorical
from jaxeu.core.measures.value import members_value


def footprint(belief: FiniteModel, rows: int, targets: int) -> int:
    latents, _, labels = belief.likelihood.shape
    return (latents + labels) * rows + latents * labels * targets * min(rows, 64)


def _labels(belief: FiniteModel, key: PRNGKeyArray, x: Array) -> tuple[Array, Array]:
    """Labels at ``x`` from one hypothesis, and the log chance of drawing both."""
    for_truth, for_labels = jax.random.split(key)
    truth = jax.random.choice(for_truth, len(belief.weights), p=belief.weights)
    logits = belief._law(x, "x").logits[truth]
    y = jax.random.categorical(for_labels, logits)
    return y, jnp.log(belief.weights[truth]) + logits[jnp.arange(len(y)), y].sum()


def rollout(
    belief: FiniteModel, key: PRNGKeyArray, x: Array, targets: Array, sizes: Array
) -> tuple[Float[Array, "sizes targets"], Array]:
    """The epistemic term along one future: labels at ``x``, drawn from the belief."""
    y, log_chance = _labels(belief, key, x)
    curve = belief.learning_curve(x, y, targets, sizes).epistemic
    return scored(curve, log_chance), jnp.ones((), curve.dtype)


class Futures(NamedTuple):
    """Every outcome so far while they fit, and a sample of them afterwards."""

    pool: Float[Array, "latents candidates labels"]
    aims: Float[Array, "latents targets labels"]
    weights: Float[Array, "futures latents"]
    chances: Float[Array, " futures"]
    used: Int[Array, ""]  # the futures after these have no chance

    @classmethod
    def after(
        cls,
        belief: FiniteModel,
        key: PRNGKeyArray,
        draw: Callable[[PRNGKeyArray], Array],
        pool: Array,
        aims: Array,
        count: int,
        _room: int,
    ) -> "Futures":
        """Room for ``count`` futures, each of which has seen labels at its own draws."""

        def posterior(key: PRNGKeyArray) -> Array:
            for_inputs, for_labels = jax.random.split(key)
            x = draw(for_inputs)
            return belief.condition(x, _labels(belief, for_labels, x)[0]).weights

        weights = jax.lax.map(posterior, jax.random.split(key, count))
        used = count if len(draw(key)) else 1
        chances = (jnp.arange(count) < used).astype(weights.dtype) / used
        laws = belief._at(pool, "candidates"), belief._at(aims, "targets")
        return cls(*laws, weights, chances, jnp.array(used))

    def values(self, key: PRNGKeyArray, importance: Array) -> Array:
        """Each candidate's value to the weighted targets, averaged over the futures."""
        pool, aims = (Categorical._build(_values=a, _from_logits=False) for a in self[:2])

        def add(future: Array, total: Array) -> Array:
            worth = members_value(pool, aims, self.weights[future], 0).value
            return total + self.chances[future] * einsum("ct,t->c", worth, importance)

        return jax.lax.fori_loop(0, self.used, add, jnp.zeros_like(self.pool[0, :, 0]))

    def observe(self, key: PRNGKeyArray, step: Array, candidate: Array) -> "Futures":
        count, latents = self.weights.shape
        joint = (self.weights[:, None] * self.pool[:, candidate].T).reshape(-1, latents)
        evidence = joint.sum(1, keepdims=True)
        weights = jnp.where(evidence == 0, 1 / latents, joint / evidence)
        labels = len(joint) // count
        chances = jnp.repeat(self.chances, labels) * evidence[:, 0]
        fit = self.used * labels <= count
        kept = jnp.where(fit, jnp.arange(count), evenly_chosen(key, chances, count))
        return self._replace(
            weights=weights[kept],
            chances=jnp.where(fit, chances[:count], 1 / count),
            used=jnp.minimum(self.used * labels, count),
        )
