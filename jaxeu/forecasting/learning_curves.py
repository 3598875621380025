"""Learning curves: the epistemic term at each target, against the amount of further data.

A curve is computed for the rows whose inputs are known, and extrapolated by a power law after that.
If no inputs are known, resampling the table's own would only repeat them, and find that more rows
teach little. So the power law is then fitted to subsamples of the rows at hand.

The power law is for the function's variance over the noise's, exp(2 × term) − 1. The term itself is
a logarithm, so its curve steepens, and a power law through it forecasts too little.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxeu.fitting.result import Fit
from jaxeu.forecasting.current_fit import CurrentFit

SUBSAMPLES = 8
OTHER_ROWS = 32  # outside a subsample, which stand for ordinary targets
ORDINARY = 8  # those rows count as so many more targets on the support


class LearningCurve(NamedTuple):
    rows: int  # at hand
    counts: Int[np.ndarray, " counts"]  # of further rows, from 0
    epistemic: Float[np.ndarray, "counts targets"]
    exponents: Float[np.ndarray, " #targets"]  # of the power law
    limit: float = np.inf  # the count past which the curve is taken to be flat

    def after(self, count: float) -> Float[np.ndarray, " targets"]:
        """Between the known points it goes by the log of the size. Beyond them, it never falls
        faster than 1 / size, the rate of a model with few parameters.

        >>> curve = LearningCurve(10, np.array([0, 10]), np.log1p([[3], [2]]) / 2, np.array(0.5))
        >>> print(np.expm1(2 * curve.after(70)).round(6))
        [1.]
        """
        sizes, size = self.rows + self.counts, self.rows + min(count, self.limit)
        shares = [np.interp(np.log(size), np.log(sizes), one) for one in np.eye(len(sizes))]
        last, shrink = shares @ self.epistemic, min(1, sizes[-1] / size)
        by_power_law = np.log1p(np.expm1(2 * last) * shrink**self.exponents) / 2
        return np.maximum(by_power_law, last * shrink)


def exponent(
    sizes: Float[np.ndarray, " sizes"], terms: Float[np.ndarray, "*batch sizes"]
) -> Float[np.ndarray, " *batch"]:
    """The b of exp(2 × terms) − 1 ∝ sizes⁻ᵇ, by least squares, and at least 0.

    >>> print(exponent(np.array([1, 4, 16]), np.log1p([8.0, 4.0, 2.0]) / 2).round(6))
    0.5
    """
    centred = np.log(sizes) - np.log(sizes).mean()
    logs = np.log(np.maximum(np.expm1(2 * terms), 1e-300))
    return np.maximum(-logs @ centred / (centred @ centred), 0)


def spaced_counts(most: int) -> Int[np.ndarray, " counts"]:
    """Where a curve is computed."""
    return np.unique(np.ceil(most * np.array([0, 0.1, 0.25, 0.5, 1])).astype(int))


def from_known_inputs(
    current: CurrentFit, counts: np.ndarray, terms: np.ndarray, even: bool
) -> LearningCurve:
    """The curve through these terms. Inputs that are ``even`` cover their design evenly, so each
    target has its own exponent; otherwise a single target's curve mostly shows luck."""
    sizes = current.rows + counts
    late = sizes >= sizes[-1] / 4
    if even:
        exponents = exponent(sizes[late], terms[late].T)
    elif counts[-1] < current.rows:  # too short a curve to carry on
        exponents = _by_subsamples(current)
    else:
        sides = (current.off == side for side in np.unique(current.off))
        exponents = by_side(
            current, [exponent(sizes[late], terms[late][:, s].mean(1)) for s in sides]
        )
    return LearningCurve(current.rows, counts, terms, exponents)


def from_subsamples(current: CurrentFit) -> LearningCurve:
    now = current.predictions.epistemic[None]
    return LearningCurve(current.rows, np.zeros(1, int), now, _by_subsamples(current))


def subsampled(
    rng: np.random.Generator, fit: Fit, targets: np.ndarray, sizes: np.ndarray
) -> tuple[Float[np.ndarray, "subsamples sizes targets"], Float[np.ndarray, "subsamples sizes"]]:
    """The epistemic term given random subsamples of the rows: at the targets, and on average at
    other rows. ``sizes`` rise, to at most half of the rows."""
    terms = []
    for index in range(SUBSAMPLES):
        if index % 2 == 0:
            order = rng.permutation(np.setdiff1d(np.arange(len(fit.y)), fit.outliers))
        order = order[::-1]  # two subsamples from opposite ends balance each other's luck
        kept, others = order[: sizes[-1]], order[sizes[-1] :][:OTHER_ROWS]
        places = np.concatenate([targets, fit.x[others]])
        beliefs = (fit.given(kept, mask=np.arange(len(kept)) < size) for size in sizes)
        terms.append([belief.uncertainty(places).epistemic for belief in beliefs])
    found: np.ndarray = np.array(terms)
    return found[..., : len(targets)], found[..., len(targets) :].mean(-1)


def by_side(current: CurrentFit, exponents: list[np.ndarray]) -> np.ndarray:
    """From one for each side of the support that has targets, to one for each target."""
    return np.array(exponents)[np.unique(current.off, return_inverse=True)[1]]


def _by_subsamples(current: CurrentFit) -> np.ndarray:
    """The exponent of each side's mean term, through a quarter, a half and all of the rows."""
    fit, sample = current.fit, np.concatenate(current.samples)
    half = min(current.rows, fit.exact_rows) // 2
    sizes = np.array([half // 2, half])
    targets = current.targets[sample[:0] if current.own_rows else sample]
    at_targets, at_rows = subsampled(current.rng, fit, targets, sizes)

    def of_side(own: np.ndarray) -> np.ndarray:
        past = at_rows if current.own_rows else at_targets[..., np.isin(sample, own)].mean(-1)
        now = np.full(len(past), current.predictions.epistemic[own].mean())
        found = exponent(np.r_[sizes, current.rows], np.c_[past, now])
        if current.rows > fit.exact_rows:  # a low rank overstates the last term
            found = np.maximum(found, exponent(sizes, past))
        if current.off[own[0]]:
            return found.mean()
        # A few targets' curve mostly shows the luck of which rows lie near them.
        return np.average([found, exponent(sizes, at_rows)], 0, [len(own), ORDINARY]).mean()

    return by_side(current, [of_side(own) for own in current.samples])
