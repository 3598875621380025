"""What a GP mixture expects to believe after labels that it has not yet seen."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxeu.core.base import block_size
from jaxeu.core.base.batching import in_slices
from jaxeu.core.base.cholesky import whiten, worst_amplification
from jaxeu.core.base.numerics import einsum, evenly_chosen, log_or, scored
from jaxeu.core.beliefs.gp.mixture import MAX_GRAM_ENTRIES, GPMixture, Sites, Whitened
from jaxeu.core.measures.decomposition import split_normal
from jaxeu.core.measures.value import PAIRS

MAX_NEW_ROWS = 4096  # every replicate factorises them


def check_size(belief: GPMixture, rows: int, sites: int) -> None:
    if rows > MAX_NEW_ROWS:
        raise ValueError(f"the budgets add up to {rows:,}, but a GP's limit is {MAX_NEW_ROWS:,}")
    belief._check_size(rows)
    most = MAX_GRAM_ENTRIES // (len(belief._kernels) * max(1, belief._rows + rows))
    if sites > most:
        raise ValueError(
            f"{sites:,} candidates and targets are too many for this belief and budget; "
            f"use at most {most:,}"
        )


def footprint(belief: GPMixture, rows: int, targets: int) -> int:
    return len(belief._kernels) * (belief._rows + rows) * (rows + targets)


def _labels_at(belief: GPMixture, new: Sites) -> Float[Array, "components n n"]:
    """The covariance of new labels."""
    noise = belief._noises(new.x.dtype)[:, None, None]
    return belief._covariance(new, new) + noise * jnp.eye(len(new.x), dtype=new.x.dtype)


def rollout(
    belief: GPMixture, key: PRNGKeyArray, x: Array, targets: Array, sizes: Array
) -> tuple[Float[Array, "sizes targets"], Array]:
    """The epistemic term along one future: labels at ``x``, drawn from the belief.

    It extends the belief's Cholesky factor, and also says how far that magnifies rounding.
    """
    new, aims = belief._sites(x), belief._sites(targets)
    grams = _labels_at(belief, new)
    # With one component, the term does not depend on the labels.
    y, chance = new.mean[0], jnp.ones(())
    if len(grams) > 1:
        for_truth, for_labels = jax.random.split(key)
        truth = jax.random.choice(for_truth, len(grams), p=belief.weights)
        factor, _ = whiten(grams[truth], jnp.zeros((len(x), 0), x.dtype))
        white = jax.random.normal(for_labels, y.shape, x.dtype)
        y, chance = new.mean[truth] + einsum("ij,j->i", factor, white), belief.weights[truth]
    columns = jnp.concatenate([(y - new.mean)[..., None], belief._covariance(new, aims)], 2)
    factors, solved = jax.vmap(whiten)(grams, columns)
    data, cross = jax.tree.map(
        lambda old, added: jnp.concatenate([old, added], 1),
        belief._whiten(targets),
        (Whitened.of(factors, solved[..., 0]), solved[..., 1:]),
    )
    parts, amplified = belief._split(targets, data, cross, belief._rows + sizes, None)
    noise = belief._noises(x.dtype)[:, None]
    worst = worst_amplification(factors, grams, 1 + belief._kernels.diagonal(x) / noise)
    return scored(parts.epistemic, jnp.log(chance)), jnp.maximum(worst, amplified.max())


class NewLabels(NamedTuple):
    """Labels at some inputs, in each of many futures drawn from a belief."""

    sites: Sites
    inverse: Float[Array, "components labels labels"]  # of the factor of their covariance
    residual: Float[Array, "components futures labels"]  # each label, whitened
    log_evidence: Float[Array, "components futures labels"]

    @classmethod
    def of(
        cls, belief: GPMixture, x: Array, truth: Array, white: Float[Array, "futures labels"]
    ) -> "NewLabels":
        """From each future's component and standard normal numbers."""
        seen = belief._sites(x)
        identity = jnp.eye(len(x), dtype=x.dtype)
        factors, inverse = jax.vmap(whiten, (0, None))(_labels_at(belief, seen), identity)
        y = seen.mean[truth] + einsum("mij,fj->mfi", factors, white)[truth, jnp.arange(len(truth))]
        residual = einsum("mij,mfj->mfi", inverse, y - seen.mean[:, None])
        evidence = jax.vmap(Whitened.of, (None, 1), 1)(factors, residual).log_evidence
        return cls(seen, inverse, residual, evidence)

    def explained(self, belief: GPMixture, others: Sites) -> Float[Array, "components labels q"]:
        """How far each whitened label moves the function at ``others``."""
        return einsum("mij,mjq->miq", self.inverse, belief._covariance(self.sites, others))


class Futures(NamedTuple):
    """Many futures that share their inputs, seen at the candidates and then the targets."""

    belief: GPMixture
    sites: Sites
    truth: Int[Array, " futures"]
    log_weights: Float[Array, "components futures"]
    residual: Float[Array, "components futures labels"]  # each label, whitened
    explained: Float[Array, "components labels sites"]  # covariance is less its Gram matrix

    @classmethod
    def after(
        cls,
        belief: GPMixture,
        key: PRNGKeyArray,
        draw: Callable[[PRNGKeyArray], Array],
        pool: Array,
        aims: Array,
        count: int,
        room: int,
    ) -> "Futures":
        """``count`` futures that have seen labels at one set of draws, with ``room`` for more."""
        for_inputs, for_truth, for_labels = jax.random.split(key, 3)
        sites = belief._sites(jnp.concatenate([pool, aims]))
        drawn, weights = draw(for_inputs), belief.weights.astype(aims.dtype)
        truth = evenly_chosen(for_truth, weights, count if len(weights) > 1 else 1)
        white = jax.random.normal(for_labels, (len(truth), len(drawn)), aims.dtype)
        new = NewLabels.of(belief, drawn, truth, white)
        return cls(
            belief,
            sites,
            truth,
            log_or(weights, -jnp.inf)[:, None] + new.log_evidence.sum(2),
            jnp.pad(new.residual, ((0, 0), (0, 0), (room, 0))),
            jnp.pad(new.explained(belief, sites), ((0, 0), (room, 0), (0, 0))),
        )

    def values(self, key: PRNGKeyArray, importance: Array) -> Array:
        """Each candidate's value to the weighted targets, averaged over the futures."""
        candidates = len(self.sites.x) - len(importance)
        aims, weights = jnp.arange(candidates, len(self.sites.x)), self._weights(0)
        noise = self.belief._noises(self.residual.dtype)[:, None]
        spread = self._variance(aims) + noise

        def disagreement(mean: Array, spread: Array, weights: Array) -> Array:
            parts = split_normal(mean, jnp.sqrt(spread)[:, None], weights[..., None], None)
            return parts.epistemic.mean(0)

        means = self._mean(aims)
        before = disagreement(means, spread, weights)

        def one(candidate: Array) -> Array:
            pull, surprise, evidence = self._label(key, candidate, aims)
            rest = jnp.maximum(spread - pull * pull, noise)
            mean = means + surprise[..., None] * pull[:, None]
            worth = before - disagreement(mean, rest, self._weights(evidence))
            if self.belief.latent == "function":  # this part needs no sampling
                worth += einsum("m,mt->t", weights.mean(1), jnp.log1p(pull * pull / rest)) / 2
            return (worth * importance).sum()

        most = block_size.entries(PAIRS) // (len(noise) * len(self.truth) * len(importance))
        return in_slices(jax.vmap(one), jnp.arange(candidates), most)

    def observe(self, key: PRNGKeyArray, step: Array, candidate: Array) -> "Futures":
        pull, surprise, evidence = self._label(key, candidate, jnp.arange(len(self.sites.x)))
        return self._replace(
            log_weights=jax.nn.log_softmax(self.log_weights + evidence, 0),
            residual=self.residual.at[..., step].set(surprise),
            explained=self.explained.at[:, step].set(pull),
        )

    def _weights(self, evidence: Array | float) -> Array:
        return jax.nn.softmax(self.log_weights + evidence, 0)

    def _mean(self, which: Array) -> Float[Array, "components futures which"]:
        moved = einsum("mfi,miq->mfq", self.residual, self.explained[..., which])
        return self.sites.mean[:, None, which] + moved

    def _variance(self, which: Array) -> Array:
        explained = self.explained[..., which]
        return jnp.maximum(self.sites.variance[:, which] - (explained * explained).sum(1), 0)

    def _label(self, key: PRNGKeyArray, candidate: Array, others: Array) -> tuple[Array, ...]:
        """A label at the candidate in each future. For each component: how far one std of it
        moves the ``others``, how many stds it is, and its log likelihood."""
        here = candidate[None]
        std = jnp.sqrt(self._variance(here) + self.belief._noises(self.residual.dtype)[:, None])
        covariance = self.belief._covariance(self.sites.take(here), self.sites.take(others))[:, 0]
        covariance -= einsum(
            "mi,miq->mq", self.explained[..., candidate], self.explained[..., others]
        )
        # Evenly spaced quantiles, in a random order, leave less noise than random draws.
        futures = jnp.arange(len(self.truth))
        white = ndtri((jax.random.permutation(key, futures) + 0.5).astype(std.dtype) / len(futures))
        mean = self._mean(here)[..., 0]
        surprise = (mean[self.truth, futures] + std[self.truth, 0] * white - mean) / std
        return covariance / std, surprise, -jnp.log(std) - surprise * surprise / 2
