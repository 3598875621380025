"""What a finite model expects to believe after labels that it has not yet seen.

Every outcome is followed while they are few, as in a tree of decisions. Past that they are
resampled, as in a particle filter.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxeu.core.base import loops
from jaxeu.core.base.batching import in_slices
from jaxeu.core.base.numerics import einsum, systematic_resample, with_score_gradient
from jaxeu.core.beliefs.finite import enumeration
from jaxeu.core.beliefs.finite.table import WHOLE, Hypotheses
from jaxeu.core.beliefs.protocol import Lookahead
from jaxeu.core.measures.laws import categorical
from jaxeu.core.measures.value import members_value


class FiniteLookahead(Lookahead):
    table: Hypotheses

    def __init__(self, table: Hypotheses) -> None:
        self._set(table=table)

    def inputs(self, value: Any, name: str, like: Any = None, beside: Any = None) -> Any:
        return self.table.inputs(value, name)

    def rollout_size(self, rows: int, targets: int) -> int:
        latents, labels = len(self.table.log_weights), self.table.width
        return (latents + labels) * rows + latents * labels * targets * min(rows, 64)

    def future_size(self, rows: int, targets: int) -> int:
        return len(self.table.log_weights) + self.table.width

    def rollout(self, key: PRNGKeyArray, x: Array, targets: Array, sizes: Array) -> Any:
        y, log_chance = _labels(self.table, key, x)
        weights = self.at_targets(key, self.table.running_weights(x, y, sizes))
        curve = self.table.uncertainty(targets, "queries", weights).epistemic
        return with_score_gradient(curve, log_chance), jnp.ones((), curve.dtype)

    def at_targets(self, key: PRNGKeyArray, weights: Array) -> Float[Array, "latents sizes"]:
        """The weights that a rollout gives to each hypothesis's predictions at the targets."""
        return weights

    def expected_terms(
        self, targets: Array, pool: Any, weights: Any, draws: tuple[int, ...], probes: Array
    ) -> tuple[Array | None, Array | None]:
        source = enumeration.Pool(pool, weights)
        both = enumeration.after_probes(self.table, targets, probes, source, draws[-1])
        if pool is None:
            return both, both
        return enumeration.after_draws(self.table, targets, source, draws), both

    def futures(
        self,
        key: PRNGKeyArray,
        draw: Callable[[PRNGKeyArray], Array],
        candidates: Array,
        targets: Array,
        count: int,
        room: int,
    ) -> Any:
        """Each sees labels at its own draws."""

        def posterior(key: PRNGKeyArray) -> Array:
            for_inputs, for_labels = jax.random.split(key)
            x = draw(for_inputs)
            return self.table.after(x, _labels(self.table, for_labels, x)[0]).weights

        weights = jax.lax.map(posterior, jax.random.split(key, count))
        used = count if len(draw(key)) else 1
        chances = (jnp.arange(count) < used).astype(weights.dtype) / used
        laws = self.table.at(candidates, "candidates"), self.table.at(targets, "targets")
        return Futures(*laws, weights, chances, jnp.array(used))


def _labels(table: Hypotheses, key: PRNGKeyArray, x: Array) -> tuple[Array, Array]:
    """Labels at ``x`` from one hypothesis, and the log chance of drawing both."""
    for_truth, for_labels = jax.random.split(key)
    truth = jax.random.choice(for_truth, len(table.weights), p=table.weights)
    y, log_chance = table.labels(for_labels, x, truth)
    return y, jnp.log(table.weights[truth]) + log_chance


class Futures(NamedTuple):
    candidates: Float[Array, "latents candidates labels"]
    targets: Float[Array, "latents targets labels"]
    weights: Float[Array, "futures latents"]
    chances: Float[Array, " futures"]
    used: Int[Array, ""]  # the futures after these have no chance

    def values(self, key: PRNGKeyArray, importance: Array) -> Array:
        def add(future: Array, total: Array) -> Array:
            def block(candidates: Array) -> Array:
                laws = categorical(candidates), categorical(self.targets)
                return einsum(
                    "ct,t->c", members_value(*laws, self.weights[future], 0).value, importance
                )

            worth = in_slices(block, self.candidates, WHOLE // len(importance), axis=1)
            return total + self.chances[future] * worth

        return loops.fori_loop(0, self.used, add, jnp.zeros_like(self.candidates[0, :, 0]))

    def observe(self, key: PRNGKeyArray, step: Array, candidate: Array) -> "Futures":
        return self.branch(key, candidate, systematic_resample)

    def branch(self, key: PRNGKeyArray, candidate: Array, resample: Callable[..., Array]) -> Any:
        """Each future splits by its label at the candidate; too many are resampled."""
        (count, latents), likelihood = self.weights.shape, self.candidates[:, candidate]
        labels = likelihood.shape[1]
        chances = (self.chances[:, None] * einsum("fm,ml->fl", self.weights, likelihood)).ravel()
        fit = self.used * labels <= count
        kept = jnp.where(fit, jnp.arange(count), resample(key, chances, count))
        joint = self.weights[kept // labels] * likelihood.T[kept % labels]
        evidence = joint.sum(1, keepdims=True)
        return self._replace(
            weights=jnp.where(evidence == 0, 1 / latents, joint / evidence),
            chances=jnp.where(fit, chances[:count], 1 / count),
            used=jnp.minimum(self.used * labels, count),
        )
