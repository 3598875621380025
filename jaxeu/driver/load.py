"""``load``: a sweep's store, read as a labelled dataset."""

import os
import warnings
from typing import Any

import numpy as np
import xarray as xr

from jaxeu.driver.dataset import FINISHED, assemble, attributes
from jaxeu.driver.storage.manifest import label
from jaxeu.driver.storage.store import Store
from jaxeu.driver.storage.survey import STRAYS, Survey, shortened


def load(folder: str | os.PathLike[str]) -> xr.Dataset:
    """Read the results that ``jaxeu sweep`` saved in a folder.

    The experiment's code is not needed, and folders written by earlier releases still open. If the
    sweep is unfinished, the missing entries are NaN and a warning lists them. The coordinate
    ``_finished`` then tells them from seeds that failed. Warnings also report results that are NaN
    or infinite, and results that were mixed by ``--force``.

    Args:
        folder: the folder that was given to the sweep as ``--out``.

    Returns:
        An ``xarray.Dataset`` with one variable for each output. Its dimensions are the grid's axes,
        then ``seed``, then the output's own. A paired axis has each of its parameters as a
        coordinate.

    Raises:
        ValueError: if the folder holds no sweep, its manifest is damaged, or it was written in the
            format of a newer release.

    Example::

        results = eu.load("runs/first")
        results.epistemic.sel(query=4.0).mean("seed")
    """
    store = Store(folder)
    manifest, state = store.manifest(), Survey()
    parts, environments = [], []
    for unit in manifest.units():
        found = store.read(manifest, unit)
        state.add(store, unit, found)
        if found.rows is not None:
            parts.append((unit.place, unit.seeds[0], found.rows))
        if found.environment and found.environment not in environments:
            environments.append(found.environment)
    if state.missing:
        damaged = f". Damaged: {', '.join(shortened(state.damaged))}" if state.damaged else ""
        warnings.warn(
            f"{store.folder} is unfinished: {state.tally()}. Run its sweep again to finish it. "
            f"Missing, and NaN here: {'; '.join(shortened(state.missing))}{damaged}",
            stacklevel=2,
        )
    if state.spoiled:
        warnings.warn(f"{store.folder} has {state.nan_rows()}", RuntimeWarning, stacklevel=2)
    if strays := store.strays(manifest):
        warnings.warn(f"{STRAYS}: {', '.join(shortened(strays))}", stacklevel=2)
    now = manifest.definition
    if changes := manifest.forced_changes():
        message = f"{store.folder} mixes rows from before a forced change: {'; '.join(changes)}"
        warnings.warn(message, stacklevel=2)
    notes = attributes(now.experiment, now.revision, now.precision, now.parameters, environments)
    axes = {
        axis: list(map(_listed if axis in manifest.paired else label, values))
        for axis, values in manifest.grid.items()
    }
    notes["description"] = manifest.description
    results = assemble(parts, manifest.outputs, axes, np.arange(manifest.seeds), notes)
    if state.missing:
        finished = np.zeros((*map(len, axes.values()), manifest.seeds), bool)
        for place, first, rows in parts:
            finished[place][first : first + len(rows.seeds)] = True
        results.coords[FINISHED] = (*axes, "seed"), finished
    for axis in manifest.paired:
        for name in manifest.grid[axis][0]:
            results.coords[name] = axis, [label(row[name]) for row in manifest.grid[axis]]
    return results


def _listed(row: dict[str, Any]) -> str:
    return ", ".join(f"{name}={label(value)}" for name, value in row.items())
