"""Which reward gathers the best data for a world model?"""

from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray
from pydantic import Field

from jaxeu.curiosity.count_model import CountModel, Transitions
from jaxeu.curiosity.exploration import Reward, checkpoints, explore
from jaxeu.curiosity.rooms import REGISTERS, Judge, Layout, Rooms
from jaxeu.curiosity.world_networks import EnsembleModel
from jaxeu.experiments.base import Experiment
from jaxeu.experiments.parameters import Positive

PROBES = 256  # random registers, on which the hash is judged


class _Beside(NamedTuple):
    """An ensemble, with a count model that sees the same data."""

    ensemble: EnsembleModel
    counts: CountModel

    def update(self, batch: Transitions) -> "_Beside":
        return _Beside(self.ensemble.update(batch), self.counts.update(batch))

    def uncertainty(self, *pair: Array) -> Any:
        return self.ensemble.uncertainty(*pair)

    def surprisal(self, *transition: Array) -> Array:
        return self.ensemble.surprisal(*transition)


class Curiosity(Experiment):
    """A PPO policy explores rooms, a noisy television and a hash (latent: the transition law)."""

    revision = 1
    static = frozenset({"steps", "channels"})
    outputs: ClassVar = {
        "tv_share": (),
        "intractable_share": (),
        "model_error": ("step",),
        "coverage": ("step",),
        "intractable_epistemic": ("step",),
        "intractable_log_loss": ("step",),
        "visits": ("row", "column"),
        "estimate": ("row", "column"),
        "exact": ("row", "column"),
    }
    plots: ClassVar = {"floor_plan": ("row", "column"), "comparison": ("exact", "estimate")}

    reward: Reward = "progress"
    model: Literal["count", "ensemble"] = "count"
    layout: Layout = "far"
    channels: Annotated[int, Field(ge=1, le=1024)] = 4
    prior: Positive = 1.0
    steps: Annotated[int, Field(ge=1, le=2**23)] = 204_800

    def coordinates(self) -> dict[str, Any]:
        return {"step": checkpoints(self.steps)}

    def footprint(self) -> int:
        return 24 * REGISTERS + 8 * self.steps

    def simulate(self, key: PRNGKeyArray) -> dict[str, Any]:
        for_agent, for_model, for_probes = jax.random.split(key, 3)
        world, capacity = Rooms(self.channels, self.layout), int(checkpoints(self.steps)[-1])
        model: Any = CountModel(world.num_observations, world.num_actions, self.prior, capacity)
        if self.model == "ensemble":
            model = _Beside(EnsembleModel(for_model, world, capacity=capacity), model)
        judge = Judge(world, jax.random.bits(for_probes, (PROBES,), jnp.uint32) % REGISTERS)
        model, visits, _, history = explore(
            for_agent, world, self.reward, steps=self.steps, model=model, measure=judge.progress
        )
        shares = judge.by_cell(visits.sum(1)) / capacity
        return history | {
            "tv_share": shares[-2],
            "intractable_share": shares[-1],
            "visits": judge.on_map(shares),
            "estimate": judge.on_map(judge.epistemic(model)),
            "exact": judge.on_map(judge.epistemic(getattr(model, "counts", model))),
        }
