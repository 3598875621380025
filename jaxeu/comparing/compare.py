"""``compare``: a sweep's results, as a table of methods with intervals and ranks."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import product
from typing import Any, get_args

import numpy as np
import pandas as pd
import xarray as xr

from jaxeu.comparing.estimates import Sample, Statistic, difference
from jaxeu.comparing.ranking import rank
from jaxeu.comparing.ties import spans
from jaxeu.driver.dataset import FINISHED
from jaxeu.driver.load import load
from jaxeu.experiments.parameters import nearest

MAX_LEVELS, MAX_PAIRS = 100, 20_000
COLUMNS = ["estimate", "low", "high", "failed", "difference", "difference_low", "difference_high"]
COLUMNS += ["rank", "more_seeds"]


def compare(
    results: xr.Dataset | str | os.PathLike[str],
    output: str,
    over: str,
    baseline: Any = None,
    statistic: Statistic = "iqm",
    *,
    select: Mapping[str, Any] | None = None,
    pool: str | Sequence[str] = (),
    higher_is_better: bool = False,
) -> pd.DataFrame:
    """Compare the levels of one axis of a sweep, such as its optimisers, over the seeds.

    Each level gets an estimate with a 95% interval. Every level meets the same seeds, so
    differences and ranks are paired by seed. The intervals come from a bootstrap of the seeds,
    widened by Student's t so that they hold at ten. Ranks are corrected for all the pairs by Holm's
    method.

    A result that is NaN or infinite has *failed*. It counts as worse than any number, so a mean
    with one is infinite. Seeds that an unfinished sweep has not reached are left out.

    Args:
        results: a dataset from ``load`` or ``run``, or the folder of a sweep.
        output: the name of the output to compare.
        over: the axis whose levels are compared, with at most 100 of them.
        baseline: the level from which differences are taken. Without it they are NaN.
        statistic: ``"iqm"``, the mean of the middle half (Agarwal et al., 2021); ``"mean"``; or
            ``"median"``.
        select: for other axes, the one label to keep.
        pool: other axes, such as tasks, to take together. They are the strata of the bootstrap,
            and their results should be on one scale.
        higher_is_better: true for a score, such as an accuracy. By default it is a loss.

    Returns:
        A ``pandas.DataFrame`` indexed by the levels, and then by any axis that was neither selected
        nor pooled; each of its labels is a comparison of its own. The columns are ``estimate``,
        ``low``, ``high``; ``failed``, the number of seeds with a failure; ``difference``,
        ``difference_low``, ``difference_high``; ``rank``, which is 1 plus the number of levels that
        are significantly better, and no better than that of a level with a better estimate; and
        ``more_seeds``. That is about how many more would settle a level's tie with the best level
        that it ties with, if the gap that was seen is real.

    Raises:
        ValueError: if a name or label is unknown, or the table would hold over 20,000 pairs.

    Example::

        table = eu.compare(eu.load("runs/optimisers"), "loss", over="optimiser", baseline="sgd")
        table.loc["adam", "difference"]
    """
    if statistic not in get_args(Statistic):
        raise ValueError(f'statistic is {statistic!r}; choose "iqm", "mean" or "median"')
    if isinstance(results, pd.DataFrame):
        raise ValueError(
            f"results is a DataFrame; give results.set_index([{over!r}, 'seed']).to_xarray(), "
            "with any other axes in that index"
        )
    results = results if isinstance(results, xr.Dataset) else load(results)
    if output not in results.data_vars:
        raise ValueError(f"there is no output {output!r}. {nearest(output, map(str, results))}")
    values, pooled = results[output], [pool] if isinstance(pool, str) else list(pool)
    if "seed" not in values.dims:
        raise ValueError(f"{output} has no dimension named seed; rename the one of its repeats")
    named = [over, *pooled, *(select or {})]
    for name in named:
        values = as_dimension(values, name)
    if len({*named} & {*values.dims}) < len(named):
        raise ValueError("an axis is named twice; compare over it, select from it, or pool it")
    for name, label in (select or {}).items():
        values = values.isel({name: position(values, name, label)})
    kept = [str(name) for name in values.dims if name not in (over, "seed", *pooled)]
    _check_size(values, over, kept)
    first = None if baseline is None else position(values, over, baseline)
    values, rows = values.transpose(*kept, over, "seed", *pooled), {}
    finished = values.coords.get(FINISHED, xr.DataArray(True)).broadcast_like(values).values
    numbers, sign = values.values.astype(float), -1 if higher_is_better else 1
    labels, seeds = {name: values[name].values.tolist() for name in (over, *kept)}, set()
    for place in product(*(range(values.sizes[name]) for name in kept)):
        each = np.moveaxis(finished[place], 1, 0)
        if not (shared := each.reshape(len(each), -1).all(1)).any():
            raise ValueError(f"no seed is finished for every {over}; run the sweep to its end")
        seeds.add(int(shared.sum()))
        levels = [sign * level[shared] for level in numbers[place]]
        with_spans = zip(levels, spans(levels, sign), strict=True)
        samples = [Sample(level, statistic, span) for level, span in with_spans]
        rest = tuple(labels[name][i] for name, i in zip(kept, place, strict=True))
        for level, row in zip(labels[over], _rows(samples, first, sign), strict=True):
            rows[(level, *rest) if kept else level] = row
    index = pd.Index(list(rows)).set_names([over, *kept] if kept else over)
    table = pd.DataFrame(list(rows.values()), index, COLUMNS)
    table.attrs = {
        "output": output,
        "statistic": statistic,
        "baseline": None if first is None else labels[over][first],
        "seeds": min(seeds),
        "pooled": pooled,
        "selected": {name: values[name].item() for name in select or {}},
        "higher_is_better": higher_is_better,
    }
    return table


def _check_size(values: xr.DataArray, over: str, kept: list[str]) -> None:
    if (levels := values.sizes[over]) > MAX_LEVELS:
        raise ValueError(f"{over} has {levels:,} levels, but the limit is {MAX_LEVELS}; keep fewer")
    groups = math.prod(values.sizes[name] for name in kept)
    if (pairs := groups * max(1, math.comb(levels, 2))) > MAX_PAIRS:
        raise ValueError(
            f"the table would compare {pairs:,} pairs, but the limit is {MAX_PAIRS:,}; select or "
            f"pool some of {', '.join(kept)}"
        )


def _rows(samples: list[Sample], baseline: int | None, sign: int) -> list[tuple]:
    def signed(middle: float, low: float, high: float) -> tuple[float, ...]:
        return tuple(0.0 + sign * each for each in (middle, *(low, high)[::sign]))

    ranking, rows = rank(samples), []
    estimates, best = np.array([each.estimate for each in samples]), np.array(ranking.ranks)[:, 0]
    for place, sample in enumerate(samples):
        gap: tuple[float, ...] = (math.nan if baseline is None else 0.0,) * 3
        if baseline is not None and baseline != place:
            gap = signed(*difference(sample, samples[baseline]))
        failed = int(sample.failed.any(1).sum())
        # Few are significantly better than an erratic level, which must not rank it any higher.
        order = int(best[estimates <= sample.estimate].max()), float(ranking.more_seeds[place])
        rows.append((*signed(sample.estimate, *sample.interval()), failed, *gap, *order))
    return rows


def as_dimension(results: Any, name: str) -> Any:
    """A parameter of a paired axis may stand for that axis."""
    known = {*results.dims, *(each for each, labels in results.coords.items() if labels.ndim == 1)}
    if name not in (known := {*map(str, known)} - {"seed", FINISHED}):
        raise ValueError(f"there is no dimension {name!r}. {nearest(name, known)}")
    (axis,), labels = results[name].dims, results[name].values.tolist()
    if len(set(labels)) < len(labels):
        raise ValueError(
            f"{name} repeats along the paired axis {axis}; name that axis instead, as in "
            f"--select '{axis}={results[axis].values[0]}'"
        )
    return results if axis == name else results.swap_dims({axis: name}).drop_vars([axis])


def position(results: Any, name: str, wanted: Any) -> int:
    """Of a label along a dimension. It may be given as text, as on the command line."""
    labels = results[name].values.tolist()
    if wanted in labels:
        return labels.index(wanted)
    with suppress(TypeError, ValueError):
        return labels.index(float(wanted))
    for place, label in enumerate(labels):
        spellings = str(label), json.dumps(label), f"{label:g}" if isinstance(label, float) else ""
        if str(wanted).replace(" ", "") in (each.replace(" ", "") for each in spellings if each):
            return place
    choices = (f"'{label}'" if "," in str(label) else str(label) for label in labels)
    raise ValueError(f"{name} has no value {wanted!r}. {nearest(wanted, choices)}")
