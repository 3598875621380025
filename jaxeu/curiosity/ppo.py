"""Proximal policy optimisation (Schulman et al., 2017), for worlds with discrete observations.

The logits and the value are linear in the one-hot features; with one feature, they are a table.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxeu.core.base import loops, sharding
from jaxeu.curiosity import encoding
from jaxeu.curiosity.count_model import Transitions

WORLDS, HORIZON = 16, 64  # one round gathers their product
DISCOUNT, GAE_LAMBDA = 0.97, 0.9
CLIP = 0.2
ENTROPY = 0.1
EPOCHS = 4
OPTIMIZER = optax.adam(0.05)


class Agent(NamedTuple):
    weights: Float[Array, "width actions+1"]
    moments: Any

    @classmethod
    def uniform(cls, world: Any) -> "Agent":
        weights = jnp.zeros((sum(encoding.sizes(world)), world.num_actions + 1), jnp.float32)
        return cls(weights, OPTIMIZER.init(weights))


def heads(weights: Array, world: Any, observation: Array) -> tuple[Array, Array]:
    """The logits, and the value."""
    outputs = weights[encoding.active(world, observation)].sum(-2)
    return outputs[..., :-1], outputs[..., -1]


def start(key: PRNGKeyArray, world: Any) -> Any:
    return jax.vmap(world.reset)(jax.random.split(key, WORLDS))


def draws(key: PRNGKeyArray, world: Any) -> tuple[PRNGKeyArray, Array]:
    """A round's keys for the worlds, and its noise for choosing actions."""
    for_worlds, for_actions = jax.random.split(key)
    noise = jax.random.gumbel(for_actions, (HORIZON, WORLDS, world.num_actions), jnp.float32)
    return jax.random.split(for_worlds, (HORIZON, WORLDS)), noise


def act(world: Any, weights: Array, now: Any, drawn: Any) -> tuple[Any, tuple[Transitions, Array]]:
    """One step in one world."""
    (observation, state), (key, noise) = now, drawn
    action = jnp.int32((heads(weights, world, observation)[0] + noise).argmax())
    following, state, reward, done, _ = world.step(key, state, action)
    following = jnp.asarray(following, observation.dtype)
    return (following, state), (
        Transitions(observation, action, following, jnp.bool_(done)),
        reward,
    )


def gather(key: PRNGKeyArray, world: Any, agent: Agent, now: Any) -> tuple[Any, Any]:
    """The worlds after a round; and its transitions and the worlds' rewards ``[steps, worlds]``."""
    step = jax.vmap(lambda now, drawn: act(world, agent.weights, now, drawn))
    return loops.scan(step, now, draws(key, world))


def improve(world: Any, agent: Agent, batch: Transitions, rewards: Array) -> Agent:
    def evaluate(weights: Array) -> tuple[Array, Array, Array]:
        logits, values = heads(weights, world, batch.observation)
        logs = jax.nn.log_softmax(logits)
        taken = (logs * (batch.action[..., None] == jnp.arange(world.num_actions))).sum(-1)
        return taken, -(jnp.exp(logs) * logs).sum(-1), values

    old, _, values = evaluate(agent.weights)
    kept = DISCOUNT * jnp.float32(~batch.done)
    ahead = jnp.vstack([values[1:], heads(agent.weights, world, batch.next_observation[-1])[1]])
    # On this scale a return is as large as a reward, so the value keeps up with the policy.
    td_errors = (1 - DISCOUNT) * jnp.float32(rewards) + kept * ahead - values

    def back(later: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        return (step[0] + GAE_LAMBDA * step[1] * later,) * 2

    _, advantages = loops.scan(back, jnp.zeros_like(values[0]), (td_errors, kept), reverse=True)
    returns = values + advantages
    advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-12)

    def loss(weights: Array) -> Array:
        taken, entropy, values = evaluate(weights)
        ratio = jnp.exp(taken - old)
        gain = jnp.minimum(ratio * advantages, ratio.clip(1 - CLIP, 1 + CLIP) * advantages)
        return ((values - returns) ** 2 / 2 - gain - ENTROPY * entropy).mean()

    def epoch(_: Array, agent: Agent) -> Agent:
        updates, moments = OPTIMIZER.update(sharding.grad(loss, agent.weights), agent.moments)
        return Agent(agent.weights + updates, moments)

    return loops.fori_loop(0, EPOCHS, epoch, agent)
