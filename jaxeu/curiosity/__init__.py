"""Exploration for a world model's sake: rewards, models, a world, and the loop that joins them."""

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
