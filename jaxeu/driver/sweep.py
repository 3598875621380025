"""A sweep's settings → a manifest → its missing units, computed and stored."""

import json
import sys
from collections.abc import Iterable, Sequence, Set
from contextlib import closing
from pathlib import Path
from typing import Any

from jaxeu.driver import source
from jaxeu.driver.chunks import Advance, Job
from jaxeu.driver.compute import (
    environment,
    job_for,
    outcomes,
    outcomes_in_processes,
    resolve_precision,
)
from jaxeu.driver.storage.manifest import (
    Definition,
    Evidence,
    Manifest,
    Unit,
    check_size,
    digest,
    label,
    places,
    point_at,
)
from jaxeu.driver.storage.store import Found, Store
from jaxeu.driver.storage.survey import Survey
from jaxeu.driver.sweep_file import SweepFile
from jaxeu.experiments.base import Experiment
from jaxeu.experiments.content import content_key
from jaxeu.experiments.parameters import as_json, parameters_of, validated
from jaxeu.experiments.registry import declared_plots, find

CHUNK_SECONDS = 60.0  # at most, so that units are stored as they are finished


def plan(sweep: SweepFile, folders: Sequence[Path] = (), here: bool = True) -> Manifest:
    """Check every grid point, before any work. ``module:Class`` is sought in ``folders`` first.

    Unless the sweep is to run ``here``, this machine's devices have no say, and are left alone.
    """
    sys.path[:0] = map(str, folders)
    check_size(sweep.axes(), sweep.seeds, sweep.block)
    kind = find(sweep.experiment)
    outputs = {name: list(dimensions) for name, dimensions in kind.outputs.items()}
    _check_names(kind, sweep)
    grid, settings, modules = _stored(kind, sweep)

    module, own, _ = sweep.experiment.partition(":")
    files = source.read([module, kind.__module__] * bool(own) + modules, folders)
    definition = Definition(
        experiment=sweep.experiment,
        revision=kind.revision,
        source=files.texts,
        precision=resolve_precision(sweep.precision) if here else sweep.precision or "float64",
        parameters=settings,
    )
    return Manifest(
        description=(kind.__doc__ or "").strip().partition("\n")[0],
        definition=definition,
        outputs=outputs,
        grid=grid,
        seeds=sweep.seeds,
        block=sweep.block,
        paired=list(sweep.paired),
        plots=declared_plots(kind),
        evidence=Evidence(code=files.code, libraries=files.libraries),
    )


def _check_names(kind: type[Experiment], sweep: SweepFile) -> None:
    taken = {"seed", *kind.outputs}.union(*kind.outputs.values())
    tables = {"parameters": sweep.parameters, "grid": sweep.grid}
    tables |= {f"paired.{name}": columns for name, columns in sweep.paired.items()}
    seen: dict[str, str] = {}
    for table, names in tables.items():
        for name in names:
            if seen.setdefault(name, table) != table:
                raise ValueError(f"{name} is under both [{seen[name]}] and [{table}]; keep one")
            if table != "parameters" and name in taken and name in kind.model_fields:
                raise ValueError(
                    f"{name} also names an output or a dimension; rename the parameter"
                )
            if name in SweepFile.model_fields and name not in kind.model_fields:
                raise ValueError(f"{name} is under [{table}]; move it above the first [table]")
    if clashes := sorted(sweep.paired.keys() & (taken | kind.model_fields.keys() | seen.keys())):
        raise ValueError(
            f"[paired.{clashes[0]}] has the name of a parameter, output or dimension; rename it"
        )


def _stored(kind: type[Experiment], sweep: SweepFile) -> tuple[dict, dict[str, Any], list[str]]:
    """The grid and the fixed parameters as the experiment reads them, so that 4 and 4.0 are one;
    and the modules that they name."""
    modules: set[str] = set()
    axes = sweep.axes()
    grid = {axis: list(values) for axis, values in axes.items()}
    fixed: dict[str, Any] | None = None
    for place in places(axes):
        given = point_at(axes, sweep.paired, place)
        try:
            experiment = validated(kind, sweep.parameters | given)
            job_for(experiment, ())
        except ValueError:
            raise
        except Exception as error:
            raise ValueError(f"{kind.__name__} raised {error!r} at the point {given}") from None
        settings = as_json(experiment)
        modules.update(experiment.__named_modules__())
        point = {axis: settings.pop(axis, None) for axis in given}
        fixed = settings if fixed is None else fixed
        again = parameters_of(validated(kind, fixed | point))
        for name, value in parameters_of(experiment).items():
            if isinstance(value, Set) or not _alike(value, again[name]):
                raise ValueError(
                    f"{name}={value!r:.60} would not be the same when read back from a store. "
                    "Use plain values, not sets; derive or convert them in simulate"
                )
        for axis, i in zip(axes, place, strict=True):
            columns = sweep.paired.get(axis)
            grid[axis][i] = {name: point[name] for name in columns} if columns else point[axis]
    for axis, values in grid.items():
        _check_axis(axis, values, sweep.paired.get(axis, ()))
    return grid, fixed or {}, sorted(modules)


def _alike(value: Any, other: Any) -> bool:
    """Some objects pickle differently when equal; their text serves, if it is not abbreviated."""
    texts = {repr(value), repr(other)}
    return content_key(value) == content_key(other) or (
        len(texts) == 1 and "..." not in texts.pop()
    )


def _check_axis(axis: str, values: list[Any], paired: Iterable[str]) -> None:
    # Adding zero turns -0.0 into 0.0: as labels, the two cannot be told apart.
    unsigned = json.loads(json.dumps(values), parse_float=lambda text: float(text) + 0)
    seen: dict[str, int] = {}
    for place, value in enumerate(unsigned):
        if seen.setdefault(digest(value), place) != place:
            raise ValueError(
                f"the grid axis {axis} holds a value twice, {json.dumps(value):.80}; remove one"
            )
    columns = {name: [row[name] for row in values] for name in paired} or {axis: values}
    for name, column in columns.items():
        if len({type(label(value)) for value in column}) > 1:
            raise ValueError(f"the grid axis {name} mixes types of value; give it one type")


def as_sweep(manifest: Manifest) -> SweepFile:
    """Settings that plan this manifest."""
    grid = dict(manifest.grid)
    rows = {axis: grid.pop(axis) for axis in manifest.paired}
    return SweepFile(
        **manifest.definition.model_dump(include={"experiment", "precision", "parameters"}),
        seeds=manifest.seeds,
        block=manifest.block,
        grid=grid,
        paired={axis: {k: [row[k] for row in own] for k in own[0]} for axis, own in rows.items()},
    )


def jobs_for(manifest: Manifest, units: Sequence[Unit]) -> list[Job]:
    kind = find(manifest.definition.experiment)
    experiments: dict[tuple[int, ...], Experiment] = {}
    for unit in units:
        if unit.place not in experiments:
            experiments[unit.place] = validated(kind, manifest.definition.parameters | unit.point)
    return [job_for(experiments[unit.place], unit.seeds) for unit in units]


def fill(
    store: Store,
    manifest: Manifest,
    before: Survey,
    advance: Advance,
    chunk_seconds: float = CHUNK_SECONDS,
    processes: int = 1,
    strict: bool = False,
) -> Survey:
    """Compute what ``before`` found missing, and say how the same units stand afterwards.

    Several ``processes`` are for an experiment in plain Python. If ``strict``, the first failure
    is raised, and stops the rest.
    """
    finished = {unit.name for unit in before.done}
    after = Survey(list(before.done), spoiled=[s for s in before.spoiled if s[0].name in finished])
    units, precision = before.missing, manifest.definition.precision
    versions = manifest.evidence.libraries | environment() if units else {}
    if units:
        store.note_environment(versions)
    jobs = jobs_for(manifest, units)
    if processes > 1:
        each = outcomes_in_processes(jobs, precision, advance, processes)
    else:
        each = outcomes(jobs, manifest.parameter_axes, precision, advance, chunk_seconds)
    with closing(each):
        for i, outcome in each:
            if isinstance(outcome, Exception):
                store.record_failure(units[i], outcome)
                after.add(store, units[i], Found())
                if strict:
                    raise outcome
            else:
                store.write(manifest, units[i], outcome, versions)
                after.add(store, units[i], Found(outcome))
    store.remove_drafts({unit.name for unit in after.done})
    return after
