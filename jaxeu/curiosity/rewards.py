"""Intrinsic rewards for exploration, in nats, with the shape of a batch of transitions.

A model is any object with the methods ``uncertainty(observation, action)`` and
``surprisal(observation, action, next_observation)``.
"""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxeu.core.base import checks
from jaxeu.core.base.checks import Numbers
from jaxeu.curiosity.count_model import Transitions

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
    memory: Float[Array, "observations actions"],
    before: Any,
    after: Any,
    batch: Transitions,
    rate: Numbers = RATE,
) -> tuple[Array, Float[Array, "observations actions"]]:
    """The learning-progress reward: how fast the epistemic uncertainty has been falling.

    For each pair (observation, action), ``memory`` holds an exponential moving average of the
    reduction in epistemic uncertainty per visit. A transition is rewarded with that average over
    its pair's *earlier* visits, or 0 if it is negative. A first visit therefore earns nothing, and
    the agent is not drawn to observations that never repeat.

    Args:
        memory: the moving averages, ``[observations, actions]``. Start with zeros.
        before: the world model before it learned from ``batch``.
        after: the world model after it did.
        batch: the ``Transitions`` to reward.
        rate: the weight of each new visit in the moving average, from 0 to 1.

    Returns:
        The rewards in nats, with the batch's shape and 0 where ``batch.done``; and the updated
        memory, for the next call.

    For example, for each batch:

        after = model.update(batch)
        rewards, memory = curiosity.progress(memory, model, after, batch)
        model = after
    """
    falls = epistemic(before, batch) - epistemic(after, batch)
    return remembered(memory, falls, batch, checks.between(rate, "rate", 0, 1))


def remembered(memory: Array, falls: Array, batch: Transitions, rate: Any) -> tuple[Array, Array]:
    *pair, _, done = jnp.broadcast_arrays(*map(jnp.asarray, batch))
    memory, index, kept = jnp.asarray(memory), tuple(pair), ~done.astype(bool)
    visits = jnp.maximum(jnp.zeros(memory.shape, jnp.int32).at[index].add(kept)[index], 1)
    # A pair's visits in one batch share its fall, and each moves the average.
    old = memory[index]
    change = (1 - (1 - rate) ** visits) * (falls / visits - old) / visits * kept
    return _earned(batch, jnp.maximum(old, 0)), memory.at[index].add(change.astype(memory.dtype))
