"""Real tables, each cut along an input so that the targets lie beyond the data.

The inputs to cut along are the two that are most rank-correlated with the response. The data come
from under an input's 60th percentile and the targets from over its 70th; and then the reverse.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
import tables
from sklearn.datasets import load_breast_cancer

ROWS, TARGETS, CANDIDATES, FURTHER = 60, 100, 60, 240


class Table(NamedTuple):
    rows: pd.DataFrame
    likelihood: str | None = None  # None for a quantity
    group: str | None = None


class Cut(NamedTuple):
    """The four sets of rows are disjoint. With groups, the targets are in new ones."""

    name: str
    data: pd.DataFrame
    targets: pd.DataFrame
    candidates: pd.DataFrame
    further: pd.DataFrame  # rows like the data's


def settling(folder):
    """The half on which the method was settled."""
    quantities = tables.settling(folder) | {"yacht": tables.yacht(folder)}
    del quantities["arylation"]  # none of its numeric inputs has more than three levels
    visits = ["y", "chronic", "hospital", "age", "school", "income", "health", "insurance"]
    pima = [tables.from_r("MASS", name, "type") for name in ("Pima.tr", "Pima.te")]
    pigs = tables.from_r("geepack", "dietox", "Weight")[["y", "Start", "Time", "Pig"]]
    return {name: Table(rows) for name, rows in quantities.items()} | {
        "doctor visits": Table(tables.from_r("AER", "NMES1988", "visits")[visits], "count"),
        "articles": Table(tables.from_r("pscl", "bioChemists", "art"), "count"),
        "Pima": Table(pd.concat(pima, ignore_index=True), "binary"),
        "pigs": Table(pigs, group="Pig"),
        "sleep": Table(tables.from_r("lme4", "sleepstudy", "Reaction"), group="Subject"),
    }


def unseen(folder):
    quantities = tables.unseen(folder) | {"penguins": tables.penguins(folder)}
    cancer = load_breast_cancer(as_frame=True).frame.rename(columns={"target": "y"})
    return {name: Table(rows) for name, rows in quantities.items()} | {
        "boat trips": Table(tables.from_r("AER", "RecreationDemand", "trips"), "count"),
        "Medicaid": Table(tables.from_r("AER", "Medicaid1986", "visits"), "count"),
        "breast cancer": Table(cancer.filter(regex="^y$|^mean"), "binary"),
        "Swiss labour": Table(tables.from_r("AER", "SwissLabor", "participation"), "binary"),
        "chicks": Table(tables.from_r("datasets", "ChickWeight", "weight"), group="Chick"),
        "spruces": Table(tables.from_r("MASS", "Sitka", "size"), group="tree"),
    }


def cuts(table, seed):
    rows, rng = table.rows.drop_duplicates().reset_index(drop=True), np.random.default_rng(seed)
    rows = rows.iloc[rng.permutation(len(rows))]
    numbers = rows.drop(columns=["y", *filter(None, [table.group])]).select_dtypes("number")
    numbers = numbers.loc[:, numbers.nunique() >= 5]
    strength = numbers.rank().corrwith(rows.y.rank()).abs()
    known = fresh = np.ones(len(rows), bool)
    if table.group:  # the first groups to be drawn, whole
        order = pd.factorize(rows[table.group])[0]
        known = order < max(10, ROWS / (0.6 * len(rows)) * (order.max() + 1))
        fresh = ~known
    for name in strength.nlargest(2).index:
        for sign, direction in (1, "up"), (-1, "down"):
            values = sign * rows[name]
            near, far = values.quantile([0.6, 0.7])
            inner = rows[known & (values <= near)]
            data = inner[: None if table.group else ROWS]
            beyond = rows[fresh & (values >= far) & (values > near)]
            count = min(CANDIDATES, len(beyond) // 3)
            if len(beyond) >= 24 and data.y.nunique() > 1:
                targets = beyond[count : count + TARGETS]
                further = inner[len(data) :][:FURTHER]
                yield Cut(f"{name} {direction}", data, targets, beyond[:count], further)
