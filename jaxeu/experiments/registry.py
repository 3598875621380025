"""Finds experiments by name: the built-in ones, and users' own."""

import traceback
from collections.abc import Mapping
from importlib import import_module
from types import ModuleType
from typing import Any

from jaxeu.experiments.base import Experiment
from jaxeu.experiments.parameters import nearest

# The paper's, and then ours. Each is a module of `paper`, imported on demand as one loads flax.
NAMES = (
    "exchange_rates",
    "strict_increase",
    "falsification",
    "collapse",
    "inflation",
    "trichotomy",
    "acquisition",
    "anchoring",
)
ON_REQUEST = ("rig",)  # it makes claims too, but they are not about the paper's problems
# Those outside `paper`: each one's module and class.
OTHERS = {
    "curiosity": "curiosity:Curiosity",
    "rig": "rig:RigCuriosity",
    "misfit": "misfit:Misfit",
    "balls": "balls:Balls",
    "small_box": "balls:SmallBox",
}


def module(name: str) -> ModuleType:
    """The file of an experiment: it holds the class, the paper's ``RUNS`` and their ``claims``."""
    if name not in (known := (*NAMES, *ON_REQUEST)):
        raise ValueError(f"reproduce has no experiment {name!r}. {nearest(name, known)}")
    return import_module(f"jaxeu.experiments.{'paper.' * (name in NAMES)}{name}")


def find(name: str | type[Experiment]) -> type[Experiment]:
    """The class for a built-in name, for ``module:name``, or for the class itself."""
    if isinstance(name, str) and ":" not in name:
        if name in OTHERS:
            return imported(f"jaxeu.experiments.{OTHERS[name]}")
        if name not in NAMES:
            raise ValueError(f"there is no experiment {name!r}. {nearest(name, [*NAMES, *OTHERS])}")
        return type(next(iter(module(name).RUNS.values())))
    kind = imported(name) if isinstance(name, str) else name
    if not (isinstance(kind, type) and issubclass(kind, Experiment)):
        raise ValueError(f"{name!r:.80} is not a subclass of jaxeu.Experiment; make it one")
    _check_declarations(kind)
    return kind


def looked_up(given: Any, built_in: Mapping[str, Any], noun: str, form: str) -> Any:
    """What a built-in name or ``module:name`` stands for. Anything but text stands for itself."""
    if not isinstance(given, str):
        return given
    if ":" in given:
        return imported(given)
    if given not in built_in:
        raise ValueError(
            f"there is no {noun} {given!r}. {nearest(given, built_in)}; or give your own as {form}"
        )
    return built_in[given]


def imported(name: str) -> Any:
    """What ``module:name`` stands for."""
    path, _, attribute = name.partition(":")
    try:
        found = import_module(path)
    except Exception as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.name == "<module>"]
        where = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
        advice = (
            'Write "module:name", with no ".py", for a module that is installed, in this folder, '
            "or beside the sweep file"
        )
        raise ValueError(
            f"{path!r} cannot be imported: {type(error).__name__}: {error}{where}. "
            + ("Correct that line" if frames else advice)
        ) from None
    if not hasattr(found, attribute):
        known = (each for each, value in vars(found).items() if callable(value))
        raise ValueError(f"{path} has no {attribute!r}. {nearest(attribute, known)}")
    return getattr(found, attribute)


def _check_declarations(kind: type[Experiment]) -> None:
    outputs = getattr(kind, "outputs", None)
    if not (
        isinstance(outputs, dict)
        and outputs
        and all(isinstance(each, tuple | list) for each in outputs.values())
    ):
        raise ValueError(
            f"{kind.__name__} must declare its outputs and their dimensions, "
            'as in outputs = {"loss": ("step",), "score": ()}'
        )
    dimensions = {dimension for each in outputs.values() for dimension in each}
    for name in dimensions & outputs.keys() | {"seed"} & {*outputs, *dimensions}:
        raise ValueError(f"{kind.__name__}.outputs uses {name!r}, which is taken; rename it")
    for name in (name for name, own in outputs.items() if len(set(own)) < len(own)):
        raise ValueError(f"the output {name!r} has one dimension twice; give each its own name")
    for name in (name for name, declared in kind.model_fields.items() if declared.validation_alias):
        raise ValueError(f"the parameter {name!r} has an alias; drop it, and use the one name")
    _check_plots(kind, {"floor_plan": dimensions, "comparison": set(outputs)})
    if isinstance(kind.static, str):
        raise ValueError(f"{kind.__name__}.static must be a set: write {{{kind.static!r}}}")
    for name in set(kind.static) - kind.model_fields.keys():
        raise ValueError(
            f"{kind.__name__}.static names {name!r}, which is not a parameter. "
            + nearest(name, kind.model_fields)
        )


def _check_plots(kind: type[Experiment], choices: dict[str, set[str]]) -> None:
    for plot, names in declared_plots(kind).items():
        if plot not in choices:
            raise ValueError(
                f"{kind.__name__}.plots has no kind {plot!r}. {nearest(plot, choices)}"
            )
        if (
            not isinstance(names, tuple | list)
            or not len(names) == len(choices[plot] & {*names}) == 2
        ):
            raise ValueError(
                f"{kind.__name__}.plots gives {plot} {names!r}; name two of {sorted(choices[plot])}"
            )


def declared_plots(kind: type[Experiment]) -> dict[str, Any]:
    """A class may have a parameter or a method of that name, which declares nothing."""
    plots = getattr(kind, "plots", None)
    return plots if isinstance(plots, dict) else {}
