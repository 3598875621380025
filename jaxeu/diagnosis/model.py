"""What ``study`` asks of a fitted model, whatever the response.

``measured`` answers for amounts and counts, and ``classified`` for yes or no and for classes.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int, PRNGKeyArray

CHECKED_ROWS = 1024
PADDING = 64


class Outlook(NamedTuple):
    """What to expect at each target, at several amounts of data."""

    # The components' disagreement, plus each one's own doubt about the function.
    terms: Float[np.ndarray, "components sizes targets"]
    # The log of the band over the noise's, which for a normal law is the epistemic term.
    widths: Float[np.ndarray, "sizes targets"]

    @property
    def epistemic(self) -> Float[np.ndarray, "sizes targets"]:
        return self.terms.mean(0)


class Present(Protocol):
    """The predictions at the targets, and what they come to at any of an outlook's ``widths``."""

    @property
    def outlook(self) -> Outlook: ...

    @property
    def table(self) -> pd.DataFrame:
        """Each target's ``prediction``, ``low`` and ``high``."""

    @property
    def aleatoric(self) -> float: ...

    def band(self, widths: np.ndarray) -> np.ndarray:
        """The half-width of the 95% band, in the response's units."""

    def loss(self, widths: np.ndarray) -> np.ndarray:
        """The expected squared error, or log loss."""


class Check(NamedTuple):
    """Rows against their predictions from the other rows, or from the other groups."""

    rows: Int[np.ndarray, " n"]
    measured: Float[np.ndarray, " n"]
    predicted: Float[np.ndarray, " n"]
    held: Bool[np.ndarray, " n"]  # by the 95% band, or the likeliest classes that add up to 95%
    scores: Float[np.ndarray, " n"]  # residuals, in standard deviations
    loss: Float[np.ndarray, " n"]
    expected_loss: Float[np.ndarray, " n"]
    widths: Float[np.ndarray, " n"]  # as in an outlook


class Model(Protocol):
    planner: Any  # the belief with which to choose probes
    pool_rows: int  # the most further rows that it looks ahead to
    thinned_rows: int  # the most rows of a subsample
    shortlist: int  # the most candidates to choose among; the same for targets
    rows: np.ndarray  # the data, located
    outliers: np.ndarray
    noise_factors: np.ndarray  # each component's noise standard deviation, over the typical one
    notes: list[str]
    failures: list[str]  # of checks

    def locate(self, x: np.ndarray) -> np.ndarray:
        """From a problem's standardised inputs to those of the methods below, and the planner's."""

    def present(self, targets: np.ndarray) -> Present: ...

    def after_labels(
        self, key: PRNGKeyArray, x: np.ndarray, targets: np.ndarray, sizes: np.ndarray
    ) -> Outlook:
        """After labels at the first ``sizes`` of ``x``."""

    def terms_given(
        self, rows: np.ndarray, count: int, places: np.ndarray
    ) -> Float[np.ndarray, "components places"]:
        """The epistemic terms, had there been only the first ``count`` of these rows."""

    def check(self, rng: np.random.Generator) -> tuple[Check, Present]:
        """With the predictions themselves. The rows are in the table's order."""

    def means(self, x: np.ndarray) -> np.ndarray:
        """Quick predictions at a problem's standardised inputs."""

    def cautions(self, targets: np.ndarray) -> list[str]:
        """What an approximation may cost at these targets."""

    def belief(self) -> Any:
        """For the user, on the numbers of the problem's encoding."""


def padded(x: np.ndarray) -> np.ndarray:
    """With its last row repeated up to a round size, so that similar sizes compile once."""
    return x.take(range(len(x) + -len(x) % PADDING), 0, mode="clip")


def folds(rng: np.random.Generator, groups: np.ndarray, count: int) -> Iterator[np.ndarray]:
    """Masks that each leave out whole groups, until enough rows are checked.

    >>> groups = np.array([7, 7, 8, 9])
    >>> sorted(mask.tolist() for mask in folds(np.random.default_rng(0), groups, 10))
    [[False, False, False, True], [False, False, True, False], [True, True, False, False]]
    """
    labels, places = np.unique(groups, return_inverse=True)
    fold = (rng.permutation(len(labels)) % count)[places]
    for index in range(min(count, len(labels))):
        if (fold < index).sum() < CHECKED_ROWS:
            yield fold == index
