"""Well-known estimators of the epistemic term. Each returns a law of members.

``audit`` scores them. All use the one small network in ``shallow``.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import digamma, gammaln
from jaxtyping import Array, PRNGKeyArray

from jaxeu.core.base import block_size, checks
from jaxeu.core.base.cholesky import whiten
from jaxeu.core.base.numerics import einsum
from jaxeu.core.measures.laws import Categorical, Law, Normal
from jaxeu.learners import shallow
from jaxeu.learners.shallow import Data, Loss, Weights, distance, features, forward, train
from jaxeu.learners.task import Task

DROPPED = 0.1
SNAPSHOTS = 20
PENALTY = 0.01  # on an evidential network's confidence where it is wrong

ESTIMATORS: dict[str, Callable[..., Law]] = {}


def _estimator(members: int) -> Callable[[Callable[..., Law]], None]:
    """Register a method, with the settings that all share; ``members`` is its default."""

    def register(method: Callable[..., Law]) -> None:
        # A CPU compiles once for any number of steps. An accelerator needs to know them.
        for_cpu, for_accelerator = (jax.jit(method, static_argnums=s) for s in (2, (2, 3)))

        def estimator(
            key: PRNGKeyArray,
            task: Task,
            members: int = members,
            steps: int = 1000,
            init_scale: float = 1.0,
        ) -> Law:
            counts = checks.count(members, "members", 1), checks.count(steps, "steps", 1)
            scale = float(checks.positive(init_scale, "init_scale"))
            compiled = for_cpu if block_size.accelerator_memory() is None else for_accelerator
            return compiled(key, Data.of(task), *counts, scale)

        estimator.__name__ = method.__name__
        ESTIMATORS[method.__name__] = estimator

    return register


def _posterior_loss(data: Data, anchor: Weights | None = None) -> Loss:
    return lambda weights, x, y, _: (
        data.misfit(forward(weights, x), y).mean() + distance(weights, anchor) / data.rows
    )


@_estimator(members=10)
def deep_ensemble(key: PRNGKeyArray, data: Data, members: int, steps: Any, scale: Any) -> Law:
    """Lakshminarayanan, Pritzel and Blundell (2017): maximum likelihood from several starts."""

    def loss(weights: Weights, x: Array, y: Array, _: Array) -> Array:
        return data.misfit(forward(weights, x), y).mean()

    def member(keys: PRNGKeyArray) -> Array:
        weights = train(keys[0], data, loss, data.draw_weights(keys[1], scale), steps)
        return forward(weights, data.queries)

    return data.law(jax.vmap(member)(jax.random.split(key, (members, 2))))


@_estimator(members=10)
def anchored_ensemble(key: PRNGKeyArray, data: Data, members: int, steps: Any, scale: Any) -> Law:
    """Osband, Aslanides and Cassirer (2018), and Pearce, Leibfried and Brintrup (2020): each member
    is pulled to its own draw from the prior, and fits real labels with fresh noise added."""

    def member(keys: PRNGKeyArray) -> Array:
        own = data
        if not data.classes:
            white = jax.random.normal(keys[0], data.y.shape, jnp.float32)
            own = replace(data, y=data.y + white * jnp.float32(data.noise_variance**0.5))
        loss = _posterior_loss(own, anchor=data.draw_weights(keys[1], 1))
        weights = train(keys[2], own, loss, data.draw_weights(keys[3], scale), steps)
        return forward(weights, data.queries)

    return data.law(jax.vmap(member)(jax.random.split(key, (members, 4))))


@_estimator(members=100)
def mc_dropout(key: PRNGKeyArray, data: Data, members: int, steps: Any, scale: Any) -> Law:
    """Gal and Ghahramani (2016): hidden units are dropped in training, and in prediction too."""
    for_start, for_batches, for_masks, for_members = jax.random.split(key, 4)

    def mask(key: PRNGKeyArray, *shape: int) -> Array:
        return jnp.float32(jax.random.bernoulli(key, jnp.float32(1 - DROPPED), shape)) / (
            1 - DROPPED
        )

    # Its length differs from the rows' deck, so a row meets new masks.
    deck = mask(for_masks, shallow.HIDDEN, 4099)

    def loss(weights: Weights, x: Array, y: Array, step: Array) -> Array:
        outputs = forward(weights, x, shallow.in_turn(deck, step))
        return data.misfit(outputs, y).mean() + (1 - DROPPED) * distance(weights) / data.rows

    weights = train(for_batches, data, loss, data.draw_weights(for_start, scale), steps)
    masks = mask(for_members, members, shallow.HIDDEN, 1)
    return data.law(jax.vmap(partial(forward, weights, data.queries))(masks))


@_estimator(members=100)
def swag(key: PRNGKeyArray, data: Data, members: int, steps: Any, scale: Any) -> Law:
    """Maddox et al. (2019): a normal, half diagonal and half low rank, through the iterates of the
    second half of a run at a constant rate."""
    for_start, for_batches, *for_members = jax.random.split(key, 5)
    marks = steps * np.arange(SNAPSHOTS + 1, 2 * SNAPSHOTS + 1) // (2 * SNAPSHOTS)
    start = data.draw_weights(for_start, scale)
    path = shallow.iterates(for_batches, data, _posterior_loss(data), start, marks, shallow.RATE)
    shared = jax.random.normal(for_members[0], (members, SNAPSHOTS), jnp.float32)

    def draw(key: PRNGKeyArray, layer: Array) -> Array:
        own = layer.std(0) * jax.random.normal(key, (members, *layer.shape[1:]), jnp.float32)
        along = einsum("ms,sij->mij", shared, layer - layer.mean(0)) / (SNAPSHOTS - 1) ** 0.5
        return layer.mean(0) + (own + along) / 2**0.5

    drawn = Weights(*map(draw, for_members[1:], path))
    return data.law(jax.vmap(forward, (0, None))(drawn, data.queries))


@_estimator(members=100)
def laplace(key: PRNGKeyArray, data: Data, members: int, steps: Any, scale: Any) -> Law:
    """Kristiadi, Hein and Hennig (2020): a normal on the last layer, from its full curvature."""
    for_start, for_batches, for_members = jax.random.split(key, 3)
    start = data.draw_weights(for_start, scale)
    weights = train(for_batches, data, _posterior_loss(data), start, steps)
    basis = (features(weights, data.x) * (jnp.arange(len(data.y)) < data.rows)).astype(float)
    hessian = jax.hessian(lambda outputs, y: data.misfit(outputs[:, None], y[None])[0])
    by_row = jax.vmap(hessian)(forward(weights, data.x).T, data.y)
    size = weights.output.size
    precision = einsum("nop,hn,gn->ohpg", by_row, basis, basis).reshape(size, size) + jnp.eye(size)
    white = jax.random.normal(for_members, (members, size))
    shifts = einsum("mi,ij->mj", white, whiten(precision, jnp.eye(size))[1])
    layers = weights.output + shifts.reshape(members, *weights.output.shape)
    return data.law(einsum("moh,hq->moq", layers, features(weights, data.queries)))


@_estimator(members=100)
def evidential(key: PRNGKeyArray, data: Data, members: int, steps: Any, scale: Any) -> Law:
    """One network gives a law over laws, and the members are draws from it: a normal-inverse-gamma
    (Amini et al., 2020), or for classes a Dirichlet (Sensoy, Kaplan and Kandemir, 2018)."""
    for_start, for_batches, for_variances, for_means = jax.random.split(key, 4)

    def loss(weights: Weights, x: Array, y: Array, _: Array) -> Array:
        outputs = forward(weights, x)
        if data.classes:
            each = _dirichlet_loss(1 + jax.nn.softplus(outputs), data.one_hot(y))
        else:
            each = _student_loss(*_evidence(outputs), y)
        return each.mean() + distance(weights) / data.rows

    start = data.draw_weights(for_start, scale, data.classes or 4)
    outputs = forward(train(for_batches, data, loss, start, steps), data.queries)
    if data.classes:
        counts = 1 + jax.nn.softplus(outputs.T)
        return Categorical(
            logits=jax.random.loggamma(for_variances, counts, (members, *counts.shape))
        )
    mean, count, shape, rate = _evidence(outputs)
    std = jnp.sqrt(rate / jax.random.gamma(for_variances, shape, (members, len(mean))))
    return Normal(mean + std / jnp.sqrt(count) * jax.random.normal(for_means, std.shape), std)


def _evidence(outputs: Array) -> tuple[Array, Array, Array, Array]:
    count, shape, rate = jax.nn.softplus(outputs[1:]) + 1e-6
    return outputs[0], count, 1 + shape, rate


def _student_loss(mean: Array, count: Array, shape: Array, rate: Array, y: Array) -> Array:
    width = 2 * rate * (1 + count) / count
    misfit = (shape + 0.5) * jnp.log1p((y - mean) ** 2 / width) + jnp.log(jnp.pi * width) / 2
    return (
        misfit
        + gammaln(shape)
        - gammaln(shape + 0.5)
        + PENALTY * abs(y - mean) * (2 * count + shape)
    )


def _dirichlet_loss(counts: Array, labels: Array) -> Array:
    """The expected log loss; and the divergence from uniform of the evidence for wrong classes."""
    expected = digamma(counts.sum(0)) - (labels * digamma(counts)).sum(0)
    wrong = labels + (1 - labels) * counts
    total = wrong.sum(0)
    each = (wrong - 1) * (digamma(wrong) - digamma(total)) - gammaln(wrong)
    return expected + PENALTY * (gammaln(total) - gammaln(len(counts)) + each.sum(0))
