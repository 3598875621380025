"""Which agent and reward learn a physical system from the fewest steps?"""

import math
from typing import Annotated, Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from pydantic import Field

from jaxeu.curiosity import rig
from jaxeu.curiosity.count_model import Transitions
from jaxeu.curiosity.dynamics.model import DynamicsModel
from jaxeu.curiosity.exploration import Agent, VectorReward, checkpoints, explore
from jaxeu.experiments.base import Experiment
from jaxeu.experiments.paper.claims import Claim, Results, between, positive
from jaxeu.experiments.parameters import Positive

PROBES = 1024  # states and actions, on which the model is judged
ANGLES, SPEEDS = np.linspace(-168, 168, 15), np.linspace(-7.5, 7.5, 11)  # the map's cells


class RigCuriosity(Experiment):
    """An agent explores a pendulum, a noisy vent and a fast rotor (latent: the head's weights)."""

    revision = 1
    static = frozenset({"steps"})
    outputs: ClassVar = {
        "vent_share": (),
        "rotor_share": (),
        "model_error": ("step",),
        "rotor_error": ("step",),
        "visits": ("speed", "angle"),
    }
    plots: ClassVar = {"floor_plan": ("speed", "angle")}

    reward: VectorReward = "epistemic"
    agent: Agent = "planner"
    steps: Annotated[int, Field(ge=1, le=2**21)] = 1200
    torque: Positive = rig.Params().torque
    noise: Annotated[float, Field(ge=0)] = rig.Params().noise

    def coordinates(self) -> dict[str, Any]:
        return {"step": checkpoints(self.steps, self.agent), "angle": ANGLES, "speed": SPEEDS}

    def footprint(self) -> int:
        return 2**21 + 12 * self.steps

    def simulate(self, key: PRNGKeyArray) -> dict[str, Any]:
        (for_agent, for_probes), params = jax.random.split(key), rig.Params(self.torque, self.noise)
        states, actions = rig.everywhere(for_probes, PROBES)
        here, truth = rig.observed(states), rig.observed(rig.stepped(states, actions, params, 0.0))

        def measure(model: DynamicsModel, _: Transitions) -> dict[str, Array]:
            missed = model.predict(here, actions).mean - truth
            errors = (missed**2).mean(0) / (truth - here).var(0)
            return {"model_error": errors[:3].mean() ** 0.5, "rotor_error": errors[3] ** 0.5}

        options: dict[str, Any] = {"steps": self.steps, "agent": self.agent, "params": params}
        found = explore(for_agent, rig.Rig(), self.reward, measure=measure, **options)
        vent, rotor = rig.levers(found.visits.action)
        return found.history | {
            "vent_share": vent.mean(),
            "rotor_share": rotor.mean(),
            "visits": _shares_by_cell(found.visits.observation),
        }


def _shares_by_cell(observations: Array) -> Array:
    cosine, sine, speed, _ = observations.T
    angle = jnp.arctan2(sine, cosine) * (180 / math.pi)
    rows, columns = (abs(a[:, None] - b).argmin(1) for a, b in ((speed, SPEEDS), (angle, ANGLES)))
    return jnp.zeros((len(SPEEDS), len(ANGLES))).at[rows, columns].add(1 / len(speed))


RUNS = {
    reward: RigCuriosity(reward=reward)
    for reward in ("epistemic", "progress", "entropy", "random", "held")
}


def claims(results: Results) -> list[Claim]:
    errors = {label: each.model_error.isel(step=-1) for label, each in results.items()}
    at_vent = results["entropy"].vent_share
    return [
        *(
            positive(
                f"Rig: half the error of {baseline} actions, less the planner's",
                "not run",
                errors[baseline] / 2 - errors["epistemic"],
            )
            for baseline in ("random", "held")
        ),
        *(
            positive(
                f"Rig: half of entropy's time at the vent, less that of {reward}",
                "not run",
                at_vent / 2 - results[reward].vent_share,
            )
            for reward in ("epistemic", "progress")
        ),
        between(
            "Rig: the rotor is not learned, so its error stays",
            "not run",
            results["epistemic"].rotor_error.isel(step=-1),
            0.6,
            2,
        ),
    ]
