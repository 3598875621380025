"""Tunes the audit's built-in estimators by random search, each with the same budget.

It prints the entries of ``jaxeu/auditing/tuned.py``. Its seeds are past any that an audit can use,
and it leaves out the three largest problems, which are therefore a test of the settings.
"""

import argparse

import numpy as np

from jaxeu.auditing import suites
from jaxeu.auditing.audit import MAX_SEEDS, Design
from jaxeu.auditing.trial import PricedTrial
from jaxeu.driver.compute import job_for, outcomes

TRIES, SEEDS = 12, 4
# This share of the excess log loss is added to the error; the cap keeps one problem from deciding.
LOG_LOSS_SHARE, MOST_LOG_LOSS = 0.1, 5
NETWORK = {
    "activation": ["cosine", "cosine", "relu"],
    "input_scale": (0.8, 5),
    "output_scale": (0.7, 4),
    "rate": (0.008, 0.08),
}
# Each setting's choices, or its range on a log scale.
RANGES = {
    "deep_ensemble": NETWORK | {"init_scale": (0.5, 2)},
    "anchored_ensemble": NETWORK | {"init_scale": (0.5, 2)},
    "mc_dropout": NETWORK | {"strength": (0.5, 5)},
    "swag": NETWORK | {"rate": (0.02, 0.3)},
    "laplace": NETWORK | {"init_scale": (0.5, 2)},
    "evidential": NETWORK | {"strength": (0.1, 9)},
    "linearised": NETWORK | {"input_scale": (0.5, 3)},
    "label_blind": {
        "lengthscale": (0.3, 3),
        "signal_to_noise": (3, 100),
        "class_share": (0.1, 0.5),
    },
    "fitted_gp": {"usual_noise": (0.01, 0.5), "inflation": (0.6, 1.6)},
    "prior_fitted": {"rate": (0.003, 0.05)},
    "constant": {"nats": (0.1, 1.5)},
}


def tries(ranges):
    """A Latin hypercube, so that each setting is tried across its whole range."""
    rng = np.random.default_rng(0)

    def values(span):
        if isinstance(span, list):
            return np.resize(span, TRIES)
        return [float(f"{value:.2g}") for value in np.geomspace(*span, TRIES)]

    columns = [rng.permutation(values(span)).tolist() for span in ranges.values()]
    return [dict(zip(ranges, row, strict=True)) for row in zip(*columns, strict=True)]


def costs(estimator, problem, candidates):
    design = Design.of(estimator, SEEDS, [problem], {}, {})
    for settings in candidates:
        trial = PricedTrial(estimator=estimator, problem=problem, settings=settings, change={})
        job = job_for(trial, range(MAX_SEEDS, MAX_SEEDS + SEEDS))
        ((_, rows),) = outcomes([job], (), "float64", lambda _: None)
        if isinstance(rows, Exception):
            print(f"# {estimator} failed on {problem} with {settings}: {rows}")
            yield np.inf
            continue
        found = design.scored([((0, 0), 0, rows)], {})
        yield found.error + LOG_LOSS_SHARE * min(found.excess_log_loss or 0, MOST_LOG_LOSS)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("estimators", nargs="*", default=RANGES)
    parser.add_argument("--suite", default="labels")
    options = parser.parse_args()
    problems = [each.name for each in suites.SUITES[options.suite] if each.sizes[-1] < 500]
    for estimator in options.estimators:
        candidates = tries(RANGES[estimator])
        found = np.mean([[*costs(estimator, problem, candidates)] for problem in problems], 0)
        spread = f"{found.min():.3f}; median {np.median(found):.3f}"
        print(f'"{estimator}": {candidates[found.argmin()]},  # {spread}', flush=True)


if __name__ == "__main__":
    main()
