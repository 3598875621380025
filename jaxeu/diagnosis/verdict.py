"""Reads a study: the trichotomy, the bands and the verdict, by target and by group."""

import numpy as np
import pandas as pd

from jaxeu.core.planning.trichotomy import reducible_parts
from jaxeu.diagnosis.forecast import extend
from jaxeu.diagnosis.problem import Scale
from jaxeu.diagnosis.result import Bands, Group, Tolerance, Verdict
from jaxeu.diagnosis.study import Study

NOISE = 0.1  # nats; the band is then within 11% of the noise's
HALF = 0.5
MINORITY = 0.1  # of the targets; a smaller group does not sway the verdict
HELPFUL = 0.1  # of the epistemic term
MOST_TARGETS = 0.9  # must meet a tolerance
HORIZON = 100  # times the rows; a power law is not run further for a tolerance
PARTS = ["epistemic", "sample_reducible", "mechanism_reducible", "remaining"]


def judge(epistemic: float, sample_reducible: float) -> Verdict:
    if epistemic < NOISE:
        return "noise"
    return "more_data" if sample_reducible >= HALF * epistemic else "different_data"


def overall(groups: list[Group]) -> Verdict:
    largest, total = max(groups, key=lambda each: each.targets), sum(g.targets for g in groups)
    differ = any(g.verdict != largest.verdict and g.targets > MINORITY * total for g in groups)
    return "mixed" if differ else largest.verdict


class Reading:
    def __init__(self, study: Study, scale: Scale, more: int, tolerance: float | None) -> None:
        self.study, self.scale, self.more, self.tolerance = study, scale, more, tolerance
        self.sizes, pooled = study.rows + study.pooled.counts, study.pooled.outlook
        self.rate = np.array([study.rates[side].mean() for side in study.off.tolist()])
        self.low, self.high = pooled.low[0], pooled.high[0]
        self.terms, self.widths = pooled.epistemic.T, np.log(pooled.half_width.T / study.floor)
        self.probed = np.minimum.accumulate(study.probed.outlook.epistemic)
        self.probed_bands = self._band(np.minimum.accumulate(study.probed.outlook.half_width))

    def after_rows(self, count: float) -> np.ndarray:
        ahead = extend(self.sizes, self.terms, self.rate, self.study.rows + count)
        return np.minimum(ahead, self.terms[:, 0])

    def band_after_rows(self, count: float) -> np.ndarray:
        """For a normal law the epistemic term is the log of the band over the noise's."""
        ahead = extend(self.sizes, self.widths, self.rate, self.study.rows + count)
        return self._band(self.study.floor * np.exp(np.minimum(ahead, self.widths[:, 0])))

    def _band(self, standard: np.ndarray | float) -> np.ndarray:
        width = np.maximum(standard, self.study.floor)
        return self.scale.half_width((self.low + self.high) / 2, width)

    def per_target(self) -> pd.DataFrame:
        now, after_rows = self.terms[:, 0], self.after_rows(self.more)
        nats = now, *reducible_parts(now, after_rows, self.probed[-1], self.study.both)
        table = pd.DataFrame(
            {
                "on_support": ~self.study.off,
                "verdict": list(map(judge, *nats[:2])),
                "prediction": self.scale.restore(self.study.law[0].mean(0)),
                "low": self.scale.restore(self.low),
                "high": self.scale.restore(self.high),
                "band_now": self.band_after_rows(0),
                "band_after_rows": self.band_after_rows(self.more),
                "band_after_probes": self.probed_bands[-1],
                "band_noise": self._band(0),
            }
            | dict(zip(PARTS, nats, strict=True))
        )
        if self.tolerance is not None:
            table["rows_needed"], table["probes_needed"] = self._needs(self.tolerance)
        return table

    def _needs(self, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
        """The least rows, and the least probes, that meet it; infinite where none do."""
        spaced = np.geomspace(1, max(self.more, HORIZON * self.study.rows), 200)
        rows = np.unique([0, *(float(f"{count:.2g}") for count in spaced.round())])
        by_rows = np.array([self.band_after_rows(count) for count in rows])

        def least(counts: np.ndarray, bands: np.ndarray) -> np.ndarray:
            return np.where(bands <= tolerance, counts[:, None], np.inf).min(0)

        return least(rows, by_rows), least(self.study.probed.counts, self.probed_bands)

    def group(self, table: pd.DataFrame, off: bool) -> Group | None:
        members = self.study.off == off
        if not members.any():
            return None
        own = table[members]
        nats = own[PARTS].mean()
        now, removed = nats["epistemic"], nats["sample_reducible"]

        def share(after: np.ndarray) -> float:
            return float(max(0, 1 - after[members].mean() / now))

        terms = self.study.pooled.outlook.terms[..., members].mean(-1)
        ends = extend(self.sizes, terms, self.study.rates[off], self.study.rows + self.more)
        low, high = np.quantile(np.clip(1 - ends / terms[:, 0], 0, 1), [0.05, 0.95])
        low, high = min(low, removed / now), max(high, removed / now)
        verdict = judge(now, removed)
        return Group(
            targets=len(own),
            verdict=verdict,
            **nats.to_dict(),
            share=float(removed / now),
            share_range=(float(low), float(high)),
            borderline=bool(verdict != "noise" and low < HALF < high),
            probes_share=share(self.probed[-1]),
            equal_rows_share=share(self.after_rows(len(self.study.picks))),
            probes_help=share(self.probed[-1]) >= HELPFUL,
            band=Bands(*own.filter(like="band_").median().tolist()),
            tolerance=None if self.tolerance is None else self._answer(own, self.tolerance),
        )

    def _answer(self, own: pd.DataFrame, tolerance: float) -> Tolerance:
        needs = own[["rows_needed", "probes_needed", "band_noise"]].to_numpy()
        rows, probes, floor = np.quantile(needs, MOST_TARGETS, axis=0, method="inverted_cdf")
        answers = {
            "met": rows == 0,
            "below_noise": floor > tolerance,
            "probes": probes < np.inf,
            "more_rows": rows < np.inf,
            "out_of_reach": True,
        }
        answer = next(name for name, holds in answers.items() if holds)
        counts = (int(count) if count < np.inf else None for count in (rows, probes))
        return Tolerance(answer, float((own.rows_needed == 0).mean()), *counts)  # type: ignore[arg-type]
