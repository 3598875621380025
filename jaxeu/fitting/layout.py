"""The shape of a table's kernel. It imports no JAX, so a table is checked before that loads."""

from typing import NamedTuple

import numpy as np

GROUP_SHARE = 0.1  # what each group variance is expected to be, before the data
TIED = 0.05  # standardised inputs that vary less along some direction keep a linear tie


class Layout(NamedTuple):
    """Which of a table's inputs are categories, and whether its rows come in groups.

    A kernel's *settings* are the logs of its lengthscales, any group variances, and its variance.
    """

    categorical: tuple[bool, ...]
    grouped: bool = False

    def settings(self, length: float, variance: float) -> np.ndarray:
        """Distances grow as the root of the width, so the lengthscales do too."""
        width = len(self.categorical)
        groups = [GROUP_SHARE] * 2 * self.grouped
        return np.log([length * width**0.5] * width + groups + [variance])
