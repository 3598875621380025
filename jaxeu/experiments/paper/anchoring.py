"""Remark 3: anchored to draws from the prior, an ensemble's members are posterior draws."""

import math
from typing import Annotated, Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from pydantic import Field
from scipy.special import ndtri

from jaxeu.core.base.numerics import einsum
from jaxeu.core.beliefs.gp.kernels import Linear
from jaxeu.core.beliefs.gp.mixture import GPMixture
from jaxeu.core.paper.linear import gradient_descent
from jaxeu.experiments.base import Experiment
from jaxeu.experiments.paper.claims import LEVEL, Claim, Results, within
from jaxeu.experiments.paper.inflation import PRIOR_SCALE, RATE, ROWS, WEIGHTS, linear_problem
from jaxeu.experiments.parameters import Positive, Rising

ENSEMBLES = "plain", "anchored", "self_anchored"


class Anchoring(Experiment):
    """Three linear ensembles' variances at one query, by initial scale (latent: the weights).

    The problem is that of ``inflation``, with noisy labels.
    """

    revision = 1
    static = frozenset({"members"})
    outputs: ClassVar = dict.fromkeys(ENSEMBLES, ("scale",)) | {"bayes": ()}

    members: Annotated[int, Field(ge=2, le=2**16)] = 256
    steps: Annotated[int, Field(ge=0, le=10**9)] = 50_000
    noise_variance: Annotated[float, Field(ge=0.01, le=100)] = 0.25
    scales: Annotated[tuple[Positive, ...], Rising] = tuple(np.logspace(-1.5, 1, 11).tolist())
    instance: Annotated[int, Field(ge=0, lt=2**31)] = 0

    def coordinates(self) -> dict[str, Any]:
        return {"scale": self.scales}

    def footprint(self) -> int:
        return 8 * self.members * WEIGHTS

    def simulate(self, key: PRNGKeyArray) -> dict[str, Array]:
        x, clean, query, white = linear_problem(self.instance)
        noise = jnp.sqrt(self.noise_variance)
        y, penalty = clean + noise * white, noise / PRIOR_SCALE

        def anchored(labels: Array, anchor: Array, start: Array) -> Array:
            # The penalty on leaving the anchor is one more row for each weight.
            rows = jnp.vstack([x, penalty * jnp.eye(WEIGHTS)])
            return gradient_descent(rows, jnp.r_[labels, penalty * anchor], start, RATE, self.steps)

        def variances(task: tuple[PRNGKeyArray, Array]) -> dict[str, Array]:
            key, scale = task
            draws = jax.random.normal(key, (3, self.members, WEIGHTS))
            start, anchors = scale * draws[0], PRIOR_SCALE * draws[1]
            labels = y + noise * draws[2, :, :ROWS]
            weights = (
                gradient_descent(x, y, start, RATE, self.steps),
                jax.vmap(anchored)(labels, anchors, start),
                jax.vmap(anchored)(labels, start, start),
            )
            spreads = (einsum("md,d->m", each, query).var(ddof=1) for each in weights)
            return dict(zip(ENSEMBLES, spreads, strict=True))

        prior = GPMixture([Linear(1.0, PRIOR_SCALE**2)], self.noise_variance, latent="function")
        bayes = prior.condition(x, y).predict(query[None]).components.std ** 2 - self.noise_variance
        tasks = jax.random.split(key, len(self.scales)), jnp.asarray(self.scales)
        return jax.lax.map(variances, tasks) | {"bayes": bayes[0, 0]}


RUNS = {"linear": Anchoring()}


def claims(results: Results) -> list[Claim]:
    run = results["linear"].mean("seed", skipna=False)
    # A sample variance of normal draws has this relative spread, whatever the problem.
    spread = math.sqrt(2 / (RUNS["linear"].members - 1) / len(results["linear"].seed))
    matched = "Remark 3: anchored variance over the truth, at the worst scale"
    found = [within(matched, 1, run.anchored / run.bayes, _margin(len(run.scale)) * spread)]
    # Below the prior's scale, the perturbed labels' own share of the variance would show.
    wide = run.sel(scale=run.scale >= PRIOR_SCALE * 0.99)
    logs = np.log(wide.scale.values) - np.log(wide.scale.values).mean()
    for name, words in ("plain", "no anchors"), ("self_anchored", "anchored to the start"):
        power = logs @ np.log(wide[name].values) / (logs @ logs)
        claim = f"Remark 3: {words}, the variance's power of the scale"
        found.append(within(claim, 2, power, _margin(1) * spread / math.sqrt(logs @ logs)))
    return found


def _margin(comparisons: int) -> float:
    return float(ndtri(1 - LEVEL / 2 / comparisons))
