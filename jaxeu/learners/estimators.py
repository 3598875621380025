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
from jaxeu.learners.shallow import Data, Loss, Weights, distance, train
from jaxeu.learners.task import Task
from jaxeu.learners.units import Units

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
            rate: float = shallow.RATE,
            strength: float = 1.0,
            input_scale: float | None = None,
            output_scale: float | None = None,
            activation: str = "relu",
        ) -> Law:
            counts = checks.count(members, "members", 1), checks.count(steps, "steps", 1)
            scale = float(checks.positive(init_scale, "init_scale"))
            compiled = for_cpu if block_size.accelerator_memory() is None else for_accelerator
            units = Units.of(task, input_scale, output_scale)
            data = data_for(key, units.task(task), steps, rate, activation)
            data = replace(data, strength=float(checks.between(strength, "strength", 0, 9)))
            return units.law(compiled(key, data, *counts, scale))

        estimator.__name__ = method.__name__
        ESTIMATORS[method.__name__] = estimator

    return register


def _posterior_loss(data: Data, anchor: Weights | None = None) -> Loss:
    return lambda weights, x, y, _: (
        data.misfit(data.forward(weights, x), y).mean() + distance(weights, anchor) / data.rows
    )


@jax.jit
def posterior_mode(key: PRNGKeyArray, data: Data, steps: Any) -> Weights:
    for_start, for_batches = jax.random.split(key)
    return train(for_batches, data, _posterior_loss(data), data.draw_weights(for_start, 1), steps)


def data_for(key: PRNGKeyArray, task: Task, steps: int, rate: float, activation: str) -> Data:
    """An unknown noise is taken as one network's squared error on the last quarter of the rows."""
    if activation not in shallow.ACTIVATIONS:
        raise ValueError(f"activation is {activation!r}; give {' or '.join(shallow.ACTIVATIONS)}")
    data = replace(Data.of(task), rate=float(checks.positive(rate, "rate")), activation=activation)
    if task.classes or task.noise_variance is not None:
        return data
    kept, variance = max(1, 3 * len(task.y) // 4), float(np.var(task.y)) or 1.0
    trial = replace(data, rows=jnp.float32(kept), noise_variance=variance / 10)
    errors = np.asarray(_errors(jax.random.fold_in(key, 9), trial, steps))[kept : len(task.y)]
    noise = float(np.mean(errors**2)) if len(errors) else variance
    return replace(data, noise_variance=max(noise, 1e-4 * variance))


@jax.jit
def _errors(key: PRNGKeyArray, data: Data, steps: Any) -> Array:
    return data.forward(posterior_mode(key, data, steps), data.x)[0] - data.y


@_estimator(members=10)
def deep_ensemble(key: PRNGKeyArray, data: Data, members: int, steps: Any, scale: Any) -> Law:
    """Lakshminarayanan, Pritzel and Blundell (2017): maximum likelihood from several starts."""

    def loss(weights: Weights, x: Array, y: Array, _: Array) -> Array:
        return data.misfit(data.forward(weights, x), y).mean()

    def member(keys: PRNGKeyArray) -> Array:
        weights = train(keys[0], data, loss, data.draw_weights(keys[1], scale), steps)
        return data.forward(weights, data.queries)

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
        return data.forward(weights, data.queries)

    return data.law(jax.vmap(member)(jax.random.split(key, (members, 4))))


@_estimator(members=100)
def mc_dropout(key: PRNGKeyArray, data: Data, members: int, steps: Any, scale: Any) -> Law:
    """Gal and Ghahramani (2016): hidden units are dropped in training, and in prediction too."""
    for_start, for_batches, for_masks, for_members = jax.random.split(key, 4)
    kept = jnp.float32(1 - DROPPED * data.strength)

    def mask(key: PRNGKeyArray, *shape: int) -> Array:
        return jnp.float32(jax.random.bernoulli(key, kept, shape)) / kept

    # Its length differs from the rows' deck, so a row meets new masks.
    deck = mask(for_masks, shallow.HIDDEN, 4099)

    def loss(weights: Weights, x: Array, y: Array, step: Array) -> Array:
        outputs = data.forward(weights, x, shallow.in_turn(deck, step))
        return data.misfit(outputs, y).mean() + kept * distance(weights) / data.rows

    weights = train(for_batches, data, loss, data.draw_weights(for_start, scale), steps)
    masks = mask(for_members, members, shallow.HIDDEN, 1)
    return data.law(jax.vmap(partial(data.forward, weights, data.queries))(masks))


@_estimator(members=100)
def swag(key: PRNGKeyArray, data: Data, members: int, steps: Any, scale: Any) -> Law:
    """Maddox et al. (2019): a normal, half diagonal and half low rank, through the iterates of the
    second half of a run at a constant rate."""
    for_start, for_batches, *for_members = jax.random.split(key, 5)
    marks = steps * np.arange(SNAPSHOTS + 1, 2 * SNAPSHOTS + 1) // (2 * SNAPSHOTS)
    start = data.draw_weights(for_start, scale)
    rate = jnp.float32(data.rate)
    path = shallow.iterates(for_batches, data, _posterior_loss(data), start, marks, rate)
    shared = jax.random.normal(for_members[0], (members, SNAPSHOTS), jnp.float32)

    def draw(key: PRNGKeyArray, layer: Array) -> Array:
        own = layer.std(0) * jax.random.normal(key, (members, *layer.shape[1:]), jnp.float32)
        along = einsum("ms,sij->mij", shared, layer - layer.mean(0)) / (SNAPSHOTS - 1) ** 0.5
        return layer.mean(0) + (own + along) / 2**0.5

    drawn = Weights(*map(draw, for_members[1:], path))
    return data.law(jax.vmap(data.forward, (0, None))(drawn, data.queries))


@_estimator(members=100)
def laplace(key: PRNGKeyArray, data: Data, members: int, steps: Any, scale: Any) -> Law:
    """Kristiadi, Hein and Hennig (2020): a normal on the last layer, from its full curvature."""
    for_start, for_batches, for_members = jax.random.split(key, 3)
    start = data.draw_weights(for_start, scale)
    weights = train(for_batches, data, _posterior_loss(data), start, steps)
    basis = (
        shallow.features(data.activation, weights, data.x) * (jnp.arange(len(data.y)) < data.rows)
    ).astype(float)
    hessian = jax.hessian(lambda outputs, y: data.misfit(outputs[:, None], y[None])[0])
    by_row = jax.vmap(hessian)(data.forward(weights, data.x).T, data.y)
    size = weights.output.size
    precision = einsum("nop,hn,gn->ohpg", by_row, basis, basis).reshape(size, size) + jnp.eye(size)
    white = jax.random.normal(for_members, (members, size))
    shifts = einsum("mi,ij->mj", white, whiten(precision, jnp.eye(size))[1])
    layers = weights.output + shifts.reshape(members, *weights.output.shape)
    return data.law(
        einsum("moh,hq->moq", layers, shallow.features(data.activation, weights, data.queries))
    )


@_estimator(members=100)
def evidential(key: PRNGKeyArray, data: Data, members: int, steps: Any, scale: Any) -> Law:
    """One network gives a law over laws, and the members are draws from it: a normal-inverse-gamma
    (Amini et al., 2020), or for classes a Dirichlet (Sensoy, Kaplan and Kandemir, 2018)."""
    for_start, for_batches, for_variances, for_means = jax.random.split(key, 4)
    penalty = jnp.float32(PENALTY * data.strength)

    def loss(weights: Weights, x: Array, y: Array, _: Array) -> Array:
        outputs = data.forward(weights, x)
        if data.classes:
            each = _dirichlet_loss(1 + jax.nn.softplus(outputs), data.one_hot(y), penalty)
        else:
            each = _student_loss(*_evidence(outputs), y, penalty)
        return each.mean() + distance(weights) / data.rows

    start = data.draw_weights(for_start, scale, data.classes or 4)
    outputs = data.forward(train(for_batches, data, loss, start, steps), data.queries)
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


def _student_loss(
    mean: Array, count: Array, shape: Array, rate: Array, y: Array, penalty: Any
) -> Array:
    width = 2 * rate * (1 + count) / count
    misfit = (shape + 0.5) * jnp.log1p((y - mean) ** 2 / width) + jnp.log(jnp.pi * width) / 2
    return (
        misfit
        + gammaln(shape)
        - gammaln(shape + 0.5)
        + penalty * abs(y - mean) * (2 * count + shape)
    )


def _dirichlet_loss(counts: Array, labels: Array, penalty: Any) -> Array:
    """The expected log loss; and the divergence from uniform of the evidence for wrong classes."""
    expected = digamma(counts.sum(0)) - (labels * digamma(counts)).sum(0)
    wrong = labels + (1 - labels) * counts
    total = wrong.sum(0)
    each = (wrong - 1) * (digamma(wrong) - digamma(total)) - gammaln(wrong)
    return expected + penalty * (gammaln(total) - gammaln(len(counts)) + each.sum(0))
