"""The basic suite: the paper's problems and a few more, each small.

Its data must not change, since stores of the first release hold them.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxeu.auditing.problem import PLACES, Drawn, Problem
from jaxeu.core.base.cholesky import whiten
from jaxeu.core.base.numerics import einsum
from jaxeu.core.beliefs.finite.model import FiniteModel
from jaxeu.core.beliefs.gp.kernel_stack import KernelStack
from jaxeu.core.beliefs.gp.kernels import Linear, SquaredExponential
from jaxeu.core.beliefs.gp.mixture import GPMixture
from jaxeu.core.paper import gp_problems
from jaxeu.core.paper.two_region import two_region

VERSION = 1
NOISE_VARIANCE = 0.04
INPUTS, SEEN = 32, 24  # of the linear problem; the rows leave the rest at zero


def _two_region(overlap: float, key: PRNGKeyArray, rows: int) -> Drawn:
    """The coin's region is x < 0, and the bit's is x > 0."""
    model, (for_rows, for_places) = two_region(0.1, overlap), jax.random.split(key)
    region, y = model.sample(for_rows, rows)
    x = jax.random.uniform(for_places, (rows, 1), minval=-2, maxval=0)
    x = jnp.where(region[:, None] == 1, 2 + x / 2, x)
    queries = jnp.array([-1.75, -1.25, -0.75, -0.25, 1.1, 1.4, 1.6, 1.9, 3, 4, 5, 6])
    return Drawn(model, region, y, 1 * (queries > 0), (x, queries))


def _waves(key: PRNGKeyArray, rows: int) -> Drawn:
    """256 hypotheses: class 1 has the log odds 3 sin(frequency · x + phase)."""
    for_inputs, for_truth, for_labels = jax.random.split(key, 3)
    x = jax.random.uniform(for_inputs, (rows,), minval=-2, maxval=2)
    queries = jnp.array([-1.5, -0.5, 0.5, 1.5, -3, -2.5, 2.5, 3, -8, -6, 6, 8])
    frequencies, phases = np.meshgrid(np.linspace(1, 3, 16), np.arange(16) * np.pi / 8)
    odds = 3 * jnp.sin(frequencies.reshape(-1, 1) * jnp.r_[x, queries] + phases.reshape(-1, 1))
    table, seen = jax.nn.sigmoid(jnp.stack([-odds, odds], -1)), jnp.arange(rows)
    y = 1 * jax.random.bernoulli(for_labels, jax.random.choice(for_truth, table)[seen, 1])
    return Drawn(FiniteModel(table), seen, y, rows + jnp.arange(len(queries)), (x, queries))


def _on_a_line(prior: Callable[..., Any], key: PRNGKeyArray, rows: int) -> Drawn:
    model = prior(noise_variance=NOISE_VARIANCE, latent="function")
    x, y = model.sample(key, rows)
    queries = jnp.array([-2.25, -0.75, 0.75, 2.25, -4.25, -3.5, 3.5, 4.25, -8, -6, 6, 8])
    return Drawn(model, x, y, queries)


def _in_space(kernel: Any, key: PRNGKeyArray, x: Array, queries: Array) -> Drawn:
    model = GPMixture([kernel], NOISE_VARIANCE, latent="function")
    gram = KernelStack([kernel]).cross(x, x)[0] + NOISE_VARIANCE * jnp.eye(len(x))
    y = einsum("ij,j->i", whiten(gram, gram[:, :0])[0], jax.random.normal(key, (len(x),)))
    return Drawn(model, x, y, queries)


def _cube(key: PRNGKeyArray, rows: int) -> Drawn:
    """Queries leave the cube [−2, 2]⁴ along each axis in turn."""
    for_inputs, for_labels = jax.random.split(key)
    points = jax.random.uniform(for_inputs, (len(PLACES) + rows, 4), minval=-2, maxval=2)
    moved = np.vstack([reach * np.diag([1, -1, 1, -1]) for reach in (0, 3, 6)])
    queries = jnp.where(moved != 0, moved, points[: len(PLACES)])
    return _in_space(SquaredExponential(2.0), for_labels, points[len(PLACES) :], queries)


def _linear(key: PRNGKeyArray, rows: int) -> Drawn:
    for_inputs, for_labels = jax.random.split(key)
    points = jax.random.normal(for_inputs, (len(PLACES) + rows, INPUTS))
    unseen = np.r_[np.repeat([0, 1, 4], 4), np.zeros(rows)]
    points *= np.where(np.arange(INPUTS) < SEEN, 1, unseen[:, None])
    queries, x = jnp.split(points, [len(PLACES)])
    return _in_space(Linear(INPUTS**0.5), for_labels, x, queries)


# With fewer labels, some data sets would hold one class alone, which many classifiers refuse.
_LABELS, _VALUES = (16, 64, 256), (4, 16, 64)
_BOTH = "the kernel and the function"
_classes = partial(Problem, classes=2, suite="basic")
_values = partial(Problem, noise_variance=NOISE_VARIANCE, suite="basic")
PROBLEMS = (
    _classes("two_region", partial(_two_region, 0.0), _LABELS, "the hidden bit"),
    _classes("overlap", partial(_two_region, 0.02), _LABELS, "the hidden bit"),
    _classes("hypotheses", _waves, _LABELS, "the hypothesis"),
    _values("amplitude", partial(_on_a_line, gp_problems.amplitude), _VALUES, _BOTH),
    _values("output_scale", partial(_on_a_line, gp_problems.output_scale), _VALUES, _BOTH),
    _values("lengthscale", partial(_on_a_line, gp_problems.lengthscale), _VALUES, _BOTH),
    _values("gp_4d", _cube, _VALUES, "the function"),
    _values("linear", _linear, (4, 12, 24), "the weights"),
)
