"""One round of ``explore`` in a world whose observations are vectors, for either agent."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxeu.core.base import block_size
from jaxeu.curiosity import planner, ppo, rewards
from jaxeu.curiosity.baselines import Disagreement, Novelty
from jaxeu.curiosity.count_model import Transitions
from jaxeu.curiosity.dynamics.hidden_layer import HiddenLayer
from jaxeu.curiosity.dynamics.model import DynamicsModel
from jaxeu.curiosity.environment import Environment, Now, Step

HELD = 8  # steps for which the baseline "held" keeps a random action
BASELINES = {"rnd": Novelty, "disagreement": Disagreement}


class State(NamedTuple):
    agent: Any  # PPO's, or the planner's last plan
    now: Now
    model: DynamicsModel
    memory: Any  # the reward's own
    visits: Transitions  # every step in order; those still to come are ``done``


class VectorExplorer:
    def __init__(
        self, key: PRNGKeyArray, environment: Environment, reward: str, plans: bool, steps: int
    ) -> None:
        self.environment, self.reward, self.plans, self.steps = environment, reward, plans, steps
        self.round = planner.ROUND if plans else ppo.ROUND
        self.for_start, self.for_rounds, for_layer = jax.random.split(key, 3)
        self.layer = HiddenLayer.of(for_layer, environment.size)

    def _policy(self, model: DynamicsModel) -> ppo.Policy:
        scaling = model.input_scaling.first(model.observation_size)
        return ppo.Policy.for_vectors(self.environment, self.layer, scaling)

    def start(self, model: DynamicsModel) -> State:
        environment, (for_worlds, for_reward) = self.environment, jax.random.split(self.for_start)
        rows, size = self.round * -(-self.steps // self.round), environment.size
        what = f"the record of {rows:,} steps"
        block_size.check_fits(rows * (2 * size + environment.actions.size), what, "take fewer")
        action = environment.actions.action(environment.actions.uniform(for_worlds, ()))
        blank = jnp.zeros((rows, size), jnp.float32)
        actions = jnp.zeros((rows, *action.shape), action.dtype)
        visits = Transitions(blank, actions, blank, jnp.ones(rows, bool))
        memory: Any = model if self.reward == "progress" else None
        if self.reward in BASELINES:
            memory = BASELINES[self.reward](for_reward, model)
        if self.plans:
            plan = planner.blank(environment.actions)
            return State(plan, environment.reset(for_worlds), model, memory, visits)
        agent = ppo.Agent.uniform(self._policy(model))
        return State(agent, ppo.start(for_worlds, environment), model, memory, visits)

    def advance(self, number: Array, state: State) -> State:
        for_steps, for_reward = jax.random.split(jax.random.fold_in(self.for_rounds, number))
        agent, now, steps = self._gather(for_steps, state)
        batch = jax.tree.map(
            lambda a: a.reshape(self.round, *a.shape[steps.ended.ndim :]), steps.transition
        )
        first = number * self.round
        batch = batch._replace(done=batch.done | (first + jnp.arange(self.round) >= self.steps))
        model, memory = state.model.update(batch), state.memory
        if self.reward == "progress":
            memory = rewards.earlier_model(memory, state.model, rewards.RATE)
        elif self.reward in BASELINES:
            memory = memory.learned(for_reward, model)
        visits = jax.tree.map(
            lambda all, new: jax.lax.dynamic_update_slice_in_dim(all, new, first, 0),
            state.visits,
            batch,
        )
        return State(agent, now, model, memory, visits)

    def _earned(self, state: State, batch: Transitions) -> Array:
        if self.reward in BASELINES:
            return state.memory.reward(state.model, batch)
        if self.reward == "progress":
            return rewards.fall_since(state.memory, state.model, batch)
        return getattr(rewards, self.reward)(state.model, batch)

    def _gather(self, key: PRNGKeyArray, state: State) -> tuple[Any, Now, Step]:
        if self.reward in ("random", "held"):
            return state.agent, *self._at_random(key, state.now)
        if self.plans:
            reward = jax.tree_util.Partial(self._earned, state)
            return planner.gather(
                key, self.environment, state.model, reward, state.agent, state.now
            )
        policy = self._policy(state.model)
        now, steps = ppo.gather(key, policy, state.agent, state.now)
        # An entropy has no natural zero. Centred rewards neither seek nor shun an episode's end.
        earned, real = self._earned(state, steps.transition), ~steps.transition.done
        centred = jnp.where(real, earned - jnp.nan_to_num(earned.mean(where=real)), 0)
        agent = ppo.improve(policy, state.agent, steps, centred / (centred.std() + 1e-30))
        return agent, now, steps

    def _at_random(self, key: PRNGKeyArray, now: Now) -> tuple[Now, Step]:
        length, hold = planner.ROUND if self.plans else ppo.HORIZON, 1
        if self.reward == "held":
            hold = HELD

        def one(key: PRNGKeyArray, now: Now) -> tuple[Now, Step]:
            for_choices, for_world = jax.random.split(key)
            choices = self.environment.actions.uniform(for_choices, (length // hold,))
            return planner.follow(for_world, self.environment, now, choices.repeat(hold, 0))

        if self.plans:
            return one(key, now)
        return jax.vmap(one, out_axes=(0, 1))(jax.random.split(key, ppo.WORLDS), now)
