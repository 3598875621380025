"""Draws a store's outputs."""

import json
import re
from pathlib import Path

import xarray as xr

from jaxeu.cli.console import output, short_warnings
from jaxeu.driver.load import load
from jaxeu.experiments.parameters import nearest
from jaxeu.report.sweep import save, save_comparison


def plot(
    folder: Path,
    out: Path | None,
    only: list[str] | None,
    along: str | None,
    choices: list[str],
    heat_map: bool,
) -> None:
    with short_warnings():
        results = load(folder)
    known = list(map(str, results))
    for name in set(only or ()) - set(known):
        raise ValueError(f"there is no output {name!r}. {nearest(name, known)}")
    for choice in choices:
        results = _chosen(results, choice)
    if along is not None:
        _check_dimension(results, along)
    names = [name for name in only or known if results[name].notnull().any()]
    if not names:
        raise ValueError(f"{folder} has no numbers to draw yet; see jaxeu status")
    out = out or folder / "plots"
    out.mkdir(parents=True, exist_ok=True)
    for name in names:
        file = out / (re.sub(r"[^\w-]", lambda match: f"%{ord(match[0]):02X}", name) + ".png")
        save(results, name, along, heat_map, file)
        output.print(str(file))
    if {"exact", "estimate"} <= set(names) and not results.exact.equals(results.estimate):
        save_comparison(results, out / "estimate-against-exact.png")
        output.print(str(out / "estimate-against-exact.png"))


def _check_dimension(results: xr.Dataset, name: str) -> None:
    known = [str(each) for each in results.dims if each != "seed"]
    if name not in known:
        raise ValueError(f"there is no dimension {name!r}. {nearest(name, known)}")


def _chosen(results: xr.Dataset, choice: str) -> xr.Dataset:
    name, _, text = choice.partition("=")
    _check_dimension(results, name)
    labels = results[name].values.tolist()
    for position, label in enumerate(labels):
        spellings = str(label), json.dumps(label), f"{label:g}" if isinstance(label, float) else ""
        if text.replace(" ", "") in (each.replace(" ", "") for each in spellings if each):
            return results.isel({name: position})
    raise ValueError(f"{name} has no value {text!r}. {nearest(text, map(str, labels))}")
