"""Rows that were pasted twice. They would pass for replicates that agree, and so hide the noise."""

import numpy as np


def copies(inputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The rows that repeat an earlier one whole, unless they may be replicates that agree.

    They may be if inputs often recur, and the labels are so coarse that they often agree by chance.

    >>> copies(np.arange(21.0)[:, None] % 20, np.arange(21) % 2).nonzero()[0].tolist()
    [20]
    >>> bool(copies(np.arange(21.0)[:, None] % 4, np.arange(21) % 2).any())
    False
    """
    first = np.unique(np.c_[inputs, labels], axis=0, return_index=True)[1]
    repeated = ~np.isin(np.arange(len(labels)), first)
    differing = len(first) - len(np.unique(inputs, axis=0))  # replicates with another label
    shares = np.unique(labels[first], return_counts=True)[1] / len(first)
    fine_labels = shares @ shares < 0.1 and repeated.sum() > differing
    fine_inputs = differing < 0.1 * len(first) and repeated.sum() < 1.1 * len(first)
    return repeated & (fine_labels or fine_inputs)
