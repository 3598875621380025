"""A small prior-fitted network (Müller et al., 2022), which reads a data set in context.

It is trained once for each problem, on data sets from the prior. Trained on one label a query, as
is usual, it learns the predictive law alone: that fixes the total entropy, and leaves its split
open unless the noise is known. So it is trained on several labels at each query, which agree as far
as the latent explains them. ``audit`` scores it.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxeu.core.base import checks
from jaxeu.core.base.numerics import einsum, full_precision
from jaxeu.core.measures.decomposition import decompose
from jaxeu.core.measures.laws import Categorical, Normal
from jaxeu.learners.ensemble import descend
from jaxeu.learners.task import DataSet, Estimate, Task

CONTEXT = 64  # rows that it reads
WIDTH, HEADS, LAYERS = 32, 4, 2
DATA_SETS, BATCH = 4096, 16
NORMAL_MEMBERS, CLASS_MEMBERS = 2, 12
SEED = 2022  # of the training, which all of a problem's tasks share


class Attention(nn.Module):
    """Each head also falls off with distance, at a rate of its own, and may attend to nothing."""

    @nn.compact
    def __call__(self, tokens: Array, x: Float[Array, "tokens d"], seen: Array) -> Array:
        mixed = nn.Dense(3 * WIDTH)(nn.LayerNorm()(tokens)).reshape(len(x), 3, HEADS, -1)
        asks, keys, values = mixed.transpose(1, 2, 0, 3)
        start = np.linspace(-2, 1.5, HEADS, dtype="float32")[:, None, None]
        z = x * jnp.exp(
            start + 3 * self.param("rates", nn.initializers.zeros, (HEADS, 1, len(x.T)))
        )
        asks, keys = (jnp.dstack([each / 2, z]) for each in (asks, keys))
        half = (z * z).sum(2) / 2
        scores = einsum("hik,hjk->hij", asks, keys[:, :CONTEXT]) - half[..., None]
        weights = jnp.exp(jnp.minimum(scores - half[:, None, :CONTEXT], 20)) * seen
        total = 1 + weights.sum(2, keepdims=True)
        found = einsum("hij,hjk->hik", weights, values[:, :CONTEXT]) / total
        return nn.Dense(WIDTH)(jnp.hstack([*found, *jnp.log(total)]))


class Network(nn.Module):
    classes: int | None

    @nn.compact
    def __call__(self, x: Array, y: Array, seen: Array) -> Float[Array, "members queries k"]:
        """``x`` holds the context's inputs, and then the queries. It gives each member's logits; or
        its mean, and the log variances of the function and of the noise."""
        unit = jnp.sqrt((y * y * seen).sum() / seen.sum() + 1e-6)
        told = jnp.c_[y / unit, abs(y / unit)]
        if self.classes:
            told = jax.nn.one_hot(y.astype(int), self.classes)
        told = jnp.pad(jnp.c_[told, seen] * seen[:, None], ((0, len(x) - CONTEXT), (0, 0)))
        shared = jnp.log(jnp.stack([1 if self.classes else unit, seen.sum() / 16]))
        tokens = nn.Dense(WIDTH)(jnp.float32(jnp.c_[x, told, jnp.tile(shared, (len(x), 1))]))
        for _ in range(LAYERS):
            tokens += Attention()(tokens, x, seen)
            tokens += nn.Dense(WIDTH)(nn.relu(nn.Dense(2 * WIDTH)(nn.LayerNorm()(tokens))))
        shape = (CLASS_MEMBERS, self.classes) if self.classes else (NORMAL_MEMBERS, 3)
        outputs = nn.DenseGeneral(shape)(nn.LayerNorm()(tokens[CONTEXT:])).swapaxes(0, 1)
        if self.classes:
            return outputs
        return outputs.at[..., 0].multiply(unit).at[..., 1:].add(2 * jnp.log(unit) - 1)


def _variances(outputs: Array, noise: Any) -> tuple[Array, Array]:
    """Of the function, and of the noise, which is 0 if unknown."""
    return jnp.exp(outputs[..., 1]), jnp.where(noise > 0, noise, jnp.exp(outputs[..., 2]))


def joint_loss(outputs: Array, y: Float[Array, "queries repeats"], classes: Any, noise: Any) -> Any:
    """The negative log likelihood of each query's labels, which all come from one member."""
    repeats = y.shape[1]
    if classes:
        counts = jax.nn.one_hot(y.astype(int), classes, dtype=outputs.dtype).sum(1)
        each = (jax.nn.log_softmax(outputs) * counts).sum(2)
    else:
        variance, noise = _variances(outputs, noise)
        spread = noise + repeats * variance
        within = (repeats - 1) * jnp.log(2 * np.pi * noise) + repeats * y.var(1) / noise
        between = (
            jnp.log(2 * np.pi * spread) + repeats * (y.mean(1) - outputs[..., 0]) ** 2 / spread
        )
        each = -(within + between) / 2
    return jnp.log(jnp.float32(len(each))) - jax.nn.logsumexp(each, 0)


class Pool(NamedTuple):
    """Data sets from the prior, in float32, with inputs of unit spread."""

    x: Float[Array, "sets context+queries d"]
    y: Float[Array, "sets context"]
    repeated: Float[Array, "sets queries repeats"]
    centre: Array
    unit: Array


@lru_cache(maxsize=1)
def _pool(sample_prior: Callable[..., DataSet], repeats: int) -> Pool:
    def draw(key: PRNGKeyArray) -> tuple[Array, ...]:
        x, y = map(jnp.float32, sample_prior(key, CONTEXT, repeats))
        inputs = jnp.vstack([x[:CONTEXT], x[CONTEXT::repeats]])
        return inputs, y[:CONTEXT], y[CONTEXT:].reshape(-1, repeats)

    keys = jax.random.split(jax.random.key(SEED), DATA_SETS)
    x, y, repeated = map(np.asarray, jax.lax.map(draw, keys, batch_size=BATCH))
    centre = x[:, :CONTEXT].mean((0, 1))
    unit = np.sqrt(((x[:, :CONTEXT] - centre) ** 2).sum(2).mean())
    return Pool(*map(jnp.asarray, ((x - centre) / unit, y, repeated, centre, unit)))


@partial(jax.jit, static_argnums=1)
def _train(pool: Pool, classes: int | None, noise: Any, steps: Any, rate: Any) -> Any:
    network, key = Network(classes), jax.random.key(SEED + 1)

    def one(weights: Any, index: Array, rows: Array) -> Array:
        seen = jnp.float32(jnp.arange(CONTEXT) < rows)
        outputs: Any = network.apply(weights, pool.x[index], pool.y[index], seen)
        return joint_loss(outputs, pool.repeated[index], classes, jnp.float32(noise)).mean()

    def loss(weights: Any, _: None, step: Array) -> tuple[Array, None]:
        index = (step * BATCH + jnp.arange(BATCH)) % DATA_SETS
        rows = 3 * 40 ** jax.random.uniform(jax.random.fold_in(key, step), (BATCH,))
        return jax.vmap(partial(one, weights))(index, rows).mean(), None

    def schedule(step: Array) -> Array:
        return jnp.float32(rate * jnp.minimum(10 * (step + 1) / steps, 1 - step / steps))

    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(schedule))
    with full_precision():
        start = network.init(key, pool.x[0], pool.y[0], jnp.ones(CONTEXT, "float32"))
        trained, _ = descend(loss, start, optimizer, steps + np.zeros(1, int))
    return jax.tree.map(lambda leaf: leaf[0], trained)


@lru_cache(maxsize=32)
def _trained(sample_prior: Any, repeats: int, *settings: Any) -> tuple[Any, Array, Array]:
    pool = _pool(sample_prior, repeats)
    return _train(pool, *settings), pool.centre, pool.unit


@partial(jax.jit, static_argnums=0)
def _outputs(classes: int | None, weights: Any, *arrays: Array) -> Any:
    with full_precision():
        return Network(classes).apply(weights, *map(jnp.float32, arrays))


def prior_fitted(
    key: PRNGKeyArray, task: Task, steps: int = 500, rate: float = 0.01, repeats: int = 4
) -> Estimate:
    """It reads the first 64 rows, and was trained on ``repeats`` labels at each query."""
    noise, repeats = task.noise_variance or 0.0, checks.count(repeats, "repeats", 1)
    settings = task.classes, noise, checks.count(steps, "steps", 1), float(rate)
    weights, centre, unit = _trained(task.sample_prior, repeats, *settings)
    rows = np.arange(CONTEXT) % len(task.y)
    x = (np.vstack([task.x[rows], task.queries]) - centre) / unit
    outputs = _outputs(task.classes, weights, x, task.y[rows], np.arange(CONTEXT) < len(task.y))
    if task.classes:
        return Estimate(law := Categorical(logits=outputs), decompose(law).epistemic)
    variance, noises = _variances(outputs, noise)
    normal = Normal(outputs[..., 0], jnp.sqrt(variance + noises))
    return Estimate(normal, decompose(normal).epistemic + jnp.log1p(variance / noises).mean(0) / 2)
