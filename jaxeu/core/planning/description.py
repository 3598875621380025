"""What a ``Trichotomy`` prints: each part's size, and what it means."""

from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Array

from jaxeu.core.base.printing import is_concrete, labelled, summary

if TYPE_CHECKING:
    from jaxeu.core.planning.trichotomy import Trichotomy

PARTS = "aleatoric", "sample_reducible", "mechanism_reducible", "remaining"


def describe(split: "Trichotomy") -> str:
    """One target's parts with their standard errors, or the mean and range over many targets."""
    parts = {name: getattr(split, name) for name in PARTS}
    readable = all(map(is_concrete, [*parts.values(), split.same.budgets, split.probes]))
    if not readable or np.ndim(split.probes) != 1:  # it is traced, or a stack of several
        others = {"exchange_rate": split.exchange_rate, "probes": split.probes}
        return labelled("Trichotomy (nats)", parts | others)

    targets, draws = np.size(split.aleatoric), int(split.same.budgets[-1])
    errors = split.error._asdict()
    sizes = {name: _size(part, errors.get(name)) for name, part in parts.items()}
    meanings = {
        "aleatoric": "noise in the label itself",
        "sample_reducible": f"removed by {_counted(draws, 'more draw')} of the same kind",
        "mechanism_reducible": f"removed besides by {_counted(len(split.probes), 'chosen probe')}",
        "remaining": "left after both",
    }
    width = max(map(len, sizes.values()))
    rows = {name: f"{sizes[name]:{width}}  {meanings[name]}" for name in PARTS}
    if targets > 1 and (worst := np.max(split.error)) > 0:
        rows["error"] = f"standard errors of at most {worst:.2g}"
    rows["exchange_rate"] = _exchange_rate(np.ravel(split.exchange_rate), draws)
    rows["probes"] = f"candidates {summary(split.probes)}"
    scope = "at one target" if targets == 1 else f"mean and range over {targets:,} targets"
    return labelled(f"Trichotomy (nats, {scope})", rows)


def _size(part: Array, error: Array | None) -> str:
    nats = np.ravel(part)
    if nats.size > 1:
        return f"{nats.mean():z.4f} ({nats.min():z.4f} to {nats.max():z.4f})"
    spread = 0 if error is None else np.ravel(error)[0]
    return f"{nats[0]:z.4f}" + (f" ± {spread:.4f}" if spread > 0 else "")


def _exchange_rate(rates: np.ndarray, draws: int) -> str:
    if np.isnan(rates).any():
        return "nan"
    median = np.quantile(rates, 0.5, method="lower")  # a mean of two could be inf − inf
    worth = f"over {draws:,}" if np.isinf(median) else f"{round(float(median), 1):,g}"
    where = " at the median target" if rates.size > 1 else ""
    return f"the best probe is worth {worth} {'draw' if worth == '1' else 'draws'}{where}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
