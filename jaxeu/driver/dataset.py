"""Rows → one labelled dataset."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from jaxeu.driver.storage.rows import Dimensions, Rows

FINISHED = "_finished"  # a coordinate of an unfinished sweep, by grid point and seed

# Where some rows go: their place along each grid axis, and that of their first seed.
Placed = tuple[tuple[int, ...], int, Rows]


def assemble(
    parts: Sequence[Placed],
    dimensions: Dimensions,
    axes: Mapping[str, Sequence[Any]],
    seeds: np.ndarray,
    attributes: Mapping[str, Any],
) -> xr.Dataset:
    """Each output as ``[*axes, seed, *its dimensions]``, with NaN wherever no rows fall."""
    names = dict.fromkeys(dimension for each in dimensions.values() for dimension in each)
    labels = {name: _union(rows.coordinates[name] for *_, rows in parts) for name in names}
    lead = (*map(len, axes.values()), len(seeds))
    variables = {}
    for name, own in dimensions.items():
        shape = (*lead, *(len(labels[dimension]) for dimension in own))
        given = [rows.outputs[name] for *_, rows in parts]
        dtype = np.result_type(*{values.dtype for values in given} or [np.dtype(float)])
        if sum(values.size for values in given) == np.prod(shape):
            whole = np.empty(shape, dtype)
        else:
            whole = np.full(shape, np.nan, dtype if dtype.kind == "f" else np.float64)
        for (place, first, rows), values in zip(parts, given, strict=True):
            columns = [[labels[d][label] for label in rows.coordinates[d].tolist()] for d in own]
            whole[place][first : first + len(values), *np.ix_(*columns)] = values
        variables[name] = ((*axes, "seed", *own), whole)
    coordinates = {**axes, "seed": seeds, **{name: list(each) for name, each in labels.items()}}
    return xr.Dataset(variables, coordinates, attributes)


def _union(each: Iterable[np.ndarray]) -> dict[Any, int]:
    """Every label, and its position. Grid points that label a dimension differently are joined."""
    first, *others = {tuple(labels.tolist()) for labels in each} or {()}
    joined = sorted(set(first).union(*others)) if others else first
    return {label: position for position, label in enumerate(joined)}


def attributes(
    name: str,
    revision: int,
    precision: str,
    parameters: Mapping[str, Any],
    environments: Sequence[Mapping[str, str]],
) -> dict[str, Any]:
    """Text and numbers alone, so that the dataset can be saved as NetCDF."""
    keys = dict.fromkeys(key for each in environments for key in each)
    return {
        "experiment": name,
        "revision": revision,
        "precision": precision,
        "parameters": json.dumps(parameters),
        **{key: ", ".join(sorted({e[key] for e in environments if key in e})) for key in keys},
    }
