"""One response's fitted model, at its targets: now, and after labels at any further inputs.

With no targets, each checked row stands for a further row like it, as the other rows predict it.
What new labels add to its precision is the same whether or not its own label is known, so the
model's ordinary futures serve for that too.
"""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool

from jaxeu.diagnosis.classified import Classified
from jaxeu.diagnosis.measured import Measured
from jaxeu.diagnosis.model import Model, Outlook
from jaxeu.diagnosis.problem import Problem
from jaxeu.fitting import gp
from jaxeu.fitting.support import Support

SAMPLED_TARGETS = 256  # of each side of the support, for the power law and the choice of runs


class Curve(NamedTuple):
    """What to expect after each count of new labels, starting from none."""

    counts: np.ndarray
    outlook: Outlook


class Fitted:
    off: Bool[np.ndarray, " targets"]  # the support

    def __init__(self, problem: Problem, seed: int) -> None:
        self.for_pool, for_fit, self.for_rows, self.for_targets, self.for_labels = gp.streams(seed)
        self.problem, data = problem, problem.places["data"]
        groups = data.x[:, -1] if problem.layout.grouped else None
        self.support = Support(for_fit, data.x[:, :-1], problem.layout.categorical, groups)
        self.model: Model = (
            Classified(for_fit, problem)
            if problem.response.classes
            else Measured(for_fit, problem, self.support)
        )
        self.check, checked = self.model.check(self.for_rows)
        self.own_rows = "targets" not in problem.places
        if self.own_rows:
            self.shown, self.x = data.shown.iloc[self.check.rows], data.x[self.check.rows]
            self.x[:, -1] = -problem.layout.grouped * (2**24 + np.arange(len(self.x)))
        else:
            self.shown, self.x = problem.places["targets"]
        self.excess = self.support.excess(self.x[:, :-1])
        self.off, self.targets = self.excess > 0, self.model.locate(self.x)
        self.in_sample = self.model.present(self.targets)
        self.present = checked if self.own_rows else self.in_sample

    def samples(self) -> list[np.ndarray]:
        """Of the targets on each side of the support that has any."""
        most = min(SAMPLED_TARGETS, self.model.shortlist)
        sides = (np.flatnonzero(self.off == side) for side in np.unique(self.off))
        return [self.for_targets.permutation(members)[:most] for members in sides]

    def curve(self, new: np.ndarray, counts: np.ndarray) -> Curve:
        key = jax.random.key(self.for_labels.integers(2**32))
        ahead = self.model.after_labels(key, new, self.targets, counts)
        if self.own_rows:
            parts = zip(self.present.outlook, self.in_sample.outlook, ahead, strict=True)
            ahead = Outlook(*(out_of_sample(*each) for each in parts))
        joined = (
            np.concatenate(pair, -2) for pair in zip(self.present.outlook, ahead, strict=True)
        )
        return Curve(np.r_[0, counts], Outlook(*joined))


def out_of_sample(left_out: np.ndarray, now: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The term at a row that is left out, after the labels that take its own from now to after."""
    left_out, now, after = (1 / np.expm1(2 * np.maximum(a, 1e-12)) for a in (left_out, now, after))
    return np.log1p(1 / (left_out + np.maximum(after - now, 0))) / 2
