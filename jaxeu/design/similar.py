"""New inputs like a table's own, among which to choose runs when the user offers none."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from jaxeu.design import ranges
from jaxeu.design.levels import as_set, nearest_level
from jaxeu.tables.columns import Kind
from jaxeu.tables.ties import linear_ties

DRAWS = 4096


def similar_inputs(
    rng: np.random.Generator, rows: pd.DataFrame, kinds: dict[str, Kind]
) -> pd.DataFrame:
    """Draws from a Gaussian copula of the ``rows``, which keep any linear tie among them.

    Blends of particular rows would seem to tell too much about those rows, which are the targets.
    """
    rows = rows.assign(**{n: as_set(rows[n]) for n, kind in kinds.items() if kind == "number"})
    ranks = rows.rank(method="average").to_numpy() / (len(rows) + 1)
    scores = ndtri(ranks) - ndtri(ranks).mean(0)
    root = np.linalg.qr(scores, "r")
    draws = rng.normal(size=(DRAWS, len(root))) @ root
    places = (draws.argsort(0).argsort(0) * len(rows)) // len(draws)
    similar = pd.DataFrame(
        {n: rows[n].sort_values().array[p] for n, p in zip(rows, places.T, strict=True)}
    )
    graded = [n for n, kind in kinds.items() if kind == "number" and rows[n].nunique() > 1]
    if graded:
        similar = _keeping_ties(similar, rows[graded])
    new = ~pd.concat([rows, similar]).duplicated().to_numpy()[len(rows) :]
    return (similar[new] if new.any() else rows).reset_index(drop=True)


def _keeping_ties(similar: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    """Projected onto the ties, less those that this takes outside the rows' ranges."""
    centre, scale = rows.mean(), rows.std()
    ties = linear_ties(((rows - centre) / scale).to_numpy(float))
    if not ties.any():
        return similar
    standard = (similar[rows.columns].astype(float) - centre) / scale
    moved = (standard - standard.to_numpy() @ ties.T @ ties) * scale + centre
    for name, values in moved.items():
        allowed = ranges.implied(name, "number", rows[name], constrained=True).to_numpy()
        similar[name] = allowed[nearest_level(allowed, values)]
    return similar[(moved.ge(rows.min()) & moved.le(rows.max())).all(axis=1)]
