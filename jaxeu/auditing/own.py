"""``AuditProblem``: a user's exact belief as a problem, with the checks on its arguments."""

import hashlib
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxeu.auditing.problem import MAX_ROWS, Drawn, Problem, as_mixture, from_model, from_pool
from jaxeu.core.base import checks, precision
from jaxeu.core.base.checks import Numbers
from jaxeu.core.beliefs.glm.model import GLM, as_stated
from jaxeu.core.beliefs.gp.exact import check_rows
from jaxeu.core.beliefs.gp.mixture import GPMixture, posterior_of
from jaxeu.core.beliefs.protocol import Belief
from jaxeu.core.measures.laws import Categorical

MAX_QUERIES = 256  # the cost is quadratic, since each query's value to every other is computed


class AuditProblem(Problem):
    """Your own test problem for ``audit``, defined by a Bayesian model.

    Training labels are drawn from ``model``. The true value, against which estimators are scored,
    is the model's own epistemic uncertainty after conditioning on them. It is exact if the model's
    inference is, as for a ``GPMixture`` or a ``FiniteModel``.

    Args:
        name: the problem's name in the scores.
        model: a ``Belief`` about real labels or classes. Give a prior: any data that it has already
            seen affect the true value, but the estimator never sees them.
        inputs: a pool of inputs, ``[pool, d]``, from which training rows are drawn with
            replacement; or a function of ``(key, rows)`` that draws that many.
        queries: from 2 to 256 inputs at which to estimate the uncertainty, ``[queries, d]``; or a
            function of a key that draws them.
        sizes: the training sizes, increasing, up to 8,192. Each data set extends the one before.
        features: a function from the model's inputs to the ``[n, d]`` array that an estimator sees.
            Use it for a ``FiniteModel``, whose inputs are indices.
        noise_variance: the value of ``Task.noise_variance`` for real labels. By default it is that
            of a ``GPMixture`` or ``GLM`` with a single noise variance, and otherwise ``None``.

    Raises:
        ValueError: if ``model`` is not a belief or rejects the inputs, the inputs and queries have
            different columns, or a size is outside its limits.

    Example::

        model = eu.GPMixture([eu.kernels.Matern52()], 0.04, latent="function")
        pool = np.random.default_rng(0).normal(size=(200, 2))
        problem = eu.AuditProblem("mine", model, pool, queries=2 * pool[:8], sizes=(5, 20))
        eu.audit("fitted_gp", problems=[problem])
    """

    def __init__(
        self,
        name: str,
        model: Belief,
        inputs: Numbers | Callable[[PRNGKeyArray, int], Any],
        queries: Numbers | Callable[[PRNGKeyArray], Any],
        sizes: Sequence[int],
        *,
        features: Callable[[Any], Any] | None = None,
        noise_variance: float | None = None,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise ValueError(f"name must be a text, and comes first, but is {name!r:.60}")
        if not isinstance(model, Belief):
            raise ValueError(
                "model must be a GPMixture, a FiniteModel or another jaxeu.Belief, but is "
                f"{model!r:.60}"
            )
        model = as_stated(model) if isinstance(model, GLM) else model
        counts = checks.counts(sizes, "sizes")
        if not counts or any(a >= b for a, b in pairwise((0, *counts, MAX_ROWS + 1))):
            raise ValueError(f"sizes must rise from 1 to at most {MAX_ROWS:,}, but is {counts}")
        if isinstance(model, GPMixture) and posterior_of(model).prior.inducing is None:
            check_rows(posterior_of(model).components, posterior_of(model).rank + counts[-1])
        names = [list(getattr(each, "columns", ())) for each in (inputs, queries)]
        if all(names) and names[0] != names[1]:
            raise ValueError(
                f"the inputs have the columns {names[0]!s:.100}, and the queries "
                f"{names[1]!s:.100}; give both the same, in the same order"
            )
        pool = inputs if callable(inputs) else partial(from_pool, _rows(inputs, "inputs"))
        places = queries if callable(queries) else partial(_fixed, _rows(queries, "queries"))
        draw = partial(_draw, model, pool, places, features)
        with precision.float64():
            law = _prediction(draw(jax.random.key(0), 2))
            classes = law.probs.shape[-1] if isinstance(law, Categorical) else None
        if noise_variance is not None:
            noise_variance = float(checks.positive(noise_variance, "noise_variance"))
        noise = None if classes else noise_variance or _only_noise(model)
        latent = (
            f"the {model.latent}" if isinstance(model, GPMixture) else "as its model defines it"
        )
        super().__init__(name, draw, counts, latent, classes, noise)


def _rows(value: Numbers, name: str) -> np.ndarray:
    rows = checks.some(np.atleast_1d(checks.array(value, name)), name)
    checks.finite(rows, name)
    return rows.copy()


def _fixed(queries: np.ndarray, key: PRNGKeyArray) -> np.ndarray:
    return queries


def _draw(model: Any, inputs: Any, queries: Any, features: Any, key: Array, rows: int) -> Drawn:
    def checked(key: PRNGKeyArray, rows: int) -> Array:
        x = jnp.asarray(inputs(key, rows))
        if x.shape[:1] != (rows,):
            raise ValueError(f"inputs(key, {rows}) must give {rows} rows, but gave shape {x.shape}")
        return x

    drawn = from_model(
        model, checked, lambda key: jnp.atleast_1d(jnp.asarray(queries(key))), key, rows
    )
    if features is None:
        return drawn
    return drawn._replace(
        shown=(jnp.asarray(features(drawn.x)), jnp.asarray(features(drawn.queries)))
    )


def _prediction(drawn: Drawn) -> Any:
    """The members' predictions at the queries. Wrong inputs are refused here, with a reason."""
    x, queries = drawn.features()
    if (len(x), len(queries)) != (len(drawn.x), len(drawn.queries)):
        raise ValueError(f"features must give a row for each input, but gave shape {x.shape}")
    if x.shape[1] != queries.shape[1]:
        raise ValueError(
            f"the inputs have {x.shape[1]} columns, and the queries {queries.shape[1]}; "
            "give both the same"
        )
    if not 2 <= len(queries) <= MAX_QUERIES:
        raise ValueError(f"there are {len(queries):,} queries; give from 2 to {MAX_QUERIES}")
    belief = drawn.model.condition(np.asarray(drawn.x), np.asarray(drawn.y))
    return as_mixture(belief.predict(np.asarray(drawn.queries)), members=False).components


def _only_noise(model: Belief) -> float | None:
    if isinstance(model, GLM) and model.noise_variance is not None:
        return float(model.noise_variance)
    if not isinstance(model, GPMixture):
        return None
    prior = posterior_of(model).prior
    even = prior.local_noise is None and np.ptp(prior.noise) == 0
    return float(np.max(prior.noise)) if even else None


def contents(problem: Problem) -> str:
    """A digest of its numbers, so that a store notices when the file behind a pool changes."""
    assert isinstance(problem.draw, partial)
    given = [getattr(each, "args", each) for each in problem.draw.args], problem.sizes
    leaves = (
        a
        for a in jax.tree.leaves(given)
        if isinstance(a, jax.Array | np.ndarray | np.number | float | int)
    )
    return hashlib.sha256(b"".join(np.float32(a).tobytes() for a in leaves)).hexdigest()[:16]
