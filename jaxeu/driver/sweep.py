"""A sweep's settings → a manifest → its missing units, computed and stored."""

import sys
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

from jaxeu.driver import source
from jaxeu.driver.chunks import Advance, Job
from jaxeu.driver.compute import environment, job_for, outcomes, resolve_precision
from jaxeu.driver.manifest import Definition, Manifest, Unit, check_size, digest
from jaxeu.driver.store import Found, Store
from jaxeu.driver.survey import Survey
from jaxeu.driver.sweep_file import SweepFile
from jaxeu.experiments.base import Experiment
from jaxeu.experiments.parameters import validated
from jaxeu.experiments.registry import find


def search_in(folders: Sequence[Path]) -> None:
    """Let ``module:Class`` be found in these folders first."""
    sys.path[:0] = map(str, folders)


def plan(sweep: SweepFile) -> Manifest:
    """Check every grid point, before any work."""
    check_size(sweep.grid, sweep.seeds, sweep.block)
    kind = find(sweep.experiment)
    outputs = {name: list(dimensions) for name, dimensions in kind.outputs.items()}
    for axis in sweep.grid:
        if axis in sweep.parameters:
            raise ValueError(f"{axis} is under both [parameters] and [grid]; keep one")
        if axis in {"seed", *outputs}.union(*outputs.values()) and axis in kind.model_fields:
            raise ValueError(f"{axis} also names an output or a dimension; rename the parameter")

    # Values are stored as the experiment reads them, so that 4 and 4.0 are one point.
    grid: dict[str, list[Any]] = {axis: list(values) for axis, values in sweep.grid.items()}
    for place in product(*(range(len(values)) for values in grid.values())):
        places = dict(zip(grid, place, strict=True))
        point = {axis: sweep.grid[axis][i] for axis, i in places.items()}
        settings = validated(kind, sweep.parameters | point).model_dump(mode="json")
        for axis, i in places.items():
            grid[axis][i] = settings.pop(axis)
    for axis, values in grid.items():
        if len(set(map(digest, values))) < len(values):
            raise ValueError(f"the grid axis {axis} holds a value twice; remove the repeat")

    module, own, _ = sweep.experiment.partition(":")
    definition = Definition(
        experiment=sweep.experiment,
        revision=kind.revision,
        source=source.digests(module) | source.digests(kind.__module__) if own else {},
        precision=resolve_precision(sweep.precision),
        parameters=settings,
    )
    return Manifest(
        description=(kind.__doc__ or "").strip().partition("\n")[0],
        definition=definition,
        outputs=outputs,
        grid=grid,
        seeds=sweep.seeds,
        block=sweep.block,
    )


def jobs_for(manifest: Manifest, units: Sequence[Unit]) -> list[Job]:
    kind = find(manifest.definition.experiment)
    experiments: dict[tuple[int, ...], Experiment] = {}
    for unit in units:
        if unit.place not in experiments:
            experiments[unit.place] = validated(kind, manifest.definition.parameters | unit.point)
    return [job_for(experiments[unit.place], unit.seeds) for unit in units]


def fill(store: Store, manifest: Manifest, before: Survey, advance: Advance) -> Survey:
    """Compute what ``before`` found missing, and say how the same units stand afterwards."""
    finished = {unit.name for unit in before.done}
    after = Survey(list(before.done), spoiled=[s for s in before.spoiled if s[0].name in finished])
    units, here = before.missing, environment()
    if units:
        store.note_environment(here)
    jobs = jobs_for(manifest, units)
    for i, outcome in outcomes(jobs, manifest.grid, manifest.definition.precision, advance):
        if isinstance(outcome, Exception):
            store.record_failure(units[i], outcome)
            after.add(store, units[i], Found())
        else:
            store.write(manifest, units[i], outcome, here)
            after.add(store, units[i], Found(outcome))
    store.remove_drafts({unit.name for unit in after.done})
    return after
