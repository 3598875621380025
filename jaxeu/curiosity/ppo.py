"""Proximal policy optimisation (Schulman et al., 2017), with a policy that is linear in features.

Integer observations have one-hot features; with only one, the policy is a table. Vectors have the
random Fourier features of Rahimi and Recht (2007), since the reward changes at every round, and a
linear policy follows it in a few steps.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxeu.core.base import loops, sharding
from jaxeu.core.base.numerics import einsum
from jaxeu.curiosity import encoding
from jaxeu.curiosity.dynamics.hidden_layer import UNITS, HiddenLayer
from jaxeu.curiosity.dynamics.replay import Scaling
from jaxeu.curiosity.environment import Environment, Now, Step

WORLDS, HORIZON = 16, 64
ROUND = WORLDS * HORIZON  # steps
DISCOUNT, GAE_LAMBDA = 0.97, 0.9
CLIP = 0.2
EPOCHS = 4
OPTIMIZER = optax.adam(0.05)

Weights = Float[Array, "width actions+1"]


class Policy(NamedTuple):
    """All of a policy but its weights."""

    environment: Environment
    width: int
    linear: Callable[[Weights, Array], Array]  # from observations to the outputs, and the value
    entropy: float  # its weight in the objective

    @classmethod
    def for_integers(cls, environment: Environment) -> "Policy":
        def linear(weights: Weights, observation: Array) -> Array:
            return weights[encoding.active(environment.table, observation)].sum(-2)

        return cls(environment, sum(encoding.sizes(environment.table)), linear, 0.1)

    @classmethod
    def for_vectors(cls, environment: Environment, layer: HiddenLayer, by: Scaling) -> "Policy":
        def linear(weights: Weights, observation: Array) -> Array:
            return einsum("...u,uo->...o", layer(by.standardised(observation)), weights)

        return cls(environment, UNITS, linear, 0.02)

    def heads(self, weights: Weights, observation: Array) -> tuple[Array, Array]:
        outputs = self.linear(weights, observation)
        return outputs[..., :-1], outputs[..., -1]


class Agent(NamedTuple):
    weights: Weights
    moments: Any

    @classmethod
    def uniform(cls, policy: Policy) -> "Agent":
        weights = jnp.zeros((policy.width, policy.environment.actions.size + 1), jnp.float32)
        return cls(weights, OPTIMIZER.init(weights))


def start(key: PRNGKeyArray, environment: Environment) -> Now:
    return jax.vmap(environment.reset)(jax.random.split(key, WORLDS))


def draws(key: PRNGKeyArray, policy: Policy) -> tuple[PRNGKeyArray, Array]:
    """A round's keys for the worlds, and its noise for choosing actions."""
    for_worlds, for_actions = jax.random.split(key)
    noise = policy.environment.actions.noise(for_actions, (HORIZON, WORLDS))
    return jax.random.split(for_worlds, (HORIZON, WORLDS)), noise


def act(policy: Policy, weights: Weights, now: Now, drawn: Any) -> tuple[Now, Step]:
    """One step in one world."""
    (key, noise), environment = drawn, policy.environment
    choice = environment.actions.choose(policy.heads(weights, now.observation)[0] + noise)
    return environment.step(key, now, choice)


def gather(key: PRNGKeyArray, policy: Policy, agent: Agent, now: Now) -> tuple[Now, Step]:
    """The worlds after a round, and its steps ``[HORIZON, WORLDS]``."""
    step = jax.vmap(lambda now, drawn: act(policy, agent.weights, now, drawn))
    return loops.scan(step, now, draws(key, policy))


def improve(policy: Policy, agent: Agent, steps: Step, rewards: Array) -> Agent:
    batch = steps.transition

    def evaluate(weights: Weights) -> tuple[Array, Array, Array]:
        outputs, values = policy.heads(weights, batch.observation)
        return *policy.environment.actions.evaluate(outputs, steps.choice), values

    old, _, values = evaluate(agent.weights)
    kept = DISCOUNT * jnp.float32(~steps.ended)
    ahead = jnp.vstack([values[1:], policy.heads(agent.weights, batch.next_observation[-1])[1]])
    # On this scale a return is as large as a reward, so the value keeps up with the policy.
    td_errors = (1 - DISCOUNT) * jnp.float32(rewards) + kept * ahead - values

    def back(later: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        return (step[0] + GAE_LAMBDA * step[1] * later,) * 2

    _, advantages = loops.scan(back, jnp.zeros_like(values[0]), (td_errors, kept), reverse=True)
    returns = values + advantages
    advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-12)

    def loss(weights: Weights) -> Array:
        taken, entropy, values = evaluate(weights)
        ratio = jnp.exp(taken - old)
        gain = jnp.minimum(ratio * advantages, ratio.clip(1 - CLIP, 1 + CLIP) * advantages)
        return ((values - returns) ** 2 / 2 - gain - policy.entropy * entropy).mean()

    def epoch(_: Array, agent: Agent) -> Agent:
        updates, moments = OPTIMIZER.update(sharding.grad(loss, agent.weights), agent.moments)
        return Agent(agent.weights + updates, moments)

    return loops.fori_loop(0, EPOCHS, epoch, agent)
