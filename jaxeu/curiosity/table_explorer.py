"""One round of ``explore`` in a world whose observations and actions are integers."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from jaxeu.curiosity import ppo, rewards
from jaxeu.curiosity.environment import Environment, Now, Step
from jaxeu.curiosity.world_networks import Distillation

FORGETTING = 0.1  # of the rewards' running mean square, each round


class State(NamedTuple):
    agent: ppo.Agent
    now: Now
    model: Any
    memory: Any  # the reward's own
    visits: Int[Array, "observations actions"]
    square: Array


class TableExplorer:
    round = ppo.ROUND

    def __init__(self, key: PRNGKeyArray, environment: Environment, reward: str) -> None:
        self.environment, self.reward = environment, reward
        self.policy = ppo.Policy.for_integers(environment)
        self.for_worlds, self.for_reward, self.for_rounds = jax.random.split(key, 3)

    def start(self, model: Any) -> State:
        environment = self.environment
        memory: Any = None
        visits = jnp.zeros((environment.size, environment.actions.size), jnp.int32)
        if self.reward == "progress":
            memory = jnp.zeros(visits.shape, jnp.float32)
        elif self.reward == "rnd":
            memory = Distillation.of(self.for_reward, environment.table)
        agent, now = ppo.Agent.uniform(self.policy), ppo.start(self.for_worlds, environment)
        return State(agent, now, model, memory, visits, jnp.float32(0))

    def advance(self, number: Array, state: State) -> State:
        key = jax.random.fold_in(self.for_rounds, number)
        now, steps = ppo.gather(key, self.policy, state.agent, state.now)
        return self.learn(state._replace(now=now), steps)

    def learn(self, state: State, steps: Step) -> State:
        batch, memory = steps.transition, state.memory
        visits = state.visits.at[batch.observation, batch.action].add(1)
        if self.reward == "random":
            return state._replace(model=state.model.update(batch), visits=visits)
        if self.reward == "rnd":
            earned, memory = memory.learn(self.environment.table, batch)
        else:
            measured = "epistemic" if self.reward == "progress" else self.reward
            earned = getattr(rewards, measured)(state.model, batch)
        # Once the old model has been read, XLA can update it in place.
        earned, model = jax.lax.optimization_barrier((earned, state.model))
        model = model.update(batch)
        if self.reward == "progress":
            falls = earned - rewards.epistemic(model, batch)
            earned, memory = rewards.remembered(memory, falls, batch, rewards.RATE)
        new, old = jnp.float32((earned**2).mean()), state.square
        square = jnp.where(old == 0, new, old + FORGETTING * (new - old))
        agent = ppo.improve(self.policy, state.agent, steps, earned / jnp.sqrt(square + 1e-30))
        return State(agent, state.now, model, memory, visits, square)
