"""Figure 4: an interpolating ensemble's variance is its initial noise, at any scale."""

import math
from dataclasses import replace
from typing import Annotated, Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from pydantic import Field
from scipy.special import ndtri

from jaxeu.core.base.numerics import einsum
from jaxeu.core.paper.linear import gradient_descent, gradient_flow
from jaxeu.experiments.base import Experiment
from jaxeu.experiments.paper.claims import (
    PAPER_SEEDS,
    Claim,
    Results,
    critical_t,
    mean_and_error,
    within,
)
from jaxeu.experiments.parameters import Positive, Rising

ROWS, WEIGHTS = 20, 60
RATE = 0.05
PRIOR_SCALE = 1.0


def linear_problem(instance: Any) -> tuple[Array, Array, Array, Array]:
    """Inputs, their noiseless labels, a query, and white noise for the labels."""
    # Drawn in float32, so that both precisions get the same problem.
    key = jax.random.key(instance)
    draws = jax.random.normal(key, (ROWS + 2, WEIGHTS), jnp.float32).astype(float)
    white = jax.random.normal(jax.random.fold_in(key, 1), (ROWS,), jnp.float32).astype(float)
    x, query, truth = draws[:ROWS], draws[-2], PRIOR_SCALE * draws[-1]
    return x, einsum("nd,d->n", x, truth), query, white


class Inflation(Experiment):
    """A linear ensemble's variance at one query, by its initial scale (latent: the weights).

    Every seed trains on the same problem, which ``instance`` picks.
    """

    revision = 1
    static = frozenset({"members"})
    outputs: ClassVar = {"variance": ("scale",), "closed_form": ("scale",), "bayes": ()}

    members: Annotated[int, Field(ge=2, le=2**16)] = 256
    steps: Annotated[int, Field(ge=0, le=10**9)] = 6000
    scales: Annotated[tuple[Positive, ...], Rising] = tuple(np.logspace(-1.5, 1, 11).tolist())
    instance: Annotated[int, Field(ge=0, lt=2**31)] = 0

    def coordinates(self) -> dict[str, Any]:
        return {"scale": self.scales}

    def footprint(self) -> int:
        return 4 * self.members * WEIGHTS

    def simulate(self, key: PRNGKeyArray) -> dict[str, Array]:
        x, y, query, _ = linear_problem(self.instance)

        def variance(task: tuple[PRNGKeyArray, Array]) -> Array:
            key, scale = task
            start = scale * jax.random.normal(key, (self.members, WEIGHTS))
            weights = gradient_descent(x, y, start, RATE, self.steps)
            return einsum("md,d->m", weights, query).var(ddof=1)

        scales = jnp.asarray(self.scales)
        # Flowing to zero labels strips from the query all that the rows can see.
        unseen = jnp.sum(gradient_flow(x, jnp.zeros(ROWS), query, math.inf) ** 2)
        return {
            "variance": jax.lax.map(variance, (jax.random.split(key, len(scales)), scales)),
            "closed_form": scales**2 * unseen,
            "bayes": PRIOR_SCALE**2 * unseen,
        }


RUNS = {"linear": Inflation()}


def claims(results: Results) -> list[Claim]:
    run = results["linear"]
    # A sample variance of normal draws has this relative spread, whatever the problem.
    spread = math.sqrt(2 / (RUNS["linear"].members - 1) / len(run.seed))
    return [_median_error(run, spread), _crossing(run, spread)]


def _median_error(run: Any, spread: float) -> Claim:
    errors = abs((run.variance / run.closed_form).values.mean(0) - 1)
    # The errors are half-normal. A median of k has the standard error 1 / (2 √k × its density).
    expected = float(ndtri(0.75))
    density = math.sqrt(2 / math.pi) * math.exp(-(expected**2) / 2)
    error = spread / (2 * density * math.sqrt(len(errors)))
    most = expected * spread + critical_t(PAPER_SEEDS) * error
    median = float(np.median(errors))
    claim = "Figure 4: median relative error against the closed form"
    return Claim(claim, 0.019, median, median <= most, f"at most {most:.2g}", error)


def _crossing(run: Any, spread: float) -> Claim:
    ratio, _ = mean_and_error(run.variance / run.bayes)
    rising = (np.diff(ratio) > 0).all() and ratio[0] < 1 < ratio[-1]
    crossing = np.exp(np.interp(0, np.log(ratio), np.log(run.scale))) if rising else math.nan
    error = PRIOR_SCALE * spread / 2
    claim = "Figure 4: initial scale at which the variance crosses the truth"
    verdict = within(claim, PRIOR_SCALE, crossing, critical_t(PAPER_SEEDS) * error)
    return replace(verdict, standard_error=error)
