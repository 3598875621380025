"""Linear relations that a table's rows all keep, such as shares that sum to 1."""

import numpy as np

TIED = 0.05  # the standard deviation along a tie; rounded shares vary by less


def linear_ties(standard: np.ndarray) -> np.ndarray:
    """The principal axes along which standardised columns hardly vary, each as a row; the other
    rows are zero. Under two rows a column have such axes by chance, so are given none.

    >>> x = np.linspace(-1, 1, 9)
    >>> abs(linear_ties(np.c_[x, -x])).round(2).tolist()
    [[0.71, 0.71], [0.0, 0.0]]
    """
    centred = standard - standard.mean(0)
    variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
    return axes.T * ((variances < TIED**2) & (len(centred) > 2 * len(axes)))[:, None]
