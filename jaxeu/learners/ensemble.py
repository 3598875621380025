"""Ensembles of flax networks, trained side by side."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxeu.core.base import checks
from jaxeu.core.base.numerics import einsum, full_precision
from jaxeu.learners.checkpoints import with_checkpoints


class MLP(nn.Module):
    """A tanh network in float32, with zero biases and normal weights.

    Hidden weights have std ``init_scale / √inputs``, and output weights ``init_scale``.
    """

    hidden: Sequence[int] = (32,)
    outputs: int = 1
    init_scale: Any = 1.0

    @nn.compact
    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        x = jnp.asarray(x, jnp.float32)
        # With the batch on the last axis, a CPU trains so narrow a network three times as fast.
        units = x.reshape(-1, x.shape[-1]).T
        for number, width in enumerate(self.hidden):
            units = jnp.tanh(self._layer(f"hidden_{number}", units, width, len(units) ** -0.5))
        outputs = self._layer("output", units, self.outputs, 1.0)
        return outputs.T.reshape(*x.shape[:-1], self.outputs)

    def _layer(self, name: str, units: Array, width: int, std: float) -> Array:
        normal = nn.initializers.normal(jnp.asarray(self.init_scale * std, jnp.float32))
        weights = self.param(f"{name}_weights", normal, (width, len(units)), jnp.float32)
        bias = self.param(f"{name}_bias", nn.initializers.zeros, (width,), jnp.float32)
        return einsum("oi,ib->ob", weights, units) + bias[:, None]


def train_ensemble(
    key: PRNGKeyArray,
    network: nn.Module,
    optimizer: optax.GradientTransformation,
    *,
    sample: Callable[[PRNGKeyArray], tuple[Array, Array]],
    loss: Callable[[Array, Array], Array],
    members: int,
    checkpoints: Sequence[int],
) -> Any:
    """Train ``members`` copies of ``network``, each from its own start and on its own batches.

    ``sample(key)`` gives a batch ``x, y``, and training lowers the mean of ``loss(outputs, y)``.
    The result is the network's variables after each of ``checkpoints`` steps: every leaf is
    ``[checkpoints, members, ...]``. Use ``vmap`` over ``key`` for many ensembles.

    >>> variables = train_ensemble(
    ...     jax.random.key(0), MLP(hidden=[4]), optax.adam(0.01),
    ...     sample=lambda key: (jnp.ones((8, 2)), jnp.zeros((8, 1))),
    ...     loss=optax.l2_loss, members=3, checkpoints=[0, 50],
    ... )
    >>> variables["params"]["hidden_0_weights"].shape
    (2, 3, 4, 2)
    """
    marks = checks.counts(checkpoints, "checkpoints")
    if not marks or any(a >= b for a, b in pairwise(marks)):
        raise ValueError(f"checkpoints must be one or more rising step counts, but is {marks}")

    def batch_loss(key: PRNGKeyArray, variables: Any, step: Array) -> Array:
        x, y = sample(jax.random.fold_in(key, step))
        outputs: Any = network.apply(variables, x)
        return loss(outputs, y).mean()

    def train(key: PRNGKeyArray) -> Any:
        for_start, for_batches = jax.random.split(key)
        start = network.init(for_start, sample(for_start)[0])
        return descend(partial(batch_loss, for_batches), start, optimizer, marks)

    keys = jax.random.split(key, checks.count(members, "members", least=1))
    with full_precision():
        return jax.vmap(train, out_axes=1)(keys)


def descend(
    loss: Callable[[Any, Array], Array],
    start: Any,
    optimizer: optax.GradientTransformation,
    checkpoints: Any,
) -> Any:
    """The variables after each of ``checkpoints`` steps down ``loss(variables, step)``."""

    def step(number: Array, state: tuple[Any, Any]) -> tuple[Any, Any]:
        variables, moments = state
        slopes = jax.grad(loss)(variables, number)
        updates, moments = optimizer.update(slopes, moments, variables)
        return optax.apply_updates(variables, updates), moments

    first = start, optimizer.init(start)
    return with_checkpoints(step, first, checkpoints, lambda state: state[0])[1]
