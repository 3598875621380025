"""The built-in estimators' settings, as ``benchmarks/tune_audit.py`` found them.

A change here changes stored numbers, so it raises the revision of ``PricedTrial``.
"""

from typing import Any

from jaxeu.learners.estimators import ESTIMATORS

ON_LABELS: dict[str, dict[str, Any]] = {
    "label_blind": {"lengthscale": 1.3, "signal_to_noise": 15.0, "class_share": 0.28},
    "constant": {"nats": 0.27},
    "fitted_gp": {"usual_noise": 0.5, "inflation": 1.1},
    "prior_fitted": {"rate": 0.0065},
    "deep_ensemble": {
        "activation": "cosine",
        "input_scale": 2.2,
        "output_scale": 3.4,
        "rate": 0.035,
        "init_scale": 0.5,
    },
    "anchored_ensemble": {
        "activation": "cosine",
        "input_scale": 0.8,
        "output_scale": 0.7,
        "rate": 0.015,
        "init_scale": 0.94,
    },
    "laplace": {
        "activation": "cosine",
        "input_scale": 5.0,
        "output_scale": 2.5,
        "rate": 0.028,
        "init_scale": 0.57,
    },
    "swag": {"activation": "cosine", "input_scale": 1.3, "output_scale": 4.0, "rate": 0.3},
    "mc_dropout": {
        "activation": "relu",
        "input_scale": 2.6,
        "output_scale": 1.1,
        "rate": 0.018,
        "strength": 4.1,
    },
    "evidential": {
        "activation": "cosine",
        "input_scale": 0.8,
        "output_scale": 0.7,
        "rate": 0.015,
        "strength": 0.77,
    },
    "linearised": {"activation": "cosine", "input_scale": 0.5, "output_scale": 0.7, "rate": 0.015},
}
# The basic suite's numbers are fixed, so those that it began with keep their defaults there.
ON_BASIC: dict[str, dict[str, Any]] = {name: {} for name in (*ESTIMATORS, "constant")} | {
    "label_blind": {"lengthscale": 1.6, "signal_to_noise": 38.0, "class_share": 0.12}
}


def tuned(estimator: str, suite: str) -> dict[str, Any]:
    return (ON_LABELS | ON_BASIC if suite == "basic" else ON_LABELS).get(estimator, {})
