"""Draws a store's outputs."""

import re
from pathlib import Path

from matplotlib.figure import Figure

from jaxeu.cli.console import output, short_warnings
from jaxeu.comparing.compare import as_dimension, position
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
    survivors: bool,
) -> None:
    with short_warnings():
        results = load(folder)
    known = list(map(str, results))
    for name in set(only or ()) - set(known):
        raise ValueError(f"there is no output {name!r}. {nearest(name, known)}")
    for choice in choices:
        name, _, text = choice.partition("=")
        results = as_dimension(results, name)
        results = results.isel({name: position(results, name, text)})
    named = [results[name].dims for name in (along, curves) if name in results.coords]
    if len(named) == 2 and named[0] == named[1] != ():
        raise ValueError(
            f"--along and --curves both name {named[0][0]}; give them different dimensions"
        )
    for name in filter(None, (along, curves)):
        results = as_dimension(results, name)
    names = [name for name in only or known if results[name].notnull().any()]
    if not names:
        raise ValueError(f"{folder} has no numbers to draw yet; see jaxeu status")
    out = out or folder / "plots"
    out.mkdir(parents=True, exist_ok=True)
    special = Store(folder).manifest().plots
    with plain_text():
        for name in names:
            plan = special.get("floor_plan", ())
            figure = draw(results, name, along, heat_map, curves, plan, survivors)
            _save(figure, out, name)
        truth, estimate = special.get("comparison", ("", ""))
        if {truth, estimate} <= set(names) and not results[truth].equals(results[estimate]):
            _save(draw_comparison(results, truth, estimate), out, f"{estimate}-against-{truth}")


def _save(figure: Figure, out: Path, name: str) -> None:
    file = out / (re.sub(r"[^\w-]", lambda match: f"%{ord(match[0]):02X}", name) + ".png")
    save(figure, file)
    output.print(str(file))
