"""What the model assumed, and the checks of it, in words. A failed check heads the summary."""

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.stats import binom

from jaxeu.design.levels import set_levels
from jaxeu.diagnosis.problem import Problem
from jaxeu.diagnosis.rivals import Rivals
from jaxeu.diagnosis.runs import Runs
from jaxeu.diagnosis.study import Study
from jaxeu.diagnosis.verdict import MINORITY
from jaxeu.fitting.regression import LEAST_NOISE
from jaxeu.fitting.result import GPFit, NormalFit
from jaxeu.forecasting.current_fit import CurrentFit
from jaxeu.forecasting.further_rows import is_replicated, novelty
from jaxeu.forecasting.predictions import COVERAGE
from jaxeu.tables.wording import amount

SERIAL, SERIAL_SCORE = 0.25, 3.0  # a correlation of neighbouring residuals, and its z-score
CLUSTER_GAP, LEAST_CLUSTERS = 3.0, 5  # between clusters, over the longest link within one
LINKED_ROWS = 4096  # single linkage takes memory as their square
RIVALS = {"mean": "the mean", "linear": "a linear model", "forest": "a random forest"}
FEW_ROWS = "the rows are few for so many inputs, so every figure leans on the model's assumptions."
SHIFTED = (
    "many targets are farther from the rows than the rows are from each other, as in a new domain. "
    "The model is assumed to carry over, and the ranges are wider for that. A few labels at the "
    "targets would check it."
)


def failed_checks(problem: Problem, study: Study) -> list[str]:
    current, response = study.current, study.measurements.response
    fit, covered = current.fit, current.validation.outcomes.covered
    if (sides := study.measurements.sides) is not None:  # a censored row's label is only a draw
        covered = covered[sides[current.validation.rows] == 0]
    failures, positions = [*problem.failures], study.measurements.rows.shown.index
    if isinstance(fit, NormalFit) and fit.forced_even:
        failures.append(
            "the errors are uneven, but a fit with uneven noise predicts worse. So the intervals "
            "are too wide in some places, and too narrow in others. If the errors grow with the "
            "response, try --log."
        )
    if len(fit.outliers):
        failures.append(
            f"{response.name} is far from what the other rows predict in "
            f"{problem.tables['data'].lines(positions[fit.outliers])}. Check for a typing error, "
            "or a code for a missing value. Such rows count for almost nothing here."
        )
    if covered.mean() < 0.92 and binom.cdf(covered.sum(), len(covered), COVERAGE) < 0.05:
        cure = "Check the labels" if response.classes else "Look for outliers, or try --log"
        failures.append(f"the intervals are too narrow, so the model fits poorly. {cure}.")
    if current.grouped:
        return failures
    if not current.own_rows and _own_targets(current):
        failures.append(
            "the targets are the data's own rows, which the model knows far better than it will "
            "know new ones. To ask about further rows like yours, leave out --targets."
        )
    cure = "If they come in batches, every figure is too hopeful for new ones: give --group."
    in_order = np.argsort(positions[current.validation.rows])
    outcomes = current.validation.outcomes
    if isinstance(fit, GPFit) and (clusters := _clusters(current)):
        failures.append(f"the inputs lie in {clusters:,} tight clusters, as batches do. {cure}")
    elif _serial(outcomes.scores[in_order], outcomes.measured[in_order]):
        failures.append(f"neighbouring rows err alike, as batches or a drift would. {cure}")
    return failures


def on_failed_runs(problem: Problem, runs: Runs) -> list[str]:
    """Where runs fail, and what the plan does about it."""
    if (chances := problem.candidates.chances) is None:
        return []
    chance = chances[runs.picks[: runs.planned]].mean()
    plan = "Such runs are taken to have failed, and the plan keeps away from them."
    if failing := round((1 - chance) * runs.planned):
        plan += f" Some chosen runs lie near them, so expect about {failing:,} to fail."
    if chance < 0.5:
        plan = (
            "Such runs are taken to have failed. Every candidate is like them, so expect only "
            f"{chance:.0%} of the chosen runs to give a result."
        )
    return [*problem.failed_runs, f"{plan} If they are under way, pass them as --pending."]


def _own_targets(current: CurrentFit) -> bool:
    rows = {row.tobytes() for row in current.fit.x}
    share = np.mean([row.tobytes() in rows for row in current.targets])
    # Where inputs recur, further rows fall on the data's as well.
    return bool(share > 0.9 and novelty(current.fit.x) > 0.5)


def _serial(scores: np.ndarray, measured: np.ndarray) -> bool:
    """Whether residuals in the table's order are correlated (Durbin and Watson, 1950).

    In a table sorted by its response they are, for no such reason.
    """
    scores, steps = np.clip(scores, -3, 3), np.diff(measured)
    if min((steps > 0).mean(), (steps < 0).mean()) < 0.1 or not scores.std():
        return False
    scores -= scores.mean()
    correlation = scores[1:] @ scores[:-1] / (scores @ scores)
    return bool(correlation > max(SERIAL, SERIAL_SCORE / len(scores) ** 0.5))


def _clusters(current: CurrentFit) -> int:
    """How many tight clusters single linkage finds in the numeric inputs; 0 if it finds none.

    Replicates make a design instead, whether they are exact or were logged with jitter. A design
    crosses its inputs' levels, so it has at least twice as many clusters as any input has levels.
    """
    standardise = current.support.standardise
    x = standardise(current.fit.x).x[:, ~np.array(standardise.layout.categorical)]
    if not x.size or len(x) > LINKED_ROWS or is_replicated(x):
        return 0
    distinct = np.array([len(np.unique(column)) for column in x.T])
    graded = distinct > len(x) / 4  # the others part the rows anyway
    if not (count := _count_clusters(x[:, graded]) if graded.any() else 0):
        return 0
    levels = [set_levels(column) for column in x.T[graded]]
    if any(each is None for each in levels):
        return count
    most = max(len(each) for each in levels if each is not None)
    return count if x.shape[1] > 1 and 0 < _count_clusters(x) < 2 * most else 0


def _count_clusters(x: np.ndarray) -> int:
    links = linkage(np.unique(x, axis=0), "single")[::-1, 2]
    counts = np.arange(LEAST_CLUSTERS, len(links) // 3 + 1)
    if not len(counts):
        return 0
    gaps = links[counts - 2] / links[counts - 1]
    return int(counts[gaps.argmax()]) if gaps.max() > CLUSTER_GAP else 0


def cautions(current: CurrentFit, rivals: Rivals, own_model: bool) -> list[str]:
    """What a rival means for the user's ``own_model`` is said first, and not among these."""
    inputs = len(current.encoding.inputs) if isinstance(current.fit, GPFit) else 0
    found = [FEW_ROWS] if current.rows < max(30, 5 * inputs) else []
    if (current.shifted & ~current.off).mean() > MINORITY:
        found.append(SHIFTED)
    if rivals.wins and not own_model:
        found.append(
            f"{RIVALS[rivals.best]} predicts these rows clearly better than this model: its "
            f"cross-validated error is {amount(rivals.best_error)} against "
            f"{amount(rivals.errors['model'])}. A better model may help more than any data would."
        )
    fit, within = current.fit, current.targets[~current.off]
    if isinstance(fit, NormalFit) and (widening := fit.low_rank_widening(within)) > 0.05:
        found.append(
            "for so many rows the model is approximate, and its intervals may be too wide by up to "
            f"{widening:.0%}. Rows near the targets alone would fit better."
        )
    return found


def notes(problem: Problem, study: Study, own_model: bool) -> list[str]:
    found, fit = study.measurements.notes + problem.notes, study.current.fit
    if isinstance(fit, NormalFit) and fit.noise_ratio > 1:
        found.append(
            f"The noise is uneven: {fit.noise_ratio:.0f} times as large at some rows as at others. "
            "It is taken to vary smoothly with the inputs."
        )
    if isinstance(fit, NormalFit) and fit.row_noise.max() < 10 * LEAST_NOISE * fit.y.var():
        found.append("The rows show no noise, so the least that the model allows is assumed.")
    if len(fit.y) > fit.exact_rows:
        found.append(f"Past {fit.exact_rows:,} rows the model is a low-rank approximation.")
    for kind, label in ("category", "Categories"), ("time", "Times"):
        if names := [name for name, its in problem.encoding.kinds.items() if its == kind]:
            found.append(f"{label}: {', '.join(names)}.")
    if "subsamples" in study.sources and isinstance(fit, GPFit) and not own_model:
        found.append(
            "The gain from more rows is extrapolated from subsamples of yours. If you have "
            "unlabelled inputs from the same process, pass them as --pool."
        )
    if "replicates" in study.sources:
        found.append(
            "Nearly every input recurs, so more rows are taken as further replicates. If the rows "
            "at one input are a batch, give --group."
        )
    pool = None if own_model else study.sources.get("pool")
    if pool and (used := pool.curve.counts[-1]) < study.more:
        found.append(f"The pool gave {used:,} of the further rows, and the rest are extrapolated.")
    if study.reach.untested.any():
        found.append("Some targets lie between a column's only two levels, where it may curve.")
    return found
