"""Corollary 4 in a closed loop: choose a probe, see its label, and choose again."""

import math
from typing import Annotated, Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from pydantic import Field

from jaxeu.core.base.numerics import einsum
from jaxeu.core.beliefs.gp.mixture import GPMixture, Latent
from jaxeu.core.measures.information import surprisal
from jaxeu.core.measures.value import value_of_joint
from jaxeu.core.paper.gp_problems import amplitude, two_sided
from jaxeu.experiments.base import Experiment
from jaxeu.experiments.paper.claims import Claim, Results, between, positive, rounding, within
from jaxeu.experiments.parameters import Contexts

STRATEGIES = "value", "bald", "variance", "same"
CANDIDATES = np.arange(-8.0, 9.0)
# The data that every loop starts from. They lie on the support, so they favour no component.
X, Y = (-2.5, -1.0, 0.3, 1.7, 2.8), (0.4, -0.9, 0.2, 1.3, 0.8)


class Acquisition(Experiment):
    """Four ways to pick the next label, on the two-sided problem, judged at one target.

    The integers from −8 to 8 can be probed, but for those nearer than ``gap`` to the target.
    A context is one world, which every strategy faces: a component, and the target's label.
    """

    static = frozenset({"steps"})
    outputs: ClassVar = dict.fromkeys(("epistemic", "log_loss"), ("strategy", "step"))

    latent: Latent = "component"
    target: float = 5.0
    gap: Annotated[float, Field(ge=0, le=8)] = 0.0
    left_slope: float = 3.0
    right_slope: float = 0.5
    steps: Annotated[int, Field(ge=1, le=64)] = 4
    contexts: Contexts = 16

    def coordinates(self) -> dict[str, Any]:
        return {"strategy": STRATEGIES}

    def footprint(self) -> int:
        return 2**16

    def replicates(self) -> int:
        return self.contexts

    def simulate(self, key: PRNGKeyArray) -> dict[str, Array]:
        model = two_sided([0, self.right_slope], [0, self.left_slope], latent=self.latent)
        for_truth, for_noise, for_draws = jax.random.split(key, 3)
        truth = jax.random.randint(for_truth, (), 0, len(model.weights))
        noise = jax.random.normal(for_noise, (self.steps + 1,))
        draws = jax.random.uniform(for_draws, (self.steps + 1,), float, -3, 3)
        # The rows are the start, the target's label, which only the world sees, and the probes.
        rows, hidden = jnp.arange(len(X) + self.steps + 1), len(X)
        allowed = jnp.abs(CANDIDATES - self.target) >= self.gap

        def labelled(x: Array, y: Array, row: Any, place: Array) -> tuple[Array, Array]:
            law: Any = model.condition(x, y, rows < row).predict(place).components
            label = law.mean[truth] + law.std[truth] * noise[row - hidden]
            return x.at[row].set(place), y.at[row].set(label)

        def pick(strategy: Array, belief: GPMixture, step: Array) -> Array:
            def best(score: Any) -> Any:
                return lambda: jnp.asarray(CANDIDATES)[
                    jnp.where(allowed, score(), -jnp.inf).argmax()
                ]

            by_value = best(lambda: belief.value(CANDIDATES, self.target).value)
            by_gain = best(lambda: belief.uncertainty(CANDIDATES).epistemic)
            by_variance = best(lambda: _variance(belief))
            return jax.lax.switch(strategy, [by_value, by_gain, by_variance, lambda: draws[step]])

        def loop(strategy: Array) -> dict[str, Array]:
            def turn(data: tuple[Array, Array], step: Array) -> tuple[Any, dict[str, Array]]:
                belief = model.condition(*data, (rows <= hidden + step) & (rows != hidden))
                scores = {
                    "epistemic": belief.uncertainty(self.target).epistemic,
                    "log_loss": surprisal(belief.predict(self.target), data[1][hidden]),
                }

                def probed() -> tuple[Array, Array]:
                    return labelled(*data, hidden + 1 + step, pick(strategy, belief, step))

                return jax.lax.cond(step < self.steps, probed, lambda: data), scores

            return jax.lax.scan(turn, start, jnp.arange(self.steps + 1))[1]

        x, y = (jnp.pad(jnp.array(each), (0, self.steps + 1)) for each in (X, Y))
        start = labelled(x, y, hidden, jnp.asarray(self.target))
        return jax.lax.map(loop, jnp.arange(len(STRATEGIES)))


def _variance(belief: GPMixture) -> Array:
    law: Any = belief.predict(CANDIDATES).components
    offsets = law.mean - einsum("m,mq->q", belief.weights, law.mean)
    return einsum("m,mq->q", belief.weights, law.std**2 + offsets**2)


RUNS = {
    "two_sided": Acquisition(),
    "unreachable": Acquisition(gap=1.5),
    "one_sided": Acquisition(target=8.0, left_slope=0.0),
    "function": Acquisition(latent="function"),
}


def claims(results: Results) -> list[Claim]:
    def lead(label: str, rival: str, step: int = -1, output: str = "epistemic") -> Any:
        left = results[label][output].isel(step=step)
        return left.sel(strategy=rival) - left.sel(strategy="value")

    before = results["one_sided"].epistemic.values[0, 0, 0]
    return [
        *_identities(results["two_sided"]),
        *(
            positive(
                f"Acquisition: value leaves less than {rival}", "not run", lead("two_sided", rival)
            )
            for rival in STRATEGIES[1:]
        ),
        # Only the first probe's lead follows from the theory. By the fourth, BALD has drawn level.
        positive(
            "Target out of reach: value leads bald after one probe",
            "not run",
            lead("unreachable", "bald", step=1),
        ),
        between(
            "One-sided: value's lead over bald after one probe, as a share",
            "not run",
            lead("one_sided", "bald", step=1) / before,
            -0.05,
            0.05,
        ),
        positive(
            'Under latent="function": value has less log loss than bald',
            "not run",
            lead("function", "bald", output="log_loss"),
        ),
    ]


def _identities(run: Any) -> list[Claim]:
    """Theorem 4's consequences, which need no sampling."""
    xor = np.fromfunction(lambda j, z, y: (z == j ^ y) / 4, (2, 2, 2), dtype=int)
    with jax.enable_x64(run.attrs["precision"] == "float64"):
        sensor = np.asarray(value_of_joint(xor).value)
        ordinary = np.asarray(amplitude().condition(X, Y).value([2.0, 2.5, 2.9, 3.0], 4.0))
        gain, _, worth = np.asarray(two_sided().condition(X, Y).value(CANDIDATES, 5.0))
    most = float(ordinary[2].max())
    return [
        within("Corollary 3: gain of a probe on the support", 0.0, ordinary[0], rounding(run)),
        Claim("Corollary 3: greatest value of four such probes", "< 0", most, most < 0, "below 0"),
        within("Remark 2: value of the XOR sensor", -math.log(2), sensor, rounding(run)),
        within("Corollary 4: value of the probe with most gain", 0.0, worth[gain.argmax()], 1e-6),
        within(
            "Corollary 4: place of the probe with most value", 5.0, CANDIDATES[worth.argmax()], 0
        ),
    ]
