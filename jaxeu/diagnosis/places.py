"""Where predictions are needed and runs can be made, when no table says; and what a run costs.

``problem`` is the caller. A region supplies whichever of the targets and candidates are missing.
With no region, the targets are the data's own rows, which ``study`` then judges out of sample.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from scipy.special import ndtri

from jaxeu.diagnosis import constraints, ranges
from jaxeu.diagnosis.columns import Kind, name_key
from jaxeu.diagnosis.region import Region
from jaxeu.diagnosis.table import Table
from jaxeu.diagnosis.uses import Uses, positive
from jaxeu.fitting.layout import TIED

REGION_TARGETS, REGION_CANDIDATES = 512, 4096
SIMILAR, TRIES = 512, 8


class Costs(NamedTuple):
    name: str | None  # of the column, if it is one
    candidates: np.ndarray
    ordinary: float  # of a further row like the data's


def fill(
    tables: dict[str, Table], uses: Uses, kinds: dict[str, Kind], seed: int, notes: list[str]
) -> dict[str, Table]:
    """With the ``targets`` and ``candidates`` of any region; or with ``similar`` inputs, if there
    are no targets. Candidates that break a constraint are left out."""
    rng, tables = np.random.default_rng(seed), dict(tables)
    described = uses.ranges or uses.constraints or "targets" not in tables
    rows = tables["data"].complete(kinds, []).drop_duplicates() if described else pd.DataFrame()
    rows = rows.sort_values(list(rows), ignore_index=True)
    rules = constraints.parse(uses.constraints, [n for n, k in kinds.items() if k == "number"])
    stated = _stated(uses, kinds, rows)
    if "candidates" in tables:
        tables["candidates"] = _allowed(tables["candidates"], kinds, rules, notes)
    missing = [role for role in ("targets", "candidates") if role not in tables]
    if stated and not missing:
        raise ValueError("--range supplies the targets or the candidates, but both have a file")
    if missing and (stated or (rules and "candidates" in missing)):
        tied = {name for rule in rules for name in rule.weights}
        values = {
            name: stated[name]
            if name in stated
            else ranges.implied(name, kind, rows[name], name in tied)
            for name, kind in kinds.items()
        }
        recipes = Region(values, rules).recipes(rng, REGION_CANDIDATES + REGION_TARGETS)
        recipes = recipes.iloc[rng.permutation(len(recipes))].reset_index(drop=True)
        supplied = {"targets": recipes[:REGION_TARGETS], "candidates": recipes[-REGION_CANDIDATES:]}
        tables |= {role: _table(supplied[role], role) for role in missing}
        free = "; the other inputs keep the data's range" * (len(stated) < len(kinds))
        notes.append(f"The {' and the '.join(missing)} are spread evenly over your region{free}.")
    if "targets" not in tables:
        tables["similar"] = _table(_similar(rng, rows, kinds), "candidates")
        notes.append(
            "The targets are further rows like these: each row stands for one, and is predicted "
            "from the others. --targets or --range says where you need predictions."
        )
    if "candidates" not in tables:
        source = "the targets" if "targets" in tables else "new inputs like the data's"
        notes.append(
            f"Runs are chosen among {source}; --candidates or --range says what you can run."
        )
    return tables


def _table(rows: pd.DataFrame, role: str) -> Table:
    """Whole days are written as dates."""
    times = rows.select_dtypes("datetimetz")
    days = {
        name: each.astype(str).str.removesuffix(" 00:00:00+00:00") for name, each in times.items()
    }
    return Table(rows.assign(**days), role)


def _stated(uses: Uses, kinds: dict[str, Kind], rows: pd.DataFrame) -> dict[str, pd.Series]:
    stated, names = {}, {name_key(name): name for name in kinds}
    for given, values in ranges.by_name(uses.ranges):
        if (name := names.get(name_key(given))) is None:
            raise ValueError(
                f"the range of {given!r} is for no input; those are {', '.join(kinds)}"
            )
        if name in stated:
            raise ValueError(f"{name!r} has two ranges; give one")
        stated[name] = ranges.stated(name, kinds[name], values, rows[name])
    return stated


def _allowed(
    table: Table, kinds: dict[str, Kind], rules: Sequence[constraints.Constraint], notes: list[str]
) -> Table:
    kept = np.ones(len(table.frame), bool)
    for rule in rules:
        values = {name: table.values(name, kinds[name]).to_numpy(float) for name in rule.weights}
        if not (kept := kept & rule.holds(values)).any():
            raise ValueError(f"no candidate meets the constraint {rule.text!r:.200}; loosen it")
    if kept.all():
        return table
    notes.append(f"Left out {(~kept).sum():,} of {len(kept):,} candidates for a constraint.")
    return table.part(kept)


def _similar(rng: np.random.Generator, rows: pd.DataFrame, kinds: dict[str, Kind]) -> pd.DataFrame:
    """Inputs like the data's, from a Gaussian copula, and no farther from them than they are apart.

    Blends of particular rows would seem to tell too much about those rows, which are the targets.
    """
    ranks = rows.rank(method="average").to_numpy() / (len(rows) + 1)
    scores = ndtri(ranks) - ndtri(ranks).mean(0)
    root = np.linalg.qr(scores, "r")
    draws = rng.normal(size=(TRIES * SIMILAR, len(root))) @ root
    places = (draws.argsort(0).argsort(0) * len(rows)) // len(draws)
    similar = pd.DataFrame(
        {n: rows[n].sort_values().array[p] for n, p in zip(rows, places.T, strict=True)}
    )
    graded = [n for n, kind in kinds.items() if kind == "number" and rows[n].nunique() > 1]
    if graded:
        similar = _near(similar, rows[graded])
    new = ~pd.concat([rows, similar]).duplicated().to_numpy()[len(rows) :]
    return (similar[new] if new.any() else rows)[:SIMILAR].reset_index(drop=True)


def _near(similar: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    """Moved to keep any linear tie among the ``rows``; and then only those that are near them."""
    centre, scale = rows.mean(), rows.std()
    x, new = (((each[rows.columns] - centre) / scale).to_numpy(float) for each in (rows, similar))
    variances, axes = np.linalg.eigh(x.T @ x / len(x))
    if len(x) > 2 * len(axes) and (ties := axes[:, variances < TIED**2]).size:
        new = new - new @ ties @ ties.T
        for name, values in zip(rows, (new * scale.to_numpy() + centre.to_numpy()).T, strict=True):
            allowed = ranges.implied(name, "number", rows[name], True).to_numpy()
            similar[name] = allowed[np.searchsorted((allowed[1:] + allowed[:-1]) / 2, values)]
    tree = KDTree(np.unique(x, axis=0))
    radius = tree.query(x[:SIMILAR], [2])[0].max()
    inside = ((new > x.min(0) - 1e-9) & (new < x.max(0) + 1e-9)).all(1)
    return similar[inside & (tree.query(new, eps=0.1)[0] <= radius)]


def costs(
    cost: str | float | None, tables: dict[str, Table], role: str, positions: pd.Index
) -> Costs:
    """``role`` is the table that holds the candidates, which are at these ``positions``."""
    offered = tables[role]
    if not isinstance(cost, str) or not (offered.has(cost) or tables["data"].has(cost)):
        price = 1.0 if cost is None else float(pd.to_numeric(cost, errors="coerce"))
        if not positive(price):
            raise ValueError(f"cost is {cost!r}; name a column, or give one positive number")
        return Costs(None, np.full(len(positions), price), price)
    if not offered.has(cost):
        raise ValueError(f"the candidates have no cost; give --candidates with a column {cost!r}")
    prices = offered.values(cost, "number").to_numpy(float)[positions]
    if len(bad := positions[~(prices > 0)]):
        raise ValueError(
            f"every candidate needs a positive cost, but {cost!r} is missing, 0 or less in "
            f"{offered.lines(bad)} of the {offered.role}"
        )
    known = (
        tables[r].values(cost, "number").mean()
        for r in ("pool", "data")
        if r in tables and tables[r].has(cost)
    )
    return Costs(offered.find(cost), prices, float(next(filter(positive, known), prices.mean())))
