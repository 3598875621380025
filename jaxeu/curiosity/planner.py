"""Model-predictive control for information, by the cross-entropy method (Rubinstein, 1999).

A plan is a list of choices, each held for a few steps. The planner follows many plans through the
model's mean, takes the first steps of the one with the most reward, and plans again.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxeu.core.base import loops
from jaxeu.curiosity.count_model import Transitions
from jaxeu.curiosity.dynamics.model import DynamicsModel
from jaxeu.curiosity.environment import Environment, Now, Step
from jaxeu.curiosity.spaces import Actions

HOLD, CHOICES = 4, 12  # the steps of a choice, and the choices in a plan
TAKEN, PLANS = 2, 3  # the choices that are carried out; the plans between updates of the model
ROUND = HOLD * TAKEN * PLANS  # steps
SAMPLES, ELITES, ITERATIONS = 48, 6, 3
DISCOUNT = 0.9  # for each choice, since the model's errors add up
JITTER = 0.3  # on each step's choice, so that an action's effect can be told from the state's

Plan = Float[Array, "choices size"]
Reward = Callable[[Transitions], Array]


def blank(actions: Actions) -> Plan:
    return jnp.zeros((CHOICES, actions.size), jnp.float32)


def _returns(
    model: DynamicsModel, reward: Reward, actions: Actions, start: Array, plans: Array
) -> Float[Array, " samples"]:
    """Only the last step of each choice is scored, since that costs far more than its mean."""

    def hold(observation: Array, action: Array) -> tuple[Array, Transitions]:
        def step(both: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], None]:
            return (both[1], model.predict(both[1], action).mean), None

        (last, following), _ = loops.scan(step, (observation, observation), length=HOLD)
        return following, Transitions(last, action, following)

    starts = jnp.broadcast_to(start, (len(plans), len(start)))
    imagined = loops.scan(hold, starts, actions.action(actions.choose(plans.swapaxes(0, 1))))[1]
    discounts = DISCOUNT ** jnp.arange(CHOICES, dtype=jnp.float32)[:, None]
    returns = (discounts * reward(imagined._replace(done=False))).sum(0)
    return jnp.where(jnp.isfinite(returns), returns, -jnp.inf)


def best_plan(key: PRNGKeyArray, returns: Callable[[Array], Array], guess: Plan) -> Plan:
    """The best so far is always one of the samples."""

    def iterate(state: tuple[Plan, Plan, Plan], noise: Array) -> tuple[Any, None]:
        best, mean, std = state
        plans = (mean + std * noise).at[0].set(best)
        elites = plans[jax.lax.top_k(returns(plans), ELITES)[1]]
        return (elites[0], elites.mean(0), elites.std(0)), None

    noise = jax.random.normal(key, (ITERATIONS, SAMPLES, *guess.shape), guess.dtype)
    return loops.scan(iterate, (guess, guess / 2, jnp.ones_like(guess)), noise)[0][0]


def gather(
    key: PRNGKeyArray,
    environment: Environment,
    model: DynamicsModel,
    reward: Reward,
    plan: Plan,
    now: Now,
) -> tuple[Plan, Now, Step]:
    """What is left of the last plan, the world after a round, and its steps ``[ROUND]``."""
    actions = environment.actions

    def replan(state: tuple[Plan, Now], key: PRNGKeyArray) -> tuple[tuple[Plan, Now], Step]:
        (guess, now), (for_plan, for_jitter, for_world) = state, jax.random.split(key, 3)
        plan = best_plan(
            for_plan, lambda plans: _returns(model, reward, actions, now.observation, plans), guess
        )
        noise = actions.noise(for_jitter, (TAKEN * HOLD,))
        # A model that has seen nothing has no plan worth following.
        noisy = jnp.where(model.seen > 0, plan[:TAKEN].repeat(HOLD, 0) + JITTER * noise, noise)
        now, steps = follow(for_world, environment, now, actions.choose(noisy))
        return (jnp.pad(plan[TAKEN:], ((0, TAKEN), (0, 0))), now), steps

    (plan, now), steps = loops.scan(replan, (plan, now), jax.random.split(key, PLANS))
    return plan, now, jax.tree.map(lambda a: a.reshape(ROUND, *a.shape[2:]), steps)


def follow(
    key: PRNGKeyArray, environment: Environment, now: Now, choices: Array
) -> tuple[Now, Step]:
    def step(now: Now, each: tuple[PRNGKeyArray, Array]) -> tuple[Now, Step]:
        return environment.step(each[0], now, each[1])

    return loops.scan(step, now, (jax.random.split(key, len(choices)), choices))
