"""``fit_gp``: from arrays in their own units to a fitted Gaussian process, with the checks on its
arguments. ``normal_gp`` and ``latent_gp`` do the fitting."""

import warnings
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, overload

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxeu.core.base import checks, precision
from jaxeu.core.base.checks import Numbers
from jaxeu.core.beliefs.glm.kernel_basis import most_inducing
from jaxeu.core.beliefs.glm.likelihoods.names import check_name
from jaxeu.core.beliefs.glm.model import GLM
from jaxeu.core.beliefs.gp.kernel_stack import points
from jaxeu.core.beliefs.gp.mixture import GPMixture
from jaxeu.fitting import normal_gp
from jaxeu.fitting.inputs import Standardiser, local_noise
from jaxeu.fitting.latent_gp import fit_latent
from jaxeu.fitting.result import GPFit, LatentFit, NormalFit, keeping_float64
from jaxeu.fitting.support import Support
from jaxeu.tables.copies import copies
from jaxeu.tables.wording import listed

LEAST_ROWS, MAX_COLUMNS = 3, 100


class _Rows(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    sides: np.ndarray
    order: np.ndarray  # which sorts them
    copied: np.ndarray  # a mask, in that order

    @property
    def kept(self) -> np.ndarray:
        return self.order[~self.copied]

    @property
    def copies(self) -> np.ndarray:
        return np.sort(self.order[self.copied])

    @property
    def among_kept(self) -> np.ndarray:
        """Each row's position among those that are kept. A copy has its original's."""
        return (np.cumsum(~self.copied) - 1)[np.argsort(self.order)]


@overload
def fit_gp(
    key: PRNGKeyArray,
    x: Numbers,
    y: Numbers,
    likelihood: str = ...,
    *,
    full_output: Literal[True],
    **options: Any,
) -> GPFit: ...


@overload
def fit_gp(
    key: PRNGKeyArray, x: Numbers, y: Numbers, likelihood: str = ..., **options: Any
) -> GPMixture | GLM: ...


def fit_gp(  # type: ignore[misc]
    key: PRNGKeyArray,
    x: Numbers,
    y: Numbers,
    likelihood: str = "normal",
    *,
    categorical: Sequence[int] = (),
    group: int | None = None,
    standard_errors: Numbers | None = None,
    censored: Numbers | None = None,
    targets: Numbers | None = None,
    keep_copies: bool = False,
    full_output: bool = False,
) -> GPMixture | GLM | GPFit:
    """Fit a Gaussian process, with a lengthscale for each input and a trend, in the data's units.

    For normal labels the result is a ``GPMixture`` of twelve draws from the posterior over the
    kernel's family, its hyperparameters and the noise. The noise varies with the inputs if the
    data show that, and outliers count for little. Past 1,536 rows the mixture is of low rank,
    though rows that you add later count exactly. For other labels the result is a ``GLM`` whose
    outputs are Gaussian processes, with the one most probable kernel.

    The latent is the function. The belief computes in float64 even if JAX's is off, except under
    your own ``jit`` or ``grad``. The fit itself cannot be traced.

    Args:
        key: a random key, for the posterior draws.
        x: inputs, ``[n]`` or ``[n, d]``, with at least 3 rows and at most 100 columns.
        y: labels, ``[n]``. Classes are numbered from 0.
        likelihood: ``"normal"``, ``"bernoulli"``, ``"categorical"`` or ``"poisson"``.
        categorical: the columns of ``x`` whose numbers are only labels.
        group: the column of ``x`` that labels groups of rows, such as subjects or batches. Each
            group has a random level and trend, and a label that the data lack is a new group.
        standard_errors: of normal labels, ``[n]``. Any further noise is fitted.
        censored: for normal labels, ``[n]``: -1 where the true value is only known to be below
            ``y``, 1 where it is above, and otherwise 0. The fit is then a Tobit model's.
        targets: the inputs at which you will predict, if you know them. If they lie beyond the
            data, the intervals there are scaled by how well the model extrapolates that way within
            the data. A low rank is spent first on the rows near them.
        keep_copies: by default a row that repeats another whole counts once, with a warning,
            unless the two could be replicates that agree by chance.
        full_output: return a ``GPFit``, which lists the outliers and copies in place of warnings.

    Returns:
        The belief; or with ``full_output`` a ``GPFit``, which holds it.

    Raises:
        ValueError: if the shapes disagree, a value is not finite, or ``x`` or ``y`` is constant.

    Example::

        belief = fit_gp(jax.random.key(0), x, y)
        low, high = belief.predict(new_x).quantile([0.025, 0.975])
    """
    check_name(likelihood)
    inputs, labels = _checked_rows(x, y)
    errors = _checked_errors(standard_errors, labels, likelihood)
    sides = _checked_sides(censored, labels, likelihood)
    wanted = inputs if targets is None else _checked_targets(targets, inputs.shape[1])
    categories, group = _checked_columns(categorical, group, inputs)
    rng = np.random.default_rng(np.asarray(jax.random.key_data(checks.key(key))))

    # The order of the rows, or of the columns, then changes nothing.
    order = np.lexsort([sides, *inputs.T[::-1], labels, *np.sort(inputs, 1).T[::-1]])
    copied = copies(inputs[order], labels[order]) & (sides[order] == 0) & (not keep_copies)
    rows = _Rows(inputs, labels, sides, order, copied)
    with precision.float64():
        standardise = Standardiser.of(inputs[rows.kept], wanted, categories, group)
        support = Support(rng, standardise, inputs[rows.kept])
    found: GPFit
    if likelihood == "normal":
        found = _normal_fit(rng, rows, support, wanted, errors)
    else:
        found = _latent_fit(rng, rows, support, likelihood)
    if full_output:
        return found
    _warn(found.copies, "repeat another whole, so count once")
    _warn(found.outliers, "are far from what the others predict, so count for little")
    return found.belief


def _normal_fit(
    rng: np.random.Generator,
    rows: _Rows,
    support: Support,
    targets: np.ndarray,
    errors: np.ndarray | None,
) -> NormalFit:
    x, y = rows.x[rows.kept], rows.y[rows.kept]
    with precision.float64():
        stated = None if errors is None else errors[rows.kept]
        model, noise_fit, sites = normal_gp.fit_normal(
            rng, support, x, y, targets, stated, rows.sides[rows.kept]
        )
        noise = local_noise(model.variances[:, None], noise_fit.inputs)
        belief = model.condition(x, sites.labels, noise)
    among_kept = rows.among_kept
    return NormalFit(
        belief=keeping_float64(belief),
        x=rows.x,
        y=sites.imputed[among_kept],
        outliers=np.sort(rows.kept[noise_fit.outliers]),
        copies=rows.copies,
        exact_rows=normal_gp.EXACT_ROWS,
        support=support,
        model=model,
        row_noise=(noise - sites.variances)[:, among_kept],
        sites=jax.tree.map(lambda each: each[among_kept], sites),
        noise_ratio=float(np.exp(np.ptp(np.log(noise_fit.inputs.noise_factor)) / 2)),
        forced_even=noise_fit.forced_even,
    )


def _latent_fit(
    rng: np.random.Generator, rows: _Rows, support: Support, likelihood: str
) -> LatentFit:
    x, y = rows.x[rows.kept], rows.y[rows.kept]
    with precision.float64():
        model = jax.device_get(fit_latent(rng, support.standardise, x, y, likelihood))
    outputs = max(1, int(y.max())) if likelihood == "categorical" else 1
    return LatentFit(
        belief=jax.device_get(model.condition(x, y)),
        x=rows.x,
        y=rows.y,
        outliers=rows.kept[:0],
        copies=rows.copies,
        exact_rows=most_inducing(outputs),
        support=support,
        model=model,
    )


def _warn(rows: np.ndarray, what: str) -> None:
    if len(rows):
        warnings.warn(f"the rows at {listed(rows.tolist())} {what}", stacklevel=3)


def _checked_rows(x: Numbers, y: Numbers) -> tuple[np.ndarray, np.ndarray]:
    if any(map(checks.is_traced, jax.tree.leaves((x, y)))) or checks.is_tracing():
        raise ValueError("fit_gp cannot be traced; call it outside jit, vmap and grad")
    inputs = checks.finite(np.asarray(points(x, "x")), "x")
    labels = checks.finite(np.asarray(checks.array(y, "y")), "y")
    if labels.shape != inputs.shape[:1]:
        raise ValueError(
            f"x has {len(inputs)} rows, so y needs shape ({len(inputs)},), but has {labels.shape}"
        )
    if len(labels) < LEAST_ROWS or inputs.shape[1] > MAX_COLUMNS:
        raise ValueError(
            f"x has shape {inputs.shape}; a fit needs {LEAST_ROWS} or more rows, and at most "
            f"{MAX_COLUMNS} columns"
        )
    for name, values in ("x", inputs), ("y", labels):
        if not np.ptp(values, axis=0).any():
            raise ValueError(f"{name} is the same in every row; a fit needs it to vary")
    return np.array(inputs, float), np.array(labels, float)


def _checked_targets(targets: Numbers, width: int) -> np.ndarray:
    rows = np.asarray(points(targets, "targets", None, width), float)
    return checks.some(checks.finite(rows, "targets"), "targets")


def _checked_errors(errors: Numbers | None, y: np.ndarray, likelihood: str) -> np.ndarray | None:
    if errors is None:
        return None
    if likelihood != "normal":
        raise ValueError(f"standard_errors are for normal labels, not {likelihood} ones")
    stated = checks.finite(
        np.asarray(checks.array(errors, "standard_errors"), float), "standard_errors"
    )
    if stated.shape != y.shape or stated.min() < 0 or not stated.any():
        raise ValueError(
            f"standard_errors must hold a positive number for each of {len(y)} rows, but has "
            f"shape {stated.shape} and a least value of {stated.min(initial=np.inf):g}"
        )
    return stated


def _checked_sides(censored: Numbers | None, y: np.ndarray, likelihood: str) -> np.ndarray:
    if censored is None:
        return np.zeros(len(y), int)
    if likelihood != "normal":
        raise ValueError(f"censored is for normal labels, not {likelihood} ones")
    sides = np.asarray(censored)
    if sides.shape != y.shape or sides.dtype == bool or not np.isin(sides, [-1, 0, 1]).all():
        raise ValueError(f"censored must hold -1 (below), 0 or 1 (above) for each of {len(y)} rows")
    if (sides == 0).sum() < LEAST_ROWS:
        raise ValueError(f"a fit needs {LEAST_ROWS} or more rows that are not censored")
    return sides.astype(int)


def _checked_columns(
    categorical: Sequence[int], group: int | None, x: np.ndarray
) -> tuple[list[int], int | None]:
    """As positions from 0. They may be given from the end, as -1."""
    width = x.shape[1]

    def position(column: Any, name: str) -> int:
        if isinstance(column, bool | np.bool_) or column not in range(-width, width):
            raise ValueError(
                f"{name} takes positions among {width} columns, but got {column!r:.60}"
            )
        return int(column) % width

    categories = [position(each, "categorical") for each in np.atleast_1d(categorical).tolist()]
    if group is None:
        return categories, None
    group = position(group, "group")
    if not np.ptp(np.delete(x, group, 1), axis=0).any():
        raise ValueError("x needs a column that varies, besides the group")
    return categories, group
