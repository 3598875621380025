"""Scores an estimator of the epistemic term against the exact truth."""

import inspect
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from jaxeu.auditing import suites
from jaxeu.auditing.problem import PLACES, Problem
from jaxeu.auditing.scores import scores
from jaxeu.auditing.trial import PricedTrial, Trial, resolve
from jaxeu.core.base import checks
from jaxeu.core.base.progress import steps
from jaxeu.driver.compute import environment, job_for, outcomes, resolve_precision
from jaxeu.driver.dataset import Placed, assemble
from jaxeu.driver.storage.store import reason
from jaxeu.experiments.content import content_key
from jaxeu.experiments.parameters import nearest
from jaxeu.learners.estimators import ESTIMATORS

MAX_SEEDS = 10_000
# For the built-in networks, on the basic suite.
VARIED: dict[str, Any] = {"init_scale": [0.5, 2.0], "steps": [250, 2000]}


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
    regret: float | None = None  # of a label where the estimate is highest, against the best one
    fall: float | None = None  # what that label removes of the true term, over all the queries
    told_prior: bool = False  # whether the estimator ever asked for it
    # The same scores for each suite, by its name and version, with the problems that were chosen.
    suites: dict[str, dict[str, Any]] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """What ``--json`` prints for one estimator: all but ``results``."""
        names = (each.name for each in fields(self))
        return {name: getattr(self, name) for name in names if name != "results"}

    def __repr__(self) -> str:
        names = "error", "rank_correlation", "false_decay"
        shown = [f"{name} {self._shown(name)}" for name in names]
        failed = f"; failed on {', '.join(self.failures)}" if self.failures else ""
        told = " (told the prior)" * self.told_prior
        return f"{self.estimator}{told}: {', '.join(shown)}{failed}"

    def _shown(self, name: str) -> str:
        return with_error(getattr(self, name), self.standard_errors[name])


def with_error(mean: float | None, error: float | None) -> str:
    return "-" if mean is None else f"{mean:z.3f}" + ("" if error is None else f" ± {error:.3f}")


class Design(NamedTuple):
    """An audit's trials: each problem, under each change of the settings."""

    estimator: Any
    name: str
    seeds: int
    problems: list[Any]  # as ``suites.find`` takes them
    settings: dict[str, Any]
    changes: list[dict[str, Any]]

    @classmethod
    def of(
        cls,
        estimator: Any,
        seeds: int,
        problems: Sequence[Any],
        settings: Mapping[str, Any],
        vary: Mapping[str, Iterable[Any]] | None,
    ) -> "Design":
        function = resolve(estimator)
        inner = getattr(function, "func", function)  # of a partial
        name = getattr(inner, "__name__", type(inner).__name__)
        name = estimator if isinstance(estimator, str) else name
        if checks.count(seeds, "seeds", 1) > MAX_SEEDS:
            raise ValueError(f"seeds is {seeds:,}, but the limit is {MAX_SEEDS:,}")
        if vary is None:
            basic = all(suites.find(each).suite == "basic" for each in problems)
            vary = VARIED if basic and function in ESTIMATORS.values() else {}
        changes: list[dict[str, Any]] = [{}]
        for setting, values in vary.items():
            if isinstance(values, str) or not isinstance(values, Iterable):
                raise ValueError(f"vary gives {setting} the one value {values!r}; give a list")
            for value in values:
                if content_key({setting: value}) not in map(content_key, changes):
                    changes.append({setting: value})
        signature, given = inspect.signature(function), {**vary, **settings}
        try:
            signature.bind(None, None, **given)
        except TypeError as error:
            known = [*signature.parameters][2:]
            unknown = next((each for each in given if each not in known), None)
            cure = f"It takes {', '.join(signature.parameters) or 'nothing'}"
            raise ValueError(
                f"{name} cannot be called as estimator(key, task, **settings): {error}. "
                + (nearest(unknown, known) if unknown and known else cure)
            ) from None
        return cls(estimator, name, int(seeds), list(problems), dict(settings), changes)

    def scored(
        self,
        parts: Sequence[Placed],
        failed: Mapping[tuple[int, ...], str],
        kind: type[Trial] = PricedTrial,
    ) -> Audit:
        """``failed`` has a reason for each place that lacks any of its seeds."""
        problems = [suites.find(each) for each in self.problems]
        results = self._results([part for part in parts if part[0] not in failed], problems, kind)
        failures: dict[str, str] = {}
        for (problem, change), why in sorted(failed.items()):
            cause = f"with {results.change.values[change]}: " * (change > 0) + why
            failures.setdefault(problems[problem].name, cause)
        varied: dict[str, list[int]] = {}
        for place, change_made in enumerate(self.changes):
            for setting in change_made:
                varied.setdefault(setting, []).append(place)
        whole = [each.name for i, each in enumerate(problems) if (i, 0) not in failed]

        def over(names: list[str]) -> dict[str, Any]:
            return scores(results.sel(problem=[n for n in names if n in whole] or names), varied)

        groups: dict[str, list[str]] = {}
        for each in problems:
            groups.setdefault(suites.TITLES[each.suite], []).append(each.name)
        return Audit(
            estimator=self.name,
            seeds=self.seeds,
            settings=self.settings,
            **over([each.name for each in problems]),
            problems={name: over([name]) for name in whole},
            failures=failures,
            results=results,
            told_prior=bool((results.told_prior > 0).any()),
            suites={title: over(names) | {"problems": names} for title, names in groups.items()},
        )

    def _results(
        self, parts: Sequence[Placed], problems: list[Problem], kind: type[Trial]
    ) -> xr.Dataset:
        labels = [", ".join(f"{k}={v}" for k, v in each.items()) or "none" for each in self.changes]
        # The text of a long array is abbreviated, so two changes may read alike.
        labels = [f"{a} ({i})" if labels.count(a) > 1 else a for i, a in enumerate(labels)]
        axes = {"problem": [each.name for each in problems], "change": labels}
        results = assemble(parts, kind.outputs, axes, np.arange(self.seeds), environment())
        if not parts:
            results = results.reindex(size=range(3), query=range(len(PLACES)))
        if kind is Trial:
            results["worth"], results["told_prior"] = np.nan * results.truth, 0 * results.n
            results["told_prior"] += self.name == "posterior"
            results["capped"] = 1 * (results.members > 0)
        results.coords["latent"] = "problem", [each.latent for each in problems]
        if any(each.suite != "own" for each in problems):
            queries = results.sizes["query"]
            results.coords["place"] = "query", [*PLACES, *[""] * queries][:queries]
        return results


def audit(
    estimator: Callable[..., Any] | str,
    seeds: int = 10,
    *,
    suite: str = "basic",
    problems: Sequence[str | Problem] | None = None,
    settings: Mapping[str, Any] | None = None,
    vary: Mapping[str, Iterable[Any]] | None = None,
) -> Audit:
    """Score an estimator of the epistemic term on problems where the truth is known.

    Args:
        estimator: a function of ``(key, task)``, ``"module:function"`` or a built-in name. It
            returns nats for each of ``task.queries``, a law with members on axis 0, or an
            ``Estimate``. With the attribute ``compiled = True``, it is compiled.
        seeds: how many data sets to draw for each problem.
        suite: ``"basic"``; ``"labels"``, where the labels decide the truth; or ``"all"``.
        problems: in its place, any ``AuditProblem``s and names of problems or of suites.
        settings: keyword arguments for the estimator.
        vary: other values to try, for each setting that should not move the estimate.

    A problem on which the estimator fails is left out, with a warning.

    >>> audit("constant", seeds=2, problems=["two_region"])
    constant: error 0.255 ± 0.000, rank_correlation -, false_decay 0.000 ± 0.000
    """
    design = Design.of(estimator, seeds, suites.chosen(suite, problems), settings or {}, vary)
    places = list(product(range(len(design.problems)), range(len(design.changes))))
    trials = (
        PricedTrial(estimator=estimator, settings=design.settings, problem=problem, change=change)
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
