"""Repeated measures whose subjects no column names, but an input marks, as a starting weight does.

A model would take each subject's own level for the effect of that input, and follow it wildly.
"""

import numpy as np
import pandas as pd
from scipy.stats import f as fisher

from jaxeu.tables.columns import Kind

LEAST_SUBJECTS, LEAST_ROWS = 5, 3  # the second is for the median subject
LEAST_CORRELATION, SIGNIFICANCE = 0.3, 0.001  # of the residuals within a subject


def subject_marker(
    rows: pd.DataFrame, y: np.ndarray, kinds: dict[str, Kind], targets: pd.DataFrame | None
) -> str | None:
    """The input, if any, whose values recur, look measured and not set, and whose rows err alike.

    It does not matter if most of the ``targets`` have the data's own values of it.
    """
    names = sorted((name for name in kinds if kinds[name] == "number"), key=str.casefold)
    for name in sorted(names, key=lambda name: -rows[name].nunique()):
        sizes, others = rows[name].value_counts(), rows[[n for n in kinds if n != name]]
        if len(sizes) < LEAST_SUBJECTS or sizes.median() < LEAST_ROWS or _set(sizes.index):
            continue
        if targets is not None and targets[name].isin(sizes.index).mean() > 0.5:
            continue
        repeated = len(pd.concat([rows[name], others], axis=1).drop_duplicates()) > len(sizes)
        if repeated and _err_alike(rows[list(kinds)], y, names, rows[name]):
            return name
    return None


def _set(values: pd.Index) -> bool:
    """Whether a person chose these values: most are round, or they are evenly spaced.

    >>> [_set(pd.Index(a)) for a in ([1, 2, 5, 10, 25], [3, 6, 12, 24, 48], [23, 24, 31, 38, 52])]
    [True, True, False]
    """
    levels = np.sort(values.to_numpy(float))
    digits = [f"{abs(each):.6e}"[:8].replace(".", "").rstrip("0") for each in levels]
    if np.mean([len(each) < 2 or (each[-1] == "5" and len(each) < 4) for each in digits]) > 0.7:
        return True
    scales = [levels, np.log(levels)] if levels[0] > 0 else [levels]
    return any(
        np.isclose(steps, np.median(steps), rtol=0.1).mean() > 0.7 for steps in map(np.diff, scales)
    )


def _err_alike(rows: pd.DataFrame, y: np.ndarray, numeric: list[str], marks: pd.Series) -> bool:
    """By a one-way analysis of variance of the residuals from an additive quadratic model."""
    varying = rows[numeric].loc[:, rows[numeric].nunique() > 1].astype(float)
    standard = ((varying - varying.mean()) / varying.std()).to_numpy()
    labels = rows.select_dtypes(exclude=["number", "datetimetz"])
    levels = [pd.get_dummies(each).to_numpy()[:, :32] for _, each in labels.items()]
    design = np.column_stack([np.ones(len(y)), standard, standard**2, *levels])
    residuals = pd.Series(y - design @ np.linalg.lstsq(design, y)[0])
    means, count = residuals.groupby(marks.to_numpy()).transform("mean"), marks.nunique()
    within = np.square(residuals - means).sum() / (len(y) - count)
    ratio = np.square(means).sum() / (count - 1) / max(within, 1e-12 * y.var())
    correlation = (ratio - 1) / (ratio - 1 + len(y) / count)
    pvalue = fisher.sf(ratio, count - 1, len(y) - count)
    return bool(correlation > LEAST_CORRELATION and pvalue < SIGNIFICANCE)
