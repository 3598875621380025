"""``fit_gp``: a GP mixture whose components are draws from the posterior over kernels.

``diagnose`` calls ``fit`` on the columns that it has encoded, and ``fit_gp`` calls it on a user's
arrays. ``noise`` first settles how far each row counts.
"""

import warnings
from itertools import cycle
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, PRNGKeyArray

from jaxeu.core.base import checks, precision
from jaxeu.core.base.checks import Numbers
from jaxeu.core.base.pytree import replaced
from jaxeu.core.beliefs.glm.likelihoods.names import check_name
from jaxeu.core.beliefs.gp.extended import Extended
from jaxeu.core.beliefs.gp.kernel_stack import points
from jaxeu.core.beliefs.gp.kernels import Scaled
from jaxeu.core.beliefs.gp.low_rank import LowRank
from jaxeu.core.beliefs.gp.mixture import (
    GPMixture,
    as_draws,
    posterior_of,
    with_posterior,
    with_prior,
)
from jaxeu.fitting import noise
from jaxeu.fitting.copies import copies, listed
from jaxeu.fitting.hyperparameters import posterior_draws
from jaxeu.fitting.latent_gp import fit_latent
from jaxeu.fitting.layout import Layout
from jaxeu.fitting.noise import Noise, Weighed
from jaxeu.fitting.regression import EXCESS, Labels, local_noise, noise_of
from jaxeu.fitting.support import Support
from jaxeu.fitting.table_kernel import PROFILES, kernel_of

LEAST_ROWS, MAX_COLUMNS = 3, 100
COMPONENTS = 12
SLOPES = 0.0, 1.0, 3.0  # of the amplitude, against the excess distance
COUNT_SLOPES = 0.0, 0.1, 0.3  # gentler, since they act on a log
MOST_EXCESS = 3.0  # ten times the fitted amplitude already says that nothing is known
FIT_ROWS = 768
EXACT_ROWS = 1536
RANK = 1024


def _amplitude(slope: Array, x: Array) -> Array:
    return 1 + slope * jnp.minimum(x[EXCESS], MOST_EXCESS)


class Fit(NamedTuple):
    model: GPMixture  # the components, with no data
    belief: GPMixture
    noise: np.ndarray  # each component's fitted variance, which ``local_noise`` makes a row's
    rows: Weighed
    support: Support

    def locate(self, x: np.ndarray) -> np.ndarray:
        """From standardised inputs and their group to what the kernels see."""
        return np.c_[x, self.rows.noise.at(x), self.support.excess(x[:, :-1])]


def fit(
    rng: np.random.Generator,
    layout: Layout,
    x: np.ndarray,
    y: np.ndarray,
    support: Support,
    targets: np.ndarray,
    errors: np.ndarray | None = None,
    counts: bool = False,
) -> Fit:
    """Components drawn from the posterior, which agree on the support and part beyond it.

    The last column of ``x`` and ``targets`` is the group. A low rank is spent first on the rows
    near the targets.
    """
    tried = np.arange(len(y))
    if len(y) > FIT_ROWS:  # close pairs tell fine structure from noise, as a sparse sample cannot
        tried = rng.permutation(tried)
        half = tried[: FIT_ROWS // 2]
        tried = _first(FIT_ROWS, half, support.nearest(x[half, :-1], apart=True)[1], tried)
    even = np.c_[x, np.tile([1.0, 0.0, 0.0], (len(y), 1))]
    given = Labels(layout, even, y, y[tried].mean(), y[tried].std() or y.std())
    rows = noise.counts(given, tried) if counts else noise.measurements(given, tried, errors)

    labels, mode = rows.regression.labels, rows.regression.mode
    posteriors = [labels.posterior(family) for family in range(len(PROFILES))]
    draws = posterior_draws(rng, posteriors, mode, COMPONENTS)
    kernels = [
        Scaled(
            kernel_of(layout, float(family), settings[:-1]).times(labels.unit**2),
            Partial(_amplitude, slope),
        )
        for (family, settings), slope in zip(draws, cycle(COUNT_SLOPES if counts else SLOPES))
    ]
    variances = np.array([noise_of(settings) for _, settings in draws]) * labels.unit**2

    def model(inducing: np.ndarray | None = None) -> GPMixture:
        even = GPMixture(
            kernels, variances, latent="function", mean=labels.centre, inducing=inducing
        )
        return with_prior(even, local_noise=Partial(local_noise))

    inducing = None
    if len(y) > EXACT_ROWS:
        near = support.nearest(rng.permutation(targets)[: RANK // 2, :-1])[1]
        inducing = rows.x[_first(RANK, near, rng.permutation(len(y)))]
    belief = as_draws(model(inducing).condition(rows.x, rows.y))
    return Fit(model(), belief, variances, rows, support)


def in_own_units(found: Fit, centre: np.ndarray, scale: np.ndarray) -> GPMixture:
    """The belief, for inputs before they were standardised. They have a group only if it counts."""
    posterior = posterior_of(found.belief)
    features = Partial(_features, centre, scale, found.support, found.rows.noise)
    solver = posterior.solver
    changed = replaced(
        posterior,
        prior=posterior.prior._replace(features=features),
        solver=Extended(solver) if isinstance(solver, LowRank) else solver,
        width=len(centre),
    )
    belief = with_posterior(found.belief, changed)
    if jax.enable_x64.value:
        return belief
    return replaced(jax.device_get(belief), keeps_float64=True)


def fit_gp(key: PRNGKeyArray, x: Numbers, y: Numbers, likelihood: str = "normal") -> Any:
    """The belief that ``diagnose`` fits, for labels ``y[n]`` at inputs ``x[n]`` or ``x[n, d]``.

    It takes and gives the data's own units, and its latent is the function. Its twelve components
    are posterior draws of a kernel and the noise, and they part beyond the data. The noise is
    uneven if the data show that. It warns of outliers, which count for little, and of copied rows,
    which count once. Past 1,536 rows it is of low rank, though later rows count exactly. Fitting
    cannot be traced.

    That ``GPMixture`` is for ``"normal"`` labels. For ``"bernoulli"``, ``"categorical"`` (numbered
    from 0) or ``"poisson"`` ones it gives a ``GLM`` whose outputs are Gaussian processes, with the
    one likeliest kernel.

    The belief keeps float64 even if JAX's is off, but for calls under your own ``jit`` or ``grad``.
    """
    check_name(likelihood)
    inputs, labels = _checked(x, y)
    seed = int.from_bytes(np.asarray(jax.random.key_data(checks.key(key)), ">u4").tobytes())
    rng = streams(seed)[1]
    order = np.lexsort([labels, *inputs.T[::-1]])  # the rows' order then changes nothing
    copied = copies(inputs[order], labels[order])
    _warn(order[copied], "repeat another whole, so count once")
    order = order[~copied]
    inputs, labels, layout = inputs[order], labels[order], Layout((False,) * inputs.shape[1])
    centre, varies = inputs.mean(0), np.ptp(inputs, axis=0) > 0
    scale = np.where(varies, inputs.std(0), np.where(centre == 0, 1, abs(centre)))
    standard = (inputs - centre) / scale
    with precision.float64():
        if likelihood != "normal":
            model = fit_latent(rng, layout, inputs, labels, likelihood, centre, scale)
            return jax.device_get(model.condition(inputs, labels))
        rows = np.pad(standard, ((0, 0), (0, 1)))
        found = fit(rng, layout, rows, labels, Support(rng, standard, layout.categorical), rows)
    _warn(order[found.rows.outliers], "are far from what the others predict, so count for little")
    return in_own_units(found, centre, scale)


def _warn(rows: np.ndarray, what: str) -> None:
    if len(rows):
        warnings.warn(f"the rows at {listed(np.sort(rows).tolist())} {what}", stacklevel=3)


def streams(seed: int) -> list[np.random.Generator]:
    """One for each use in ``diagnose``, so that none disturbs another. The second is the fit's."""
    return np.random.default_rng(seed).spawn(5)


def _checked(x: Numbers, y: Numbers) -> tuple[np.ndarray, np.ndarray]:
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
    return inputs, labels


def _features(centre: Array, scale: Array, support: Support, noise: Noise, x: Array) -> Array:
    """``Fit.locate``, traceable."""
    width = len(support.categorical)
    rows = jnp.pad((x - centre) / scale, ((0, 0), (0, width + 1 - len(centre))))
    return jnp.c_[rows, noise.columns(rows), support.beyond(rows[:, :width])].astype(x.dtype)


def _first(count: int, *indices: np.ndarray) -> np.ndarray:
    """The first ``count`` different ones."""
    return np.array(list(dict.fromkeys(np.concatenate(indices)))[:count])
