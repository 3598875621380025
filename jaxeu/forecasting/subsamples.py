"""Which rows a model is refitted to, in order to measure its learning curve.

Each fold of a cross-validation holds out some rows. The model is fitted to a quarter, a half and
all of the others, and each fit is scored on every validated row that it did not see.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

FRACTIONS = 0.25, 0.5, 1.0
EXAMPLES = 3  # of each class, which a model's own cross-validation may need


class Subsample(NamedTuple):
    folds: int
    shuffle: int  # which pass through the rows
    fold: int
    fraction: float


def subsamples(folds: int, shuffles: int, fraction: float) -> list[Subsample]:
    return [Subsample(folds, s, fold, fraction) for s in range(shuffles) for fold in range(folds)]


class Subsampler(NamedTuple):
    seed: int
    groups: Int[np.ndarray, " rows"]  # numbered from 0; without groups, each row has its own
    scored: Int[np.ndarray, " n"]
    classes: Int[np.ndarray, " rows"] | None
    categories: Int[np.ndarray, "rows columns"]

    def training(self, subsample: Subsample) -> Int[np.ndarray, " training"]:
        """Whole groups. A fold's smaller subsamples lie within its larger ones."""
        shuffled = np.random.default_rng([self.seed, subsample.shuffle]).permutation(
            np.unique(self.groups[self.scored])
        )
        held_out = np.isin(self.groups, shuffled[subsample.fold :: subsample.folds])
        rng = np.random.default_rng([self.seed, subsample.shuffle, subsample.fold, 1])
        rows = rng.permutation(np.flatnonzero(~held_out))
        turns = rng.random(self.groups.max() + 1)
        if self.classes is not None and len(turns) == len(self.groups):
            turns[self.groups[rows]] = _stratified(self.classes[rows], rng)
        turns[self.groups[rows[self._needed(rows)]]] -= 1
        own = turns[self.groups[rows]]
        return np.sort(rows[own <= np.quantile(own, subsample.fraction, method="higher")])

    def unseen(self, training: np.ndarray) -> Bool[np.ndarray, " n"]:
        return ~np.isin(self.groups[self.scored], self.groups[training])

    def _needed(self, rows: np.ndarray) -> Bool[np.ndarray, " rows"]:
        """Many models refuse a class or a category that they have not seen, so examples of each
        come first, unless there are so many that they would fill a subsample."""
        needed = np.zeros(len(rows), bool)
        if self.classes is not None:
            needed |= _earlier(self.classes[rows]) < EXAMPLES
        for column in self.categories[rows].T:
            first = _earlier(column) == 0
            needed |= first & (first.mean() < FRACTIONS[0])
        return needed


def _earlier(labels: np.ndarray) -> np.ndarray:
    """How many times each has come before.

    >>> _earlier(np.array([5, 3, 5, 5])).tolist()
    [0, 0, 1, 2]
    """
    order = labels.argsort(kind="stable")
    return (np.arange(len(labels)) - np.searchsorted(labels[order], labels[order]))[order.argsort()]


def _stratified(classes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Turns from 0 to 1, over which each class is spread evenly."""
    return (_earlier(classes) + rng.random(len(classes))) / np.bincount(classes)[classes]
