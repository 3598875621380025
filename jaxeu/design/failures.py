"""Where runs fail: a classifier of the runs that gave no result, and those places in words.

The classifier is a forest of extremely randomised trees (Geurts, Ernst and Wehenkel, 2006). Failure
often sets in sharply, and between the last success and the first failure such a forest falls in a
straight line, as the posterior for an unknown threshold does.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from jaxeu.tables.columns import Kind
from jaxeu.tables.wording import cell

TREES, MOST_ROWS, MOST_LABELS = 200, 2048, 32
SIGNIFICANCE = 0.01
VOTE_SCALE = 10  # weakens the penalty, whose own option has other names in other scikit-learns
# A run is not worth planning if its chance of a result is under this share of the best one's.
HOPELESS = 0.3


class Feature(NamedTuple):
    name: str
    label: str | None  # of a category, whose feature is 1 in the rows that have it
    log: bool


class Success:
    """The probability that a run gives a result, as a function of its inputs."""

    def __init__(
        self, runs: pd.DataFrame, failed: np.ndarray, kinds: dict[str, Kind], logged: set[str]
    ) -> None:
        """The first of the ``runs`` gave a result."""
        self._usual, self._features = runs.iloc[0], list[Feature]()
        for name in sorted(kinds, key=str.casefold):
            labels = [None]
            if kinds[name] == "category":
                labels = runs[name].value_counts().sort_index().nlargest(MOST_LABELS).index.tolist()
            self._features += [Feature(name, label, name in logged) for label in labels]
        rows = np.random.default_rng(0).permutation(len(runs))[:MOST_ROWS]
        rows = np.union1d(rows, [0, failed.argmax()])
        x, failed = self._matrix(runs.iloc[rows]), failed[rows]
        self._forest = ExtraTreesClassifier(
            TREES,
            min_samples_leaf=int(np.clip(failed.sum() // 12, 1, 10)),
            max_features=None,
            bootstrap=True,
            oob_score=True,
            random_state=0,
        ).fit(x, ~failed)
        votes = self._forest.oob_decision_function_[:, 1:]
        self._calibration = LogisticRegression().fit(VOTE_SCALE * votes, ~failed)
        self._pvalue = mannwhitneyu(votes[failed, 0], votes[~failed, 0], alternative="less").pvalue

    def matters(self, runs: pd.DataFrame) -> bool:
        """Whether the inputs foretell failure, by a rank test of the out-of-bag predictions, and
        most runs fail at some of these."""
        return bool(self._pvalue < SIGNIFICANCE and self.chance(runs).min() < 0.5)

    def _matrix(self, rows: pd.DataFrame) -> np.ndarray:
        """Rows may lack a column that no successful run varies."""

        def column(feature: Feature) -> Any:
            if feature.name not in rows:
                values = pd.Series([self._usual[feature.name]] * len(rows))
            else:
                values = rows[feature.name]
            if feature.label is not None:
                return values == feature.label
            if isinstance(origin := self._usual[feature.name], pd.Timestamp):
                return (values - origin) / pd.Timedelta(days=1)
            return np.log(values.astype(float).clip(1e-300)) if feature.log else values - origin

        return np.array([*map(column, self._features)], float).T.clip(-1e37, 1e37)

    def chance(self, rows: pd.DataFrame) -> np.ndarray:
        votes = self._forest.predict_proba(self._matrix(rows))[:, 1:]
        return self._calibration.predict_proba(VOTE_SCALE * votes)[:, 1]

    def places(self, runs: pd.DataFrame, failed: np.ndarray) -> dict[str, np.ndarray]:
        """The leaves of a small tree in which most runs fail: each in words, with its rows."""
        x = self._matrix(runs)
        tree = DecisionTreeClassifier(
            max_depth=3, min_samples_leaf=2, ccp_alpha=0.2 * failed.var(), random_state=0
        )
        nodes = tree.fit(x, failed).tree_

        def condition(feature: Feature, above: bool, members: np.ndarray) -> str:
            """By the leaf's own runs, since nothing is known between them and the next."""
            if feature.label is not None:
                return f"{feature.name} {'' if above else 'other than '}{feature.label}"
            values = runs[feature.name][members]
            edge = f"least {cell(values.min())}" if above else f"most {cell(values.max())}"
            return f"{feature.name} at {edge}"

        def leaves(node: int, members: np.ndarray, path: list[tuple]) -> Iterator[tuple[str, Any]]:
            if nodes.children_left[node] < 0 or failed[members].mean() > 0.85:
                if path and failed[members].mean() > 0.5:
                    said = [condition(feature, above, members) for feature, above in path]
                    yield " and ".join(dict.fromkeys(said)), members
                return
            feature = self._features[nodes.feature[node]]
            left = x[:, nodes.feature[node]].astype(np.float32) <= nodes.threshold[node]
            yield from leaves(nodes.children_left[node], members & left, [*path, (feature, False)])
            yield from leaves(nodes.children_right[node], members & ~left, [*path, (feature, True)])

        return dict(leaves(0, np.ones(len(runs), bool), []))


def hopeful(chances: np.ndarray) -> np.ndarray:
    """Which runs are worth planning. The likeliest always are."""
    return chances >= HOPELESS * chances.max()
