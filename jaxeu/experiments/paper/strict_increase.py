"""Figure 1: more of the same data raises the epistemic term, if it cannot name the component."""

from itertools import pairwise
from typing import Annotated, Any, ClassVar

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from pydantic import Field

from jaxeu.core.beliefs.gp.mixture import Latent
from jaxeu.core.measures.quadrature import Grid
from jaxeu.core.paper.gp_problems import amplitude
from jaxeu.experiments.base import Experiment
from jaxeu.experiments.paper.claims import (
    Claim,
    Results,
    agrees,
    needing_float64,
    positive,
    rounding,
    within,
)
from jaxeu.experiments.paper.schur_check import worst_errors
from jaxeu.experiments.parameters import Contexts, ContextSizes, Positive


class StrictIncrease(Experiment):
    """The mean uncertainty at the query under the amplitude prior, on nested contexts."""

    revision = 1
    static = frozenset({"sizes", "latent", "quadrature"})
    outputs: ClassVar = {"epistemic": ("n",), "aleatoric": ("n",), "rise": ()}

    contexts: Contexts = 2000
    query: float = 4.0
    sizes: ContextSizes = (2, 4, 8, 16, 32)
    lengthscale: Positive = 1.0
    noise_variance: Positive = 0.04
    slopes: Annotated[tuple[float, ...], Field(min_length=1, max_length=64)] = (0.0, 0.25)
    latent: Latent = "component"
    quadrature: Grid | None = None

    def coordinates(self) -> dict[str, Any]:
        return {"n": self.sizes}

    def footprint(self) -> int:
        return self.sizes[-1] ** 2 + len(self.slopes) * (self.sizes[-1] + 8 * len(self.sizes))

    def replicates(self) -> int:
        return self.contexts

    def simulate(self, key: PRNGKeyArray) -> dict[str, Array]:
        problem = amplitude(
            self.slopes,
            lengthscale=self.lengthscale,
            noise_variance=self.noise_variance,
            latent=self.latent,
        )
        curve = problem.sample_curve(key, self.query, self.sizes, quadrature=self.quadrature)
        return {"epistemic": curve.epistemic, "aleatoric": curve.aleatoric}

    def summarise(self, means: dict[str, Any]) -> dict[str, Any]:
        return means | {"rise": means["epistemic"][:, -1] - means["epistemic"][:, 0]}


RUNS = {
    "near": StrictIncrease(),
    "far": StrictIncrease(query=8.0),
    "function": StrictIncrease(latent="function"),
}


def claims(results: Results) -> list[Claim]:
    near, far, function = (results[label].epistemic for label in RUNS)
    sizes = near.n.values.tolist()
    with jax.enable_x64(results["near"].attrs["precision"] == "float64"):
        slope_error, variance_error = worst_errors(instances=20)
    # The Gram matrices have condition numbers up to about 200, which both sides pay.
    schur_tolerance = 4 * rounding(results["near"])
    return [
        within(
            "Corollary 3: Schur slope, worst error in 20", 7.5e-16, slope_error, schur_tolerance
        ),
        within(
            "Corollary 3: Schur variance, worst error", 4.8e-15, variance_error, schur_tolerance
        ),
        agrees("Figure 1: epistemic term at n = 2", 0.01154, 0.00005, 1e-5, near.sel(n=2)),
        agrees("Figure 1: epistemic term at n = 32", 0.01446, 0.00011, 1e-5, near.sel(n=32)),
        *(
            positive(f"Figure 1: rise from n = {a} to {b}", "> 0", near.sel(n=b) - near.sel(n=a))
            for a, b in pairwise(sizes)
        ),
        within("Query 8: level at every n", 0.1155, far, 0.00005),
        *(
            needing_float64(
                positive(
                    f"Query 8: rise from n = {a} to {b}", "unseen", far.sel(n=b) - far.sel(n=a)
                ),
                results["far"],
            )
            for a, b in pairwise(sizes)
        ),
        positive(
            'Figure 1 under latent="function": fall from n = 2 to 32',
            "not run",
            np.subtract(function.sel(n=2), function.sel(n=32)),
        ),
    ]
