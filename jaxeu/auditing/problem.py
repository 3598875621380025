"""A problem: data sets drawn from a known prior, and the exact answers at their queries.

``basic`` and ``labels`` hold the built-in ones, and ``own`` makes one of a user's belief.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxeu.core.base import checks
from jaxeu.core.beliefs import simulation
from jaxeu.core.beliefs.finite.model import FiniteModel
from jaxeu.core.beliefs.gp.exact import Exact
from jaxeu.core.beliefs.gp.mixture import GPMixture, posterior_of, with_posterior
from jaxeu.core.measures.bernoulli import Bernoulli
from jaxeu.core.measures.conversion import law_or_mixture
from jaxeu.core.measures.laws import BuiltIn, Table
from jaxeu.core.measures.mixture import Mixture
from jaxeu.learners.task import DataSet

PLACES = np.repeat(["on", "near", "far"], 4)  # of a built-in problem's queries, from the support
MAX_ROWS = 8192  # whose labels are drawn together


class Drawn(NamedTuple):
    """The rows are nested: a smaller data set is the first of them."""

    model: Any
    x: Array  # as the model takes them, like the queries
    y: Array
    queries: Array
    shown: tuple[Array, Array] | None = None  # those two for the estimator, if they differ

    def features(self) -> tuple[Float[Array, "n d"], Float[Array, "q d"]]:
        x, queries = self.shown or (self.x, self.queries)
        return 1.0 * x.reshape(len(x), -1), 1.0 * queries.reshape(len(queries), -1)


@dataclass(frozen=True, eq=False, repr=False)
class Problem:
    name: str
    draw: Callable[[PRNGKeyArray, int], Drawn]  # of a key and the number of rows
    sizes: tuple[int, ...]
    latent: str
    classes: int | None = None
    noise_variance: float | None = None  # if the estimator is told it
    suite: str = "own"

    def __repr__(self) -> str:
        return f"<problem {self.name!r}: {', '.join(map(str, self.sizes))} rows>"


class Answer(NamedTuple):
    """What is true after some of the rows."""

    epistemic: Float[Array, " q"]
    worth: Float[Array, " q"]  # of a label at each query, to the mean term over them all
    predictive: Mixture
    # How the latent moves a label's mean within each component; None if that is not known.
    latent_std: Float[Array, "components q"] | None


class Case(NamedTuple):
    x: Float[Array, "n d"]
    y: Array
    queries: Float[Array, "q d"]
    answers: list[Answer]  # for each size


def from_model(
    model: Any, inputs: Callable[..., Any], queries: Callable[..., Any], key: Array, rows: int
) -> Drawn:
    """A problem's ``draw``, from ``inputs(key, rows)`` and ``queries(key)``."""
    for_inputs, for_queries, for_labels = jax.random.split(key, 3)
    x = inputs(for_inputs, rows)
    return Drawn(model, x, sample_labels(for_labels, model, x), queries(for_queries))


def from_pool(pool: np.ndarray, key: PRNGKeyArray, rows: int) -> Array:
    """Drawn with replacement."""
    return jnp.asarray(pool)[jax.random.randint(key, (rows,), 0, len(pool))]


def sample_labels(key: PRNGKeyArray, model: Any, x: Array) -> Array:
    """One draw of all their labels together."""
    if isinstance(model, GPMixture):
        posterior = posterior_of(model)
        return posterior.sample_labels(key, posterior.inputs(x, "inputs"))
    if isinstance(model, FiniteModel):
        for_truth, for_labels = jax.random.split(key)
        table = jax.random.choice(for_truth, jnp.asarray(model.likelihood), p=model.weights)
        return jax.random.categorical(for_labels, jnp.log(table[x.astype(int)]))
    return simulation.sample_labels(key, model, x)


@dataclass(frozen=True)
class PriorSampler:
    """``Task.sample_prior``."""

    problem: Problem

    def __call__(self, key: PRNGKeyArray, rows: int | None = None, repeats: int = 0) -> DataSet:
        rows = self.problem.sizes[-1] if rows is None else checks.count(rows, "rows", 1)
        counts = checks.key(key), self.problem, rows, checks.count(repeats, "repeats")
        return (_data_set if self.problem.suite == "own" else _compiled_data_set)(*counts)


def _data_set(key: PRNGKeyArray, problem: Problem, rows: int, repeats: int) -> DataSet:
    if rows > MAX_ROWS:
        raise ValueError(f"rows is {rows:,}, but the limit is {MAX_ROWS:,}")
    for_inputs, for_labels = jax.random.split(key)
    drawn = problem.draw(for_inputs, rows)
    x, queries = drawn.features()
    if not repeats:
        return DataSet(x, drawn.y)
    if rows + repeats * len(queries) > MAX_ROWS:
        raise ValueError(f"repeats is {repeats:,}, which makes over {MAX_ROWS:,} rows; give fewer")
    inputs = jnp.concatenate([drawn.x, jnp.repeat(drawn.queries, repeats, 0)])
    labels = sample_labels(for_labels, drawn.model, inputs)
    return DataSet(jnp.vstack([x, jnp.repeat(queries, repeats, 0)]), labels)


_compiled_data_set = jax.jit(_data_set, static_argnums=(1, 2, 3))


def as_mixture(law: Any, members: bool) -> Mixture:
    """A mixture of normals or categoricals. ``members`` says if ``law`` has an axis of members."""
    law = law_or_mixture(law, "the law")
    components, weights = (law.components, law.weights) if isinstance(law, Mixture) else (law, None)
    if isinstance(components, Bernoulli):
        components = Table.of(components).classes
    if not isinstance(components, BuiltIn):
        raise ValueError(
            f"the law is a {type(components).__name__}, but an audit scores a Normal, a "
            "Categorical or a Bernoulli, or a Mixture of one of those"
        )
    if weights is None and not members:
        components = jax.tree.map(lambda leaf: leaf[None], components)
    return Mixture(components, weights)


def _answer(belief: Any, queries: Array) -> Answer:
    predictive, latent_std = as_mixture(belief.predict(queries), members=False), None
    if isinstance(belief, GPMixture | FiniteModel):
        latent_std = jnp.zeros(predictive.components.batch_shape)
    if isinstance(belief, GPMixture) and belief.latent == "function":
        posterior = posterior_of(belief)
        latent_std = jnp.sqrt(posterior.sites(posterior.inputs(queries, "queries")).variance)
    worth = belief.value(queries, queries).value.mean(1)
    return Answer(belief.uncertainty(queries).epistemic, worth, predictive, latent_std)


@partial(jax.jit, static_argnums=4)
def _compiled_answers(model: Any, x: Array, y: Array, queries: Array, sizes: Any) -> list[Answer]:
    """One program serves every size; and for an exact GP, one factor does."""
    whole = posterior_of(model.condition(x, y)) if isinstance(model, GPMixture) else None

    def at(size: Array) -> Answer:
        if whole is not None and isinstance(whole.solver, Exact):
            return _answer(with_posterior(model, whole.without_last(len(y) - size)), queries)
        return _answer(model.condition(x, y, jnp.arange(len(y)) < size), queries)

    stacked = jax.lax.map(at, jnp.array(sizes))
    return [jax.tree.map(itemgetter(index), stacked) for index in range(len(sizes))]


def _case(key: PRNGKeyArray, problem: Problem) -> Case:
    if problem.suite != "basic":  # or one seed would pick alike components in every problem
        key = jax.random.fold_in(key, np.uint32(zlib.crc32(problem.name.encode())))
    drawn = problem.draw(key, problem.sizes[-1])
    model, x, y, queries, _ = drawn
    if isinstance(model, GPMixture | FiniteModel):
        answers = _compiled_answers(model, x, y, queries, problem.sizes)
    else:
        x, y, queries = jax.device_get((x, y, queries))
        answers = [_answer(model.condition(x[:n], y[:n]), queries) for n in problem.sizes]
    features = drawn.features()
    return Case(features[0], y, features[1], answers)


_compiled_case = jax.jit(_case, static_argnums=1)


def case_of(key: PRNGKeyArray, problem: Problem) -> Case:
    if problem.suite == "labels" and not problem.classes:
        return _kept_case(tuple(jax.random.key_data(key).tolist()), problem, jax.enable_x64.value)
    if problem.suite != "own":
        return _compiled_case(key, problem)
    case = _case(key, problem)
    if not all(np.isfinite([each.epistemic, each.worth]).all() for each in case.answers):
        raise ValueError(
            f"the model of {problem.name} gives NaN after its own labels; condition it on "
            f"{problem.sizes[-1]} of the inputs to see why"
        )
    return case


@lru_cache(maxsize=256)
def _kept_case(words: tuple[int, ...], problem: Problem, x64: bool) -> Case:
    """These take seconds and hold little, and every estimator meets the same ones."""
    return _compiled_case(jax.random.wrap_key_data(jnp.array(words, "uint32")), problem)
