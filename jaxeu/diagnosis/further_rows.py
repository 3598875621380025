"""What further rows like the data's would be, and which targets they can reach.

Their inputs are unknown in general, and ``forecast`` does without. In a replicated design, though,
they are the same inputs again; and with groups they are more of each group, or more groups.
"""

import numpy as np
from jaxtyping import Bool, Float
from scipy.stats import betabinom

from jaxeu.fitting.layout import Layout
from jaxeu.fitting.support import Support

CLOSED = 0.1  # the chance that a further row has a new input, under which a design is replicated
STRAYS = 4  # over the rows, about the share of their own population that is off their support
FAR = 1.0  # standard deviations off the support; more rows seldom widen it by as much
CHANCE = 0.01


def novelty(inputs: np.ndarray) -> float:
    """The chance that a further row's input is new: the share that occur once (Good and Turing).

    >>> novelty(np.array([[1], [1], [2], [3]]))
    0.5
    """
    return float((np.unique(inputs, axis=0, return_counts=True)[1] == 1).sum() / len(inputs))


def replicates(rng: np.random.Generator, x: np.ndarray, count: int) -> np.ndarray:
    """The rows again, in turn."""
    return x[np.resize(rng.permutation(len(x)), count)]


def in_groups(
    rng: np.random.Generator, x: np.ndarray, support: Support, count: int, new: bool
) -> np.ndarray:
    """Rows like these, in the same groups or in ``new`` ones of the same sizes.

    Where the data's inputs seldom recur, a row moves part of the way to another. In the same
    groups, a column that is constant within each stays so.
    """
    groups, numeric = x[:, -1].astype(int), ~np.array(support.categorical)
    order = np.lexsort([rng.random(len(x)), rng.permutation(groups.max() + 1)[groups]])
    rows = np.resize(order if new else rng.permutation(len(x)), count)
    labels = groups[rows] + new * (1 + np.arange(count) // len(x)) * (groups.max() + 1)
    first = np.unique(groups, return_index=True)[1]
    fixed = (x[:, :-1] == x[first[groups], :-1]).all(0)
    found = x[rows, :-1]
    if novelty(x[:, :-1][:, ~fixed]) > CLOSED:
        towards = x[support.nearest(found, apart=True)[1], :-1]
        found = found + rng.random((count, 1)) * (towards - found) * (numeric & ~fixed)
    if new and novelty(x[first, :-1][:, fixed]) > CLOSED:
        own = np.unique(labels, return_inverse=True)[1]
        towards, step = x[rng.choice(first, count)[own], :-1], rng.random((count, 1))[own] / 2
        found = found + step * (towards - found) * (numeric & fixed)
    # Past the numbers of any groups that the other tables name.
    return np.c_[found, labels + new * 2**20]


def out_of_reach(excess: Float[np.ndarray, " targets"], rows: int) -> Bool[np.ndarray, " targets"]:
    """Some of any population lies just off a sample's support, and more rows do reach those.

    >>> few, many = np.r_[0.3, 2, np.zeros(98)], np.r_[np.full(40, 0.3), np.zeros(60)]
    >>> int(out_of_reach(few, 60).sum()), int(out_of_reach(many, 60).sum())
    (1, 40)
    """
    off = excess > 0
    shifted = betabinom.sf(off.sum() - 1, len(off), STRAYS, rows) < CHANCE
    return off if shifted else excess >= FAR


def between_levels(x: np.ndarray, targets: np.ndarray, layout: Layout) -> np.ndarray:
    """Which lie between the only two values of a column, where no replicate can show curvature."""
    low, high = x.min(0), x.max(0)
    two = ((x == low) | (x == high)).all(0) & ~np.array(layout.categorical)
    margin = 0.1 * (high - low)
    return (two & (targets > low + margin) & (targets < high - margin)).any(1)
