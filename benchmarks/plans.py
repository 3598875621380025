"""The real error after a plan, beside other designs of the same cost.

    python benchmarks/plans.py FOLDER [SPLITS]

It needs the ``backtest`` and ``peers`` extras. Every design knows the costs and may not repeat, and
those that can use the targets are given them. Each is scored by a refit of both models.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import tables
import torch
from botorch.acquisition.active_learning import qNegIntegratedPosteriorVariance
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from gpytorch.mlls import ExactMarginalLogLikelihood
from scipy.spatial.distance import cdist

import jaxeu as eu

ROWS, TARGETS, CANDIDATES = 40, 200, 500


def greedy(scores, costs, budget):
    """By score for cost. ``scores`` is given the picks so far."""
    picks = []
    while True:
        free = costs <= budget - costs[picks].sum()
        free[picks] = False
        if not free.any():
            return picks
        picks.append(int(np.where(free, scores(picks) / costs, -np.inf).argmax()))


def botorch_model(x, y):
    model = SingleTaskGP(torch.tensor(x), torch.tensor(y)[:, None])
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    return model


def variance_removed(model, candidates, targets):
    @torch.no_grad()
    def scores(picks):
        given = model
        if picks:  # a GP's variance does not depend on the labels
            x = candidates[picks]
            given = model.condition_on_observations(x, model.posterior(x).mean)
        after = qNegIntegratedPosteriorVariance(given, targets)(candidates[:, None])
        return (given.posterior(targets).variance.mean() + after).numpy()

    return scores


def one(table, cost, budget, seed):
    rows = table.drop_duplicates().sample(frac=1, random_state=seed).reset_index(drop=True)
    parts = np.split(np.arange(ROWS + TARGETS + CANDIDATES), [ROWS, ROWS + TARGETS])
    data, targets, offer = (rows.iloc[part] for part in parts)
    numbers = pd.get_dummies(rows.drop(columns="y")).to_numpy(float)
    x = (numbers - numbers.min(0)) / np.ptp(numbers, axis=0)
    seen, asked, offered = (x[part] for part in parts)
    costs = offer[cost].to_numpy(float) if cost else np.ones(len(offer))

    candidates = offer.drop(columns="y").assign(position=range(len(offer)))
    options = {"cost": cost, "budget": budget, "repeats": False}
    found = eu.diagnose(data, "y", targets, candidates=candidates, **options)
    luck = np.random.default_rng(seed).exponential(size=len(offer))
    model = botorch_model(seen, data.y.to_numpy())
    rivals = {
        "qNIPV": variance_removed(model, torch.tensor(offered), torch.tensor(asked)),
        "space-filling": lambda picks: cdist(offered, np.r_[seen, offered[picks]]).min(1) ** 2,
        "random": lambda picks: luck * costs,
        "random, cheap likelier": lambda picks: 1 / luck,
    }
    designs = {"jaxeu": found.next.position.tolist()}
    designs |= {name: greedy(scores, costs, budget) for name, scores in rivals.items()}
    errors = {("before", "jaxeu"): found.per_target.prediction}
    for name, picks in designs.items():
        later = pd.concat([data, offer.iloc[picks]])
        errors[name, "jaxeu"] = tables.refitted(found, later, targets, 0)
        theirs = botorch_model(np.r_[seen, offered[picks]], later.y.to_numpy())
        errors[name, "BoTorch"] = theirs.posterior(torch.tensor(asked)).mean.detach().numpy()[:, 0]
    real = {key: np.sqrt(np.mean((each - targets.y) ** 2)) for key, each in errors.items()}
    return real | {("forecast", "jaxeu"): found.plan.after}


def main(folder, splits=10):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    named = tables.settling(Path(folder))
    age = named["concrete"].filter(like="Age").columns[0]
    for name, cost, budget in ("arylation", None, 30), ("concrete", age, 300):
        found = pd.DataFrame([one(named[name], cost, budget, seed) for seed in range(int(splits))])
        found.columns = pd.MultiIndex.from_tuples(found.columns)
        behind = found.sub(found["jaxeu"], level=1)
        table = {"error": found.mean(), "less jaxeu's": behind.mean(), "±": behind.sem()}
        print(
            f"\n{name}: design, and the model refitted\n{pd.DataFrame(table).round(2)}", flush=True
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
