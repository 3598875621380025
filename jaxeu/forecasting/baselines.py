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
from jaxeu.forecasting.scoring import real_losses

# Enough to show whether a forest would do better, in a few seconds.
TREES, TREE_ROWS, TREE_FEATURES = 50, 4096, 50


def baseline_losses(current: CurrentFit) -> dict[str, np.ndarray]:
    """Each cross-validated row's loss under the ``"mean"``, a ``"linear"`` model and a random
    ``"forest"``."""
    response, y, x = current.predictions.response, current.fit.y, _features(current)
    found: dict[str, list[np.ndarray]] = {"mean": [], "linear": [], "forest": []}
    for training, scored in current.validation.folds:
        rivals = _rivals(bool(response.classes), int(training.sum()), x.shape[1])
        for name, rival in rivals.items():
            if len(np.unique(y[training])) == 1:
                rival = rivals["mean"]
            rival.fit(x[training], y[training])
            if response.classes:
                predicted = np.zeros((len(scored), len(response.classes)))
                predicted[:, rival.classes_.astype(int)] = rival.predict_proba(x[scored])
            else:
                predicted = np.clip(rival.predict(x[scored]), *response.bounds)[:, None]
                predicted = np.exp(predicted) if response.log else predicted
            found[name].append(real_losses(response, y[scored], predicted, current.rows))
    return {name: np.concatenate(losses) for name, losses in found.items()}


def clearly_lower(current: CurrentFit, losses: np.ndarray, others: np.ndarray) -> bool:
    """Whether a paired t test at 5% says that these cross-validated losses are under the others.
    With groups, the test counts groups and not rows."""
    rows = current.validation.rows
    labels = current.data.groups[rows] if current.grouped else rows
    units = np.unique(labels, return_inverse=True)[1]
    if losses.mean() >= others.mean():
        return False
    sums = np.bincount(units, losses), np.bincount(units, others)
    return bool(ttest_rel(*sums, alternative="less").pvalue < 0.05)


def _features(current: CurrentFit) -> np.ndarray:
    """In the order of their names, so that the order of a table's columns changes no tree."""
    inputs = current.encoding.inputs
    order = sorted(range(len(inputs)), key=lambda place: inputs[place].name.casefold())
    values = current.data.values[:, order]
    categorical = [new for new, old in enumerate(order) if inputs[old].kind == "category"]
    if not categorical:
        return values
    levels = OneHotEncoder(max_categories=32, sparse_output=False)
    return np.c_[np.delete(values, categorical, 1), levels.fit_transform(values[:, categorical])]


def _rivals(classified: bool, rows: int, width: int) -> dict[str, Any]:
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
        "forest": RandomForestRegressor(**forest, max_features=min(width, TREE_FEATURES)),
    }
