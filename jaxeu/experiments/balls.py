"""A channel too narrow to learn through: balls in a box, seen only as a count."""

from typing import Annotated, Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from pydantic import Field, model_validator

from jaxeu.core.measures.decomposition import decompose
from jaxeu.core.measures.laws import Categorical
from jaxeu.curiosity.count_model import MAX_ENTRIES, CountModel, Transitions
from jaxeu.experiments import box
from jaxeu.experiments.base import Experiment
from jaxeu.experiments.parameters import Rising

SAMPLED_STATES = 1024
MAX_STATES = 2**20

Sizes = Annotated[tuple[Annotated[int, Field(ge=0, le=2**20)], ...], Rising]


class Balls(Experiment):
    """A learner predicts the count in a box's right half from the last few (latent: the state)."""

    revision = 1
    static = frozenset({"side", "balls", "memory", "sizes", "window"})
    outputs: ClassVar[dict[str, tuple[str, ...]]] = {"log_loss": ("n",)} | dict.fromkeys(
        ["aleatoric", "epistemic", "state_bits", "least_observations"], ()
    )

    side: Annotated[int, Field(ge=2, le=128, multiple_of=2)] = 16
    balls: Annotated[int, Field(ge=1, le=64)] = 15
    memory: Annotated[int, Field(ge=1, le=16)] = 2  # the counts that the learner looks back on
    sizes: Sizes = (0, *(4**power for power in range(1, 5)), *(2**power for power in range(9, 18)))
    window: Annotated[int, Field(ge=1, le=2**16)] = 4096  # later counts, on which it is tested

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.balls > self.side**2:
            raise ValueError(f"{self.balls} balls do not fit in the box; raise side")
        if (self.balls + 1) ** self.memory > MAX_ENTRIES:
            raise ValueError(f"the learner would have over {MAX_ENTRIES:,} contexts; lower memory")
        return self

    def coordinates(self) -> dict[str, Any]:
        return {"n": self.sizes}

    def footprint(self) -> int:
        return 2**16 + 8 * self._steps()

    def _steps(self) -> int:
        return self.memory + self.sizes[-1] + self.window

    def _windows(self) -> np.ndarray:
        return np.array(self.sizes)[:, None] + np.arange(self.window)

    def simulate(self, key: PRNGKeyArray) -> dict[str, Any]:
        starts = jax.vmap(lambda key: box.draw(key, self.side, self.balls), out_axes=-1)(
            jax.random.split(key, SAMPLED_STATES)
        )
        seen = box.counts(self.side, starts[..., 0], self._steps()).astype(jnp.int32)
        # Each possible state is a member, whose law for the next count has all its mass on one.
        law = Categorical(probs=jax.nn.one_hot(box.counts(self.side, starts, 2)[1], self.balls + 1))
        _, aleatoric, epistemic = decompose(law)
        return self._filter(seen) | {
            "log_loss": self._learn(seen),
            "aleatoric": aleatoric,
            "epistemic": epistemic,
            "state_bits": box.state_bits(self.side, self.balls),
            "least_observations": box.least_observations(self.side, self.balls),
        }

    def _learn(self, seen: Array) -> Array:
        """The latest count is the model's observation, and the earlier ones are its action."""
        values, outcomes = self.balls + 1, seen[self.memory :]
        latest, *earlier = (seen[self.memory - lag : -lag] for lag in range(1, self.memory + 1))
        past = sum((each * values**place for place, each in enumerate(earlier)), 0 * latest)
        blank = CountModel(values, values ** len(earlier), capacity=len(seen))

        def loss(window: Array) -> Array:
            later = jnp.arange(len(outcomes)) >= window[0]
            model = blank.update(Transitions(latest, past, outcomes, later))
            return model.surprisal(latest[window], past[window], outcomes[window]).mean()

        return jax.lax.map(loss, self._windows())

    def _filter(self, seen: Array) -> dict[str, Array]:
        return {}


class SmallBox(Balls):
    """The same learner beside the exact filter over every state (latent: the state)."""

    outputs: ClassVar = Balls.outputs | {"filter_log_loss": ("n",), "filter_bits": ("n",)}

    side: Annotated[int, Field(ge=2, le=128, multiple_of=2)] = 4
    balls: Annotated[int, Field(ge=1, le=64)] = 3
    sizes: Sizes = (0, 2, 4, 8, 16, 32, 64, 128, 256, 512)
    window: Annotated[int, Field(ge=1, le=2**16)] = 16

    @model_validator(mode="after")
    def _enumerable(self) -> Self:
        states = 2 ** box.state_bits(self.side, self.balls)
        if states > MAX_STATES or states * self._steps() > 2**28:
            raise ValueError(
                f"{states:.3g} states over {self._steps():,} steps are too many to filter; "
                "lower side, balls or sizes"
            )
        return self

    def footprint(self) -> int:
        return round(2 ** box.state_bits(self.side, self.balls)) * self._steps() // 8

    def _filter(self, seen: Array) -> dict[str, Array]:
        """The posterior is uniform on the starts that give every count so far."""
        agree = (
            box.counts(self.side, box.every_state(self.side, self.balls), len(seen))
            == seen[:, None]
        )
        lasted = jnp.where(agree.all(0), len(seen), agree.argmin(0))
        sizes = self.memory + np.array(self.sizes)[:, None]
        before, after = (jnp.log(1.0 * (lasted >= n).sum(1)) for n in (sizes, sizes + self.window))
        return {
            "filter_log_loss": (before - after) / self.window,
            "filter_bits": before / np.log(2),
        }
