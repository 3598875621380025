"""What a head with a covariance for each class expects of labels that it has not yet seen.

A future keeps the classes' logits independent, as a refit would: a label adds its expected
curvature to each class's precision. So its cost is linear in the classes, where that of
``filtering`` is cubic. Steps are measured as they are there, by the values of Gaussian proxies.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray
from scipy.linalg import helmert

from jaxeu.core.base import block_size, loops
from jaxeu.core.base.batching import in_slices
from jaxeu.core.base.compilation import jit
from jaxeu.core.base.numerics import divergence, einsum
from jaxeu.core.base.pytree import Pytree, replaced
from jaxeu.core.beliefs.glm import filtering
from jaxeu.core.beliefs.glm.futures import GLMLookahead
from jaxeu.core.beliefs.glm.gaussians import ByClass
from jaxeu.core.beliefs.glm.head.by_class import probabilities
from jaxeu.core.beliefs.glm.likelihoods.classes import ROUGH_POINTS
from jaxeu.core.beliefs.glm.likelihoods.proxy import Proxy, proxy_value
from jaxeu.core.beliefs.glm.posterior import LEAST_BLOCK
from jaxeu.core.measures.value import Value, with_redundancy

MOST_ENTRIES = 2**27  # classes × inputs², which is 1 GB
BATCH_FUTURES = 8  # a batch's values are ratios, in which most of the sampling error cancels


class Logits(NamedTuple):
    """At some inputs."""

    mean: Float[Array, "n classes"]
    covariance: Float[Array, "classes n n"]

    @property
    def variances(self) -> Float[Array, "n classes"]:
        return jnp.diagonal(self.covariance, axis1=1, axis2=2).T


class Summary(NamedTuple):
    """Of a label at one input, or at each of several."""

    term: Array  # the epistemic one
    proxy: Proxy
    information: Float[Array, "*n classes classes"]  # what it takes from the logits' precision


class Step(NamedTuple):
    """One label of a future, and the targets before it."""

    mean: Float[Array, " classes"]
    variance: Float[Array, " classes"]
    target_mean: Float[Array, "targets classes"]
    target_variance: Float[Array, "targets classes"]
    covariance: Float[Array, "targets classes"]


class ByClassLookahead(GLMLookahead):
    @property
    def classes(self) -> int:
        return self.posterior.basis.outputs + 1

    @property
    def capacity(self) -> int:
        return int((MOST_ENTRIES / self.classes) ** 0.5)

    def _size(self, inputs: int) -> int:
        return inputs

    def prices(self, belief: Any) -> "ByClassLookahead":
        return self

    def value(self, candidates: Array, targets: Array) -> Value:
        gain = self.posterior.each("uncertainty", candidates)[0].epistemic
        return with_redundancy(gain, self.by_proxies(candidates, targets))

    def rollout_size(self, rows: int, targets: int) -> int:
        return self.classes * (rows + targets) ** 2

    def indexed(self, x: Array, each: int, count: int) -> None:
        return None

    def _logits(self, *inputs: Array) -> Logits:
        x, basis = jnp.concatenate(inputs), self.posterior.basis
        gaussian, design = self.posterior.weights(x), basis.design(x)
        assert isinstance(gaussian, ByClass)
        covariance = einsum("cap,bp->cab", gaussian.loadings(design), design.matrix)
        mean = einsum("nk,kc->nc", design.mean(gaussian.mean), helmert(self.classes))
        return Logits(mean.astype(covariance.dtype), covariance + basis.residual(x, x))

    @jit
    def by_proxies(self, candidates: Array, targets: Array) -> Float[Array, "candidates targets"]:
        def to_targets(targets: Array) -> Float[Array, "targets candidates"]:
            def block(candidates: Array) -> Array:
                return Futures(self._logits(candidates, targets), len(candidates)).worth()

            return in_slices(block, candidates, max(len(targets), LEAST_BLOCK)).T

        return in_slices(to_targets, targets, self.capacity // 4).T

    def rollout(self, key: PRNGKeyArray, x: Array, targets: Array, sizes: Array) -> Any:
        now = self.posterior.each("uncertainty", targets)[0].epistemic
        if not len(x):
            return jnp.broadcast_to(now, (len(sizes), len(now))), jnp.ones((), now.dtype)
        steps = _filtered(key, self._logits(x, targets), len(x))[0]
        # Scaling by the present terms takes out most of the rough rule's error.
        read = jnp.maximum(jnp.append(0, sizes) - 1, 0)
        before, values = jax.lax.map(_measured, jax.tree.map(lambda a: a[read], steps))
        before = before[1:] * (now + filtering.TINY) / (before[0] + filtering.TINY)
        after = before - jnp.minimum(values[1:], before) * (sizes > 0)[:, None]
        return after, jnp.ones((), now.dtype)

    def batch_values(
        self, key: PRNGKeyArray, x: Array, targets: Array, importance: Array, count: int
    ) -> Array:
        return self._batch_values(key, x, targets, importance, min(count, BATCH_FUTURES))

    def _mean_steps(self, keys: PRNGKeyArray, x: Array, targets: Array) -> tuple[Array, Array]:
        logits = self._logits(x, targets)

        def future(key: PRNGKeyArray) -> tuple[Array, Array]:
            return jax.lax.map(_measured, _filtered(key, logits, len(x))[0])

        before, values = jax.lax.map(future, keys)
        return before.mean(0), values.mean(0)

    def futures(
        self,
        key: PRNGKeyArray,
        draw: Callable[[PRNGKeyArray], Array],
        candidates: Array,
        targets: Array,
        count: int,
        room: int,
    ) -> Any:
        """It has the covariance of one future after the draws, and the present mean."""
        for_inputs, for_labels = jax.random.split(key)
        x = draw(for_inputs)
        logits, n = self._logits(x, candidates, targets), len(x)
        covariance = logits.covariance[:, n:, n:]
        if n:
            lost = _filtered(for_labels, logits, n)[1][:, :, n:]
            covariance -= einsum("cra,crb->cab", lost, lost)
        return Futures(Logits(logits.mean[n:], covariance), len(candidates))


class Futures(Pytree):
    _static = ("candidates",)
    logits: Logits  # at so many candidates, and then the targets
    candidates: int

    def __init__(self, logits: Logits, candidates: int) -> None:
        self._set(logits=logits, candidates=candidates)

    def worth(self) -> Float[Array, "candidates targets"]:
        count, each = self.candidates, _summaries(self.logits.mean, self.logits.variances)
        ours, theirs = (
            jax.tree.map(lambda a: a[:count], each),
            jax.tree.map(lambda a: a[count:], each),
        )
        covariance = self.logits.covariance[:, :count, count:].transpose(1, 2, 0)
        return jax.lax.map(lambda one: _values(one[0], theirs, one[1]), (ours, covariance))

    def values(self, key: PRNGKeyArray, importance: Array) -> Array:
        return einsum("ct,t->c", self.worth(), importance)

    def observe(self, key: PRNGKeyArray, step: Array, candidate: Array) -> "Futures":
        mean, covariance = self.logits
        variance = covariance[:, candidate, candidate]
        probs = probabilities(mean[candidate], variance, ROUGH_POINTS)
        lost = _lost(covariance[:, candidate], variance, (probs * (1 - probs)).mean(1))
        return replaced(self, logits=Logits(mean, covariance - lost[:, :, None] * lost[:, None]))


def _lost(column: Float[Array, "classes n"], variance: Array, curvature: Array) -> Array:
    """Its outer product is what that curvature at one input takes from each class's covariance."""
    return column * jnp.sqrt(curvature / (1 + curvature * variance))[:, None]


def _filtered(
    key: PRNGKeyArray, logits: Logits, rows: int
) -> tuple[Step, Float[Array, "classes rows n"]]:
    """A label at each of the first ``rows`` inputs in turn: the steps, and their ``_lost``."""
    classes, n, _ = logits.covariance.shape

    def step(state: tuple[Array, Array, Array], row: Array) -> tuple[Any, Step]:
        mean, variances, losses = state
        column = logits.covariance[:, row] - einsum("cr,crn->cn", losses[:, :, row], losses)
        probs = probabilities(mean[row], variances[row], ROUGH_POINTS)
        label = jax.random.categorical(jax.random.fold_in(key, row), jnp.log(probs.mean(1)))
        tilted = probs[label] / probs[label].sum()
        gradient = (jnp.arange(classes) == label) - einsum("cs,s->c", probs, tilted)
        lost = _lost(column, variances[row], einsum("cs,s->c", probs * (1 - probs), tilted))
        taken = Step(mean[row], variances[row], mean[rows:], variances[rows:], column.T[rows:])
        after = mean + column.T * gradient, variances - lost.T**2, losses.at[:, row].set(lost)
        return after, taken

    start = logits.mean, logits.variances, jnp.zeros((classes, rows, n), logits.mean.dtype)
    (_, _, losses), steps = loops.scan(step, start, jnp.arange(rows))
    return steps, losses


def _measured(step: Step) -> tuple[Float[Array, " targets"], Float[Array, " targets"]]:
    """The targets' terms before the step, and the value of its label."""
    theirs = _summaries(step.target_mean, step.target_variance)
    return theirs.term, _values(_summary(step.mean, step.variance), theirs, step.covariance)


def _summaries(means: Array, variances: Array) -> Summary:
    most = block_size.entries(1) // (means.shape[1] * ROUGH_POINTS)
    return in_slices(lambda some: jax.vmap(_summary)(*some), (means, variances), most)


def _summary(mean: Float[Array, " classes"], variance: Float[Array, " classes"]) -> Summary:
    probs = probabilities(mean, variance, ROUGH_POINTS)
    mixed = jnp.maximum(probs.mean(1), filtering.TINY)
    both = einsum("as,bs->ab", probs, probs) / probs.shape[1]  # of two labels here
    # By Stein's lemma, this is the derivative of each class's probability in each logit's mean.
    slopes = ((jnp.diag(mixed) - both) / jnp.sqrt(mixed)[:, None]).astype(mean.dtype)
    shared = divergence(both, mixed[:, None] * mixed).sum().astype(mean.dtype)
    return Summary(
        divergence(probs, mixed[:, None]).mean(1).sum().astype(mean.dtype),
        Proxy.of(slopes * jnp.sqrt(jnp.maximum(variance, 0)), shared),
        einsum("ya,yb->ab", slopes, slopes),
    )


def _values(ours: Summary, theirs: Summary, covariance: Float[Array, "targets classes"]) -> Array:
    """Of a label at one input, to each target."""
    square = einsum("ta,tab,tb->t", covariance, ours.information * theirs.information, covariance)
    length = jnp.sqrt(jnp.maximum(square, 0))[None, None, :, None]
    return proxy_value(jax.tree.map(lambda a: a[None], ours.proxy), theirs.proxy, length)[0]
