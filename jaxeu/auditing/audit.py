"""Scores an estimator of epistemic uncertainty against the exact value."""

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
from jaxeu.auditing.settings import check_settings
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
ROUNDING = 1e-6  # nats
# The default of ``vary``, for the built-in networks on the basic suite.
VARIED: dict[str, Any] = {"init_scale": [0.5, 2.0], "steps": [250, 2000]}


@dataclass(frozen=True, eq=False)
class Audit:
    """The scores of one estimator, as returned by ``audit``.

    Each score is a mean over the problems and seeds, or ``None`` where it is undefined. Those with
    a unit are in nats. "The truth" is the exact epistemic uncertainty under the problem's prior.
    ``save_audit`` writes a report that ranks several of these.

    Attributes:
        estimator: the estimator's name.
        seeds: the number of data sets drawn for each problem.
        settings: the keyword arguments that were passed to the estimator.
        error: the mean absolute difference between the estimate and the truth.
        rank_correlation: Spearman's correlation with the truth, computed within each problem.
        false_decay: how far the estimate falls from the smallest training set to the largest, at
            queries where the truth is over 0.1 nats and changes by less than 0.01.
        movement: for each setting in ``vary``, the range of the estimate over its values.
        log_loss: the expected log loss of the estimator's predictions, if it returned any.
        excess_log_loss: that log loss minus the log loss of the exact posterior predictive.
        calibration: the mean gap between a stated probability and the true one: that of the most
            likely class, or those of the central 50%, 80% and 95% prediction intervals.
        cap: for an ensemble of M members, log M, the largest disagreement that it can show.
        error_from_cap: the smallest ``error`` that an ensemble with that cap could have.
        standard_errors: the standard errors of the scores over the seeds, by name.
        problems: the same scores for each problem on which the estimator did not fail.
        failures: for each problem on which it failed, the reason.
        results: an ``xarray.Dataset`` of every estimate and truth, by problem, change of settings,
            seed, training size and query.
        regret: how much larger ``fall`` would be if the best query were labelled instead.
        fall: the expected reduction in the truth, averaged over the queries, from labelling the
            query with the highest estimate.
        told_prior: whether the estimator read ``Task.sample_prior``.
        suites: the same scores for each suite, by its name and version, with the problems used.

    Example::

        scores = eu.audit("fitted_gp", problems=["linear", "scale"])
        scores.error, scores.standard_errors["error"], scores.problems["scale"]["error"]
    """

    estimator: str
    seeds: int
    settings: dict[str, Any]
    error: float | None
    rank_correlation: float | None
    false_decay: float | None
    movement: dict[str, float | None]
    log_loss: float | None
    excess_log_loss: float | None
    calibration: float | None
    cap: float | None
    error_from_cap: float | None
    standard_errors: dict[str, Any]
    problems: dict[str, dict[str, Any]]
    failures: dict[str, str]
    results: xr.Dataset
    regret: float | None = None
    fall: float | None = None
    told_prior: bool = False
    suites: dict[str, dict[str, Any]] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """Every field except ``results``, as a dict. It is what ``jaxeu audit --json`` prints."""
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


def negative_estimates(found: Audit) -> str | None:
    """In words, if there are any beyond rounding."""
    estimates = found.results.estimate
    if not (negative := estimates < -ROUNDING).any():
        return None
    problems = estimates.problem.values[negative.any(set(estimates.dims) - {"problem"})]
    return (
        f"{found.estimator} gave {int(negative.sum()):,} negative estimates of "
        f"{int(estimates.count()):,}, down to {float(estimates.min()):.3g} nats, on "
        f"{', '.join(problems)}. Epistemic uncertainty is never negative; they are scored as given"
    )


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
        for change in changes:
            check_settings(name, function, {**settings, **change})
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
    suite: str = "labels",
    problems: Sequence[str | Problem] | None = None,
    settings: Mapping[str, Any] | None = None,
    vary: Mapping[str, Iterable[Any]] | None = None,
) -> Audit:
    """Score an estimator of epistemic uncertainty on problems where the true value is known.

    Each problem draws training sets of several sizes from a known prior, so the mutual information
    between a query's label and the model's unknowns can be computed exactly. The estimator is
    given each training set, and its estimates are compared with those values. If it raises, or
    returns NaN or a wrong shape, that problem is left out with a ``RuntimeWarning``.

    Args:
        estimator: a function of a JAX key and a ``Task``; its name as ``"module:function"``; or a
            built-in name, such as ``"deep_ensemble"``. It returns estimates in nats, ``[queries]``;
            or an ensemble's predictive distributions, with batch shape ``[members, queries]``; or
            an ``Estimate``. It runs as plain Python, or under ``jit`` if the function has the
            attribute ``compiled = True``.
        seeds: how many data sets to draw for each problem.
        suite: ``"labels"``, where the true value depends on the observed labels; ``"basic"``, which
            is quicker, but where the inputs almost determine it; or ``"all"``.
        problems: the problems to use instead of ``suite``: any mix of ``AuditProblem`` objects and
            names of built-in problems or suites.
        settings: keyword arguments for the estimator.
        vary: for each keyword argument that should not affect the estimate, a list of other values
            to try. By default, only the built-in networks on the basic suite are varied, in
            ``init_scale`` and ``steps``.

    Returns:
        An ``Audit``, with the scores overall and for each problem.

    Raises:
        ValueError: if a name is unknown, or the estimator cannot take one of the settings.

    Example::

        def constant(key, task):
            return np.full(len(task.queries), 0.5)

        eu.audit(constant, seeds=2, problems=["two_region"]).error  # 0.255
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
    if warning := negative_estimates(result):
        warnings.warn(warning, RuntimeWarning, stacklevel=2)
    return result
