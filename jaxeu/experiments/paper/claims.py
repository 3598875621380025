"""Verdicts on the paper's statements and on ours, each with the rule by which it holds."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import stdtr, stdtrit

# Each run's label, and its dataset. Datasets are made a layer below, so they go untyped here.
Results = Mapping[str, Any]

LEVEL = 0.001  # the probability that sampling error alone fails one comparison
PAPER_SEEDS = 10
TEST_SEEDS = 5  # a t-test across fewer seeds has too little power at that level


@dataclass(frozen=True)
class Claim:
    claim: str
    paper: float | str
    measured: float | None
    holds: bool | None  # None if skipped
    rule: str  # what holding means
    standard_error: float | None = None
    skipped: str | None = None  # the reason

    def unless(self, unmet: bool, reason: str) -> "Claim":
        """This claim, or the same one skipped if the run cannot judge it."""
        if not unmet or self.skipped:
            return self
        return replace(self, measured=None, standard_error=None, holds=None, skipped=reason)


def mean_and_error(per_seed: Any) -> tuple[Any, Any]:
    """The mean over axis 0, and its standard error."""
    values = np.asarray(per_seed, np.float64)
    return values.mean(0), values.std(0, ddof=1) / math.sqrt(len(values))


def critical_t(seeds: int) -> float:
    """The two-sided critical value of Student's t at ``LEVEL``, for a mean over ``seeds``."""
    return float(stdtrit(seeds - 1, 1 - LEVEL / 2))


def rounding(results: Any) -> float:
    """What a few hundred operations in a run's precision may lose."""
    return 256 * float(np.finfo(results.attrs["precision"]).eps)


def within(claim: str, paper: float, measured: Any, tolerance: float) -> Claim:
    """The entry of ``measured`` that is farthest from ``paper`` is within ``tolerance`` of it."""
    values = np.asarray(measured, np.float64).ravel()
    worst = float(values[np.argmax(abs(values - paper))])  # argmax prefers NaN
    holds = bool(abs(worst - paper) <= tolerance)
    return Claim(claim, paper, worst, holds, f"within {tolerance:.2g}")


def agrees(claim: str, paper: float, plus_minus: float, digit: float, per_seed: Any) -> Claim:
    """A mean over seeds matches the paper's ``paper ± plus_minus``, printed to ``digit``.

    The ± is two standard errors over ten seeds. That fixes the spread of a seed, so a noisy
    result of ours cannot widen its own tolerance.
    """
    mean, error = mean_and_error(per_seed)
    combined = plus_minus / 2 * math.sqrt(1 + PAPER_SEEDS / len(per_seed))
    tolerance = critical_t(PAPER_SEEDS) * combined + digit / 2
    return replace(within(claim, paper, mean, tolerance), standard_error=float(error))


def between(claim: str, paper: str, per_seed: Any, low: float, high: float) -> Claim:
    """A mean over seeds lies in a stated range."""
    mean, error = map(float, mean_and_error(per_seed))
    verdict = Claim(claim, paper, mean, low <= mean <= high, f"from {low:g} to {high:g}", error)
    return needing_seeds(verdict, len(per_seed))


def p_value(per_seed: Any) -> Any:
    """One-sided t-test across seeds, against a mean of zero or less."""
    mean, error = mean_and_error(per_seed)
    with np.errstate(divide="ignore", invalid="ignore"):
        return stdtr(len(per_seed) - 1, -mean / error)


def positive(claim: str, paper: str, per_seed: Any) -> Claim:
    """A mean over seeds is significantly above zero."""
    mean, error = mean_and_error(per_seed)
    p = float(p_value(per_seed))
    verdict = Claim(claim, paper, float(mean), p < LEVEL, f"p = {p:.1e} < {LEVEL}", float(error))
    return needing_seeds(verdict, len(per_seed))


def needing_seeds(claim: Claim, seeds: int) -> Claim:
    return claim.unless(seeds < TEST_SEEDS, f"needs {TEST_SEEDS} seeds")


def needing_float64(claim: Claim, results: Any) -> Claim:
    return claim.unless(results.attrs["precision"] != "float64", "needs float64")
