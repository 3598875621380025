"""Definition 2 at finite budgets: what draws remove, what only probes do, and what stays."""

import math
from typing import Annotated, Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from pydantic import Field

from jaxeu.core.beliefs.gp.mixture import Latent
from jaxeu.core.paper import gp_problems
from jaxeu.core.paper.two_region import two_region
from jaxeu.core.planning.mechanisms import Draws, Probes
from jaxeu.core.planning.trichotomy import draw_budgets, trichotomy
from jaxeu.experiments.base import Experiment
from jaxeu.experiments.paper.claims import Claim, Results, between, rounding, within
from jaxeu.experiments.paper.exchange_rates import bounds

PARTS = "aleatoric", "sample_reducible", "mechanism_reducible", "remaining"


class TrichotomyAtBudgets(Experiment):
    """The trichotomy of a problem with no data yet (two_region's latent: its bit).

    ``noise`` and ``overlap`` belong to two_region; ``query`` and ``latent`` to the rest.
    """

    static = frozenset({"draws", "probes", "rollouts"})
    outputs: ClassVar = {
        **dict.fromkeys(PARTS, ()),
        "same": ("n",),
        "different": ("k",),
        "both": ("k",),
    }

    problem: Literal["two_region", "amplitude", "output_scale", "lengthscale"] = "output_scale"
    latent: Latent = "component"
    query: float = 8.0
    noise: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    overlap: Annotated[float, Field(ge=0, le=1)] = 0.0
    draws: Annotated[int, Field(ge=1, le=1024)] = 300
    probes: Annotated[int, Field(ge=1, le=64)] = 3
    rollouts: Annotated[int, Field(ge=2, le=10**6)] = 128

    def coordinates(self) -> dict[str, Any]:
        return {"n": draw_budgets(self.draws)}

    def footprint(self) -> int:
        return 2**22

    def simulate(self, key: PRNGKeyArray) -> dict[str, Array]:
        if self.problem == "two_region":
            belief, target, places = two_region(self.noise), 1.0, jnp.arange(2)
            same = Draws([0, 1], self.draws, weights=[1 - self.overlap, self.overlap])
        else:
            belief, target = getattr(gp_problems, self.problem)(latent=self.latent), self.query
            places = jnp.linspace(-self.query, self.query, 9)
            same = Draws(lambda key, k: jax.random.uniform(key, (k,), float, -3, 3), self.draws)
        different = Probes(places, self.probes)
        split = trichotomy(key, belief, target, same, different, replicates=self.rollouts)
        curves = {name: getattr(split, name).epistemic for name in ("same", "different", "both")}
        return curves | {name: getattr(split, name) for name in PARTS}


RUNS = {
    "noiseless": TrichotomyAtBudgets(problem="two_region", draws=40),
    "overlap": TrichotomyAtBudgets(problem="two_region", draws=40, noise=0.1, overlap=0.025),
    "component": TrichotomyAtBudgets(),
    "function": TrichotomyAtBudgets(latent="function"),
}


def claims(results: Results) -> list[Claim]:
    noiseless, overlap, component, function = (results[label] for label in RUNS)
    exact = 4 * rounding(noiseless)
    others = np.stack([noiseless[name] for name in PARTS if name != "mechanism_reducible"])
    settings = RUNS["overlap"]
    start, n = overlap.same.values[:, :1], overlap.n.values
    lower, upper = bounds(start, n, settings.noise, settings.overlap)
    inside = (lower <= overlap.same.values) & (overlap.same.values <= upper)

    def share(run: Any) -> Any:
        return run.sample_reducible / run.same.sel(n=0)

    removed = "Output scale, query 8: share that 300 draws remove, latent="
    return [
        within(
            "Trichotomy: mechanism-reducible, two regions", math.log(2), noiseless[PARTS[2]], exact
        ),
        within("Trichotomy: its other three parts", 0.0, others, exact),
        within("Trichotomy with overlap: share inside Corollary 2's bounds", 1.0, inside.mean(), 0),
        between(f'{removed}"component"', "not run", share(component), 0.6, 0.8),
        between(f'{removed}"function"', "not run", share(function), 0.0, 0.05),
    ]
