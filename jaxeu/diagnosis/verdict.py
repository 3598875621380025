"""Reads a study: the trichotomy, bands, forecast and verdict, by target and by group."""

import numpy as np
import pandas as pd

from jaxeu.core.planning.trichotomy import reducible_parts
from jaxeu.diagnosis.accuracy import Accuracy
from jaxeu.diagnosis.forecast import extend
from jaxeu.diagnosis.result import Bands, Forecast, Group, Tolerance, Verdict
from jaxeu.diagnosis.study import Study, Way

WORTHWHILE = 0.15  # a fall in the error
BORDERLINE = 0.05  # either side of that
NOISE = 0.1  # nats; the band is then within 11% of the noise's
MINORITY = 0.1  # of the targets; fewer do not sway the verdict
HELPFUL = 0.1  # of the epistemic term
MOST_TARGETS = 0.9  # must meet a tolerance
HORIZON = 100  # times the rows; a power law is not run further for a tolerance
PARTS = ["epistemic", "sample_reducible", "mechanism_reducible", "remaining"]


class Reading:
    def __init__(
        self, study: Study, accuracy: Accuracy, more: int, tolerance: float | None
    ) -> None:
        self.study, self.accuracy, self.more, self.tolerance = study, accuracy, more, tolerance
        self.rows, self.present = len(study.model.rows), study.present
        self.term, self.width = study.present.outlook.epistemic[0], study.present.outlook.widths[0]
        self.now = accuracy.now
        self.after = {name: self._losses(way, more) for name, way in study.ways.items()}
        better = min(self.after, key=lambda name: self.after[name].mean())
        self.source = "pool" if "pool" in study.ways else better
        self.way = study.ways[self.source]
        self.probed = np.minimum.accumulate(study.probed.outlook.epistemic)
        self.probed_bands = self.present.band(np.minimum.accumulate(study.probed.outlook.widths))
        unreached = study.unreached
        if study.replicated:  # its replicates only average the noise
            unreached = unreached | (self.after_rows(HORIZON * self.rows) > self.term / 2)
        self.different = study.untested | (unreached & (self.term >= NOISE))

    def _ahead(self, way: Way, curves: np.ndarray, count: float) -> np.ndarray:
        sizes, rates = self.rows + way.curve.counts, way.rates.mean((0, 1))
        return np.minimum(extend(sizes, curves.T, rates, self.rows + count), curves[0])

    def _losses(self, way: Way, count: float) -> np.ndarray:
        return self.accuracy.losses(self._ahead(way, way.curve.outlook.widths, count))

    def after_rows(self, count: float) -> np.ndarray:
        return self._ahead(self.way, self.way.curve.outlook.epistemic, count)

    def band_after_rows(self, count: float) -> np.ndarray:
        return self.present.band(self._ahead(self.way, self.way.curve.outlook.widths, count))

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

    def per_target(self) -> pd.DataFrame:
        after = self.after_rows(self.more), self.probed[-1], self.way.with_probes
        nats = self.term, *reducible_parts(self.term, *after)
        falls = 1 - (self.after[self.source] / self.now) ** self.accuracy.power
        reached = np.where(falls >= WORTHWHILE, "more_data", "noise")
        table = pd.DataFrame(
            {
                "on_support": ~self.study.off,
                "verdict": np.where(self.different, "different_data", reached),
                **self.present.table,
                "band_now": self.band_after_rows(0),
                "band_after_rows": self.band_after_rows(self.more),
                "band_after_probes": self.probed_bands[-1],
                "band_noise": self.present.band(0 * self.width),
            }
            | dict(zip(PARTS, nats, strict=True))
        )
        if self.tolerance is not None:
            table["rows_needed"] = _least(*self._bands_by_rows(), self.tolerance)
            counts = self.study.probed.counts
            table["probes_needed"] = _least(counts, self.probed_bands, self.tolerance)
        return table

    def _bands_by_rows(self) -> tuple[np.ndarray, np.ndarray]:
        spaced = np.geomspace(1, max(self.more, HORIZON * self.rows), 200)
        rows = np.unique([0, *(float(f"{count:.2g}") for count in spaced.round())])
        return rows, np.array([self.band_after_rows(count) for count in rows])

    def group(self, table: pd.DataFrame, off: bool) -> Group | None:
        members = self.study.off == off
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
            borderline=verdict in ("more_data", "noise")
            and abs(self._fall(members) - WORTHWHILE) < BORDERLINE,
            probes_share=share(self.probed[-1]),
            equal_rows_share=share(self.after_rows(len(self.study.picks))),
            probes_help=share(self.probed[-1]) >= HELPFUL,
            band=band,
            tolerance=None if self.tolerance is None else self._answer(own, self.tolerance),
            forecast=self.forecast(members),
            noise_range=(least * band.noise, most * band.noise),
        )

    def _answer(self, own: pd.DataFrame, tolerance: float) -> Tolerance:
        rows, probes, floor = _for_most(own[["rows_needed", "probes_needed", "band_noise"]])
        answers = {
            "met": rows == 0,
            "below_noise": floor > tolerance,
            "probes": probes < np.inf,
            "more_rows": rows < np.inf,
            "out_of_reach": True,
        }
        answer = next(name for name, holds in answers.items() if holds)
        counts, bands = self._bands_by_rows()
        bands = bands[:, own.index]
        spreads = np.array([[self.accuracy.spread(np.median(b / bands[0]))] for b in bands])
        ends = (_for_most(_least(counts, bands * spreads**s, tolerance)) for s in (-1, 1))
        met = float((own.rows_needed == 0).mean())
        return Tolerance(answer, met, _whole(rows), _whole(probes), tuple(map(_whole, ends)))  # type: ignore[arg-type]


def _least(counts: np.ndarray, bands: np.ndarray, tolerance: float) -> np.ndarray:
    """For each target, the least count that meets it; infinite if none does."""
    return np.where(bands <= tolerance, counts[:, None], np.inf).min(0)


def _for_most(needs: np.ndarray) -> np.ndarray:
    return np.quantile(needs, MOST_TARGETS, axis=0, method="inverted_cdf")


def _whole(count: np.ndarray) -> int | None:
    return int(count) if count < np.inf else None
