"""One response's fitted model at its targets: today, and after labels at any further inputs.

With no targets, each cross-validated row stands for a further row like it, as the other rows
predict it. New labels add the same precision whether or not its own label is known, so the model's
ordinary futures serve for that too.
"""

import jax
import numpy as np
from jaxtyping import Bool, Float

from jaxeu.core.planning.preposterior import expected_epistemic
from jaxeu.fitting.head import HeadFit
from jaxeu.fitting.planner import planner
from jaxeu.fitting.result import Fit, GPFit
from jaxeu.fitting.support import Support
from jaxeu.forecasting.predictions import TINY, predict
from jaxeu.forecasting.shift import Shift, embedding_shift, outside_ranges
from jaxeu.forecasting.validation import cross_validate
from jaxeu.tables.encoding import Encoding, Points
from jaxeu.tables.response import Response

SAMPLED_TARGETS = 256  # on each side of the support, for the power law and the choice of runs


class CurrentFit:
    off: Bool[np.ndarray, " targets"]  # the support
    shifted: Bool[np.ndarray, " targets"]  # embeddings that are far from the rows, off it or not

    def __init__(
        self,
        rng: np.random.Generator,
        fit: Fit,
        response: Response,
        encoding: Encoding,
        data: Points,
        targets: Points | None,
    ) -> None:
        self.rng, self.fit, self.encoding, self.data = rng, fit, encoding, data
        self.planner = planner(fit.belief)
        self.rows, self.grouped = len(fit.y), encoding.group is not None
        self.validation = cross_validate(rng, fit, response, data.groups if self.grouped else None)
        self.own_rows = targets is None
        self.points = targets or data.take(self.validation.rows).in_new_groups()
        self.targets = encoding.array(self.points)
        self.units = len(np.unique(data.groups)) if self.grouped else self.rows  # independent ones
        if self.own_rows:
            self.predictions = self.validation.predictions
        else:
            self.predictions = predict(response, fit, fit.belief, self.targets)
        self.shifted, self.off = self._shift()
        # A future's cost is the cube of its rows' outputs, of which each class has its own.
        self.most_further_rows = fit.exact_rows
        if response.likelihood != "normal" and isinstance(fit, GPFit):
            self.most_further_rows = 768 // max(1, len(response.classes) - 1)
        sides = (np.flatnonzero(self.off == side) for side in np.unique(self.off))
        most = min(SAMPLED_TARGETS, self.most_further_rows)
        self.samples = [rng.permutation(members)[:most] for members in sides]

    @property
    def support(self) -> Support:
        """Of a Gaussian process. A head's rows are too few for their width to have one."""
        assert isinstance(self.fit, GPFit)
        return self.fit.support

    def _shift(self) -> Shift:
        none = np.zeros(len(self.targets), bool)
        if not isinstance(self.fit, HeadFit):
            numeric = self.encoding.numeric
            numbers = self.data.values[:, numeric], self.points.values[:, numeric]
            off = self.support.distance(self.targets) > 0
            return Shift(none, off | outside_ranges(*numbers, self.units))
        if self.own_rows:
            return Shift(none, none)
        usual, here = (a.loss(a.epistemic) for a in (self.validation.predictions, self.predictions))
        x, targets = self.fit.scaled(self.fit.x), self.fit.scaled(self.targets)
        return embedding_shift(x, targets, usual, here, bool(self.predictions.response.classes))

    def after_labels(
        self, x: np.ndarray, counts: np.ndarray
    ) -> Float[np.ndarray, "counts targets"]:
        """The expected epistemic term after labels at the first ``counts`` of ``x``.

        The planner says what share of each term they leave.
        """
        key, sizes = jax.random.key(self.rng.integers(2**32)), [0, *counts.tolist()]
        found = expected_epistemic(key, self.planner, x, self.targets, sizes)
        now, after = np.split(np.maximum(found, TINY), [1])
        if self.own_rows:
            return out_of_sample(self.predictions.epistemic, now, after)
        return self.predictions.epistemic * np.minimum(after / now, 1)


def out_of_sample(left_out: np.ndarray, now: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The term at a row that is left out, after the labels that take its own from now to after."""
    return term_of(precision_of(left_out) + np.maximum(precision_of(after) - precision_of(now), 0))


def precision_of(term: np.ndarray) -> np.ndarray:
    """The function's precision over the noise's, at an input with this epistemic term."""
    return 1 / np.expm1(2 * np.maximum(term, TINY))


def term_of(precision: np.ndarray) -> np.ndarray:
    return np.log1p(1 / precision) / 2
