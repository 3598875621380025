"""Studies a user's own model: refits it on subsamples of the rows, and in worlds that the belief
draws, and turns the results into a learner."""

from typing import NamedTuple

import jax
import numpy as np

from jaxeu.core.base import precision
from jaxeu.diagnosis.problem import Problem, Rows
from jaxeu.diagnosis.runs import on_support
from jaxeu.diagnosis.study import Study
from jaxeu.fitting.head import HeadFit
from jaxeu.forecasting.further_rows import is_replicated
from jaxeu.forecasting.head_curves import unexplained
from jaxeu.forecasting.learner import (
    EXPONENT,
    SLOW_EXPONENT,
    Falls,
    Learner,
    measured_learner,
    subsampler,
    validated,
)
from jaxeu.forecasting.subsamples import FRACTIONS, Subsample
from jaxeu.forecasting.worlds import Worlds, draw_worlds
from jaxeu.refitting.running import ROUNDS, Refitted, Running, run_refits
from jaxeu.refitting.user_model import UserModel
from jaxeu.refitting.work import WHOLE, InWorld, Work
from jaxeu.tables.frames import Part, own_column, own_inputs

# A world is a joint draw, whose cost is the cube of these together. Each class has its own outputs.
WORLD_ROWS, WORLD_TARGETS, WORLD_OUTPUTS = 384, 128, 1024


class ModelStudy(NamedTuple):
    name: str
    learner: Learner
    losses: np.ndarray  # of the cross-validated rows
    notes: list[str]


class Places(NamedTuple):
    """Some rows, for the user's model and for the belief."""

    part: Part
    x: np.ndarray


def study_model(
    problem: Problem, study: Study, model: UserModel, running: Running, seed: int
) -> ModelStudy | None:
    """None if its refits wait for a cluster."""
    current, x64 = study.current, jax.enable_x64.value
    if model.classifies is not None and model.classifies != bool(
        study.measurements.response.classes
    ):
        kind = "classifier" if model.classifies else "regressor"
        raise ValueError(f"{model.name} is a {kind}, so leave out --likelihood and --log")
    with precision.float64():
        work, worlds, beyond = _prepared(problem, study, model, seed, x64)
    if (found := run_refits(work, running)) is None:
        return None

    fits = {
        refit: each for refit, each in found.predictions.items() if isinstance(refit, Subsample)
    }
    sizes = [
        validated(current, work.sampler, {s: a for s, a in fits.items() if s.fraction == fraction})
        for fraction in FRACTIONS
    ]
    predicted = sizes[-1].predicted if current.own_rows else found.predictions[WHOLE][len(beyond) :]
    falls = _falls(study, work, worlds, found, beyond)
    left = unexplained(current, study.runs.x, study.runs.pending + study.belief.by_runs.counts)
    exponent = SLOW_EXPONENT if isinstance(current.fit, HeadFit) else EXPONENT
    learner, losses = measured_learner(
        current, study.belief, predicted, sizes, falls, left, exponent
    )
    return ModelStudy(model.name, learner, losses, _notes(model, found))


def _prepared(
    problem: Problem, study: Study, model: UserModel, seed: int, x64: bool
) -> tuple[Work, Worlds, np.ndarray]:
    """With the worlds, and which of their targets lie beyond the data."""
    current, own, runs = study.current, study.measurements, study.runs
    outputs = max(1, len(own.response.classes) - 1)
    data = _part(problem, "data", own.rows)
    made = [_part(problem, problem.offered, problem.candidates, runs.picks)]
    if problem.pending:
        made.insert(0, _part(problem, "pending", problem.pending))
    rows = _further_rows(problem, study, min(WORLD_ROWS, study.more, 2 * WORLD_OUTPUTS // outputs))
    sample, beyond = _world_targets(problem, study, min(WORLD_TARGETS, WORLD_OUTPUTS // outputs))
    targets = [_part(problem, "targets", problem.targets)] if problem.targets else []
    worlds = draw_worlds(current, np.concatenate([runs.x, rows.x]), sample.x, ROUNDS[-1])

    x = own_inputs([data, *made, rows.part, sample.part, *targets], problem.columns)
    further = len(runs.x) + len(rows.x)
    y = own_column([data], own.response.name, "number" if own.kind == "number" else "category")
    if own.sides is not None:  # the model can only take numbers, so is given draws past the limits
        drawn = np.exp(current.fit.y) if own.response.log else current.fit.y
        y = y.astype(float).mask(own.sides != 0, drawn.clip(*own.response.bounds))
    examples = np.unique(own.y, return_index=True)[1] if own.response.classes else None
    counts = {runs.pending, runs.pending + runs.planned, len(runs.x)} - {0}
    work = Work(
        model=model,
        x=x,
        y=y if examples is None else y.iloc[examples[own.y.astype(int)]],
        lines=data.positions,
        examples=examples,
        drawn=worlds.labels,
        further={"runs": np.arange(len(runs.x)), "rows": np.arange(len(runs.x), further)},
        counts={"runs": sorted(counts), "rows": [len(rows.x)] if len(rows.x) else []},
        world_targets=current.rows + further + np.arange(len(beyond)),
        targets=np.arange(current.rows + further + len(beyond), len(x)),
        sampler=subsampler(current, seed),
        most_folds=max(2, len(current.validation.folds)),
        x64=x64,
    )
    return work, worlds, beyond


def _part(problem: Problem, role: str, rows: Rows, kept: np.ndarray | slice = np.s_[:]) -> Part:
    return Part(problem.tables[role], rows.shown.index.to_numpy()[kept])


def _places(problem: Problem, role: str, rows: Rows, kept: np.ndarray) -> Places:
    points = rows.points.take(kept)
    x = problem.encoding.array(points if role == "pool" else points.in_new_groups())
    return Places(_part(problem, role, rows, kept), x)


def _further_rows(problem: Problem, study: Study, most: int) -> Places:
    """Only targets beyond the data need them, since subsamples speak for the rest."""
    current, own = study.current, study.measurements.rows
    if not study.reach.beyond.any() or problem.similar is None:
        return _places(problem, "data", own, np.zeros(0, int))
    if problem.pool:
        order = current.rng.permutation(len(problem.pool.shown))
        return _places(problem, "pool", problem.pool, order[:most])
    if is_replicated(current.data.values):
        return _places(problem, "data", own, np.resize(current.rng.permutation(current.rows), most))
    kept = np.resize(on_support(current, problem.similar.points), most)
    return _places(problem, "similar", problem.similar, kept)


def _world_targets(problem: Problem, study: Study, most: int) -> tuple[Places, np.ndarray]:
    """A sample from each side. The data's own rows would flatter a model that was fitted to them,
    so similar inputs stand for those."""
    current, beyond = study.current, study.reach.beyond
    if problem.targets:
        sides = (np.flatnonzero(beyond == side) for side in np.unique(beyond))
        kept = np.concatenate([current.rng.permutation(side)[:most] for side in sides])
        part = _part(problem, "targets", problem.targets, kept)
        return Places(part, current.targets[kept]), beyond[kept]
    if problem.similar:
        kept = on_support(current, problem.similar.points)[-most:]
        places = _places(problem, "similar", problem.similar, kept)
    else:
        places = _places(problem, "data", study.measurements.rows, current.validation.rows[:most])
    return places, np.zeros(len(places.x), bool)


def _falls(study: Study, work: Work, worlds: Worlds, found: Refitted, beyond: np.ndarray) -> Falls:
    def ratio(refit: InWorld, members: np.ndarray) -> float:
        """Its geometric mean over the worlds, since a few of those are wild."""
        if not refit.added or not members.any():
            return 1.0
        logs = []
        for world in range(found.rounds):
            fits = (
                found.predictions[WHOLE][: len(beyond)],
                found.predictions[refit._replace(world=world)],
            )
            now, after = (worlds.losses(world, each)[members].mean() for each in fits)
            logs.append(np.log(after / now))
        return float(np.exp(np.mean(logs)))

    curve, runs, accuracy = study.belief.by_runs, study.runs, study.belief.accuracy
    known = np.unique([0, runs.planned, len(runs.picks)])
    by_runs = np.ones(curve.epistemic.shape)
    for side in np.unique(study.reach.beyond):
        members = study.reach.beyond == side
        ratios = [ratio(InWorld(0, "runs", runs.pending + n), beyond == side) for n in known]
        # Between the counts that were refitted, the model keeps pace with the belief.
        errors = [accuracy.error(terms, members) for terms in curve.epistemic]
        pace = 1e-9 * curve.counts - np.log(errors)
        logs = np.interp(pace, pace[np.searchsorted(curve.counts, known)], np.log(ratios))
        by_runs[:, members] = np.exp(logs)[:, None]
    rows = len(work.further["rows"])
    return Falls(by_runs, max(1, rows), ratio(InWorld(0, "rows", rows), beyond))


def _notes(model: UserModel, found: Refitted) -> list[str]:
    notes = [
        f"The errors are those of {model.name}, from {len(found.predictions):,} refits of it. "
        "jaxeu's own model chose the runs, and simulated their results."
    ]
    if found.over_budget:
        notes.append("The time budget was too short, so the fewest refits that will do were made.")
    if model.needs_calibration:
        notes.append(f"{model.name} gives no probabilities, so Platt scaling supplied them.")
    return notes
