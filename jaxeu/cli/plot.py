"""Draws a store's outputs."""

import json
import re
from pathlib import Path

import xarray as xr
from matplotlib.figure import Figure

from jaxeu.cli.console import output, short_warnings
from jaxeu.driver.load import load
from jaxeu.driver.storage.store import Store
from jaxeu.experiments.parameters import nearest
from jaxeu.report.drawing import plain_text, save
from jaxeu.report.sweep import draw, draw_comparison


def plot(
    folder: Path,
    out: Path | None,
    only: list[str] | None,
    along: str | None,
    choices: list[str],
    heat_map: bool,
    curves: str | None,
) -> None:
    with short_warnings():
        results = load(folder)
    known = list(map(str, results))
    for name in set(only or ()) - set(known):
        raise ValueError(f"there is no output {name!r}. {nearest(name, known)}")
    for choice in choices:
        results = _chosen(results, choice)
    named = [results[name].dims for name in (along, curves) if name in results.coords]
    if len(named) == 2 and named[0] == named[1] != ():
        raise ValueError(
            f"--along and --curves both name {named[0][0]}; give them different dimensions"
        )
    for name in filter(None, (along, curves)):
        results = _as_dimension(results, name)
    names = [name for name in only or known if results[name].notnull().any()]
    if not names:
        raise ValueError(f"{folder} has no numbers to draw yet; see jaxeu status")
    out = out or folder / "plots"
    out.mkdir(parents=True, exist_ok=True)
    special = Store(folder).manifest().plots
    with plain_text():
        for name in names:
            figure = draw(results, name, along, heat_map, curves, special.get("floor_plan", ()))
            _save(figure, out, name)
        truth, estimate = special.get("comparison", ("", ""))
        if {truth, estimate} <= set(names) and not results[truth].equals(results[estimate]):
            _save(draw_comparison(results, truth, estimate), out, f"{estimate}-against-{truth}")


def _save(figure: Figure, out: Path, name: str) -> None:
    file = out / (re.sub(r"[^\w-]", lambda match: f"%{ord(match[0]):02X}", name) + ".png")
    save(figure, file)
    output.print(str(file))


def _as_dimension(results: xr.Dataset, name: str) -> xr.Dataset:
    """A parameter of a paired axis may stand for that axis."""
    known = [str(each) for each, labels in results.coords.items() if labels.ndim and each != "seed"]
    if name not in known:
        raise ValueError(f"there is no dimension {name!r}. {nearest(name, known)}")
    (axis,), labels = results[name].dims, results[name].values.tolist()
    if len(set(labels)) < len(labels):
        raise ValueError(
            f"{name} repeats along the paired axis {axis}; name that axis instead, as in "
            f"--curves {axis} or --select '{axis}={results[axis].values[0]}'"
        )
    return results if axis == name else results.swap_dims({axis: name}).drop_vars([axis])


def _chosen(results: xr.Dataset, choice: str) -> xr.Dataset:
    name, _, text = choice.partition("=")
    results = _as_dimension(results, name)
    labels = results[name].values.tolist()
    for position, label in enumerate(labels):
        spellings = str(label), json.dumps(label), f"{label:g}" if isinstance(label, float) else ""
        if text.replace(" ", "") in (each.replace(" ", "") for each in spellings if each):
            return results.isel({name: position})
    choices = (f"'{label}'" if "," in str(label) else str(label) for label in labels)
    raise ValueError(f"{name} has no value {text!r}. {nearest(text, choices)}")
