"""Curiosity-driven exploration: an agent with no task gathers data for a model of its world.

``explore`` runs an agent in any gymnax environment. This package also has the intrinsic rewards,
three world models (``DynamicsModel``, ``CountModel`` and ``EnsembleModel``), and two worlds
(``Rig`` and ``Rooms``).
"""

from jaxeu.curiosity.count_model import CountModel, Transitions
from jaxeu.curiosity.dynamics.model import DynamicsModel
from jaxeu.curiosity.exploration import explore
from jaxeu.curiosity.rewards import entropy, epistemic, progress, surprisal
from jaxeu.curiosity.rig import Rig
from jaxeu.curiosity.rooms import Rooms
from jaxeu.curiosity.world_networks import EnsembleModel

__all__ = [
    "CountModel",
    "DynamicsModel",
    "EnsembleModel",
    "Rig",
    "Rooms",
    "Transitions",
    "entropy",
    "epistemic",
    "explore",
    "progress",
    "surprisal",
]
