"""Reads a study: the trichotomy, bands, forecast and verdict, by target and by group."""

from functools import cached_property

import numpy as np
import pandas as pd

from jaxeu.core.planning.trichotomy import reducible_parts
from jaxeu.diagnosis.accuracy import Accuracy
from jaxeu.diagnosis.effort import MOST_TARGETS, Effort, needs
from jaxeu.diagnosis.forecast import extend
from jaxeu.diagnosis.result import Bands, Forecast, Group, Plan, Tolerance, Verdict
from jaxeu.diagnosis.study import Study, Way

WORTHWHILE = 0.15  # a fall in the error
BORDERLINE = 0.05  # either side of that
NOISE = 0.1  # nats; the band is then within 11% of the noise's
MINORITY = 0.1  # of the targets; fewer do not sway the verdict
HELPFUL = 0.1  # of the epistemic term
HORIZON = 100  # times the rows; a power law is not run further for a tolerance
PARTS = ["epistemic", "sample_reducible", "mechanism_reducible", "remaining"]


class Reading:
    def __init__(self, study: Study, tolerance: float | None, budget: float | None) -> None:
        self.study, self.more, self.tolerance, self.budget = study, study.more, tolerance, budget
        fitted, self.planned = study.fitted, study.runs.planned
        self.rows, self.present, self.off = len(fitted.model.rows), fitted.present, fitted.off
        self.term, self.width = self.present.outlook.epistemic[0], self.present.outlook.widths[0]
        self.accuracy, self.row_cost = Accuracy(fitted), fitted.problem.costs.ordinary
        self.now = self.accuracy.now
        self.after = {name: self._losses(way, self.more) for name, way in study.ways.items()}
        better = min(self.after, key=lambda name: self.after[name].mean())
        self.source = "pool" if "pool" in study.ways else better
        self.way = study.ways[self.source]
        self.probed = study.probed.outlook.epistemic[study.probed.counts <= self.planned].min(0)
        unreached, replicated, untested = study.reach
        if replicated:  # further replicates only average the noise
            unreached = unreached | (self.after_rows(HORIZON * self.rows) > self.term / 2)
        self.different = untested | (unreached & (self.term >= NOISE))

    def _ahead(self, way: Way, curves: np.ndarray, count: float) -> np.ndarray:
        sizes, rates = self.rows + way.curve.counts, way.rates.mean((0, 1))
        if self.study.fitted.problem.layout.grouped:  # a power law would run through their floor
            count = min(count, max(self.more, way.curve.counts[-1]))
        return np.minimum(extend(sizes, curves.T, rates, self.rows + count), curves[0])

    def _losses(self, way: Way, count: float) -> np.ndarray:
        return self.accuracy.losses(self._ahead(way, way.curve.outlook.widths, count))

    def after_rows(self, count: float) -> np.ndarray:
        return self._ahead(self.way, self.way.curve.outlook.epistemic, count)

    def band_after_rows(self, count: float) -> np.ndarray:
        return self.present.band(self._by_rows(count))

    def _by_rows(self, count: float) -> np.ndarray:
        return self._ahead(self.way, self.way.curve.outlook.widths, count)

    def _by_runs(self, count: float) -> np.ndarray:
        """Between the counts that were worked out, in the log of the count."""
        counts, outlook = self.study.probed
        return extend(1 + counts, np.minimum.accumulate(outlook.widths).T, np.zeros(1), 1 + count)

    def _error(self, widths: np.ndarray, members: np.ndarray) -> float:
        return self.accuracy.error(self.accuracy.losses(widths), members)

    @cached_property
    def _widths(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For ordinary rows, and then chosen runs: counts, their costs, and the widths after."""
        spaced = np.geomspace(1, max(self.more, HORIZON * self.rows), 200)
        rows = np.unique([0, self.more, *(float(f"{count:.2g}") for count in spaced.round())])
        spent = np.r_[0, self.study.runs.costs.cumsum()]
        runs = np.arange(len(spent))
        return [
            (rows, rows * self.row_cost, np.array([*map(self._by_rows, rows)])),
            (runs, spent, np.array([*map(self._by_runs, runs.tolist())])),
        ]

    def efforts(self, members: np.ndarray) -> list[Effort]:
        """For rows and for runs. With a tolerance they are of the band that most of the members
        keep within, and otherwise of the error."""

        def level(widths: np.ndarray) -> float:
            if self.tolerance is None:
                return self._error(widths, members)
            bands = self.present.band(widths)[members]
            return float(np.quantile(bands, MOST_TARGETS, method="inverted_cdf"))

        now, found = max(level(self.width), 1e-300), []
        targets = members.sum() if self.tolerance is None else np.inf
        for counts, costs, widths in self._widths:
            levels = np.array([*map(level, widths)])
            spreads = np.array([self.accuracy.spread(each / now, targets) for each in levels])
            found.append(Effort(counts, costs, levels, levels / spreads, levels * spreads))
        return found

    def needs(self, members: np.ndarray) -> Tolerance | None:
        if self.tolerance is None:
            return None
        now, floor = (self.present.band(each)[members] for each in (self.width, 0 * self.width))
        rows, runs = self.efforts(members)
        return needs(self.tolerance, now, floor, rows, runs, self.planned)

    def forecast(self, members: np.ndarray) -> Forecast:
        errors = {name: self.accuracy.error(after, members) for name, after in self.after.items()}
        now, after = self.accuracy.error(self.now, members), errors[self.source]
        spread = self.accuracy.spread(after / now, members.sum())
        ways = errors.get("same_groups"), errors.get("new_groups")
        return Forecast(now, after, after / spread, after * spread, *ways)

    def _fall(self, members: np.ndarray) -> float:
        """In the error at those of them that further rows can reach."""
        forecast = self.forecast(members & ~self.different)
        return 1 - forecast.after / forecast.now

    def verdict(self, members: np.ndarray) -> Verdict:
        if (share := self.different[members].mean()) > MINORITY:
            return "different_data" if share >= 1 - MINORITY else "mixed"
        return "more_data" if self._fall(members) >= WORTHWHILE else "noise"

    def borderline(self, members: np.ndarray) -> bool:
        reached = self.verdict(members) in ("more_data", "noise")
        return reached and abs(self._fall(members) - WORTHWHILE) < BORDERLINE

    def plan(self) -> Plan:
        problem, everywhere = self.study.fitted.problem, np.ones(len(self.off), bool)
        cost = float(self.study.runs.costs[: self.planned].sum())
        widths = self._by_runs(0), self._by_runs(self.planned), self._by_rows(cost / self.row_cost)
        before, after, ordinary = (self._error(each, everywhere) for each in widths)
        spread = self.accuracy.spread(after / self._error(self.width, everywhere), len(self.off))
        pending = len(problem.places["pending"].x) if "pending" in problem.places else 0
        errors = before, after, after / spread, after * spread, ordinary, self.row_cost
        return Plan(self.planned, cost, problem.costs.name, self.budget, pending, *errors)

    def per_target(self) -> pd.DataFrame:
        after = self.after_rows(self.more), self.probed, self.way.with_probes
        nats = self.term, *reducible_parts(self.term, *after)
        falls = 1 - (self.after[self.source] / self.now) ** self.accuracy.power
        reached = np.where(falls >= WORTHWHILE, "more_data", "noise")
        table = pd.DataFrame(
            {
                "on_support": ~self.off,
                "verdict": np.where(self.different, "different_data", reached),
                **self.present.table,
                "band_now": self.band_after_rows(0),
                "band_after_rows": self.band_after_rows(self.more),
                "band_after_probes": self.present.band(self._by_runs(self.planned)),
                "band_noise": self.present.band(0 * self.width),
            }
            | dict(zip(PARTS, nats, strict=True))
        )
        if self.tolerance is not None:
            ways = zip(("rows", "probes"), self._widths, (None, self.planned + 1), strict=True)
            for name, (counts, _, widths), end in ways:
                met = np.array([*map(self.present.band, widths[:end])]) <= self.tolerance
                table[f"{name}_needed"] = np.where(met, counts[:end, None], np.inf).min(0)
        return table

    def group(self, table: pd.DataFrame, off: bool) -> Group | None:
        members = self.off == off
        if not members.any():
            return None
        own = table[members]
        nats = own[PARTS].mean()
        now, removed = nats["epistemic"], nats["sample_reducible"]

        def share(after: np.ndarray) -> float:
            return float(max(0, 1 - after[members].mean() / now))

        counts, outlook = self.way.curve
        terms, rates = (each[..., members].mean(-1) for each in (outlook.terms, self.way.rates))
        ends = extend(self.rows + counts, terms, rates, self.rows + self.more)
        low, high = np.quantile(np.clip(1 - ends / terms[:, 0], 0, 1), [0.05, 0.95])
        verdict = self.verdict(members)
        band = Bands(*own[[f"band_{name}" for name in Bands.__annotations__]].median().tolist())
        least, most = self.accuracy.noise_range()
        return Group(
            targets=len(own),
            verdict=verdict,
            **nats.to_dict(),
            share=float(removed / now),
            share_range=(float(min(low, removed / now)), float(max(high, removed / now))),
            borderline=self.borderline(members),
            probes_share=share(self.probed),
            equal_rows_share=share(self.after_rows(self.planned)),
            probes_help=share(self.probed) >= HELPFUL,
            band=band,
            tolerance=self.needs(members),
            forecast=self.forecast(members),
            noise_range=(least * band.noise, most * band.noise),
        )
