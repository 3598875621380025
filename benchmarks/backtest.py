"""Checks jaxeu diagnose against rows that it was not shown.

    python benchmarks/backtest.py FOLDER [SPLITS]

FOLDER holds the four public tables that docs/diagnose-method.md names.
"""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy.special import logsumexp
from scipy.stats import norm

import jaxeu as eu
from jaxeu.diagnosis.problem import pose
from jaxeu.diagnosis.result import details
from jaxeu.diagnosis.table import Table
from jaxeu.fitting import gp
from jaxeu.fitting.hyperparameters import Posterior

PROBES = 10


def tables(folder):
    """Each with its response called y."""
    files = {
        "concrete": pd.read_csv(folder / "Concrete_Data.csv"),
        "airfoil": pd.read_csv(folder / "airfoil_self_noise.dat", sep="\t"),
        "yacht": pd.read_csv(folder / "yacht_hydrodynamics.data", sep=r"\s+", comment="#"),
    }
    named = {name: each.rename(columns={each.columns[-1]: "y"}) for name, each in files.items()}
    penguins = pd.read_csv(folder / "penguins.csv").rename(columns={"body_mass_g": "y"})
    return named, penguins.dropna()


def generated():
    """Tables that had no part in the design: Friedman's first function, and a peaked surface."""
    rng = np.random.default_rng(0)
    x, z = rng.uniform(size=(1000, 7)), rng.normal(size=(1000, 3))
    friedman = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2
    friedman += 10 * x[:, 3] + 5 * x[:, 4] + rng.normal(size=1000)
    peak = np.exp(-np.linalg.norm(z[:, :2], axis=1)) * (2 + np.tanh(z[:, 2]))
    peak += 0.05 * rng.normal(size=1000)
    pairs = {"friedman": (x, friedman), "peak": (z, peak)}
    return {name: pd.DataFrame(x).add_prefix("x").assign(y=y) for name, (x, y) in pairs.items()}


def scores(law, data, targets):
    """Log loss and 95% coverage, of equally likely normals in the data's standard units."""
    mean, variance = law
    each = norm(data.y.mean() + data.y.std(ddof=0) * mean, data.y.std(ddof=0) * np.sqrt(variance))
    y = targets.y.to_numpy()
    loss = np.log(len(mean)) - logsumexp(each.logpdf(y), 0)
    return loss.mean(), np.mean(abs(each.cdf(y).mean(0) - 0.5) < 0.475)


def loss(data, targets):
    return scores(details(eu.diagnose(data, "y", targets))["law"], data, targets)[0]


def single_gp(data, targets):
    """The law under one Matérn 5/2 GP, at the peak of the same posterior."""
    posed = pose(
        {"data": Table(data, "data"), "targets": Table(targets, "targets")}, "y", None, (), ()
    )
    x, categorical = posed.places["data"].x, tuple(k == "category" for k in posed.kinds.values())
    family, prior = gp.families(categorical)[0], gp.hyperprior(len(categorical))
    with jax.enable_x64(True):
        peak = Posterior(family, prior, jnp.asarray(x), jnp.asarray(posed.y)).find_mode(prior.mean)
        kernel, noise = family(peak.settings)
        belief = eu.GPMixture([kernel], noise, latent="function").condition(x, posed.y)
        law = belief.predict(posed.places["targets"].x).components
        return np.asarray(law.mean), np.asarray(law.std) ** 2


def ordinary(table, seed):
    """A tenth of the rows are the data, and up to 100 are the targets."""
    rows, given = table.sample(frac=1, random_state=seed), max(50, len(table) // 10)
    held = given + min(100, given)
    data, targets, rest = rows[:given], rows[given:held], rows[held:]
    forecast = eu.diagnose(data, "y", targets, more=len(rest))
    real = eu.diagnose(data, "y", targets, more=len(rest), pool=rest)
    share, real_share = (each.sample_reducible / each.epistemic for each in (forecast, real))
    low, high = forecast.on_support.share_range
    before = scores(details(forecast)["law"], data, targets)

    # A candidate has one label, so a repeated pick gives way to the next.
    picks = eu.diagnose(data, "y", targets, candidates=rest, probes=3 * PROBES).next
    inputs = forecast.inputs
    probed = picks[inputs].merge(rest).drop_duplicates(inputs)[:PROBES][list(data)]
    drawn = rest.sample(PROBES, random_state=seed)
    falls = {
        f"fall: {name}": before[0] - loss(pd.concat([data, more]), targets)
        for name, more in {"rest": rest, "probes": probed, "random": drawn}.items()
    }
    return {
        "forecast share": share,
        "real share": real_share,
        "absolute error": abs(share - real_share),
        "range holds it": low <= real.on_support.share <= high,
        "more_data": eu.diagnose(data, "y", targets).verdict == "more_data",
        "coverage": before[1],
        "fall: forecast": forecast.sample_reducible,
        **falls,
        "probes less random": falls["fall: probes"] - falls["fall: random"],
    }


def shifted(table, beyond, seed):
    """A tenth of the rows, from the near side, asked about up to 100 from beyond."""
    data = table[~beyond].sample(max(50, len(table) // 10), random_state=seed)
    targets = table[beyond].sample(min(100, beyond.sum()), random_state=seed)
    found = eu.diagnose(data, "y", targets)
    ours = scores(details(found)["law"], data, targets)
    single = scores(single_gp(data, targets), data, targets)
    return {
        "different_data": found.verdict == "different_data",
        "off the support": 1 - found.per_target.on_support.mean(),
        "forecast share": found.sample_reducible / found.epistemic,
        "coverage": ours[1],
        "coverage, one GP": single[1],
        "log loss": ours[0],
        "log loss, one GP": single[0],
    }


def line(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, 450)
    rows = pd.DataFrame({"x": x, "y": 2 * x + rng.normal(size=450)})
    return {"noise": eu.diagnose(rows[:400], "y", rows[400:]).verdict == "noise"}


def show(name, splits, one, *arguments):
    results = pd.DataFrame([one(*arguments, seed) for seed in range(splits)]).astype(float)
    print(f"\n{name}\n{results.agg(['mean', 'sem']).T.round(3)}", flush=True)
    jax.clear_caches()


def main(folder, splits=10):
    named, penguins = tables(Path(folder))
    concrete, yacht, splits = named["concrete"], named["yacht"], int(splits)
    age = concrete.filter(like="Age").iloc[:, 0]
    concrete, age = concrete[(age <= 28) | (age >= 90)], age[(age <= 28) | (age >= 90)]
    show("concrete: up to 28 days, asked about 90 and more", splits, shifted, concrete, age >= 90)
    slow = yacht[(yacht.froude_number <= 0.3) | (yacht.froude_number >= 0.4)]
    show("yachts: Froude 0.3 and less, asked about 0.4 and more", splits, shifted, slow,
         slow.froude_number >= 0.4)  # fmt: skip
    show("penguins: asked about Gentoo", splits, shifted, penguins, penguins.species == "Gentoo")
    show("400 rows of a noisy line", splits, line)
    for name, table in (named | generated()).items():
        show(name, splits, ordinary, table)


if __name__ == "__main__":
    main(*sys.argv[1:])
