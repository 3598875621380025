"""Checks jaxeu diagnose against what really happens when the rows come.

    python benchmarks/backtest.py FOLDER [SPLITS [settling | unseen]]

Each table is diagnosed on 60 rows, refitted on 480, and scored on up to 300 others. It is also
refitted after 30 runs, which are chosen among those further rows.
"""

import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import tables

import jaxeu as eu

ROWS, LATER, TARGETS, RUNS = 60, 480, 300, 30
CLEAR = 0.1, 0.2  # a real fall under the first is noise, and one over the second is more_data


def rmse(predicted, targets):
    return np.sqrt(np.mean((predicted - targets.y) ** 2))


def ordinary(table, seed):
    rows = table.sample(frac=1, random_state=seed)
    targets = rows[LATER : LATER + TARGETS]
    offered = rows[ROWS:LATER].rename(columns={"y": "result"})
    plan = {"candidates": offered, "probes": RUNS, "repeats": False}
    found = eu.diagnose(rows[:ROWS], "y", targets, more=LATER - ROWS, **plan)
    made = pd.concat([rows[:ROWS], found.next.rename(columns={"result": "y"})[rows.columns]])
    after_plan = rmse(tables.refitted(found, made, targets, seed), targets)
    later = tables.refitted(found, rows[:LATER], targets, seed)
    forecast, now = found.forecast, rmse(found.per_target.prediction, targets)
    after = rmse(later, targets)
    fall = 1 - after / now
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
        "now in range": forecast.now_low <= now <= forecast.now_high,
        "plan: log ratio": np.log(found.plan.after / after_plan),
        "plan: |log ratio|": abs(np.log(found.plan.after / after_plan)),
        "plan: in range": found.plan.low <= after_plan <= found.plan.high,
        "under the noise range": 1.96 * after < found.on_support.noise_range[0],
        "coverage": targets.y.between(found.per_target.low, found.per_target.high).mean(),
        "failed a check": bool(found.failed_checks),
    }


def half(named, splits):
    each = {}
    for name, table in named.items():
        each[name] = pd.DataFrame([ordinary(table, seed) for seed in range(splits)]).astype(float)
        print(name, each[name].mean().round(2).to_dict(), flush=True)
        jax.clear_caches()
    print(pd.concat(each).agg(["mean", "median", "count"]).T.round(3))


def main(folder, splits=5, *halves):
    for name in halves or ("settling", "unseen"):
        half(getattr(tables, name)(Path(folder)), int(splits))


if __name__ == "__main__":
    main(*sys.argv[1:])
