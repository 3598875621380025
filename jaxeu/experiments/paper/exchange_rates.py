"""Theorems 1 to 3 and Corollary 2: what a draw buys, as it gets likelier to leave the support."""

import math
from typing import Annotated, Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from pydantic import Field

from jaxeu.core.paper.two_region import MAX_SIZE, two_region
from jaxeu.experiments.base import Experiment
from jaxeu.experiments.paper.claims import Claim, Results, rounding, within
from jaxeu.experiments.parameters import Rising

Sizes = Annotated[tuple[Annotated[int, Field(ge=0, le=MAX_SIZE)], ...], Rising]


class ExchangeRates(Experiment):
    """The two-region problem's exact curve, and the bounds of Corollary 2 (latent: its bit).

    Nothing is random, so every seed gives the same row. At ``overlap=1`` every draw is a probe.
    """

    revision = 1
    static = frozenset({"sizes"})
    outputs: ClassVar = dict.fromkeys(("epistemic", "aleatoric", "lower", "upper"), ("n",))

    noise: Annotated[float, Field(ge=0, le=0.5)] = 0.1
    overlap: Annotated[float, Field(ge=0, le=1)] = 0.01
    sizes: Annotated[Sizes, Field(max_length=1024)] = (0, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000)

    def coordinates(self) -> dict[str, Any]:
        return {"n": self.sizes}

    def footprint(self) -> int:
        return len(self.sizes) * (2 * self.sizes[-1] + 1)

    def simulate(self, key: PRNGKeyArray) -> dict[str, Array]:
        problem = two_region(self.noise, self.overlap)
        curve = problem.expected_curve(self.sizes)
        start = problem.uncertainty(1).epistemic
        lower, upper = bounds(start, jnp.array(self.sizes, float), self.noise, self.overlap)
        parts = {"epistemic": curve.epistemic, "aleatoric": curve.aleatoric}
        return parts | {"lower": lower, "upper": upper}


def bounds(start: Any, n: Any, noise: Any, overlap: Any) -> tuple[Any, Any]:
    """Corollary 2, for a term that is ``start`` before any draw."""
    bhattacharyya = 2 * (noise * (1 - noise)) ** 0.5
    lower = start / 2 * (1 - overlap * (1 - 2 * noise) ** 2) ** n
    return lower, (1 - overlap * (1 - bhattacharyya)) ** n


OVERLAPS = (0, 0.001, 0.01, 0.1, 1)
RUNS = {
    "noiseless_draws": ExchangeRates(noise=0, overlap=0),
    "noiseless_probes": ExchangeRates(noise=0, overlap=1),
    **{f"overlap_{overlap}": ExchangeRates(overlap=overlap) for overlap in OVERLAPS},
}


def claims(results: Results) -> list[Claim]:
    draws, probes, flat, *partial, direct = (results[label] for label in RUNS)
    exact = rounding(draws)
    floor = math.log(2) + 0.1 * math.log(0.1) + 0.9 * math.log(0.9)
    return [
        within("Theorems 1, 3: epistemic term at every n", math.log(2), draws.epistemic, exact),
        within("Theorems 1, 3: aleatoric part at every n", 0.0, draws.aleatoric, exact),
        within("Theorem 1: epistemic term after one probe", 0.0, probes.epistemic.sel(n=1), exact),
        within("Theorem 2: with noise 0.1, at every n", floor, flat.epistemic, exact),
        _inside("Theorem 2: share of the probe curve inside its bounds", [direct]),
        _inside("Corollary 2: share of the overlap curves inside their bounds", partial),
    ]


def _inside(claim: str, runs: list[Any]) -> Claim:
    # Numbers near the smallest that the precision holds have been flushed to zero.
    slack = float(np.finfo(runs[0].attrs["precision"]).tiny) / rounding(runs[0])
    inside = np.concatenate(
        [
            ((r.lower - slack <= r.epistemic) & (r.epistemic <= r.upper + slack)).all("seed")
            for r in runs
        ]
    )
    rule = f"{inside.sum()}/{inside.size}, all"
    return Claim(claim, 1.0, float(inside.mean()), bool(inside.all()), rule)
