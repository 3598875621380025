"""What an ensemble expects to believe after labels that it has not yet seen.

These are a finite model's futures, with three things added because the members are only samples:
a shuffle of their targets, which shows what is an artefact; a fallback for when labels have told
them all apart; and ``screening``, for large pools.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxeu.core.base import checks
from jaxeu.core.base.buckets import on_host, pool_bucket, resized
from jaxeu.core.base.numerics import einsum
from jaxeu.core.base.pytree import replaced
from jaxeu.core.beliefs.ensemble import diversity, screening
from jaxeu.core.beliefs.ensemble.normal import NormalMembers, after_labels
from jaxeu.core.beliefs.finite import futures as finite
from jaxeu.core.beliefs.finite.table import Hypotheses
from jaxeu.core.measures.laws import Normal

EXHAUSTED = 0.01  # of the epistemic term: with less left, a few futures would decide each pick
NOTHING = 1e-9  # nats


class EnsembleLookahead(finite.FiniteLookahead):
    _static = ("_shuffle", "_screens")
    _shuffle: bool
    _screens: bool | None  # if padding hides the sizes that decide it
    table: Any

    def __init__(self, table: Hypotheses | NormalMembers) -> None:
        self._set(table=table, _shuffle=False, _screens=None)

    @property
    def repeats(self) -> bool:
        return False

    def inputs(self, value: Any, name: str, like: Any = None, beside: Any = None) -> Any:
        given = checks.array(value, name)
        if given.ndim != 1 or not given.size or not on_host(given):
            return self.table.inputs(given, name)
        # The check compiles for each length.
        return self.table.inputs(resized(given, pool_bucket(len(given))), name)[: len(given)]

    def future_size(self, rows: int, targets: int) -> int:
        labels = 1 if isinstance(self.table, NormalMembers) else self.table.width
        return super().future_size(rows, targets) + targets * labels

    def padded(self, candidates: int, targets: int, count: int) -> "EnsembleLookahead":
        """The members' own inputs are padded too, since they may be just the pool that is left."""

        def widened(leaf: Any) -> Any:
            if leaf.ndim < 2:  # the members' weights
                return leaf
            return resized(leaf, pool_bucket(leaf.shape[1]), axis=1)

        table = jax.tree.map(widened, self.table) if on_host(self.table) else self.table
        return replaced(self, table=table, _screens=self._screened(candidates, targets, count))

    def _screened(self, candidates: int, targets: int, count: int) -> bool:
        """Normal labels cannot be listed, so they are always sampled."""
        if self._screens is not None:
            return self._screens
        if isinstance(self.table, NormalMembers):
            return True
        return screening.cheaper_than_summing(candidates, count * targets * self.table.width)

    def shuffled(self) -> "EnsembleLookahead":
        return replaced(self, _shuffle=True)

    def at_targets(self, key: PRNGKeyArray, weights: Array) -> Array:
        """To deal out the weights is to deal out the targets. Each future has its own deal."""
        if not self._shuffle:
            return weights
        return weights[jax.random.permutation(jax.random.fold_in(key, 2), len(weights))]

    def expected_terms(self, *arguments: Any) -> tuple[Array | None, Array | None]:
        if isinstance(self.table, NormalMembers):
            return None, None
        return super().expected_terms(*arguments)

    def futures(
        self,
        key: PRNGKeyArray,
        draw: Callable[[PRNGKeyArray], Array],
        candidates: Array,
        targets: Array,
        count: int,
        room: int,
    ) -> Any:
        weighed = super().futures(key, draw, candidates, targets, count, room)
        if isinstance(self.table, NormalMembers):  # their labels branch without end
            weighed = weighed._replace(chances=jnp.full_like(weighed.chances, 1 / count))
        directions = diversity.directions(weighed.candidates, self.table.weights)
        return Futures(weighed, directions, jnp.zeros(len(candidates), directions.dtype))

    def shortlist(self, futures: Any, key: PRNGKeyArray, importance: Array, costs: Array) -> Any:
        if self._screened(len(costs), len(importance), len(futures.weighed.chances)):
            return screening.screen(key, futures.weighed, importance, costs)
        return super().shortlist(futures.weighed, key, importance, costs)

    def fallback(
        self, futures: Any, key: PRNGKeyArray, importance: Array, now: Array, best: Array
    ) -> tuple[Array, Array]:
        def term(weighed: finite.Futures) -> Array:
            terms = screening.label_terms(weighed)[1]
            return einsum("f,ftl,t->", weighed.chances, terms, importance)

        start = futures.weighed._replace(weights=self.table.weights[None], chances=jnp.ones(1))
        exhausted = (term(futures.weighed) < EXHAUSTED * term(start)) | (best < NOTHING)
        return exhausted, diversity.scores(key, now, futures.crowding)


class Futures(NamedTuple):
    weighed: Any  # a finite model's futures; for normal members, with laws in place of its tables
    directions: Float[Array, "candidates features"]
    crowding: Float[Array, " candidates"]

    def observe(self, key: PRNGKeyArray, step: Array, candidate: Array) -> "Futures":
        weighed = self.weighed
        if isinstance(law := weighed.candidates, Normal):
            mean, std = law.mean[None, :, candidate], law.std[None, :, candidate]
            weighed = weighed._replace(weights=after_labels(key, weighed.weights, mean, std))
        else:
            weighed = weighed.branch(key, candidate, screening.stratified_resample)
        crowding = self.crowding + diversity.likeness(self.directions, candidate)
        return self._replace(weighed=weighed, crowding=crowding)
