"""A sweep's settings → a manifest → its missing units, computed and stored."""

import sys
from collections.abc import Sequence, Set
from itertools import product
from pathlib import Path
from typing import Any

from jaxeu.driver import source
from jaxeu.driver.chunks import Advance, Job
from jaxeu.driver.compute import environment, job_for, outcomes, resolve_precision
from jaxeu.driver.manifest import Definition, Manifest, Unit, check_size, digest, label
from jaxeu.driver.store import Found, Store
from jaxeu.driver.survey import Survey
from jaxeu.driver.sweep_file import SweepFile
from jaxeu.experiments.base import Experiment
from jaxeu.experiments.parameters import as_json, parameters_of, validated
from jaxeu.experiments.registry import find


def plan(sweep: SweepFile, folders: Sequence[Path] = ()) -> Manifest:
    """Check every grid point, before any work. ``module:Class`` is sought in ``folders`` first."""
    sys.path[:0] = map(str, folders)
    check_size(sweep.grid, sweep.seeds, sweep.block)
    kind = find(sweep.experiment)
    outputs = {name: list(dimensions) for name, dimensions in kind.outputs.items()}
    for axis in sweep.grid:
        if axis in sweep.parameters:
            raise ValueError(f"{axis} is under both [parameters] and [grid]; keep one")
        if axis in {"seed", *outputs}.union(*outputs.values()) and axis in kind.model_fields:
            raise ValueError(f"{axis} also names an output or a dimension; rename the parameter")

    for key in (sweep.parameters.keys() & SweepFile.model_fields.keys()) - kind.model_fields.keys():
        raise ValueError(f"{key} is under [parameters]; move it above the first [table]")
    grid, settings, modules = _stored(kind, sweep)

    module, own, _ = sweep.experiment.partition(":")
    definition = Definition(
        experiment=sweep.experiment,
        revision=kind.revision,
        source=source.digests([module, kind.__module__] * bool(own) + modules, folders),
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


def _stored(kind: type[Experiment], sweep: SweepFile) -> tuple[dict, dict[str, Any], list[str]]:
    """The grid and the fixed parameters as the experiment reads them, so that 4 and 4.0 are one;
    and the modules that they name."""
    modules: set[str] = set()
    grid = {axis: list(values) for axis, values in sweep.grid.items()}
    fixed: dict[str, Any] | None = None
    for place in product(*(range(len(values)) for values in grid.values())):
        places = dict(zip(grid, place, strict=True))
        given = {axis: sweep.grid[axis][i] for axis, i in places.items()}
        try:
            experiment = validated(kind, sweep.parameters | given)
            job_for(experiment, ())
        except ValueError:
            raise
        except Exception as error:
            raise ValueError(f"{kind.__name__} raised {error!r} at the point {given}") from None
        settings = as_json(experiment)
        modules.update(experiment._modules())
        point = {axis: settings.pop(axis, None) for axis in grid}
        fixed = settings if fixed is None else fixed
        again = parameters_of(validated(kind, fixed | point))
        for name, value in parameters_of(experiment).items():
            if isinstance(value, Set) or repr(value) != repr(again[name]):
                raise ValueError(
                    f"{name}={value!r:.60} would not be the same when read back from a store. "
                    "Use plain values, not sets; derive or convert them in simulate"
                )
        for axis, i in places.items():
            grid[axis][i] = point[axis]
    for axis, values in grid.items():
        if len(set(map(digest, values))) < len(values):
            raise ValueError(f"the grid axis {axis} holds a value twice; remove the repeat")
        if len({type(label(value)) for value in values}) > 1:
            raise ValueError(f"the grid axis {axis} mixes types of value; give it one type")
    return grid, fixed or {}, sorted(modules)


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
