"""The model for amounts and counts: ``fit_gp``'s mixture, read as bands in the response's units.

Its components are equally weighted, and its latent is the function.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, PRNGKeyArray
from scipy.special import ndtr

from jaxeu.core.base.cholesky import check_conditioning
from jaxeu.core.beliefs.gp.mixture import GPMixture, given_component, posterior_of
from jaxeu.core.measures.decomposition import split_normal
from jaxeu.core.measures.mixture import normal_quantile
from jaxeu.diagnosis.count_belief import CountBelief
from jaxeu.diagnosis.model import CHECKED_ROWS, Check, Outlook, folds, padded
from jaxeu.diagnosis.problem import Problem
from jaxeu.diagnosis.scales import BAND_STDS, TAIL, Amounts, Counts
from jaxeu.fitting import gp
from jaxeu.fitting.regression import FACTOR, GROUP, LEAST_NOISE, local_noise
from jaxeu.fitting.support import Support

FUTURES = 24
BLOCK = 512  # mixtures at once; a fixed shape compiles once
GROUP_FOLDS = 20


class Moments(NamedTuple):
    """The function's mean and variance, and a label's noise variance."""

    mean: Float[np.ndarray, "components q"]
    variance: Float[np.ndarray, "components q"]
    noise: Float[np.ndarray, "components q"]

    @property
    def floor(self) -> Float[np.ndarray, " q"]:
        """The half-width of the noise's band."""
        return floor_of(self.noise)

    def summary(self) -> tuple[Outlook, Float[np.ndarray, "sizes q"]]:
        return summarise(self.mean[:, None, None], self.variance[:, None], self.noise)


def floor_of(noise: Float[np.ndarray, "components q"]) -> Float[np.ndarray, " q"]:
    return BAND_STDS * np.exp(np.log(noise).mean(0) / 2)


def summarise(
    mean: Float[np.ndarray, "components futures sizes q"],
    variance: Float[np.ndarray, "components sizes q"],
    noise: Float[np.ndarray, "components q"],
    weights: Float[np.ndarray, "components futures sizes 1"] | None = None,
) -> tuple[Outlook, Float[np.ndarray, "sizes q"]]:
    """The mean over futures, and the bands' middles. A component's own doubt needs no labels."""
    std = np.sqrt(variance + noise[:, None])[:, None]
    members = np.broadcast_arrays(mean, std, 1 / len(noise) if weights is None else weights)
    flat = np.reshape(members, (3, len(noise), -1))
    count = flat.shape[-1]
    blocks = [
        _summarise(*flat.take(range(start, start + BLOCK), -1, mode="clip"))
        for start in range(0, count, BLOCK)
    ]
    between, low, high = np.hstack(blocks)[:, :count].reshape(3, *mean.shape[1:]).mean(1)
    terms = between + np.log1p(variance / noise[:, None]) / 2
    widths = np.log(np.maximum((high - low) / 2 / floor_of(noise), 1))
    return Outlook(terms, widths), (low + high) / 2


@jax.jit
def _summarise(mean: Array, std: Array, weights: Array) -> Array:
    """Each mixture's disagreement, and the ends of its band."""
    levels = np.array([[TAIL], [1 - TAIL]])
    ends = normal_quantile(mean[:, None], std[:, None], weights[:, None], levels, levels[::-1])
    return jnp.vstack([split_normal(mean, std, weights, None).epistemic, ends])


def left_out(
    mean: np.ndarray, variance: np.ndarray, noise: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each label's mean and variance given all the other rows, from the function's given all."""
    one_less_leverage = np.maximum(1 - variance / noise, 1e-12)
    return y - (y - mean) / one_less_leverage, noise / one_less_leverage


class Predictions:
    def __init__(self, moments: Moments, scale: Amounts | Counts) -> None:
        self.moments, self.scale, self.floor = moments, scale, moments.floor
        self.outlook, (self.middle,) = moments.summary()
        self.half = self.floor * np.exp(self.outlook.widths[0])

    @property
    def table(self) -> pd.DataFrame:
        low, high = self.scale.interval(self.middle, self.half, self.floor)
        prediction = self.scale.prediction(self.moments.mean.mean(0), self.half, self.floor)
        return pd.DataFrame({"prediction": prediction, "low": low, "high": high})

    @property
    def aleatoric(self) -> float:
        return float(self.scale.entropy(self.middle, self.floor).mean())

    def band(self, widths: np.ndarray) -> np.ndarray:
        return self.scale.band(self.middle, self.half, self.floor * np.exp(widths), self.floor)

    def loss(self, widths: np.ndarray) -> np.ndarray:
        return self.scale.variance(self.middle, self.half, self.floor * np.exp(widths), self.floor)


class Measured:
    pool_rows, shortlist = 1536, 768

    def __init__(self, rng: np.random.Generator, problem: Problem, support: Support) -> None:
        response, places = problem.response, problem.places
        counts = response.likelihood == "count"
        given = (
            places["data"].x,
            response.y,
            support,
            places.get("targets", places["data"]).x,
            problem.errors,
            counts,
        )
        self.problem, self.fit = problem, gp.fit(rng, problem.layout, *given)
        self.rows, self.outliers = self.fit.rows.x, self.fit.rows.outliers
        # Twelve components make the whole value too costly, so probes go by that within each.
        self.planner, self.thinned_rows = given_component(self.fit.belief), gp.EXACT_ROWS // 2
        self.locate, self.low_rank = self.fit.locate, len(self.rows) > gp.EXACT_ROWS
        self.scale: Amounts | Counts = Amounts(response.log, response.bounds)
        if counts:
            self.scale = Counts(np.exp(np.log(self.fit.noise).mean()))
        stds = np.log(np.median(self._noise(self.rows), 1)) / 2
        self.noise_factors, self.notes = np.exp(stds - stds.mean()), []
        if self.fit.rows.noise.factor is not None:
            ratio = np.ptp(np.log(self.rows[:, FACTOR])) / 2
            self.notes.append(
                f"The noise is uneven: {np.exp(ratio):.0f} times as large at some rows as at "
                "others. It is taken to vary smoothly with the inputs."
            )
        self.failures = self.fit.rows.forced_even * [
            "the errors are uneven, but a fit with uneven noise predicts worse. So the bands are "
            "too wide in some places, and too narrow in others. If the errors grow with the "
            "response, try --log."
        ]
        if self._noise(self.rows).max() < 10 * LEAST_NOISE * self.fit.rows.y.var():
            self.notes.append("The rows show no noise, so the model's least is assumed.")
        if self.low_rank:
            self.notes.append(f"Past {gp.EXACT_ROWS:,} rows the model is approximate (FITC).")

    def _noise(self, x: np.ndarray) -> Float[np.ndarray, "components q"]:
        return local_noise(self.fit.noise[:, None], x)

    def _moments(self, belief: GPMixture, x: np.ndarray) -> Moments:
        law, noise = belief.predict(padded(x)).components, self._noise(x)
        mean, std = (np.asarray(part)[:, : len(x)] for part in (law.mean, law.std))
        return Moments(mean, np.maximum(std**2 - noise, 0), noise)

    def present(self, targets: np.ndarray) -> Predictions:
        return Predictions(self._moments(self.fit.belief, targets), self.scale)

    def after_labels(
        self, key: PRNGKeyArray, x: np.ndarray, targets: np.ndarray, sizes: np.ndarray
    ) -> Outlook:
        ahead = self.fit.belief.__lookahead__(targets)
        found = check_conditioning(*ahead.moments_after(key, x, targets, sizes, FUTURES))
        mean, variance, weights = map(np.asarray, found)
        return summarise(mean, variance, self._noise(targets), weights[..., None])[0]

    def terms_given(self, rows: np.ndarray, count: int, places: np.ndarray) -> np.ndarray:
        mask = np.arange(len(rows)) < count
        belief = self.fit.model.condition(self.rows[rows], self.fit.rows.y[rows], mask)
        return self._moments(belief, places).summary()[0].terms[:, 0]

    def check(self, rng: np.random.Generator) -> tuple[Check, Predictions]:
        """Outliers are named apart, and left out of it."""
        grouped = self.problem.layout.grouped
        rows, moments = self._without_groups(rng) if grouped else self._without_rows(rng)
        kept = np.argsort(self.problem.places["data"].shown.index[rows])
        kept = kept[~self.outliers[rows[kept]]]
        rows, moments = rows[kept], Moments(*(part[:, kept] for part in moments))
        y, found = self.problem.response.y[rows], Predictions(moments, self.scale)
        table, expected = found.table, found.loss(found.outlook.widths[0])
        measured, predicted = np.exp(y) if self.problem.response.log else y, table.prediction.array
        if isinstance(self.scale, Counts):
            held = (table.low <= y).to_numpy() & (y <= table.high).to_numpy()
        else:
            ranks = ndtr((y - moments.mean) / np.sqrt(moments.variance + moments.noise)).mean(0)
            held = abs(ranks - 0.5) < 0.5 - TAIL
        residuals = measured - np.asarray(predicted)
        scores = residuals / expected**0.5
        losses = residuals**2, expected, found.outlook.widths[0]
        return Check(rows, measured, np.asarray(predicted), held, scores, *losses), found

    def means(self, x: np.ndarray) -> np.ndarray:
        return self.fit.rows.regression.smoother.at(x)

    def _without_rows(self, rng: np.random.Generator) -> tuple[np.ndarray, Moments]:
        rows = rng.permutation(len(self.rows))[:CHECKED_ROWS]
        mean, variance, noise = self._moments(self.fit.belief, self.rows[rows])
        # Under a low rank, a row's unexplained variance was part of its noise.
        lost = np.minimum(self._unexplained(self.rows[rows]), variance)
        mean, whole = left_out(mean, variance - lost, noise + lost, self.fit.rows.y[rows])
        return rows, Moments(mean, np.maximum(whole - noise, 0), noise)

    def _without_groups(self, rng: np.random.Generator) -> tuple[np.ndarray, Moments]:
        rows = rng.permutation(len(self.rows))[: self.thinned_rows]
        x, y = self.rows[rows], self.fit.rows.y[rows]
        parts = np.zeros((3, len(self.fit.noise), len(rows)))
        for out in folds(rng, x[:, GROUP], GROUP_FOLDS if len(rows) < 400 else 5):
            moments = self._moments(self.fit.model.condition(x, y, ~out), x)
            parts[..., out] = np.array(moments)[..., out]
        return rows, Moments(*parts)

    def _unexplained(self, x: np.ndarray) -> Any:
        return posterior_of(self.fit.belief).unexplained(x) if self.low_rank else 0

    def cautions(self, targets: np.ndarray) -> list[str]:
        if not self.low_rank or not len(targets):
            return []
        _, variance, noise = self._moments(self.fit.belief, targets)
        lost = np.minimum(self._unexplained(targets), variance)
        if (overstated := -np.log1p(-lost / (variance + noise)).mean() / 2) <= 0.05:
            return []
        return [
            "for so many rows the model is approximate, and its bands may be too wide by up to "
            f"{np.expm1(overstated):.0%}. Rows near the targets alone would fit better."
        ]

    def belief(self) -> GPMixture | CountBelief:
        belief = gp.in_own_units(self.fit, self.problem.centre, self.problem.scale)
        return CountBelief(belief, self.scale) if isinstance(self.scale, Counts) else belief
