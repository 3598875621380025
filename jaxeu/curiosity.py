"""Exploration for a world model's sake: rewards, models, a world, and the loop that joins them."""

from jaxeu.core.count_model import CountModel, Transitions
from jaxeu.learners.explore import explore
from jaxeu.learners.rewards import entropy, epistemic, progress, surprisal
from jaxeu.learners.rooms import Rooms
from jaxeu.learners.world_networks import EnsembleModel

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
