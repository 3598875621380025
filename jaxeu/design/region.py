"""Recipes spread evenly over a region: allowed values for each input, and linear constraints.

A small region is listed whole. Otherwise an integer program finds one recipe, or shows that there
is none, and many Metropolis chains walk from it. A mixture is too thin for rejection sampling.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from jaxeu.design.constraints import Constraint
from jaxeu.design.levels import nearest_level

LISTED = 200_000  # recipes before the constraints
SWEEPS = 150  # steps of each chain, for each constrained input
SECONDS = 20  # for an integer program
INFEASIBLE = 2  # SciPy's status


class Region(NamedTuple):
    values: dict[str, pd.Series]  # that each input may take, in rising order
    constraints: Sequence[Constraint]

    def recipes(self, rng: np.random.Generator, count: int) -> pd.DataFrame:
        """Up to ``count`` different ones."""
        tied = [name for name in self.values if any(name in c.weights for c in self.constraints)]
        sizes = {name: len(each) for name, each in self.values.items()}
        if math.prod(sizes.values()) <= LISTED:
            listed = np.indices([*sizes.values()]).reshape(len(sizes), -1)
            rows = self._rows(dict(zip(sizes, listed, strict=True)))
            for index, constraint in enumerate(self.constraints):
                if (rows := rows[constraint.holds(rows)]).empty:
                    raise self._empty(index)
            kept = np.sort(rng.permutation(len(rows))[:count])
            return rows.iloc[kept].reset_index(drop=True)
        places = {name: rng.integers(size, size=count) for name, size in sizes.items()}
        if tied:
            places |= self._walk(rng, tied, count)
        return self._rows(places).drop_duplicates(ignore_index=True)

    def _rows(self, places: dict[str, np.ndarray]) -> pd.DataFrame:
        return pd.DataFrame({n: each.array[places[n]] for n, each in self.values.items()})

    def _empty(self, index: int) -> ValueError:
        constraint = self.constraints[index]
        spans = ", ".join(
            f"{name} {self.values[name].iloc[0]:g} to {self.values[name].iloc[-1]:g}"
            for name in constraint.weights
        )
        others = {c.text for c in self.constraints[:index]} - {constraint.text}
        return ValueError(
            f"no recipe meets the constraint {constraint.text!r:.200}"
            f"{' and those before it' * bool(others)}, at the steps of {spans}; "
            "loosen it, or give wider or finer --range"
        )

    def _start(self, names: list[str], used: int) -> np.ndarray | None:
        """The places of a recipe that meets the first so many constraints, if there is one.

        An input of even steps is one whole number. Any other has a 0 or 1 for each level.
        """
        levels = [self.values[name].to_numpy(float) for name in names]
        even = [len(v) < 3 or np.allclose(np.diff(v), v[1] - v[0], 1e-9, 0) for v in levels]
        rises = [
            v[-1:] * 0 + np.diff(v[:2]).sum() if e else v - v[0]
            for v, e in zip(levels, even, strict=True)
        ]
        most = [[len(v) - 1] if e else [1] * len(v) for v, e in zip(levels, even, strict=True)]
        rules = []
        if not all(even):
            one_each = sparse.block_diag([np.ones((1, len(rise))) for rise in rises]).tocsr()
            rules.append(LinearConstraint(one_each[~np.array(even)], 1, 1))
        for constraint in self.constraints[:used]:
            weights = [constraint.weights.get(name, 0) for name in names]
            row = np.concatenate([w * rise for w, rise in zip(weights, rises, strict=True)])
            limit = -constraint.offset - np.dot(weights, [v[0] for v in levels])
            unit = abs(row[row != 0]).min(initial=np.inf) if row.any() else 1
            limit = limit / unit - 1e-4 * (constraint.comparison == "<")
            least = limit if constraint.comparison == "=" else -np.inf
            rules.append(LinearConstraint(row / unit, least, limit))
        upper = np.concatenate(most)
        found = milp(
            0 * upper,
            integrality=1,
            bounds=Bounds(0, upper),
            constraints=rules,
            options={"time_limit": SECONDS},
        )
        if found.status == INFEASIBLE:
            return None
        if found.x is None:
            raise ValueError("no recipe was found that meets the constraints; give --candidates")
        parts = np.split(found.x.round(), np.cumsum([*map(len, most)])[:-1])
        return np.array([p[0] if e else p.argmax() for p, e in zip(parts, even, strict=True)], int)

    def _walk(
        self, rng: np.random.Generator, names: list[str], count: int
    ) -> dict[str, np.ndarray]:
        """Each step moves one or two inputs at random, and solves the equalities with others."""
        if (start := self._start(names, len(self.constraints))) is None:
            each = range(len(self.constraints))
            raise self._empty(next(i for i in each if self._start(names, i + 1) is None))
        levels = [self.values[name].to_numpy(float) for name in names]
        places = np.tile(start[:, None], count)
        equalities = [c for c in self.constraints if c.comparison == "="]
        weights = np.array([[c.weights.get(n, 0.0) for n in names] for c in equalities])
        weights = weights.reshape(-1, len(names))
        for _ in range(SWEEPS * len(names)):
            order, trial = rng.permutation(len(names)), places.copy()
            solved = _independent(weights, order)
            for column in [each for each in order if each not in solved][: rng.integers(1, 3)]:
                reach = np.exp(rng.uniform(0, np.log(len(levels[column]) + 1), count)).astype(int)
                trial[column] += rng.integers(-reach, reach + 1)
            allowed = ((trial >= 0) & (trial < np.array([[len(v)] for v in levels]))).all(0)
            values = np.array([v.take(p, mode="clip") for v, p in zip(levels, trial, strict=True)])
            if solved:
                gaps = weights @ values + np.array([[c.offset] for c in equalities])
                wanted = values[solved] - np.linalg.pinv(weights[:, solved]) @ gaps
                for column, own in zip(solved, wanted, strict=True):
                    trial[column] = nearest_level(levels[column], own)
                    values[column] = levels[column][trial[column]]
            for constraint in self.constraints:
                allowed &= constraint.holds(dict(zip(names, values, strict=True)))
            places = np.where(allowed, trial, places)
        return dict(zip(names, places, strict=True))


def _independent(weights: np.ndarray, order: np.ndarray) -> list[int]:
    """The first columns, in this order, with which the equalities can be solved."""
    found: list[int] = []
    for column in order if len(weights) else ():
        if np.linalg.matrix_rank(weights[:, [*found, column]]) > len(found):
            found.append(int(column))
    return found
