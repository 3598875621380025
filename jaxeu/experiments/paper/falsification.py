"""Figure 2: the Hoeffding test, on priors that ordinary data can and cannot tell apart."""

import math
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from jaxtyping import Array, PRNGKeyArray
from pydantic import Field

from jaxeu.core.measures.quadrature import Grid
from jaxeu.core.paper import gp_problems
from jaxeu.core.paper.falsification import hoeffding
from jaxeu.experiments.base import Experiment
from jaxeu.experiments.paper.claims import Claim, Results, agrees, positive, within
from jaxeu.experiments.parameters import Contexts, ContextSizes, Positive


class Falsification(Experiment):
    """One test a seed, between the first and last of the sizes, under latent="component".

    The two arms share their contexts, which the test's union bound allows.
    """

    revision = 1
    static = frozenset({"prior", "sizes", "quadrature"})
    outputs: ClassVar = {"statistic": (), "threshold": (), "reject": (), "epistemic": ("n",)}

    prior: Literal["amplitude", "output_scale", "lengthscale"] = "amplitude"
    contexts: Contexts = 8000
    query: float = 8.0
    alpha: Annotated[float, Field(gt=0, lt=1)] = 0.05
    sizes: Annotated[ContextSizes, Field(min_length=2)] = (2, 4, 8, 12, 16, 24)
    noise_variance: Positive = 0.04
    quadrature: Grid | None = None

    def coordinates(self) -> dict[str, Any]:
        return {"n": self.sizes}

    def footprint(self) -> int:
        return 2 * self.sizes[-1] ** 2 + 16 * len(self.sizes)

    def replicates(self) -> int:
        return self.contexts

    def simulate(self, key: PRNGKeyArray) -> dict[str, Array]:
        problem = getattr(gp_problems, self.prior)(noise_variance=self.noise_variance)
        curve = problem.sample_curve(key, self.query, self.sizes, quadrature=self.quadrature)
        return {"epistemic": curve.epistemic}

    def summarise(self, means: dict[str, Any]) -> dict[str, Any]:
        change = means["epistemic"][:, -1] - means["epistemic"][:, 0]
        test = hoeffding(change, self.contexts, self.contexts, math.log(2), self.alpha)
        threshold = np.broadcast_to(test.threshold, change.shape)
        return means | {"statistic": change, "threshold": threshold, "reject": test.reject}


RUNS = {
    "amplitude": Falsification(prior="amplitude"),
    "output_scale": Falsification(prior="output_scale"),
    "lengthscale_far": Falsification(prior="lengthscale", query=12.0),
    "lengthscale_near": Falsification(
        prior="lengthscale", query=5.0, sizes=(2, 4, 8, 12, 16, 24, 32)
    ),
}


def claims(results: Results) -> list[Claim]:
    flat, falling, far, near = (results[label] for label in RUNS)
    bump = near.epistemic
    return [
        within("Figure 2: threshold", -0.02105, falling.threshold, 0.000005),
        _rejections("Figure 2: share of tests rejecting, amplitude prior", 0, flat),
        _rejections("Figure 2: share of tests rejecting, output-scale prior", 1, falling),
        agrees("Figure 2: statistic, amplitude prior", 0.0, 0.0, 1e-5, flat.statistic),
        agrees("Figure 2: statistic, output-scale prior", -0.0359, 0.0005, 1e-4, falling.statistic),
        within("Lengthscale pair: zero at query 12, every n", 0.0, far.epistemic, 0.000005),
        positive("Lengthscale pair: rise, n = 2 to 12", "> 0", bump.sel(n=12) - bump.sel(n=2)),
        positive("Lengthscale pair: fall, n = 12 to 32", "> 0", bump.sel(n=12) - bump.sel(n=32)),
    ]


def _rejections(claim: str, share: int, results: Any) -> Claim:
    count, seeds = int(results.reject.sum()), len(results.seed)
    holds = count == share * seeds and bool(np.isfinite(results.statistic).all())
    return Claim(claim, f"{10 * share}/10", count / seeds, holds, f"{count}/{seeds}, same share")
