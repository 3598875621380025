"""The built-in experiments, by name."""

from importlib import import_module
from types import ModuleType

from jaxeu.experiments.base import Experiment, nearest

# In the paper's order. Each is a module here, imported on demand because one loads flax.
NAMES = ("exchange_rates", "strict_increase", "falsification", "collapse", "inflation")


def module(name: str) -> ModuleType:
    """The file of an experiment: it holds the class, the paper's ``RUNS`` and their ``claims``."""
    if name not in NAMES:
        raise ValueError(f"there is no experiment {name!r}. {nearest(name, NAMES)}")
    return import_module(f"jaxeu.experiments.{name}")


def find(name: str) -> type[Experiment]:
    return type(next(iter(module(name).RUNS.values())))
