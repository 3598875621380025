"""Plain rivals to the fitted model, cross-validated on the same rows."""

from typing import Any

import numpy as np
from scipy.stats import ttest_rel
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from jaxeu.forecasting.current_fit import CurrentFit

TREES, TREE_ROWS = 50, 4096  # enough to show whether a forest would do better, in a few seconds


def baseline_losses(current: CurrentFit) -> dict[str, np.ndarray]:
    """Each cross-validated row's loss under the fitted ``"model"``, the ``"mean"``, a ``"linear"``
    model and a random ``"forest"``."""
    response, y, x = current.predictions.response, current.fit.y, _features(current)
    found: dict[str, list[np.ndarray]] = {"mean": [], "linear": [], "forest": []}
    for training, scored in current.validation.folds:
        rivals = _rivals(bool(response.classes), int(training.sum()))
        for name, rival in rivals.items():
            if len(np.unique(y[training])) == 1:
                rival = rivals["mean"]
            rival.fit(x[training], y[training])
            if response.classes:
                hits = (rival.predict_proba(x[scored]) * (rival.classes_ == y[scored, None])).sum(1)
                # Laplace's rule of succession, since a forest can give a probability of 0.
                loss = -np.log(
                    (hits * training.sum() + 1) / (training.sum() + len(response.classes))
                )
            else:
                predicted = np.clip(rival.predict(x[scored]), *response.bounds)
                pair = np.array([y[scored], predicted])
                loss = np.subtract(*(np.exp(pair) if response.log else pair)) ** 2
            found[name].append(loss)
    rivals = {name: np.concatenate(losses) for name, losses in found.items()}
    return {"model": current.validation.outcomes.loss} | rivals


def clear_winner(current: CurrentFit, losses: dict[str, np.ndarray]) -> str | None:
    """The best rival, if a paired t test at 5% says that it beats the model. With groups, the
    test counts groups and not rows."""
    best = min(losses, key=lambda name: losses[name].mean())
    if best == "model":
        return None
    rows = current.validation.rows
    units = np.unique(current.data.groups[rows] if current.grouped else rows, return_inverse=True)[
        1
    ]
    theirs, ours = (np.bincount(units, losses[name]) for name in (best, "model"))
    return best if ttest_rel(theirs, ours, alternative="less").pvalue < 0.05 else None


def _features(current: CurrentFit) -> np.ndarray:
    values, categorical = current.data.values, current.encoding.categorical
    if not categorical:
        return values
    levels = OneHotEncoder(max_categories=32, sparse_output=False)
    return np.c_[np.delete(values, categorical, 1), levels.fit_transform(values[:, categorical])]


def _rivals(classified: bool, rows: int) -> dict[str, Any]:
    forest = {"n_estimators": TREES, "max_samples": min(rows, TREE_ROWS), "random_state": 0}
    if classified:
        return {
            "mean": DummyClassifier(),
            "linear": make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
            "forest": RandomForestClassifier(**forest),
        }
    return {
        "mean": DummyRegressor(),
        "linear": make_pipeline(StandardScaler(), RidgeCV(np.geomspace(1e-3, 1e3, 13))),
        "forest": RandomForestRegressor(**forest),
    }
