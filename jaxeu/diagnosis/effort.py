"""What a tolerance would take, in ordinary rows and in chosen runs. ``verdict`` is the caller.

The report draws the very curves that are read here, so its chart and its text agree.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxeu.diagnosis.result import Tolerance

MOST_TARGETS = 0.9  # must meet a tolerance


class Effort(NamedTuple):
    """An error or a band against the further measurements, with its 80% range."""

    counts: np.ndarray
    costs: np.ndarray
    levels: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def to_reach(self, tolerance: float) -> tuple[Any, tuple[Any, Any], Any]:
        """The least count, its range, and its cost; None where no count would."""

        def first(levels: np.ndarray, values: np.ndarray, kind: type) -> Any:
            return next(map(kind, values[levels <= tolerance]), None)

        ends = first(self.low, self.counts, int), first(self.high, self.counts, int)
        return first(self.levels, self.counts, int), ends, first(self.levels, self.costs, float)


def needs(
    tolerance: float, now: np.ndarray, floor: np.ndarray, rows: Effort, runs: Effort, planned: int
) -> Tolerance:
    """``now`` and ``floor`` are each target's band, and that of its noise alone."""
    row_count, rows_range, rows_cost = rows.to_reach(tolerance)
    run_count, runs_range, runs_cost = runs.to_reach(tolerance)
    probes = run_count if run_count is not None and run_count <= planned else None
    answers: dict[Any, Any] = {
        "met": row_count == 0,
        "below_noise": np.quantile(floor, MOST_TARGETS, method="inverted_cdf") > tolerance,
        "probes": probes is not None,
        "more_rows": row_count is not None,
        "out_of_reach": True,
    }
    answer = next(name for name, holds in answers.items() if holds)
    # Ordinary rows win a tie, since they need no arranging.
    costs: dict[Any, Any] = {"rows": rows_cost, "runs": runs_cost}
    ways = [way for way, cost in costs.items() if cost is not None and answer != "met"]
    return Tolerance(
        answer=answer,
        met_now=float((now <= tolerance).mean()),
        rows=row_count,
        probes=probes,
        rows_range=rows_range,
        rows_cost=rows_cost,
        runs=run_count,
        runs_range=runs_range,
        runs_cost=runs_cost,
        recommended=min(ways, key=costs.__getitem__, default=None),
    )
