"""Estimators whose beliefs are Gaussian, and come from the core: two GPs and a linearised network.

``audit`` scores them, beside those in ``estimators``.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PRNGKeyArray

from jaxeu.core.base import checks
from jaxeu.core.base.buckets import bucket, resized
from jaxeu.core.base.numerics import einsum
from jaxeu.core.beliefs.gp.kernels import Matern52, SquaredExponential
from jaxeu.core.beliefs.gp.mixture import GPMixture
from jaxeu.core.beliefs.network.linearise import linearise
from jaxeu.core.measures.laws import Normal
from jaxeu.fitting.inputs import Inputs, Layout, Standardiser
from jaxeu.fitting.latent_gp import fit_latent
from jaxeu.fitting.regression import Labels, Regression
from jaxeu.learners import shallow
from jaxeu.learners.estimators import data_for, posterior_mode
from jaxeu.learners.task import Estimate, Task
from jaxeu.learners.units import Units

FIT_ROWS = 256  # that choose a kernel
EXACT_ROWS = 2048  # that a GP is conditioned on
JACOBIAN_ROWS = 1024
MANY_WEIGHTS = 1024  # past which a linearised network is fitted in the span of its gradients


@jax.jit
def _conditioned(kernel: Any, noise: Any, x: Array, y: Array, mask: Array, queries: Array) -> Any:
    belief = GPMixture([kernel], noise, latent="function").condition(x, y, mask)
    return belief.predict(queries).components, belief.uncertainty(queries).epistemic


def _gp(kernel: Any, noise: float, task: Task) -> tuple[Normal, Array]:
    rows = task.x[:EXACT_ROWS], task.y[:EXACT_ROWS], np.ones(len(task.y))[:EXACT_ROWS]
    size = bucket(len(rows[0]), shallow.PADDED_ROWS)
    x, y, mask = resized(rows, size, zeros=True, front=True)
    return _conditioned(kernel, noise, x, y, mask, task.queries)


def label_blind(
    key: PRNGKeyArray,
    task: Task,
    lengthscale: float = 1.0,
    signal_to_noise: float = 25.0,
    class_share: float = 0.25,
) -> Array:
    """The control that never reads a label: the term of one fixed GP.

    ``lengthscale`` is in units of the inputs' whole spread. Classes get ``class_share`` of it all.
    """
    unlabelled = replace(task, y=np.zeros(len(task.x)))
    standard = Units.of(unlabelled, task.x.shape[1] ** -0.5, None).task(unlabelled)
    _, epistemic = _gp(SquaredExponential(lengthscale, signal_to_noise), 1.0, standard)
    return epistemic * (class_share if task.classes else 1)


def fitted_gp(
    key: PRNGKeyArray, task: Task, usual_noise: float = 0.03, inflation: float = 1.0
) -> Estimate:
    """One Matérn GP with a lengthscale for each input, at its hyperparameters' posterior mode.

    ``usual_noise`` is the share of the labels' variance that an unknown noise is expected to be,
    and ``inflation`` multiplies the fitted variance. Classes get ``fit_gp``'s variational GP.
    """
    units, layout = Units.of(task, 1, 1), Layout((False,) * task.x.shape[1])
    task = units.task(task)
    x, y = task.x[:FIT_ROWS], task.y[:FIT_ROWS]
    if task.classes:
        rng, as_given = np.random.default_rng(task.seed), Standardiser.identity(layout)
        model = fit_latent(rng, as_given, x, y, "categorical", task.classes)
        return _from_belief(model.condition(task.x, task.y), task.queries, units)
    known = task.noise_variance or 0.0
    labels = Labels(
        layout._replace(trend=False), Inputs(np.asarray(x, float)), y, 0.0, 1.0, usual_noise
    )
    if known:
        labels = labels.with_noise(
            noise_factor=np.zeros(len(y)), added_noise=np.full(len(y), known)
        )
    fit = Regression.of(labels)
    found = fit.kernel
    kernel = Matern52(found.lengthscale, found.variance * inflation)  # which holds no array of gaps
    law, epistemic = _gp(kernel, known or float(fit.noise), task)
    return Estimate(units.law(law), epistemic)


@cache
def _network(activation: str) -> Callable[[shallow.Weights, Array], Array]:
    """One function for each, so that ``linearise`` compiles once."""
    return lambda weights, x: shallow.forward(activation, weights, x).T


@partial(jax.jit, static_argnums=0)
def _expansion(activation: str, weights: shallow.Weights, x: Array) -> tuple[Array, Array, Array]:
    """The output and its gradient at each input, and the weights, as flat vectors."""
    flat, unravel = ravel_pytree(weights)
    at = jax.value_and_grad(lambda w, row: _network(activation)(unravel(w), row[None])[0, 0])
    return *jax.vmap(at, (None, 0))(flat, x), flat


def _in_span(activation: str, weights: shallow.Weights, x: np.ndarray) -> tuple[Any, Any]:
    """Weights and inputs for ``_affine``, whose belief at ``x`` is that of the whole network."""
    outputs, gradients, flat = _expansion(activation, weights, x)
    coordinates = np.asarray(np.linalg.qr(np.vstack([gradients, flat], dtype=float).T, "r")).T
    rows, trained = coordinates[:-1], coordinates[-1]
    return trained, np.c_[rows, np.float64(outputs) - rows @ trained]


def _affine(weights: Array, x: Array) -> Array:
    return einsum("nw,w->n", x[:, :-1], weights) + x[:, -1]


def linearised(
    key: PRNGKeyArray,
    task: Task,
    steps: int = 1000,
    rate: float = shallow.RATE,
    prior_variance: float | str = "evidence",
    input_scale: float | None = None,
    output_scale: float | None = None,
    activation: str = "relu",
) -> Estimate:
    """Immer, Korzepa and Bauer (2021): one trained network, by ``linearise`` in all its weights."""
    units = Units.of(task, input_scale, output_scale)
    task, steps = units.task(task), checks.count(steps, "steps", 1)
    data = data_for(key, task, steps, rate, activation)
    network: Any = _network(activation)
    weights = posterior_mode(key, data, steps)
    x, queries = np.asarray(task.x[:JACOBIAN_ROWS], np.float32), task.queries
    if not task.classes and weights.hidden.size > MANY_WEIGHTS:
        weights, rows = _in_span(activation, weights, np.vstack([x, np.float32(queries)]))
        network, x, queries = _affine, rows[: len(x)], rows[len(x) :]
    belief = linearise(
        network,
        weights,
        x,
        task.y[:JACOBIAN_ROWS],
        "categorical" if task.classes else "normal",
        over="all",
        prior_variance=prior_variance,
        noise_variance=data.noise_variance,
    )
    return _from_belief(belief, queries, units)


def _from_belief(belief: Any, queries: Any, units: Units) -> Estimate:
    law = units.law(belief.predict(queries).components)
    return Estimate(law, belief.uncertainty(queries).epistemic)
