"""``fit_gp``: a GP mixture whose components are draws from the posterior over kernels.

``diagnose`` calls ``fit`` on the columns that it has encoded, and ``fit_gp`` calls it on a user's
arrays. To the kernels, an input is its standardised columns and then its distance from the support.
"""

from collections.abc import Callable
from functools import cache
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
from jaxeu.core.beliefs.gp.mixture import GPMixture, posterior_of, with_posterior
from jaxeu.fitting.hyperparameters import Family, Hyperprior, posterior_draws
from jaxeu.fitting.latent_gp import fit_latent
from jaxeu.fitting.support import Support
from jaxeu.fitting.table_kernel import PROFILES, TableKernel

LEAST_ROWS, MAX_COLUMNS = 3, 100
COMPONENTS = 12
SLOPES = 0.0, 1.0, 3.0  # of the amplitude, against the excess distance
MOST_EXCESS = 3.0  # ten times the fitted amplitude already says that nothing is known
LEAST_NOISE = 1e-6  # of the response's variance
FIT_ROWS = 768
EXACT_ROWS = 1536
RANK = 1024


@cache
def _builder(categorical: tuple[bool, ...]) -> Callable[[Array, Array], tuple[TableKernel, Array]]:
    """Cached, since a new function would be compiled anew."""

    def build(family: Array, settings: Array) -> tuple[TableKernel, Array]:
        values = np.e**settings
        # The last term bounds the Gram matrix's condition number, for data with no noise.
        noise = values[-1] + LEAST_NOISE + 1e-8 * values[-2]
        return TableKernel(categorical, family, values[:-2], values[-2]), noise

    return build


def families(categorical: tuple[bool, ...]) -> list[Family]:
    """Their settings are the logs of the lengthscales, the variance and the noise variance."""
    return [Partial(_builder(categorical), float(index)) for index in range(len(PROFILES))]


def hyperprior(width: int) -> Hyperprior:
    # Distances grow as the root of the width, so the lengthscales expected do too.
    mean = np.log([1.5 * width**0.5] * width + [1, 0.03])
    return Hyperprior(mean, np.array([1.5] * width + [1.5, 2.5]))


def _amplitude(slope: Array, x: Array) -> Array:
    return 1 + slope * jnp.minimum(x[-1], MOST_EXCESS)


class Fit(NamedTuple):
    model: GPMixture  # the components, with no data
    belief: GPMixture
    noise: np.ndarray  # each component's variance


def fit(
    rng: np.random.Generator, x: np.ndarray, y: np.ndarray, support: Support, targets: np.ndarray
) -> Fit:
    """Components drawn from the posterior, which agree on the support and part beyond it.

    A low rank is spent first on the rows near ``targets``.
    """
    centre, scale = y.mean(), y.std()
    width = len(support.categorical)
    starts = [
        np.log([length * width**0.5] * width + [1, noise])
        for length in (0.01, 0.03, 0.1, 0.3, 1)
        for noise in (0.01, 0.2)
    ]
    rows = np.arange(len(y))
    if len(y) > FIT_ROWS:  # close pairs tell fine structure from noise, as a sparse sample cannot
        rows = rng.permutation(rows)
        half = rows[: FIT_ROWS // 2]
        rows = _first(FIT_ROWS, half, support.nearest(x[half, :-1], apart=True)[1], rows)
    laws, standard = (families(support.categorical), hyperprior(width)), (y[rows] - centre) / scale
    draws: Any = posterior_draws(rng, *laws, starts, x[rows], standard, COMPONENTS)
    kernels = [
        Scaled(replaced(kernel, variance=kernel.variance * scale**2), Partial(_amplitude, slope))
        for (kernel, _), slope in zip(draws, cycle(SLOPES))
    ]
    noise, inducing = np.array([noise for _, noise in draws]) * scale**2, None
    if len(y) > EXACT_ROWS:
        near = support.nearest(rng.permutation(targets)[: RANK // 2, :-1])[1]
        inducing = x[_first(RANK, near, rng.permutation(len(y)))]
    belief = GPMixture.from_draws(kernels, noise, x, y, mean=centre, inducing=inducing)
    return Fit(GPMixture(kernels, noise, latent="function", mean=centre), belief, noise)


def fit_gp(key: PRNGKeyArray, x: Numbers, y: Numbers, likelihood: str = "normal") -> Any:
    """The belief that ``diagnose`` fits, for labels ``y[n]`` at inputs ``x[n]`` or ``x[n, d]``.

    It takes and gives the data's own units, and its latent is the function. Its twelve components
    are posterior draws of a kernel and the noise, and they part beyond the data. Past 1,536 rows
    it is of low rank, though later rows count exactly. Fitting cannot be traced.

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
    centre, varies = inputs.mean(0), np.ptp(inputs, axis=0) > 0
    scale = np.where(varies, inputs.std(0), np.where(centre == 0, 1, abs(centre)))
    standard = (inputs[order] - centre) / scale
    with precision.float64():
        if likelihood != "normal":
            return jax.device_get(
                fit_latent(rng, inputs[order], labels[order], likelihood, centre, scale)
            )
        support = Support(rng, standard, (False,) * len(centre))
        rows = np.pad(standard, ((0, 0), (0, 1)))
        belief = fit(rng, rows, labels[order], support, rows).belief
    posterior = posterior_of(belief)
    prior = posterior.prior._replace(features=Partial(_features, centre, scale, support))
    solver = (
        Extended(posterior.solver) if isinstance(posterior.solver, LowRank) else posterior.solver
    )
    belief = with_posterior(
        belief, replaced(posterior, prior=prior, solver=solver, width=len(centre))
    )
    if jax.enable_x64.value:
        return belief
    return replaced(jax.device_get(belief), keeps_float64=True)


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


def _features(centre: Array, scale: Array, support: Support, x: Array) -> Array:
    standard = (x - centre) / scale
    return jnp.c_[standard, support.beyond(standard)].astype(x.dtype)


def _first(count: int, *indices: np.ndarray) -> np.ndarray:
    """The first ``count`` different ones."""
    return np.array(list(dict.fromkeys(np.concatenate(indices)))[:count])
