"""Data sets drawn from a known prior, with the exact answers at twelve queries."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxeu.core.base.cholesky import whiten
from jaxeu.core.base.numerics import einsum
from jaxeu.core.beliefs.finite.model import FiniteModel
from jaxeu.core.beliefs.gp.kernel_stack import KernelStack
from jaxeu.core.beliefs.gp.kernels import Linear, SquaredExponential
from jaxeu.core.beliefs.gp.mixture import GPMixture
from jaxeu.core.measures.mixture import Mixture
from jaxeu.core.paper import gp_problems
from jaxeu.core.paper.two_region import two_region

NOISE_VARIANCE = 0.04
PLACES = np.repeat(["on", "near", "far"], 4)  # of the queries, from the support
INPUTS, SEEN = 32, 24  # of the linear problem; the rows leave the rest at zero


class Case(NamedTuple):
    """The rows are nested: a smaller data set is the first of them."""

    x: Float[Array, "n d"]
    y: Array
    queries: Float[Array, "q d"]
    truth: Float[Array, "sizes q"]
    predictive: Mixture  # with sizes on a leading axis


Sizes = tuple[int, ...]


class Problem(NamedTuple):
    draw: Callable[[PRNGKeyArray, Sizes], Case]
    sizes: Sizes
    classes: int | None
    latent: str


def _answers(model: Any, x: Array, y: Array, queries: Array, sizes: Sizes) -> tuple[Array, Mixture]:
    def at(size: Array) -> tuple[Array, Mixture]:
        belief = model.condition(x, y, jnp.arange(len(y)) < size)
        return belief.uncertainty(queries).epistemic, belief.predict(queries)

    return jax.lax.map(at, jnp.array(sizes))


def _two_region(overlap: float, key: PRNGKeyArray, sizes: Sizes) -> Case:
    """The coin's region is x < 0, and the bit's is x > 0."""
    model, (for_rows, for_places) = two_region(0.1, overlap), jax.random.split(key)
    region, y = model.sample(for_rows, sizes[-1])
    x = jax.random.uniform(for_places, (sizes[-1], 1), minval=-2, maxval=0)
    x = jnp.where(region[:, None] == 1, 2 + x / 2, x)
    queries = jnp.array([-1.75, -1.25, -0.75, -0.25, 1.1, 1.4, 1.6, 1.9, 3, 4, 5, 6])
    return Case(x, y, queries[:, None], *_answers(model, region, y, 1 * (queries > 0), sizes))


def _waves(key: PRNGKeyArray, sizes: Sizes) -> Case:
    """256 hypotheses: class 1 has the log odds 3 sin(frequency · x + phase)."""
    for_inputs, for_truth, for_labels = jax.random.split(key, 3)
    x = jax.random.uniform(for_inputs, (sizes[-1],), minval=-2, maxval=2)
    queries = jnp.array([-1.5, -0.5, 0.5, 1.5, -3, -2.5, 2.5, 3, -8, -6, 6, 8])
    frequencies, phases = np.meshgrid(np.linspace(1, 3, 16), np.arange(16) * np.pi / 8)
    odds = 3 * jnp.sin(frequencies.reshape(-1, 1) * jnp.r_[x, queries] + phases.reshape(-1, 1))
    table, rows = jax.nn.sigmoid(jnp.stack([-odds, odds], -1)), jnp.arange(len(x))
    y = 1 * jax.random.bernoulli(for_labels, jax.random.choice(for_truth, table)[rows, 1])
    answers = _answers(FiniteModel(table), rows, y, len(x) + jnp.arange(len(queries)), sizes)
    return Case(x[:, None], y, queries[:, None], *answers)


def _on_a_line(prior: Callable[..., Any], key: PRNGKeyArray, sizes: Sizes) -> Case:
    model = prior(noise_variance=NOISE_VARIANCE, latent="function")
    x, y = model.sample(key, sizes[-1])
    queries = jnp.array([-2.25, -0.75, 0.75, 2.25, -4.25, -3.5, 3.5, 4.25, -8, -6, 6, 8])
    return Case(x[:, None], y, queries[:, None], *_answers(model, x, y, queries, sizes))


def _in_space(kernel: Any, key: PRNGKeyArray, x: Array, queries: Array, sizes: Sizes) -> Case:
    model = GPMixture([kernel], NOISE_VARIANCE, latent="function")
    gram = KernelStack([kernel]).cross(x, x)[0] + NOISE_VARIANCE * jnp.eye(len(x))
    y = einsum("ij,j->i", whiten(gram, gram[:, :0])[0], jax.random.normal(key, (len(x),)))
    return Case(x, y, queries, *_answers(model, x, y, queries, sizes))


def _cube(key: PRNGKeyArray, sizes: Sizes) -> Case:
    """Queries leave the cube [−2, 2]⁴ along each axis in turn."""
    for_inputs, for_labels = jax.random.split(key)
    points = jax.random.uniform(for_inputs, (len(PLACES) + sizes[-1], 4), minval=-2, maxval=2)
    moved = np.vstack([reach * np.diag([1, -1, 1, -1]) for reach in (0, 3, 6)])
    queries = jnp.where(moved != 0, moved, points[: len(PLACES)])
    return _in_space(SquaredExponential(2.0), for_labels, points[len(PLACES) :], queries, sizes)


def _linear(key: PRNGKeyArray, sizes: Sizes) -> Case:
    for_inputs, for_labels = jax.random.split(key)
    points = jax.random.normal(for_inputs, (len(PLACES) + sizes[-1], INPUTS))
    unseen = np.r_[np.repeat([0, 1, 4], 4), np.zeros(sizes[-1])]
    points *= np.where(np.arange(INPUTS) < SEEN, 1, unseen[:, None])
    queries, x = jnp.split(points, [len(PLACES)])
    return _in_space(Linear(INPUTS**0.5), for_labels, x, queries, sizes)


# With fewer labels, some data sets would hold one class alone, which many classifiers refuse.
_LABELS, _VALUES = (16, 64, 256), (4, 16, 64)
_BOTH = "the kernel and the function"
PROBLEMS = {
    "two_region": Problem(partial(_two_region, 0.0), _LABELS, 2, "the hidden bit"),
    "overlap": Problem(partial(_two_region, 0.02), _LABELS, 2, "the hidden bit"),
    "hypotheses": Problem(_waves, _LABELS, 2, "the hypothesis"),
    "amplitude": Problem(partial(_on_a_line, gp_problems.amplitude), _VALUES, None, _BOTH),
    "output_scale": Problem(partial(_on_a_line, gp_problems.output_scale), _VALUES, None, _BOTH),
    "lengthscale": Problem(partial(_on_a_line, gp_problems.lengthscale), _VALUES, None, _BOTH),
    "gp_4d": Problem(_cube, _VALUES, None, "the function"),
    "linear": Problem(_linear, (4, 12, 24), None, "the weights"),
}


@partial(jax.jit, static_argnums=1)
def draw(key: PRNGKeyArray, name: str) -> Case:
    return PROBLEMS[name].draw(key, PROBLEMS[name].sizes)
