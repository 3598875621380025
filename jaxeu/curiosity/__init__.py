"""Curiosity-driven exploration: an agent with no task gathers data for a model of its world.

This package has the intrinsic rewards, two world models (``CountModel`` and ``EnsembleModel``), a
grid world (``Rooms``), and ``explore``, which trains a policy with them.
"""

from jaxeu.curiosity.count_model import CountModel, Transitions
from jaxeu.curiosity.exploration import explore
from jaxeu.curiosity.rewards import entropy, epistemic, progress, surprisal
from jaxeu.curiosity.rooms import Rooms
from jaxeu.curiosity.world_networks import EnsembleModel

__all__ = [
    "CountModel",
    "EnsembleModel",
    "Rooms",
    "Transitions",
    "entropy",
    "epistemic",
    "explore",
    "progress",
    "surprisal",
]
