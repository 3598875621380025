"""Ensembles of flax networks, trained side by side.

These are deep ensembles (Lakshminarayanan et al., 2017). The ``collapse`` experiment trains them,
and the estimators share ``descend``.
"""

import inspect
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxeu.core.base import block_size, checks, sharding
from jaxeu.core.base.numerics import einsum, full_precision
from jaxeu.learners.checkpoints import with_checkpoints

TRAINING = {"train": True, "training": True, "is_training": True}
TRAINING |= {"deterministic": False, "use_running_average": False}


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

    Dropout gets a fresh key at each step, and BatchNorm's statistics are kept. If the network's
    call takes ``train``, ``training``, ``is_training``, ``deterministic`` or
    ``use_running_average``, that is set for training.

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

    mode = _training_mode(network)

    def train(key: PRNGKeyArray) -> Any:
        (for_start, for_batches), for_noise = jax.random.split(key), jax.random.fold_in(key, 2)
        start = dict(network.init(for_start, sample(for_start)[0], **mode))
        trained = {"params": start.pop("params")}

        def batch_loss(trained: Any, state: Any, step: Array) -> tuple[Array, Any]:
            x, y = sample(jax.random.fold_in(for_batches, step))
            # Flax serves every other stream, such as "dropout", from this one.
            streams = {"params": jax.random.fold_in(for_noise, step)}
            outputs, new = network.apply(trained | state, x, rngs=streams, mutable=[*state], **mode)
            # What ``sow`` collects grows with each call, and is no state.
            alike = [
                k for k in state if len(jax.tree.leaves(new[k])) == len(jax.tree.leaves(state[k]))
            ]
            return loss(outputs, y).mean(), state | {name: new[name] for name in alike}

        weights, state = descend(batch_loss, trained, optimizer, marks, start)
        return weights | state

    keys = jax.random.split(key, checks.count(members, "members", least=1))
    shapes = jax.eval_shape(lambda key: network.init(key, sample(key)[0], **mode), key)
    size = members * (len(marks) + 4) * sum(leaf.size for leaf in jax.tree.leaves(shapes))
    block_size.check_fits(size, "members × checkpoints × weights", "use fewer of the first two")
    with full_precision():
        return jax.vmap(train, out_axes=1)(keys)


def _training_mode(network: nn.Module) -> dict[str, Any]:
    """The arguments by which flax networks are commonly told that they are training."""
    names = inspect.signature(network.__call__).parameters
    return {name: value for name, value in TRAINING.items() if name in names}


def descend(
    loss: Callable[[Any, Any, Array], tuple[Array, Any]],
    start: Any,
    optimizer: optax.GradientTransformation,
    checkpoints: Any,
    state: Any = None,
) -> tuple[Any, Any]:
    """The weights and the state after each of ``checkpoints`` steps down ``loss(weights, state,
    step)``, which also returns the next state."""

    def step(number: Array, now: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
        weights, state, moments = now
        gradients, after = sharding.grad(lambda w: loss(w, state, number), weights, has_aux=True)
        updates, moments = optimizer.update(gradients, moments, weights)
        return optax.apply_updates(weights, updates), after, moments

    first = start, state, optimizer.init(start)
    return with_checkpoints(step, first, checkpoints, lambda now: now[:2])[1]
