"""Checks jaxeu diagnose where the targets lie beyond the data, against what really happens.

    python benchmarks/backtest_shift.py FOLDER [SPLITS [settling | unseen]]

Each cut of ``shifts`` is diagnosed, and scored on its real targets. Then the ten chosen runs are
made, and the model is fitted again. Beside it stands one plain Matérn 5/2 + linear Gaussian
process, from scikit-learn.
"""

import sys
import warnings
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import shifts
import tables
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor
from sklearn.gaussian_process.kernels import DotProduct, Matern, WhiteKernel
from sklearn.preprocessing import StandardScaler

import jaxeu as eu


def error(predicted, y, binary):
    if binary:
        return -np.log(np.where(y, predicted, 1 - predicted).clip(1e-12)).mean()
    return np.sqrt(np.mean((predicted - y) ** 2))


def plain_gp(cut, table):
    """Its hyperparameters maximise the evidence. It keeps to the response's range, as ours does."""
    inputs = pd.concat([cut.data, cut.targets]).drop(columns=["y", *filter(None, [table.group])])
    x, rows = pd.get_dummies(inputs, drop_first=True).to_numpy(float), len(cut.data)
    x = StandardScaler().fit(x[:rows]).transform(x)
    width = x.shape[1]
    kernel = 1.0 * Matern(np.full(width, width**0.5), (1e-2, 1e3), nu=2.5) + 0.1 * DotProduct()
    if table.likelihood == "binary":
        model = GaussianProcessClassifier(kernel).fit(x[:rows], cut.data.y)
        return model.predict_proba(x[rows:])[:, 1]
    model = GaussianProcessRegressor(kernel + WhiteKernel(0.1), normalize_y=True)
    predicted = model.fit(x[:rows], cut.data.y).predict(x[rows:])
    return predicted.clip(0) if cut.data.y.min() >= 0 else predicted


def one(table, cut, seed):
    binary = table.likelihood == "binary"
    if binary:
        yes = table.rows.y.max()
        cut = shifts.Cut(cut.name, *(rows.assign(y=1 * (rows.y == yes)) for rows in cut[1:]))
    offered = cut.candidates.rename(columns={"y": "result"})
    options = {"likelihood": table.likelihood, "group": table.group, "seed": seed}
    found = eu.diagnose(cut.data, "y", cut.targets, candidates=offered, repeats=False, **options)
    made = pd.concat([cut.data, found.next.rename(columns={"result": "y"})[cut.data.columns]])
    each, y = found.per_target, cut.targets.y.to_numpy()
    now = error(each.prediction.to_numpy(), y, binary)
    after = error(tables.refitted(found, made, cut.targets, seed), y, binary)
    forecast, plan = found.forecast, found.plan
    return {
        "real": now,
        "log(said / real)": np.log(forecast.now / now),
        "|log(said / real)|": abs(np.log(forecast.now / now)),
        "log(real / the plain GP's)": np.log(now / error(plain_gp(cut, table), y, binary)),
        "coverage": np.nan if binary else cut.targets.y.between(each.low, each.high).mean(),
        "in range": forecast.now_low <= now <= forecast.now_high,
        "high / low": forecast.now_high / forecast.now_low,
        "plan: real": after,
        "plan: log(said / real)": np.log(plan.after / after),
        "plan: |log(said / real)|": abs(np.log(plan.after / after)),
        "plan: in range": plan.low <= after <= plan.high,
        "plan: high / low": plan.high / plan.low,
        "different or mixed": found.verdict in ("different_data", "mixed"),
    }


def half(named, splits):
    each = {}
    for name, table in named.items():
        cuts = [(cut, seed) for seed in range(splits) for cut in shifts.cuts(table, seed)]
        each[name] = pd.DataFrame([one(table, cut, seed) for cut, seed in cuts]).astype(float)
        print(name, each[name].mean().round(2).to_dict(), flush=True)
        jax.clear_caches()
    results = pd.concat(each).drop(columns=["real", "plan: real"])
    print(results.agg(["mean", "median", "count"]).T.round(3))


def main(folder, splits=3, *halves):
    warnings.filterwarnings("ignore", category=ConvergenceWarning)
    for name in halves or ("settling", "unseen"):
        half(getattr(shifts, name)(Path(folder)), int(splits))


if __name__ == "__main__":
    main(*sys.argv[1:])
