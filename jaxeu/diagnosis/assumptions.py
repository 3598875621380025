"""Checks of what the model assumes, in words. A failed one heads the summary."""

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.stats import binom

from jaxeu.diagnosis.further_rows import CLOSED, novelty
from jaxeu.diagnosis.model import CHECKED_ROWS, Check
from jaxeu.diagnosis.outlooks import Fitted
from jaxeu.diagnosis.problem import Problem

SERIAL, SERIAL_SCORE = 0.25, 3.0  # a correlation of neighbouring residuals, and its z-score
CLUSTER_GAP, LEAST_CLUSTERS = 3.0, 5  # between clusters, over the longest link within one


def failed_checks(fitted: Fitted) -> list[str]:
    problem, data = fitted.problem, fitted.problem.tables["data"]
    failures, held = problem.failures + fitted.model.failures, fitted.check.held
    positions = problem.places["data"].shown.index
    if (outliers := fitted.model.outliers).any():
        failures.append(
            f"{problem.response.name} is far from what the other rows predict in "
            f"{data.lines(positions[outliers])}. Check for a slip, or a code for a missing value. "
            "Such rows count for almost nothing here."
        )
    if held.mean() < 0.92 and binom.cdf(held.sum(), len(held), 0.95) < 0.05:
        cure = "Check the labels" if problem.response.classes else "Check outliers and --log"
        failures.append(f"the bands are too narrow, so the model fits poorly. {cure}.")
    if problem.layout.grouped:
        return failures
    if not fitted.own_rows and _own_targets(problem):
        failures.append(
            "the targets are the data's own rows, which the model knows far better than it will "
            "know new ones. For further rows like these, leave out --targets."
        )
    cure = "If they come in batches, every figure is too hopeful for new ones: give --group."
    if clusters := _clusters(problem):
        failures.append(f"the inputs lie in {clusters:,} tight clusters, as batches do. {cure}")
    elif _serial(fitted.check):
        failures.append(f"neighbouring rows err alike, as batches or a drift would. {cure}")
    return failures


def _own_targets(problem: Problem) -> bool:
    data, targets = (problem.places[role].x for role in ("data", "targets"))
    rows = {row.tobytes() for row in data}
    # Where inputs recur, further rows fall on the data's as well.
    return bool(np.mean([row.tobytes() in rows for row in targets]) > 0.9 and novelty(data) > 0.5)


def _serial(check: Check) -> bool:
    """Whether residuals in the table's order are correlated (Durbin and Watson, 1950).

    In a table sorted by its response they are, for no such reason.
    """
    scores, steps = np.clip(check.scores, -3, 3), np.diff(check.measured)
    if min((steps > 0).mean(), (steps < 0).mean()) < 0.1 or not scores.std():
        return False
    scores -= scores.mean()
    correlation = scores[1:] @ scores[:-1] / (scores @ scores)
    return bool(correlation > max(SERIAL, SERIAL_SCORE / len(scores) ** 0.5))


def _clusters(problem: Problem) -> int:
    """How many tight clusters single linkage finds in the numeric inputs; 0 if it finds none.

    Exact replicates make a design instead, which is noted apart.
    """
    x = problem.places["data"].x[:, :-1][:, ~np.array(problem.layout.categorical)]
    if not x.size or len(x) > 4 * CHECKED_ROWS or novelty(x) < CLOSED:
        return 0
    x = x[:, [len(np.unique(column)) > len(x) / 4 for column in x.T]]  # levels part rows anyway
    if not x.size:
        return 0
    links = linkage(np.unique(x, axis=0), "single")[::-1, 2]
    counts = np.arange(LEAST_CLUSTERS, len(links) // 3 + 1)
    if not len(counts):
        return 0
    gaps = links[counts - 2] / links[counts - 1]
    return int(counts[gaps.argmax()]) if gaps.max() > CLUSTER_GAP else 0


def cautions(fitted: Fitted) -> list[str]:
    few = len(fitted.model.rows) < max(30, 5 * len(fitted.problem.encoding.inputs))
    leaning = "the rows are few for these inputs, so every figure leans on assumptions."
    return [leaning] * few + fitted.model.cautions(fitted.targets[~fitted.off])
