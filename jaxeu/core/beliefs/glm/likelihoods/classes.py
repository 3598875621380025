"""A label that is a class, with chances that are the softmax of logits.

Adding a number to every logit changes nothing, so c classes have c − 1 outputs: their Helmert
contrasts. One output is integrated by a quadrature rule, and more on Sobol points in float32, whose
rounding is far below the points' own error.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from jaxtyping import Array, Float, PRNGKeyArray
from scipy.linalg import helmert

from jaxeu.core.base import checks, sharding
from jaxeu.core.base.normal_points import sinh_nodes, sobol_normals
from jaxeu.core.base.numerics import divergence, einsum, log_or
from jaxeu.core.beliefs.glm.likelihoods.protocol import Likelihood, Site, Update
from jaxeu.core.measures.bernoulli import Bernoulli
from jaxeu.core.measures.decomposition import Uncertainty
from jaxeu.core.measures.laws import categorical
from jaxeu.core.measures.mixture import Mixture

NODES, ROUGH_NODES, REACH = 64, 32, 7.0  # of the rule for one output; in stds
POINTS, ROUGH_POINTS, FIT_POINTS = 2048, 256, 128
PAIR_POINTS = 1024


class ClassLikelihood(Likelihood):
    _static = ("name", "outputs")

    def __init__(self, classes: int | None) -> None:
        """With no ``classes``, the one output is the logit of label 1."""
        self._set(name="categorical" if classes else "bernoulli", outputs=(classes or 2) - 1)

    @property
    def cost(self) -> int:
        return (self.outputs + 1) * (NODES if self.outputs == 1 else ROUGH_POINTS)

    @property
    def pair_cost(self) -> int:
        return (self.outputs + 1) * PAIR_POINTS

    @property
    def _to_logits(self) -> Float[np.ndarray, "outputs classes"]:
        return np.array([[0.0, 1.0]]) if self.name == "bernoulli" else helmert(self.outputs + 1)

    def contrast(self, values: Array) -> Array:
        if self.name == "bernoulli":
            return values
        return einsum("...c,kc->...k", values, self._to_logits.astype(values.dtype))

    def labels(self, y: Any, dtype: Any) -> Any:
        name = f"y, for a {self.name} likelihood with {self.outputs + 1} classes,"
        return y.astype(dtype) * checks.indices(y, name, self.outputs + 1, dtype)[1]

    def _logits(self, mean: Array, root: Array, u: Array) -> Float[Array, "classes points"]:
        to_logits = self._to_logits.astype(mean.dtype)
        centre, loading = einsum("kc,k->c", to_logits, mean), einsum("kc,kj->cj", to_logits, root)
        return centre.astype(u.dtype)[:, None] + einsum("cj,js->cs", loading.astype(u.dtype), u)

    def _probs(self, mean: Array, root: Array, u: Array) -> Float[Array, "classes points"]:
        return jax.nn.softmax(self._logits(mean, root, u), 0)

    def _table(self, site: Site, points: int) -> tuple[Array, Array, Array]:
        """Values of u ``[k, points]``, their weights, and the classes' chances at each."""
        if self.outputs > 1:
            u = jnp.asarray(sobol_normals(self.outputs, points)[0].T, jnp.float32)
            weights = jnp.full(u.shape[1], 1 / u.shape[1], u.dtype)
            return u, weights, self._probs(site.mean, site.root, u)
        mean, std = site.mean[0], site.root[0, 0]
        kink, scale = jnp.clip(-mean / std, -REACH, REACH), jnp.minimum(2 / std, 2 * REACH)
        count = ROUGH_NODES if points == ROUGH_POINTS else NODES
        nodes, widths = sinh_nodes(kink, scale, -REACH, REACH, count)
        weights = widths * jnp.exp(-nodes * nodes / 2)
        signs = (self._to_logits - self._to_logits[:, ::-1]).T.astype(mean.dtype)
        return nodes[None], weights / weights.sum(), jax.nn.sigmoid(signs * (mean + std * nodes))

    def expected_log_likelihood(self, site: Site, y: Array) -> Array:
        u, weights, _ = self._table(site, FIT_POINTS)
        logs = jax.nn.log_softmax(self._logits(site.mean, site.root, u), 0)
        each = einsum("cs,s->c", logs, weights).astype(y.dtype)
        return checks.tainted(jnp.where(jnp.arange(self.outputs + 1) == y, each, 0).sum(), y)

    def derivatives(self, site: Site, y: Array) -> tuple[Array, Array]:
        _, weights, probs = self._table(site, FIT_POINTS)
        to_logits, classes = self._to_logits.astype(y.dtype), jnp.arange(self.outputs + 1)
        # Both are built from the other classes' chances, so that nothing cancels when one is sure.
        others = jnp.where(classes == y, 0, einsum("cs,s->c", probs, weights).astype(y.dtype))
        pairs = einsum("as,bs->ab", probs * weights, probs).astype(y.dtype)
        pairs = jnp.where(classes == classes[:, None], 0, pairs + pairs.T) / 2
        gradient = jnp.where(classes == y, others.sum(), -others)
        curvature = jnp.diag(pairs.sum(1)) - pairs
        return (
            einsum("kc,c->k", to_logits, checks.tainted(gradient, y)),
            einsum("ka,ab,lb->kl", to_logits, curvature, to_logits),
        )

    def summary(self, site: Site) -> Float[Array, " classes"]:
        _, weights, probs = self._table(site, POINTS)
        return einsum("cs,s->c", probs, weights).astype(site.mean.dtype)

    def interval(self, site: Site) -> Float[Array, "2 classes"]:
        """The ends of the central 95% interval for each class's chance."""
        levels = np.array([0.025, 0.975])
        if self.outputs > 1:
            return jnp.quantile(self._table(site, POINTS)[2], levels, 1).astype(site.mean.dtype)
        u = ndtri(levels.astype(site.mean.dtype))[None]
        return self._probs(site.mean, site.root, u).T.sort(0)

    def law(self, summaries: Any) -> Mixture:
        if self.name == "categorical":
            return Mixture(categorical(summaries[None]))
        logs = jnp.log(jnp.maximum(summaries, jnp.finfo(jnp.float32).tiny))
        return Mixture(Bernoulli(logits=(logs[:, 1] - logs[:, 0])[None]))

    def uncertainty(self, site: Site, rough: bool = False) -> Uncertainty:
        _, weights, probs = self._table(site, ROUGH_POINTS if rough else POINTS)
        mixed = einsum("cs,s->c", probs, weights)
        epistemic = einsum("cs,s->c", divergence(probs, mixed[:, None]), weights).sum()
        total = jnp.maximum((mixed * (0 - log_or(mixed, 0))).sum(), epistemic)
        return Uncertainty(
            *(a.astype(site.mean.dtype) for a in (total, total - epistemic, epistemic))
        )

    def update(self, key: PRNGKeyArray, site: Site) -> Update:
        u, weights, probs = self._table(site, POINTS)
        logs = log_or(einsum("cs,s->c", probs, weights), -jnp.inf)
        label = jax.random.categorical(sharding.key_for(key, logs), logs)
        u, tilted = u.astype(site.mean.dtype), (probs[label] * weights).astype(site.mean.dtype)
        tilted /= tilted.sum()
        mean = einsum("ks,s->k", u, tilted)
        centred = u - mean[:, None]
        return Update(mean, einsum("ks,ls->kl", centred * tilted, centred), logs[label])

    def explained(self, site: Site) -> tuple[Array, Array]:
        u, weights, probs = self._table(site, ROUGH_POINTS)
        mixed = jnp.maximum(einsum("cs,s->c", probs, weights), jnp.finfo(probs.dtype).tiny)[:, None]
        centred, apart = probs - mixed, mixed * mixed.T
        moved = einsum("cs,ks->ck", centred * weights, u) / jnp.sqrt(mixed)
        if self.outputs == 1:  # XLA is slow at many products of 2 × 2
            together = (centred[0] ** 2 * weights).sum() * (2 * jnp.eye(2, dtype=apart.dtype) - 1)
        else:
            together = einsum("as,bs->ab", centred * weights, centred)
        shared = divergence(apart + together, apart).sum()
        return moved.astype(site.mean.dtype), shared.astype(site.mean.dtype)

    def prepared(self, site: Site) -> Site:
        return site

    def shared(self, candidates: Site, targets: Site, correlation: Array) -> Array:
        """A target's u is ρᵀ times the candidate's, plus a part of its own. The joint table's term
        that is linear in ρ needs no joint points (Stein's lemma). In the rest, the target's chances
        at ρ = 0 are a control variate."""
        k, dtype = self.outputs, correlation.dtype
        both = jnp.asarray(sobol_normals(2 * k, PAIR_POINTS)[0].T, jnp.float32)

        def expansion(site: Site, u: Array) -> tuple[Array, Array, Array]:
            """The mean chances, their regression on u, and the chances."""
            probs = self._probs(site.mean, site.root, u)
            mixed = probs.mean(1)
            return mixed, einsum("cs,ks->ck", probs - mixed[:, None], u) / u.shape[1], probs

        def of_candidate(site: Site, correlation: Array) -> Array:
            ours, slope, probs = expansion(site, both[:k])
            residual = (probs - ours[:, None] - einsum("ck,ks->cs", slope, both[:k])) / probs.shape[
                1
            ]

            def pair(target: Site, parts: tuple[Array, ...], rho: Array) -> Array:
                theirs, their_slope, unmoved = parts
                left = (1 + 1e-5) * jnp.eye(k, dtype=dtype) - einsum("ak,al->kl", rho, rho)
                mixing = jnp.hstack([rho.T, Site.of(target.mean, left).root])
                moved = self._probs(target.mean, einsum("kj,jl->kl", target.root, mixing), both)
                apart = ours[:, None] * theirs
                linear = einsum("ak,kl,bl->ab", slope, rho.astype(slope.dtype), their_slope)
                rest = einsum("as,bs->ab", residual, moved - unmoved)
                return divergence(apart + linear + rest, apart).sum()

            return jax.vmap(pair, (0, 0, 1))(targets, at_targets, correlation)

        at_targets = jax.vmap(expansion, (0, None))(targets, both[k:])
        return jax.vmap(of_candidate)(candidates, correlation).astype(dtype)
