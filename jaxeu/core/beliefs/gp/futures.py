"""What a GP mixture expects to believe after labels that it has not yet seen.

A future draws a component and then labels from it. Variances depend on no label, so futures that
share their inputs share a Cholesky factor, and differ only in their means and weights.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxeu.core.base import block_size
from jaxeu.core.base.batching import in_slices
from jaxeu.core.base.cholesky import whiten, worst_amplification
from jaxeu.core.base.numerics import einsum, log_or, systematic_resample, with_score_gradient
from jaxeu.core.base.pytree import replaced
from jaxeu.core.beliefs.gp.exact import MAX_GRAM_ENTRIES, check_rows
from jaxeu.core.beliefs.gp.posterior import GIVEN_COMPONENT, Posterior, Sites
from jaxeu.core.beliefs.gp.solver import Whitened
from jaxeu.core.beliefs.protocol import Lookahead
from jaxeu.core.measures.decomposition import Uncertainty, split_normal
from jaxeu.core.measures.value import PAIRS

MAX_NEW_ROWS = 4096  # every replicate factorises them
SHARING, COSTLY = 16, 2**23  # futures that share a factor, once it takes this many products
KEPT_COVARIANCES = 2**23  # components × candidates × targets; more are made again for each pick


class GPLookahead(Lookahead):
    _static = ("sharing",)
    sharing: int  # the futures in one rollout
    posterior: Posterior
    rank: Any  # less any padding; a float, so that it is no part of a compiled program's key

    def __init__(self, posterior: Posterior, rank: int) -> None:
        self._set(posterior=posterior, rank=float(rank), sharing=1)

    @property
    def labels_matter(self) -> bool:
        return self.posterior.components > 1 and self.posterior.latent != GIVEN_COMPONENT

    def rounding(self, eps: Any) -> Any:
        # A mixture's value is a difference of two terms, and has no relative accuracy.
        return 8 * eps if self.labels_matter else super().rounding(eps)

    def inputs(self, value: Any, name: str, like: Any = None, beside: Any = None) -> Any:
        return self.posterior.inputs(value, name, like, beside)

    def check_size(self, rows: int, candidates: int, targets: int) -> None:
        if rows > MAX_NEW_ROWS:
            raise ValueError(
                f"the budgets add up to {rows:,}, but a GP's limit is {MAX_NEW_ROWS:,}"
            )
        check_rows(self.posterior.components, rows)
        most = MAX_GRAM_ENTRIES // (self.posterior.components * max(1, int(self.rank) + rows))
        if candidates + targets > most:
            raise ValueError(
                f"{candidates + targets:,} candidates and targets are too many for this belief "
                f"and budget; use at most {most:,}"
            )

    def pooled(self, rows: int) -> "GPLookahead":
        work = self.posterior.components * rows**2 * (int(self.rank) + rows)
        return replaced(self, sharing=SHARING) if self.labels_matter and work > COSTLY else self

    def at_fixed_inputs(self, futures: int) -> tuple["GPLookahead", int]:
        return (replaced(self, sharing=futures) if self.labels_matter else self), 1

    def at_once(self, others: int, count: int) -> int:
        """A rollout holds about four copies of the targets' covariances with the rows."""
        rows = max(1, self.posterior.rank + others)
        return min(count, max(1, MAX_GRAM_ENTRIES // (4 * self.posterior.components * rows)))

    def replicates(self, rows: int, targets: int) -> int:
        return super().replicates(rows, targets) // self.sharing

    def rollout_size(self, rows: int, targets: int) -> int:
        each = (self.posterior.rank + rows) * (rows + targets * self.sharing)
        return self.posterior.components * each

    def future_size(self, rows: int, targets: int) -> int:
        return self.posterior.components * max(rows, targets) if self.labels_matter else 0

    def rollout(self, key: PRNGKeyArray, x: Array, targets: Array, sizes: Array) -> Any:
        """It extends the belief's Cholesky factor."""
        posterior = self.posterior
        new, at_targets = posterior.sites(x), posterior.sites(targets)
        grams = _label_covariance(posterior, new)
        y, chances = self._labels(key, new, grams)
        columns = [y - new.mean[..., None], posterior.covariance(new, at_targets)]
        factors, solved = jax.vmap(whiten)(grams, jnp.concatenate(columns, 2))
        places = posterior.prior.locate(targets)

        def future(residual: Array) -> tuple[Uncertainty, Array]:
            labels = Whitened.of(factors, residual)
            if posterior.latent == GIVEN_COMPONENT:  # no label reweighs the components
                labels = labels._replace(log_evidence=jnp.zeros_like(labels.log_evidence))
            data, cross = jax.tree.map(
                lambda old, added: jnp.concatenate([old, added], 1),
                posterior.whiten(places),
                (labels, solved[..., self.sharing :]),
            )
            return posterior.split(places, data, cross, posterior.rank + sizes, None)

        parts, amplified = jax.vmap(future, 2)(solved[..., : self.sharing])
        amplified = jnp.maximum(_amplification(posterior, new, factors, grams), amplified.max())
        terms = with_score_gradient(parts.epistemic, jnp.log(chances)[:, None, None])
        return terms.mean(0), amplified

    def _labels(self, key: PRNGKeyArray, new: Sites, grams: Array) -> tuple[Array, Array]:
        """``[inputs, futures]``, and the chance of the component that made each future's."""
        if len(grams) == 1:
            return new.mean.T, jnp.ones(1)
        (for_truth, for_labels), weights = jax.random.split(key), self.posterior.weights
        nothing = jnp.zeros((len(new.x), 0), new.x.dtype)
        if self.sharing == 1:
            truth = jax.random.choice(for_truth, len(grams), p=weights)[None]
            factors = whiten(grams[truth[0]], nothing)[0][None]
        else:
            truth = systematic_resample(for_truth, weights, self.sharing)
            factor_each = jax.vmap(whiten, (0, None))
            if self.sharing < len(grams):
                factors = factor_each(grams[truth], nothing)[0]
            else:
                factors = factor_each(grams, nothing)[0][truth]
        white = jax.random.normal(for_labels, (self.sharing, len(new.x)), new.x.dtype)
        return new.mean[truth].T + einsum("fij,fj->if", factors, white), weights[truth]

    def futures(
        self,
        key: PRNGKeyArray,
        draw: Callable[[PRNGKeyArray], Array],
        candidates: Array,
        targets: Array,
        count: int,
        room: int,
    ) -> "Futures":
        """They all see labels at one set of draws."""
        posterior, keys = self.posterior, jax.random.split(key, 3)
        sites = posterior.sites(jnp.concatenate([candidates, targets]))
        new = NewLabels.of(posterior, keys[1:], draw(keys[0]), count if self.labels_matter else 1)
        covariance = None
        if posterior.components * len(candidates) * len(targets) <= KEPT_COVARIANCES:
            halves = slice(len(candidates)), slice(len(candidates), None)
            covariance = posterior.covariance(*map(sites.take, halves))
        log_weights = log_or(posterior.weights.astype(targets.dtype), -jnp.inf)[:, None]
        return Futures(
            posterior,
            sites,
            covariance,
            new.truth,
            log_weights + new.log_evidence.sum(2),
            jnp.pad(new.residual, ((0, 0), (0, 0), (room, 0))),
            jnp.pad(new.loadings(posterior, sites), ((0, 0), (room, 0), (0, 0))),
        )


def _label_covariance(posterior: Posterior, new: Sites) -> Float[Array, "components n n"]:
    noise = posterior.prior.noise_at(new.x)[:, None]
    return posterior.covariance(new, new) + noise * jnp.eye(len(new.x), dtype=new.x.dtype)


def _amplification(posterior: Posterior, new: Sites, factors: Array, grams: Array) -> Array:
    noise = posterior.prior.noise_at(new.x)
    return worst_amplification(factors, grams, 1 + posterior.prior.kernels.diagonal(new.x) / noise)


class NewLabels(NamedTuple):
    """Labels at some inputs, in each of many futures drawn from a belief."""

    sites: Sites
    truth: Int[Array, " futures"]  # the component that made them
    inverse: Float[Array, "components labels labels"]  # of the factor of their covariance
    residual: Float[Array, "components futures labels"]  # each label, whitened
    log_evidence: Float[Array, "components futures labels"]

    @classmethod
    def of(cls, posterior: Posterior, keys: PRNGKeyArray, x: Array, count: int) -> "NewLabels":
        """``keys`` are two: for the components, and for the labels."""
        truth, white = jnp.zeros(1, int), jnp.zeros((1, len(x)), x.dtype)
        if count > 1 or posterior.components > 1:
            truth = systematic_resample(keys[0], posterior.weights.astype(x.dtype), count)
            white = jax.random.normal(keys[1], (count, len(x)), x.dtype)
        seen = posterior.sites(x)
        grams, identity = _label_covariance(posterior, seen), jnp.eye(len(x), dtype=x.dtype)
        factors, inverse = jax.vmap(whiten, (0, None))(grams, identity)
        y = seen.mean[truth] + einsum("mij,fj->mfi", factors, white)[truth, jnp.arange(count)]
        residual = einsum("mij,mfj->mfi", inverse, y - seen.mean[:, None])
        evidence = jax.vmap(Whitened.of, (None, 1), 1)(factors, residual).log_evidence
        if posterior.latent == GIVEN_COMPONENT:
            evidence = jnp.zeros_like(evidence)
        return cls(seen, truth, inverse, residual, evidence)

    def loadings(self, posterior: Posterior, others: Sites) -> Float[Array, "components labels q"]:
        """How far each whitened label moves the function at ``others``."""
        return einsum("mij,mjq->miq", self.inverse, posterior.covariance(self.sites, others))


class Futures(NamedTuple):
    """Many futures that share their inputs, seen at the candidates and then the targets."""

    posterior: Posterior
    sites: Sites
    covariance: Float[Array, "components candidates targets"] | None  # before any new label
    truth: Int[Array, " futures"]
    log_weights: Float[Array, "components futures"]
    residual: Float[Array, "components futures labels"]  # each label, whitened
    loadings: Float[Array, "components labels sites"]  # a covariance is less their Gram matrix

    def values(self, key: PRNGKeyArray, importance: Array) -> Array:
        candidates, latent = len(self.sites.x) - len(importance), self.posterior.latent
        targets, weights = jnp.arange(candidates, len(self.sites.x)), self._weights(0)
        noise = self.posterior.prior.noise_at(self.sites.x[targets])
        means, before = self._mean(targets), self._variance(targets) + noise

        def disagreement(mean: Array, variance: Array, weights: Array) -> Array:
            if latent == GIVEN_COMPONENT:
                return jnp.zeros_like(importance)
            parts = split_normal(mean, jnp.sqrt(variance)[:, None], weights[..., None], None)
            return parts.epistemic.mean(0)

        now = disagreement(means, before, weights)

        def one(candidate: Array) -> Array:
            known = None if self.covariance is None else self.covariance[:, candidate]
            loading, residual, evidence = self._label(key, candidate, targets, known)
            after = jnp.maximum(before - loading * loading, noise)
            mean = means + residual[..., None] * loading[:, None]
            worth = now - disagreement(mean, after, self._weights(evidence))
            if latent != "component":  # this part needs no sampling
                worth += einsum("m,mt->t", weights.mean(1), jnp.log1p(loading**2 / after)) / 2
            return (worth * importance).sum()

        most = block_size.entries(PAIRS) // (len(noise) * len(self.truth) * len(importance))
        return in_slices(jax.vmap(one), jnp.arange(candidates), most)

    def observe(self, key: PRNGKeyArray, step: Array, candidate: Array) -> "Futures":
        loading, residual, evidence = self._label(key, candidate, jnp.arange(len(self.sites.x)))
        return self._replace(
            log_weights=jax.nn.log_softmax(self.log_weights + evidence, 0),
            residual=self.residual.at[..., step].set(residual),
            loadings=self.loadings.at[:, step].set(loading),
        )

    def _weights(self, evidence: Array | float) -> Array:
        return jax.nn.softmax(self.log_weights + evidence, 0)

    def _mean(self, which: Array) -> Float[Array, "components futures which"]:
        moved = einsum("mfi,miq->mfq", self.residual, self.loadings[..., which])
        return self.sites.mean[:, None, which] + moved

    def _variance(self, which: Array) -> Array:
        loadings = self.loadings[..., which]
        return jnp.maximum(self.sites.variance[:, which] - (loadings * loadings).sum(1), 0)

    def _label(
        self, key: PRNGKeyArray, candidate: Array, others: Array, covariance: Array | None = None
    ) -> tuple[Array, ...]:
        """A label at the candidate in each future. For each component: how far one std of it
        moves the ``others``, how many stds it is, and its log likelihood."""
        here, posterior = candidate[None], self.posterior
        std = jnp.sqrt(self._variance(here) + posterior.prior.noise_at(self.sites.x[here]))
        if covariance is None:
            covariance = posterior.covariance(self.sites.take(here), self.sites.take(others))[:, 0]
        covariance -= einsum(
            "mi,miq->mq", self.loadings[..., candidate], self.loadings[..., others]
        )
        if len(self.truth) == 1 == posterior.components:  # its label's size changes no variance
            return covariance / std, jnp.zeros_like(std), jnp.zeros_like(std)
        # Evenly spaced quantiles, in a random order, leave less noise than random draws.
        futures = jnp.arange(len(self.truth))
        white = ndtri((jax.random.permutation(key, futures) + 0.5).astype(std.dtype) / len(futures))
        mean = self._mean(here)[..., 0]
        residual = (mean[self.truth, futures] + std[self.truth, 0] * white - mean) / std
        evidence = -jnp.log(std) - residual * residual / 2
        return covariance / std, residual, evidence * (posterior.latent != GIVEN_COMPONENT)
