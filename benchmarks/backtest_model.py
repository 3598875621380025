"""Checks diagnose(model=...) against real refits of a forest, boosted trees and ridge regression.

    python benchmarks/backtest_model.py FOLDER [SPLITS [settling | unseen | curves]]

For the same population, a table is diagnosed on 200 rows and refitted on 1,000, or on all but 200
if it is smaller. Beyond the data, it is cut as in ``shifts``, once. Each case also sets ten chosen
runs against the further rows, and against other ways to pick runs. The curves are invented,
so the right model for each is known.
"""

import sys
from itertools import product
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import shifts
import tables
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import LinearRegression, RidgeCV
from sklearn.model_selection import learning_curve
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    OneHotEncoder,
    PolynomialFeatures,
    SplineTransformer,
    StandardScaler,
)

import jaxeu as eu

ROWS, LATER, TARGETS, RUNS, BOOTSTRAPS = 200, 1000, 1000, 10, 10
CLEAR = 1.1  # the ratio of two real errors
MODELS = {
    "forest": RandomForestRegressor(30, random_state=0),
    "boosting": GradientBoostingRegressor(random_state=0),
    "ridge": RidgeCV(np.geomspace(1e-3, 1e3, 13)),
}


def pipeline(estimator):
    levels = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = make_column_transformer(
        (StandardScaler(), make_column_selector(dtype_include="number")), remainder=levels
    )
    return make_pipeline(columns, estimator)


def predictions(model, data, targets):
    return clone(model).fit(data.drop(columns="y"), data.y).predict(targets.drop(columns="y"))


def rmse(predicted, targets):
    return np.sqrt(np.mean((predicted - targets.y) ** 2))


def power_law(model, data, later):
    """Through scikit-learn's learning curve, with our folds and sizes."""
    options = {"train_sizes": [0.25, 0.5, 1], "cv": 10, "scoring": "neg_mean_squared_error"}
    sizes, _, scores = learning_curve(model, data.drop(columns="y"), data.y, **options)
    line = np.polyfit(np.log(sizes), np.log(-scores.mean(1)) / 2, 1)
    return np.exp(np.polyval(line, np.log(later)))


def disagreement(model, cut, rng):
    """Among bootstrap fits: at the candidates; and at the targets, over that at ordinary rows."""
    places = pd.concat([cut.candidates, cut.targets, cut.further])
    fits = [
        predictions(model, cut.data.sample(frac=1, replace=True, random_state=rng), places)
        for _ in range(BOOTSTRAPS)
    ]
    ends = np.cumsum([len(cut.candidates), len(cut.targets)])
    offered, asked, usual = np.split(np.var(fits, 0), ends)
    return offered, asked.mean() / usual.mean()


def one(model, cut, seed, shifted):
    rng, offered = np.random.default_rng(seed), cut.candidates.rename(columns={"y": "result"})
    options = {"candidates": offered, "repeats": False, "more": len(cut.further), "workers": 1}
    found = eu.diagnose(cut.data, "y", cut.targets, model=model, seed=seed, **options)

    def error(added):
        return rmse(predictions(model, pd.concat([cut.data, added]), cut.targets), cut.targets)

    now, by_rows = rmse(found.per_target.prediction, cut.targets), error(cut.further)
    by_runs = error(found.next.rename(columns={"result": "y"})[cut.data.columns])
    forecast, plan = found.forecast, found.plan
    spread, ratio = disagreement(model, cut, rng)
    result = {
        "real now": now,
        "the belief's real error": rmse(
            found.belief.predict(found.encode(cut.targets)).mean, cut.targets
        ),
        "said to be the limit": found.better_model.is_limit,
        "miss now": abs(np.log(forecast.now / now)),
        "miss now, cross-validation": abs(np.log(found.baselines["model"] / now)),
        "now in range": forecast.now_low <= now <= forecast.now_high,
        "miss after rows": abs(np.log(forecast.after / by_rows)),
        "rows in range": forecast.low <= by_rows <= forecast.high,
        "rows: high / low": forecast.high / forecast.low,
        "miss after runs": abs(np.log(plan.after / by_runs)),
        "runs in range": plan.low <= by_runs <= plan.high,
        "log(runs / rows)": np.log(by_runs / by_rows),
        "said runs": plan.after < forecast.after,
        "disagreement": ratio,
    }
    if not shifted:
        said = power_law(model, cut.data, len(cut.data) + len(cut.further))
        return result | {"miss after rows, power law": abs(np.log(said / by_rows))}
    random = [
        error(cut.candidates.sample(len(found.next), random_state=rng, replace=False))
        for _ in range(3)
    ]
    disputed = error(cut.candidates.iloc[np.argsort(-spread)[: len(found.next)]])
    return result | {
        "log(chosen / random runs)": np.log(by_runs / np.array(random)).mean(),
        "log(chosen / disputed runs)": np.log(by_runs / disputed),
    }


def cases(rows, splits):
    for seed in range(splits):
        order = rows.drop_duplicates().sample(frac=1, random_state=seed).reset_index(drop=True)
        later = min(LATER, len(order) - 200)
        further, targets = order[ROWS:later], order[later : later + TARGETS]
        yield (
            shifts.Cut(f"split {seed}", order[:ROWS], targets, further[:200], further),
            seed,
            False,
        )
    for cut in shifts.cuts(shifts.Table(rows), 0):
        yield cut, 0, True


def table(rows, splits):
    found = [
        one(pipeline(estimator), cut, seed, shifted) | {"case": cut.name, "shifted": shifted}
        for cut, seed, shifted in cases(rows, splits)
        for estimator in MODELS.values()
    ]
    jax.clear_caches()
    return pd.DataFrame(found)


def report(results):
    """``results`` is indexed by table."""
    numbers = results.drop(columns=["case", "real now", "the belief's real error"]).astype(float)
    for shifted, own in numbers.groupby("shifted"):
        print("\nBeyond the data" if shifted else "\nThe same population")
        print(own.dropna(axis=1, how="all").agg(["mean", "median", "sem", "count"]).T.round(3))

    clear = results[results["log(runs / rows)"].abs() > np.log(CLEAR)]
    runs_win = clear["log(runs / rows)"] < 0
    # The rival is given the threshold that suits these very cases best.
    rival = max(
        (clear.disagreement > t for t in clear.disagreement),
        key=lambda said: (said == runs_win).mean(),
    )
    right = pd.DataFrame(
        {"jaxeu": clear["said runs"] == runs_win, "disagreement": rival == runs_win}
    )
    print(
        "\nRuns or rows?\n",
        right.groupby([clear.shifted, runs_win.rename("runs win")]).agg(["mean", "count"]).round(2),
    )
    print(right.mean().round(2).to_dict())

    same = results[~results.shifted]
    best = same.groupby([same.index, "case"])["real now"].transform("min")
    behind = same["real now"] / np.minimum(best, same["the belief's real error"])
    for name, members in ("over 25% behind", behind > 1.25), ("within 5%", behind < 1.05):
        said = same["said to be the limit"][members]
        print(f"Models {name} of the best: {said.sum()} of {len(said)} are called the limit")


def curves(splits):
    """Whether the model is called the limit: a line on each curve, and a model that suits it."""
    suited = {
        "plane": (lambda a, b: 2 * a - b, StandardScaler()),
        "parabola": (lambda a, b: 4 * (a - 0.5) ** 2 + b, PolynomialFeatures()),
        "saddle": (lambda a, b: 4 * a * b, PolynomialFeatures()),
        "wave": (lambda a, b: np.sin(5 * a) + b, SplineTransformer(4)),
    }
    found = []
    for (name, (curve, features)), seed in product(suited.items(), range(2 * splits)):
        rng, noise = np.random.default_rng(seed), (0.1, 0.2)[seed % 2]
        x = rng.uniform(size=(100, 2))
        y = rng.normal(curve(*x.T), noise)
        models = {"suited": make_pipeline(features, LinearRegression())}
        for kind, model in (
            models | ({} if name == "plane" else {"line": LinearRegression()})
        ).items():
            limit = eu.diagnose(x[:60], y[:60], x[60:], model=model).better_model.is_limit
            found.append({"model": kind, "curve": name, "called the limit": limit})
    print(pd.DataFrame(found).groupby(["model", "curve"]).agg(["sum", "count"]))


def main(folder, splits=3, *parts):
    for part in parts or ("settling", "unseen", "curves"):
        if part == "curves":
            curves(int(splits))
        else:
            named = getattr(tables, part)(Path(folder))
            each = {name: table(rows, int(splits)) for name, rows in named.items()}
            report(pd.concat(each).droplevel(1))


if __name__ == "__main__":
    main(*sys.argv[1:])
