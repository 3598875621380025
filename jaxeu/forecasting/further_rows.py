"""The inputs of further rows like the data's, where they can be known.

They are known if the user has a pool. In a replicated design they are the same inputs again, and
with groups they are more rows of each group, or more groups.
"""

from typing import Literal

import numpy as np

from jaxeu.fitting.support import Support
from jaxeu.forecasting.current_fit import CurrentFit
from jaxeu.tables.encoding import Encoding, Points

# "subsamples" stands for rows whose inputs are unknown.
Source = Literal["pool", "replicates", "same_groups", "new_groups", "subsamples"]

REPLICATED = 0.1  # a design is, if a further row has a new input with less than this probability


def novelty(inputs: np.ndarray) -> float:
    """The probability that a further row's input is new: the share that occur once (Good, 1953).

    >>> novelty(np.array([[1], [1], [2], [3]]))
    0.5
    """
    return float((np.unique(inputs, axis=0, return_counts=True)[1] == 1).sum() / len(inputs))


def is_replicated(inputs: np.ndarray) -> bool:
    return novelty(inputs) < REPLICATED


def known_inputs(current: CurrentFit, pool: Points | None, wanted: int) -> dict[Source, Points]:
    rng, data, most = current.rng, current.data, current.most_further_rows
    found: dict[Source, Points] = {}
    if pool is not None:
        found["pool"] = pool.take(rng.permutation(len(pool.values))[: min(wanted, most)])
    count = min(max(wanted, 3 * current.rows), most)  # enough to show where the curve is heading
    if current.grouped:
        given = rng, current.encoding, current.support, data, count
        found["same_groups"] = in_groups(*given, new=False)
        found["new_groups"] = in_groups(*given, new=True)
    if not found and is_replicated(data.values):
        found["replicates"] = data.take(np.resize(rng.permutation(current.rows), count))
    return found


def in_groups(
    rng: np.random.Generator,
    encoding: Encoding,
    support: Support,
    data: Points,
    count: int,
    new: bool,
) -> Points:
    """Rows like the data's, in the same groups or in ``new`` ones of the same sizes.

    Where the data's inputs seldom recur, a row moves part of the way to another. In the same
    groups, a column that is constant within each stays so.
    """
    x, numeric = data.values, encoding.numeric
    _, first, groups = np.unique(data.groups, return_index=True, return_inverse=True)
    fixed = (x == x[first[groups]]).all(0)
    by_group = np.lexsort([rng.random(len(x)), rng.permutation(len(first))[groups]])
    rows = np.resize(by_group if new else rng.permutation(len(x)), count)
    values, labels = data.take(rows)
    if not is_replicated(x[:, ~fixed]):
        towards = x[support.nearest(encoding.array(data.take(rows)), different=True).row]
        values = values + rng.random((count, 1)) * (towards - values) * (numeric & ~fixed)
    if not new:
        return Points(values, labels)
    passes = np.arange(count) // len(x)  # each pass through the data makes its own groups
    own = np.unique(groups[rows] + passes * len(first), return_inverse=True)[1]
    if not is_replicated(x[first][:, fixed]):
        towards, step = x[rng.choice(first, count)[own]], rng.random((count, 1))[own] / 2
        values = values + step * (towards - values) * (numeric & fixed)
    return Points(values, encoding.new_groups(own.max() + 1)[own])
