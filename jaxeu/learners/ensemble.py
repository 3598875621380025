"""Ensembles of flax networks, trained side by side.

These are deep ensembles (Lakshminarayanan et al., 2017). The ``collapse`` experiment trains them,
and the audit's estimators share the training loop ``descend``.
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
    """A multilayer perceptron with tanh activations, as a flax ``linen`` module.

    It is the network of Young (2026). It computes in float32, and maps ``[*batch, inputs]`` to
    ``[*batch, outputs]`` through a linear last layer. Biases start at zero, and weights are drawn
    from normal distributions.

    Args:
        hidden: the width of each hidden layer.
        outputs: the number of outputs.
        init_scale: the scale of the initial weights. Their standard deviation is
            ``init_scale / √fan_in`` in a hidden layer, and ``init_scale`` in the last layer.

    Example::

        network = eu.MLP(hidden=[32, 32], outputs=2)
        variables = network.init(jax.random.key(0), jnp.ones((8, 3)))
        network.apply(variables, jnp.ones((8, 3)))  # shape (8, 2)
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
    """Train a deep ensemble (Lakshminarayanan et al., 2017) of copies of one flax network.

    Each member has its own random initialisation and its own minibatches, and all are trained at
    once by ``vmap``. To train many ensembles, ``vmap`` this function over ``key``.

    Dropout gets a fresh key at each step, and BatchNorm's running statistics are kept. If the
    network's ``__call__`` takes ``train``, ``training``, ``is_training``, ``deterministic`` or
    ``use_running_average``, that argument is set to its value for training.

    Args:
        key: a JAX random key.
        network: a flax ``linen`` module.
        optimizer: an optax optimiser.
        sample: a traceable function from a key to one minibatch ``x, y``.
        loss: a function of the network's outputs and ``y``. Training minimises its mean.
        members: the number of networks.
        checkpoints: the step counts at which to keep the weights, as increasing Python integers.
            The last is the length of training, and 0 keeps the initial weights.

    Returns:
        The network's variables, as ``network.apply`` takes them, with two leading axes on every
        leaf: ``[checkpoints, members, ...]``.

    Raises:
        ValueError: if ``checkpoints`` is empty or does not increase, or the result would not fit in
            memory.

    Example::

        network = eu.MLP(hidden=[4])
        variables = eu.train_ensemble(
            jax.random.key(0), network, optax.adam(0.01),
            sample=lambda key: (jnp.ones((8, 2)), jnp.zeros((8, 1))),
            loss=optax.l2_loss, members=3, checkpoints=[0, 50],
        )
        last = jax.tree.map(lambda leaf: leaf[-1], variables)
        jax.vmap(network.apply, (0, None))(last, jnp.ones((5, 2)))  # shape (3, 5, 1)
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
    """Minimise ``loss(weights, state, step)``, which returns the loss and the next state.

    The result is the weights and the state after each of ``checkpoints`` steps.
    """

    def step(number: Array, now: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
        weights, state, moments = now
        gradients, after = sharding.grad(lambda w: loss(w, state, number), weights, has_aux=True)
        updates, moments = optimizer.update(gradients, moments, weights)
        return optax.apply_updates(weights, updates), after, moments

    first = start, state, optimizer.init(start)
    return with_checkpoints(step, first, checkpoints, lambda now: now[:2])[1]
