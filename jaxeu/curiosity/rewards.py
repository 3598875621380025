"""Rewards for curiosity, in nats, with a batch's shape.

A model is anything with ``uncertainty(observation, action)`` and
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
    """−log P(what happened). Noise keeps it high for ever."""
    return _earned(batch, model.surprisal(*batch[:3]))


def entropy(model: Any, batch: Transitions) -> Array:
    """The whole predictive entropy, noise included."""
    return _earned(batch, model.uncertainty(*batch[:2]).total)


def epistemic(model: Any, batch: Transitions) -> Array:
    """What the outcome would tell about the model. It stays high where inputs never repeat."""
    return _earned(batch, model.uncertainty(*batch[:2]).epistemic)


def progress(
    memory: Float[Array, "observations actions"],
    before: Any,
    after: Any,
    batch: Transitions,
    rate: Numbers = RATE,
) -> tuple[Array, Float[Array, "observations actions"]]:
    """How fast the epistemic term has been falling; and the memory for the next call.

    ``before`` and ``after`` are the model on either side of learning ``batch``, and ``memory``
    starts as zeros. It holds, for each pair, an average of the falls at its *earlier* visits,
    which forgets at ``rate`` a visit. A pair that is never met again earns nothing.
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
