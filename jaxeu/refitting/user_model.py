"""A user's estimator or function, fitted to some rows and asked about others. It needs no JAX."""

import copy
import inspect
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import sklearn
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.pipeline import Pipeline

from jaxeu.experiments.registry import imported

Inputs: TypeAlias = pd.DataFrame | np.ndarray
FORMS = "a scikit-learn estimator, or a function fit(x, y, seed) that returns a function predict(x)"


class UserModel(NamedTuple):
    given: Any
    name: str
    source: str | None  # as ``module:name``, if it was given so
    settings: dict[str, Any]  # scikit-learn's global ones, for other processes

    @classmethod
    def of(cls, model: Any) -> "UserModel":
        source = model if isinstance(model, str) else None
        if source is not None:
            if ":" not in source:
                raise ValueError(f"the model is {source!r}; name it as MODULE:NAME, or pass it")
            model = imported(source)
        if isinstance(model, type):
            model = _with_defaults(model)
        if not hasattr(model, "fit"):
            _check_function(model)
        inner = model[-1] if isinstance(model, Pipeline) else getattr(model, "func", model)
        name = getattr(inner, "__name__", type(inner).__name__)
        return cls(model, source or name, source, sklearn.get_config())

    @property
    def classifies(self) -> bool | None:
        """None if it does not say."""
        if not hasattr(self.given, "get_params"):
            return None
        try:
            return is_classifier(self.given) or (False if is_regressor(self.given) else None)
        except AttributeError:  # it has no tags
            return None

    @property
    def needs_calibration(self) -> bool:
        return bool(self.classifies) and not hasattr(self.given, "predict_proba")

    def predict(
        self, x: Inputs, y: Any, at: Inputs, seed: int, classes: np.ndarray | None
    ) -> np.ndarray:
        """``[n, 1]``; or with ``classes``, which holds their labels, a probability for each."""
        with sklearn.config_context(**self.settings):
            fitted = self._fitted(x, y, seed)
            probable = classes is not None and hasattr(fitted, "predict_proba")
            predict = fitted.predict_proba if probable else getattr(fitted, "predict", fitted)
            if not callable(predict):
                raise TypeError(f"fit returned {fitted!r:.40}; return a function predict(x)")
            predicted = _numbers(predict(at), len(at))
        if classes is None:
            if predicted.shape[1] != 1:
                raise TypeError(
                    f"it predicted shape {predicted.shape}; return one number for each row, or "
                    "give --likelihood classes if those are probabilities"
                )
            return predicted
        seen = getattr(fitted, "classes_", None) if probable else None
        return _probabilities(predicted, np.unique(y) if seen is None else seen, classes)

    def accepts(self, x: Inputs, y: Any) -> bool:
        """Whether it can be fitted to these rows, and gives a prediction for each."""
        try:
            with sklearn.config_context(**self.settings):
                fitted = self._fitted(x, y, 0)
                return not pd.isna(np.asarray(getattr(fitted, "predict", fitted)(x))).any()
        except Exception:
            return False

    def _fitted(self, x: Inputs, y: Any, seed: int) -> Any:
        if not hasattr(self.given, "fit"):
            return self.given(x, y, seed)
        if not hasattr(self.given, "get_params"):
            estimator = copy.deepcopy(self.given)
        else:
            estimator = clone(self.given)
            unseeded = [
                name
                for name, value in estimator.get_params().items()
                if name.rpartition("__")[2] == "random_state" and value is None
            ]
            if unseeded:
                estimator.set_params(**dict.fromkeys(unseeded, seed))
        if self.needs_calibration:
            estimator = CalibratedClassifierCV(estimator, cv=2, ensemble=False)
        estimator.fit(x, y)
        return estimator


def _with_defaults(kind: type) -> Any:
    try:
        return kind()
    except TypeError:
        raise ValueError(f"{kind.__name__} needs arguments; give an instance of it") from None


def _check_function(model: Any) -> None:
    try:
        inspect.signature(model).bind(None, None, 0)
    except (TypeError, ValueError):
        raise ValueError(f"the model is {model!r:.60}; give {FORMS}") from None


def _numbers(predicted: Any, count: int) -> np.ndarray:
    try:
        values = np.asarray(predicted, float)
    except (TypeError, ValueError):
        raise TypeError(
            "its predictions are not numbers; for classes, give probabilities"
        ) from None
    if values.ndim not in (1, 2) or len(values) != count:
        raise TypeError(f"it predicted shape {values.shape} for {count} rows; return one for each")
    if bad := (~np.isfinite(values)).sum():
        raise FloatingPointError(f"{bad} of its predictions are NaN or infinite; make them finite")
    return values.reshape(count, -1)


def _probabilities(predicted: np.ndarray, seen: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Their columns are for the labels that the model has ``seen``, or else for all of them."""
    if predicted.shape[1] == 1 and len(classes) == 2 and len(seen) == 2:
        predicted = np.c_[1 - predicted, predicted]
    if predicted.shape[1] != len(seen):
        seen = np.unique(classes)
    fits = predicted.shape[1] == len(seen) and predicted.min() >= -1e-6
    if not fits or abs(predicted.sum(1) - 1).max() > 1e-3:
        raise TypeError(
            f"its predictions, of shape {predicted.shape}, are not probabilities; return a column "
            f"for each of the {len(classes)} classes in sorted order, with rows that sum to 1"
        )
    found = np.zeros((len(predicted), len(classes)))
    found[:, pd.Index(classes).get_indexer(seen)] = predicted.clip(0, 1)
    return found
