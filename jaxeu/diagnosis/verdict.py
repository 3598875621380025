"""Assesses a study: the trichotomy, intervals, forecast and verdict, for any set of its targets."""

from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from jaxeu.design.costs import Costs
from jaxeu.diagnosis.result import Bands, Forecast, Group, Plan, Tolerance, Verdict
from jaxeu.diagnosis.study import HORIZON, Study
from jaxeu.forecasting.effort import Effort
from jaxeu.forecasting.learner import Learner
from jaxeu.tables.wording import rounded

WORTHWHILE = 0.15  # a fall in the error
BORDERLINE = 0.05  # either side of that
NEGLIGIBLE = 0.1  # nats; the interval is then within 11% of the noise's
MINORITY = 0.1  # of the targets: so few do not sway the verdict, and may miss a tolerance
PARTS = ["epistemic", "sample_reducible", "mechanism_reducible", "remaining"]


def is_worthwhile(before: float | np.ndarray, after: float | np.ndarray) -> np.ndarray:
    return np.asarray(after <= (1 - WORTHWHILE) * before)


class Spending(NamedTuple):
    counts: np.ndarray
    costs: np.ndarray
    epistemic: np.ndarray  # [counts, targets]


class Assessment:
    def __init__(
        self,
        study: Study,
        learner: Learner,
        costs: Costs,
        tolerance: float | None,
        budget: float | None,
    ) -> None:
        self.study, self.costs, self.tolerance, self.budget = study, costs, tolerance, budget
        self.learner, self.by_rows, self.by_runs = learner, learner.by_rows, learner.by_runs
        self.accuracy, self.predictions = learner.accuracy, learner.accuracy.predictions
        self.now = self.predictions.epistemic
        self.everywhere = np.ones(len(self.now), bool)
        self.after_rows = self.by_rows.after(study.more)
        self.after_runs = self.by_runs.after(study.runs.planned)
        self.different = study.reach.untested | (study.reach.unreached & (self.now >= NEGLIGIBLE))

    @cached_property
    def _spending(self) -> tuple[Spending, Spending]:
        """On ordinary rows, and on chosen runs."""
        more, by_runs = self.study.more, self.by_runs
        spaced = np.geomspace(1, max(more, HORIZON * self.study.current.rows), 200)
        rows = np.unique([0, more, *(rounded(count, 2) for count in spaced.round())])
        spent = np.r_[0, self.study.runs.costs.cumsum()]
        runs = np.arange(len(spent))
        return (
            Spending(rows, rows * self.costs.ordinary, np.array([*map(self.by_rows.after, rows)])),
            Spending(runs, spent, np.array([by_runs.after(count) for count in range(len(spent))])),
        )

    def _band_of_most(self, epistemic: np.ndarray, members: np.ndarray) -> float:
        bands = self.predictions.band(epistemic)[members]
        return float(np.quantile(bands, 1 - MINORITY, method="inverted_cdf"))

    def efforts(self, members: np.ndarray) -> tuple[Effort, Effort]:
        """For rows and for runs. With a tolerance they are of the interval that most of the
        members keep within, and otherwise of the error."""

        def effort(spending: Spending, many_rows: bool) -> Effort:
            if self.tolerance is None:
                levels = np.array(
                    [self.accuracy.error(terms, members) for terms in spending.epistemic]
                )
                ranges = [
                    self.accuracy.range(terms, members, many_rows) for terms in spending.epistemic
                ]
                low, high = np.transpose(ranges)
            else:
                levels = np.array(
                    [self._band_of_most(terms, members) for terms in spending.epistemic]
                )
                now = max(self._band_of_most(self.now, members), 1e-300)
                spreads = np.array([self.accuracy.spread(level / now) for level in levels])
                low, high = levels / spreads, levels * spreads
            return Effort(spending.counts, spending.costs, levels, low, high)

        on_rows, on_runs = self._spending
        return effort(on_rows, many_rows=True), effort(on_runs, many_rows=False)

    def needs(self, members: np.ndarray) -> Tolerance | None:
        if (tolerance := self.tolerance) is None:
            return None
        rows, runs = (effort.to_reach(tolerance) for effort in self.efforts(members))
        answer: Literal["met", "more_rows", "probes", "below_noise", "out_of_reach"]
        if rows.least == 0:
            answer = "met"
        elif self._band_of_most(0 * self.now, members) > tolerance:
            answer = "below_noise"
        elif runs.least is not None and runs.least <= self.study.runs.planned:
            answer = "probes"
        else:
            answer = "out_of_reach" if rows.least is None else "more_rows"
        recommended: Literal["rows", "runs"] | None = None
        if answer != "met" and (rows.cost is not None or runs.cost is not None):
            # Ordinary rows win a tie, since they need no arranging.
            cheaper = runs.cost is not None and (rows.cost is None or runs.cost < rows.cost)
            recommended = "runs" if cheaper else "rows"
        return Tolerance(
            answer=answer,
            met_now=float((self.predictions.band(self.now)[members] <= tolerance).mean()),
            rows=rows.least,
            rows_range=rows.likely,
            rows_cost=rows.cost,
            runs=runs.least,
            runs_range=runs.likely,
            runs_cost=runs.cost,
            recommended=recommended,
        )

    def forecast(self, members: np.ndarray) -> Forecast:
        errors = {
            name: self.accuracy.error(curve.after(self.study.more), members)
            for name, curve in self.learner.by_groups.items()
        }
        today = self.accuracy.range(self.now, members)
        later = self.accuracy.range(self.after_rows, members, many_rows=True)
        return Forecast(
            now=self.accuracy.error(self.now, members),
            now_low=today.low,
            now_high=today.high,
            after=self.accuracy.error(self.after_rows, members),
            low=later.low,
            high=later.high,
            same_groups=errors.get("same_groups"),
            new_groups=errors.get("new_groups"),
        )

    def verdict(self, members: np.ndarray) -> Verdict:
        if (share := self.different[members].mean()) > MINORITY:
            return "different_data" if share >= 1 - MINORITY else "mixed"
        reached = self.forecast(members & ~self.different)
        return "more_data" if is_worthwhile(reached.now, reached.after) else "noise"

    def borderline(self, members: np.ndarray) -> bool:
        if self.verdict(members) not in ("more_data", "noise"):
            return False
        reached = self.forecast(members & ~self.different)
        return abs(1 - reached.after / reached.now - WORTHWHILE) < BORDERLINE

    def plan(self, members: np.ndarray) -> Plan:
        runs = self.study.runs
        cost = float(runs.costs[: runs.planned].sum())

        def error(epistemic: np.ndarray) -> float:
            return self.accuracy.error(epistemic, members)

        later = self.accuracy.range(self.after_runs, members)
        return Plan(
            runs=runs.planned,
            cost=cost,
            cost_name=self.costs.name,
            budget=self.budget,
            pending=runs.pending,
            before=error(self.by_runs.after(0)),
            after=error(self.after_runs),
            low=later.low,
            high=later.high,
            ordinary=error(self.by_rows.after(cost / self.costs.ordinary)),
            ordinary_cost=self.costs.ordinary,
        )

    def per_target(self) -> pd.DataFrame:
        band = self.predictions.band
        before, after, after_runs = (
            self.accuracy.losses(terms) ** self.accuracy.power
            for terms in (self.now, self.after_rows, self.after_runs)
        )
        reached = np.where(is_worthwhile(before, after), "more_data", "noise")
        return pd.DataFrame(
            {
                "on_support": ~self.study.current.off,
                "verdict": np.where(self.different, "different_data", reached),
                **self.predictions.table(),
                "band_now": band(self.now),
                "band_after_rows": band(self.after_rows),
                "band_after_probes": band(self.after_runs),
                "band_noise": band(0 * self.now),
                **self.study.nats,
                "error_now": before,
                "error_after_rows": after,
                "error_after_probes": after_runs,
            }
        )

    def group(self, table: pd.DataFrame, members: np.ndarray) -> Group | None:
        if not members.any():
            return None
        own = table[members]
        band = Bands(
            **{name: float(own[f"band_{name}"].median()) for name in Bands.__annotations__}
        )
        least, most = self.accuracy.noise_range
        return Group(
            targets=len(own),
            verdict=self.verdict(members),
            **own[PARTS].mean().to_dict(),
            borderline=self.borderline(members),
            band=band,
            tolerance=self.needs(members),
            forecast=self.forecast(members),
            plan=self.plan(members),
            noise_range=(least * band.noise, most * band.noise),
        )
