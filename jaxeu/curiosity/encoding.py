"""How networks see a world's observations."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int


def sizes(world: Any) -> tuple[int, ...]:
    """A world without ``features`` has one: the observation itself."""
    return tuple(getattr(world, "feature_sizes", [world.num_observations]))


def active(world: Any, observation: Array) -> Int[Array, "*batch features"]:
    """The ones in the features' one-hot codes, laid end to end."""
    values = world.features(observation) if hasattr(world, "features") else observation[..., None]
    return values + np.cumsum([0, *sizes(world)[:-1]], dtype=np.int32)


def one_hot(world: Any, observation: Array) -> Float[Array, "*batch width"]:
    owner = np.repeat(np.arange(len(sizes(world))), sizes(world))
    return (active(world, observation)[..., owner] == np.arange(len(owner))).astype(jnp.float32)
