"""A policy with no task gathers the data for a world model.

``explore`` alternates a round of PPO, on a reward from ``rewards``, with an update of the model.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from jaxeu.core.base import checks
from jaxeu.core.base.printing import labelled_fields
from jaxeu.curiosity import ppo, rewards
from jaxeu.curiosity.count_model import CountModel, Transitions
from jaxeu.curiosity.world_networks import Distillation
from jaxeu.learners.checkpoints import with_checkpoints

Reward = Literal["surprisal", "entropy", "epistemic", "progress", "rnd", "random"]

ROUND = ppo.WORLDS * ppo.HORIZON
CHECKPOINTS = 20
FORGETTING = 0.1  # of the rewards' running mean square, each round


class Exploration(NamedTuple):
    model: Any
    visits: Int[Array, "observations actions"]
    steps: Int[np.ndarray, " checkpoints"]
    history: Any  # what ``measure`` gave after each of ``steps``

    def __repr__(self) -> str:
        return labelled_fields(self)


class Explorer(NamedTuple):
    agent: ppo.Agent
    model: Any
    visits: Array
    memory: Any  # the reward's own
    square: Array

    @classmethod
    def of(cls, key: PRNGKeyArray, world: Any, model: Any, reward: Reward) -> "Explorer":
        visits = jnp.zeros((world.num_observations, world.num_actions), jnp.int32)
        memory: Any = jnp.zeros(visits.shape, jnp.float32) if reward == "progress" else None
        memory = Distillation.of(key, world) if reward == "rnd" else memory
        return cls(ppo.Agent.uniform(world), model, visits, memory, jnp.float32(0))

    def learn(self, world: Any, reward: Reward, batch: Transitions) -> "Explorer":
        visits, memory = self.visits.at[batch[:2]].add(1), self.memory
        if reward == "random":
            return self._replace(model=self.model.update(batch), visits=visits)
        if reward == "rnd":
            earned, memory = memory.learn(world, batch)
        else:
            earned = getattr(rewards, "epistemic" if reward == "progress" else reward)(
                self.model, batch
            )
        # Once the old model has been read, XLA can update it in place.
        earned, model = jax.lax.optimization_barrier((earned, self.model))
        model = model.update(batch)
        if reward == "progress":
            falls = earned - rewards.epistemic(model, batch)
            earned, memory = rewards.remembered(memory, falls, batch, rewards.RATE)
        now = jnp.float32((earned**2).mean())
        square = jnp.where(self.square == 0, now, self.square + FORGETTING * (now - self.square))
        agent = ppo.improve(world, self.agent, batch, earned / jnp.sqrt(square + 1e-30))
        return Explorer(agent, model, visits, memory, square)


def checkpoints(steps: int) -> Int[np.ndarray, " checkpoints"]:
    """The numbers of rounds after which ``explore`` calls ``measure``."""
    rounds = -(-checks.count(steps, "steps", 1) // ROUND)
    return np.unique(np.ceil(np.arange(1, CHECKPOINTS + 1) * rounds / CHECKPOINTS)).astype(int)


def explore(
    key: PRNGKeyArray,
    world: Any,
    reward: Reward = "progress",
    *,
    steps: int = 204_800,
    model: Any = None,
    measure: Callable[[Any, Array], Any] | None = None,
) -> Exploration:
    """Train an exploring policy on a curiosity reward, while a world model learns from its steps.

    Each round runs 16 copies of the world for 64 steps. It then updates the world model, and
    updates the policy by proximal policy optimisation, or PPO (Schulman et al., 2017). The result
    is a pure function of ``key``, so the call works under ``jit``, and under ``vmap`` over seeds.

    Args:
        key: a JAX random key.
        world: an object with ``num_observations``, ``num_actions``, and gymnax's ``reset(key)`` and
            ``step(key, state, action)``, such as ``Rooms``. Each observation is one integer from 0.
        reward: ``"surprisal"``, ``"entropy"``, ``"epistemic"`` or ``"progress"``, for the function
            of that name. There are also two baselines: ``"rnd"`` is random network distillation
            (Burda et al., 2019), and ``"random"`` is a uniformly random policy.
        steps: the total number of steps over all the copies, rounded up to a multiple of 1,024.
        model: the initial world model, with ``update``, ``uncertainty`` and ``surprisal``. The
            default is a ``CountModel``.
        measure: a traceable function of the model and the visit counts. It is called at up to 20
            evenly spaced checkpoints, the last of which is the end.

    Returns:
        A named tuple. ``model`` is the trained world model, and ``visits`` counts the steps from
        each pair, ``[observations, actions]``. ``steps`` is the number of steps at each checkpoint.
        ``history`` stacks the results of ``measure`` on a first axis, or is ``None`` without it.

    Raises:
        ValueError: if ``reward`` is unknown, the world lacks one of those members, or its
            observations are not single integers.

    Example::

        result = curiosity.explore(jax.random.key(0), curiosity.Rooms(), "progress")
        (result.visits > 0).sum()  # how many pairs the agent tried
    """
    if reward not in get_args(Reward):
        raise ValueError(f"reward is {reward!r}; choose from {', '.join(get_args(Reward))}")
    for name in ("num_observations", "num_actions", "reset", "step"):
        if not hasattr(world, name):
            raise ValueError(f"the world has no {name}; give it one, as curiosity.Rooms has")
    marks = checkpoints(steps)
    if model is None:
        model = CountModel(
            world.num_observations, world.num_actions, capacity=ROUND * int(marks[-1])
        )
    for_worlds, for_reward, for_rounds = jax.random.split(key, 3)
    now = ppo.start(for_worlds, world)
    if now[0].shape != (ppo.WORLDS,) or now[0].dtype.kind not in "iu":
        raise ValueError(
            f"an observation must be one integer, but is {now[0].dtype}{list(now[0].shape[1:])}; "
            "number the possible ones from 0"
        )

    def one_round(number: Array, state: tuple[Explorer, Any]) -> tuple[Explorer, Any]:
        explorer, now = state
        now, (batch, _) = ppo.gather(
            jax.random.fold_in(for_rounds, number), world, explorer.agent, now
        )
        return explorer.learn(world, reward, batch), now

    def record(state: tuple[Explorer, Any]) -> Any:
        return measure and measure(state[0].model, state[0].visits)

    start = Explorer.of(for_reward, world, model, reward), now
    (explorer, _), history = with_checkpoints(one_round, start, marks, record, costly=True)
    return Exploration(explorer.model, explorer.visits, ROUND * marks, history)
