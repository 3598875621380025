"""Scores an estimator of the epistemic term against the exact truth."""

import inspect
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from jaxeu.auditing.problems import PLACES, PROBLEMS
from jaxeu.auditing.scores import scores
from jaxeu.auditing.trial import Trial, resolve
from jaxeu.core.base import checks
from jaxeu.core.base.progress import steps
from jaxeu.driver.compute import environment, job_for, outcomes, resolve_precision
from jaxeu.driver.dataset import Placed, assemble
from jaxeu.driver.store import reason
from jaxeu.experiments.content import content_key
from jaxeu.experiments.parameters import nearest
from jaxeu.learners.estimators import ESTIMATORS

MAX_SEEDS = 10_000
VARIED: dict[str, Any] = {
    "init_scale": [0.5, 2.0],
    "steps": [250, 2000],
}  # for the built-in networks


@dataclass(frozen=True, eq=False)
class Audit:
    """Scores are means over seeds, in nats where they have a unit, and None where undefined."""

    estimator: str
    seeds: int
    settings: dict[str, Any]
    error: float | None
    rank_correlation: float | None
    false_decay: float | None
    movement: dict[str, float | None]  # by setting
    log_loss: float | None
    excess_log_loss: float | None
    calibration: float | None
    cap: float | None  # log M, the most that M members can show
    error_from_cap: float | None  # the least error that so many members could have
    standard_errors: dict[str, Any]
    problems: dict[str, dict[str, Any]]  # the same scores, for each problem that did not fail
    failures: dict[str, str]  # the reason, by problem
    results: xr.Dataset  # each estimate and truth, by problem, change, seed, size and query

    def to_dict(self) -> dict[str, Any]:
        """What ``--json`` prints for one estimator: all but ``results``."""
        return {each.name: getattr(self, each.name) for each in fields(self)[:-1]}

    def __repr__(self) -> str:
        names = "error", "rank_correlation", "false_decay"
        shown = [f"{name} {self._shown(name)}" for name in names]
        failed = f"; failed on {', '.join(self.failures)}" if self.failures else ""
        return f"{self.estimator}: {', '.join(shown)}{failed}"

    def _shown(self, name: str) -> str:
        return with_error(getattr(self, name), self.standard_errors[name])


def with_error(mean: float | None, error: float | None) -> str:
    return "-" if mean is None else f"{mean:z.3f}" + ("" if error is None else f" ± {error:.3f}")


class Design(NamedTuple):
    """An audit's trials: each problem, under each change of the settings."""

    estimator: Any
    name: str
    seeds: int
    problems: list[str]
    settings: dict[str, Any]
    changes: list[dict[str, Any]]

    @classmethod
    def of(
        cls,
        estimator: Any,
        seeds: int,
        problems: Sequence[str] | None,
        settings: Mapping[str, Any],
        vary: Mapping[str, Iterable[Any]] | None,
    ) -> "Design":
        function = resolve(estimator)
        inner = getattr(function, "func", function)  # of a partial
        name = getattr(inner, "__name__", type(inner).__name__)
        name = estimator if isinstance(estimator, str) else name
        if checks.count(seeds, "seeds", 1) > MAX_SEEDS:
            raise ValueError(f"seeds is {seeds:,}, but the limit is {MAX_SEEDS:,}")
        chosen = [*dict.fromkeys([problems] if isinstance(problems, str) else problems or PROBLEMS)]
        for unknown in (each for each in chosen if each not in PROBLEMS):
            raise ValueError(f"there is no problem {unknown!r}. {nearest(unknown, PROBLEMS)}")
        if vary is None:
            vary = VARIED if function in ESTIMATORS.values() else {}
        changes: list[dict[str, Any]] = [{}]
        for setting, values in vary.items():
            if isinstance(values, str) or not isinstance(values, Iterable):
                raise ValueError(f"vary gives {setting} the one value {values!r}; give a list")
            for value in values:
                if content_key({setting: value}) not in map(content_key, changes):
                    changes.append({setting: value})
        try:
            inspect.signature(function).bind(None, None, **{**vary, **settings})
        except TypeError as error:
            raise ValueError(
                f"{name} cannot be called as estimator(key, task, **settings): {error}. "
                f"It takes {inspect.signature(function)}"
            ) from None
        return cls(estimator, name, int(seeds), chosen, dict(settings), changes)

    def scored(self, parts: Sequence[Placed], failed: Mapping[tuple[int, ...], str]) -> Audit:
        """``failed`` has a reason for each place that lacks any of its seeds."""
        labels = [", ".join(f"{k}={v}" for k, v in each.items()) or "none" for each in self.changes]
        # The text of a long array is abbreviated, so two changes may read alike.
        labels = [f"{a} ({i})" if labels.count(a) > 1 else a for i, a in enumerate(labels)]
        axes = {"problem": self.problems, "change": labels}
        parts = [part for part in parts if part[0] not in failed]
        results = assemble(parts, Trial.outputs, axes, np.arange(self.seeds), environment())
        results = results.reindex(size=range(3), query=range(len(PLACES)))
        results.coords["place"] = "query", PLACES
        failures: dict[str, str] = {}
        for (problem, change), why in sorted(failed.items()):
            failures.setdefault(
                self.problems[problem], f"with {labels[change]}: " * (change > 0) + why
            )
        varied: dict[str, list[int]] = {}
        for place, change_made in enumerate(self.changes):
            for setting in change_made:
                varied.setdefault(setting, []).append(place)
        whole = [name for i, name in enumerate(self.problems) if (i, 0) not in failed]
        return Audit(
            estimator=self.name,
            seeds=self.seeds,
            settings=self.settings,
            **scores(results.sel(problem=whole or self.problems), varied),
            problems={name: scores(results.sel(problem=[name]), varied) for name in whole},
            failures=failures,
            results=results,
        )


def audit(
    estimator: Callable[..., Any] | str,
    seeds: int = 10,
    *,
    problems: Sequence[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    vary: Mapping[str, Iterable[Any]] | None = None,
) -> Audit:
    """Score an estimator of the epistemic term on problems where the truth is known.

    Args:
        estimator: a function of ``(key, task)``, ``"module:function"`` or a built-in name. It
            returns nats for each of ``task.queries``, or a law with members on axis 0. With the
            attribute ``compiled = True``, it is compiled and vectorised over seeds.
        seeds: how many data sets to draw for each problem.
        problems: their names; by default all.
        settings: keyword arguments for the estimator.
        vary: other values to try, for each setting that should not move the estimate.

    A problem on which the estimator fails is left out, with a warning.

    >>> audit("constant", seeds=2, problems=["two_region"])
    constant: error 0.255 ± 0.000, rank_correlation -, false_decay 0.000 ± 0.000
    """
    design = Design.of(estimator, seeds, problems, settings or {}, vary)
    places = list(product(range(len(design.problems)), range(len(design.changes))))
    trials = (
        Trial(estimator=estimator, settings=design.settings, problem=problem, change=change)
        for problem, change in product(design.problems, design.changes)
    )
    jobs = [job_for(trial, range(design.seeds)) for trial in trials]
    parts, failed, advance = [], {}, steps(design.name, sum(job.size for job in jobs))
    for index, outcome in outcomes(jobs, (), resolve_precision(None), advance):
        if isinstance(outcome, Exception):
            failed[places[index]] = reason(outcome)
        else:
            parts.append((places[index], 0, outcome))
    result = design.scored(parts, failed)  # type: ignore[arg-type]
    for problem, why in result.failures.items():
        warnings.warn(f"{design.name} failed on {problem}: {why}", RuntimeWarning, stacklevel=2)
    return result
