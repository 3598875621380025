"""Where the data are thin, and which inputs matter, in the user's own terms."""

import numpy as np
import pandas as pd

from jaxeu.core.base.buckets import in_blocks
from jaxeu.fitting.head import HeadFit
from jaxeu.forecasting.current_fit import CurrentFit
from jaxeu.tables.wording import amount, cell, listed, rounded, some

SHOWN = 4
LEAST_SHARE = 0.1  # of the targets, on each side of a split
WIDER = 1.3  # times the other targets' median error
SHUFFLED_ROWS = 256


def gaps(
    current: CurrentFit,
    data: pd.DataFrame,
    targets: pd.DataFrame,
    different: np.ndarray,
    errors: np.ndarray,
) -> list[str]:
    """First what lies beyond the data, and then where the ``errors`` are larger within them."""
    if isinstance(current.fit, HeadFit):
        unlike = f"Unlike any row, as a new class would be: {some(different.sum(), 'target')}."
        return [unlike] if different.any() else []
    beyond, explained = [], np.zeros(len(targets), bool)
    kinds = current.encoding.kinds
    for name, kind in kinds.items():
        for where, members in _outside(data[name], targets[name], kind).items():
            if (members & current.off).any():
                count = members.sum()
                beyond.append((count, f"{name} {where}: {some(count, 'target')}."))
                explained |= members
    found = [text for _, text in sorted(beyond, key=lambda each: -each[0])[:SHOWN]]
    if count := (different & ~explained).sum():
        found.append(f"Combinations unlike any in the data: {some(count, 'target')}.")
    within = ~current.off
    splits = (_widest(targets[name][within], kind, errors[within]) for name, kind in kinds.items())
    return found + [text for ratio, text in sorted(splits, reverse=True)[:2] if ratio > WIDER]


def _outside(seen: pd.Series, asked: pd.Series, kind: str) -> dict[str, np.ndarray]:
    if kind == "category":
        new = asked[~asked.isin(seen)].unique()
        return {f"{listed(new, 3)}, which the data lack": asked.isin(new).to_numpy()}
    if kind == "time":
        seen, asked = (pd.to_datetime(each, format="mixed", utc=True) for each in (seen, asked))
    above, below = ("after", "before") if kind == "time" else ("over", "under")
    return {
        f"{above} {cell(seen.max())}, where the data end": (asked > seen.max()).to_numpy(),
        f"{below} {cell(seen.min())}, where the data begin": (asked < seen.min()).to_numpy(),
    }


def _widest(values: pd.Series, kind: str, errors: np.ndarray) -> tuple[float, str]:
    """The one split of a column that most raises the error on one side."""
    parts = {}
    if kind == "category":
        parts = {str(label): values == label for label in values.value_counts().index[:10]}
    elif kind == "number" and len(values):
        for cut in {rounded(each, 2) for each in values.quantile(np.linspace(0.1, 0.9, 9))}:
            parts |= {f"over {cell(cut)}": values > cut, f"under {cell(cut)}": values < cut}
    ratios = {
        where: np.median(errors[members]) / np.median(errors[~members])
        for where, members in ((where, each.to_numpy(bool)) for where, each in parts.items())
        if max(5, LEAST_SHARE * len(values)) <= members.sum() <= len(values) / 2
    }
    ratio, where = max(((ratio, where) for where, ratio in ratios.items()), default=(0.0, ""))
    return ratio, f"{values.name} {where}: the error is {amount(ratio, 2)} times that elsewhere."


def importance(current: CurrentFit) -> dict[str, float]:
    """Each input's share of how far predictions move when it is shuffled among the rows.
    An embedding's features mean nothing apart, so have none."""
    if isinstance(current.fit, HeadFit):
        return {}
    rng, fit = np.random.default_rng(0), current.fit
    rows = fit.x[np.resize(rng.permutation(len(fit.x)), SHUFFLED_ROWS)]
    usual, others, moved = _means(current, rows), rng.permutation(rows), {}
    for column, name in enumerate(current.encoding.kinds):
        shuffled = np.where(np.arange(rows.shape[1]) == column, others, rows)
        moved[name] = float(np.square(_means(current, shuffled) - usual).mean())
    total = sum(moved.values()) or 1
    return {name: moved[name] / total for name in sorted(moved, key=lambda name: -moved[name])}


def _means(current: CurrentFit, x: np.ndarray) -> np.ndarray:
    """Or the classes' probabilities."""

    def block(some: np.ndarray) -> np.ndarray:
        law = current.fit.belief.predict(some)
        return np.asarray(law.probs if current.predictions.response.classes else law.mean)

    return in_blocks(block, x)
