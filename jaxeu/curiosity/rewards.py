"""Intrinsic rewards for exploration, in nats, with the shape of a batch of transitions.

A model is any object with the methods ``uncertainty(observation, action)`` and
``surprisal(observation, action, next_observation)``.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxeu.core.base import checks
from jaxeu.core.base.checks import Numbers
from jaxeu.curiosity.count_model import Transitions
from jaxeu.curiosity.dynamics.model import DynamicsModel

RATE = 0.3


def _earned(batch: Transitions, nats: Array) -> Array:
    return jnp.where(jnp.asarray(batch.done), 0, nats)


def surprisal(model: Any, batch: Transitions) -> Array:
    """The prediction-error reward: −log P(next observation | observation, action).

    It stays high wherever the world is random, so an agent that seeks it is trapped by noise. This
    is known as the noisy-TV problem.

    Args:
        model: a world model with a ``surprisal`` method, such as a ``CountModel``.
        batch: the ``Transitions`` to reward.

    Returns:
        The rewards in nats, with the batch's shape. They are 0 where ``batch.done``.

    Example::

        curiosity.surprisal(curiosity.CountModel(3, 2), curiosity.Transitions(0, 1, 2))
    """
    return _earned(batch, model.surprisal(*batch[:3]))


def entropy(model: Any, batch: Transitions) -> Array:
    """The predictive-entropy reward: the entropy of the model's next observation.

    It includes aleatoric uncertainty, so it stays high wherever the world is random.

    Args:
        model: a world model with an ``uncertainty`` method, such as a ``CountModel``.
        batch: the ``Transitions`` to reward.

    Returns:
        The rewards in nats, with the batch's shape. They are 0 where ``batch.done``.

    Example::

        curiosity.entropy(curiosity.CountModel(3, 2), curiosity.Transitions(0, 1, 2))
    """
    return _earned(batch, model.uncertainty(*batch[:2]).total)


def epistemic(model: Any, batch: Transitions) -> Array:
    """The information-gain reward: the epistemic uncertainty about the next observation.

    This is the mutual information between the next observation and the model's parameters. It falls
    to zero on noise once the noise's distribution is learned. It stays high where observations
    never repeat, even though nothing learned there is of later use.

    Args:
        model: a world model with an ``uncertainty`` method, such as a ``CountModel``.
        batch: the ``Transitions`` to reward.

    Returns:
        The rewards in nats, with the batch's shape. They are 0 where ``batch.done``.

    Example::

        curiosity.epistemic(curiosity.CountModel(3, 2), curiosity.Transitions(0, 1, 2))
    """
    return _earned(batch, model.uncertainty(*batch[:2]).epistemic)


def progress(
    memory: Any, before: Any, after: Any, batch: Transitions, rate: Numbers = RATE
) -> tuple[Array, Any]:
    """The learning-progress reward: how fast the epistemic uncertainty has been falling.

    A transition is rewarded for what *earlier* transitions taught the model about it, or 0 if that
    is negative. A first visit therefore earns nothing, and the agent is not drawn to places where
    one observation says nothing about the next.

    With integer observations, ``memory`` holds a moving average, for each pair (observation,
    action), of the reduction in epistemic uncertainty per visit. Vectors never repeat exactly. So
    for a ``DynamicsModel``, ``memory`` is an earlier model, and the reward is the fall in epistemic
    uncertainty from that model to ``before``, at each transition's own input.

    Args:
        memory: the moving averages, ``[observations, actions]``, which start as zeros; or an
            earlier ``DynamicsModel``, which starts as the first one.
        before: the world model before it learned from ``batch``.
        after: the world model after it did.
        batch: the ``Transitions`` to reward.
        rate: from 0 to 1: the weight of each new visit in the moving average; or the share of the
            transitions that the earlier model may lack before it is replaced.

    Returns:
        The rewards in nats, with the batch's shape and 0 where ``batch.done``; and the updated
        memory, for the next call.

    For example, for each batch:

        after = model.update(batch)
        rewards, memory = curiosity.progress(memory, model, after, batch)
        model = after
    """
    rate = checks.between(rate, "rate", 0, 1)
    if isinstance(before, DynamicsModel):
        if not isinstance(memory, DynamicsModel):
            raise ValueError(
                "for a DynamicsModel, memory is an earlier model; start with the first"
            )
        return fall_since(memory, before, batch), earlier_model(memory, before, rate)
    return remembered(memory, epistemic(before, batch) - epistemic(after, batch), batch, rate)


def fall_since(earlier: DynamicsModel, model: DynamicsModel, batch: Transitions) -> Array:
    return jnp.maximum(epistemic(earlier, batch) - epistemic(model, batch), 0)


def earlier_model(earlier: DynamicsModel, before: DynamicsModel, rate: Any) -> DynamicsModel:
    stale = earlier.seen < (1 - rate) * before.seen
    return jax.tree.map(lambda new, old: jnp.where(stale, new, old), before, earlier)


def remembered(memory: Array, falls: Array, batch: Transitions, rate: Any) -> tuple[Array, Array]:
    *pair, _, done = jnp.broadcast_arrays(*map(jnp.asarray, batch))
    memory, index, kept = jnp.asarray(memory), tuple(pair), ~done.astype(bool)
    visits = jnp.maximum(jnp.zeros(memory.shape, jnp.int32).at[index].add(kept)[index], 1)
    # A pair's visits in one batch share its fall, and each moves the average.
    old = memory[index]
    change = (1 - (1 - rate) ** visits) * (falls / visits - old) / visits * kept
    return _earned(batch, jnp.maximum(old, 0)), memory.at[index].add(change.astype(memory.dtype))
