"""Checks jaxeu diagnose against what really happens when the rows come.

    python benchmarks/backtest.py FOLDER [SPLITS [settling | unseen | shifted]]

Each table is diagnosed on 60 rows, refitted on 480, and scored on up to 300 others.
"""

import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import tables

import jaxeu as eu

ROWS, LATER, TARGETS = 60, 480, 300
CLEAR = 0.1, 0.2  # a real fall under the first is noise, and one over the second is more_data


def rmse(found, targets):
    return np.sqrt(np.mean((found.per_target.prediction - targets.y) ** 2))


def coverage(found, targets):
    return targets.y.between(found.per_target.low, found.per_target.high).mean()


def log_loss(found, targets):
    law = found.belief.predict(found.encode(targets))
    return -law.log_prob(targets.y.to_numpy()).mean()


def ordinary(table, seed):
    rows = table.sample(frac=1, random_state=seed)
    targets = rows[LATER : LATER + TARGETS]
    found = eu.diagnose(rows[:ROWS], "y", targets, more=LATER - ROWS)
    later = eu.diagnose(rows[:LATER], "y", targets, more=1, probes=1)
    forecast, now, after = found.forecast, rmse(found, targets), rmse(later, targets)
    fall, (least, most) = 1 - after / now, found.on_support.noise_range
    right = found.verdict == ("more_data" if fall > CLEAR[1] else "noise")
    return {
        "real fall": fall,
        "forecast fall": 1 - forecast.after / forecast.now,
        "different or mixed": found.verdict in ("different_data", "mixed"),
        "right if clear": np.nan if CLEAR[0] <= fall <= CLEAR[1] else right,
        "|log ratio|": abs(np.log(forecast.after / after)),
        "|log ratio| now": abs(np.log(forecast.now / now)),
        "in range": forecast.low <= after <= forecast.high,
        "high/low": forecast.high / forecast.low,
        "later noise in range": least <= later.on_support.band.noise <= most,
        "under the noise range": 1.96 * after < least,
        "coverage": coverage(found, targets),
        "failed a check": bool(found.failed_checks),
    }


def half(named, splits):
    each = {}
    for name, table in named.items():
        each[name] = pd.DataFrame([ordinary(table, seed) for seed in range(splits)]).astype(float)
        print(name, each[name].mean().round(2).to_dict(), flush=True)
        jax.clear_caches()
    print(pd.concat(each).agg(["mean", "median", "count"]).T.round(3))


def shifted(table, beyond, seed):
    """A tenth of the rows, from the near side, asked about up to 100 from beyond."""
    data = table[~beyond].sample(max(50, len(table) // 10), random_state=seed)
    targets = table[beyond].sample(min(100, beyond.sum()), random_state=seed)
    found = eu.diagnose(data, "y", targets)
    return {
        "different_data": found.verdict == "different_data",
        "coverage": coverage(found, targets),
        "log loss": log_loss(found, targets),
    }


def shifts(folder, splits):
    concrete, yacht, penguins = (
        tables.concrete(folder),
        tables.yacht(folder),
        tables.penguins(folder),
    )
    age = concrete.filter(like="Age").iloc[:, 0]
    concrete, age = concrete[(age <= 28) | (age >= 90)], age[(age <= 28) | (age >= 90)]
    slow = yacht[(yacht.froude_number <= 0.3) | (yacht.froude_number >= 0.4)]
    show("concrete: up to 28 days, asked about 90 and more", splits, shifted, concrete, age >= 90)
    fast = slow.froude_number >= 0.4
    show("yachts: Froude 0.3 and less, asked about 0.4 and more", splits, shifted, slow, fast)
    show("penguins: asked about Gentoo", splits, shifted, penguins, penguins.species == "Gentoo")


def show(name, splits, one, *arguments):
    results = pd.DataFrame([one(*arguments, seed) for seed in range(splits)]).astype(float)
    print(f"\n{name}\n{results.agg(['mean', 'sem']).T.round(3)}", flush=True)
    jax.clear_caches()


def main(folder, splits=5, *parts):
    folder, splits = Path(folder), int(splits)
    for part in parts or ("settling", "unseen", "shifted"):
        if part == "shifted":
            shifts(folder, splits)
        else:
            half(getattr(tables, part)(folder), splits)


if __name__ == "__main__":
    main(*sys.argv[1:])
