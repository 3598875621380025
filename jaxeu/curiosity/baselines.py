"""Two usual rewards for vectors, which ``explore`` offers for comparison with jaxeu's own.

Both train small networks on the transitions that a ``DynamicsModel`` keeps, at its scales.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PRNGKeyArray

from jaxeu.core.base import loops, sharding
from jaxeu.core.base.pytree import Pytree, replaced
from jaxeu.curiosity.count_model import Transitions
from jaxeu.curiosity.dynamics.model import DynamicsModel
from jaxeu.curiosity.dynamics.replay import Replay
from jaxeu.learners.ensemble import MLP

HIDDEN, MEMBERS, CODE = (64,), 5, 8
BATCH, BATCHES = 64, 32  # for each network, at each update
OPTIMIZER = optax.adam(0.01)


def _outputs(variables: Any, size: int, x: Array) -> Array:
    return jnp.asarray(MLP(HIDDEN, size).apply(variables, x))


class Trained(Pytree):
    variables: Any
    moments: Any

    def _descended(self, loss: Callable[[Any, Replay], Array], batches: Replay) -> Any:
        def step(state: Any, batch: Replay) -> tuple[Any, None]:
            variables, moments = state
            gradients = sharding.grad(lambda each: loss(each, batch), variables)
            updates, moments = OPTIMIZER.update(gradients, moments)
            return (optax.apply_updates(variables, updates), moments), None

        (variables, moments), _ = loops.scan(step, (self.variables, self.moments), batches)
        return replaced(self, variables=variables, moments=moments)


class Novelty(Trained):
    """Random network distillation (Burda et al., 2019): the error of a network that is trained to
    copy a fixed, random one, at the next observation."""

    target: Any

    def __init__(self, key: PRNGKeyArray, model: DynamicsModel) -> None:
        blank = jnp.zeros(model.observation_size)
        target, copy = (MLP(HIDDEN, CODE).init(each, blank) for each in jax.random.split(key))
        copy = jax.tree.map(lambda leaf: 0.3 * leaf, copy)
        self._set(target=target, variables=copy, moments=OPTIMIZER.init(copy))

    def _errors(self, variables: Any, model: DynamicsModel, observation: Array) -> Array:
        x = model.input_scaling.first(model.observation_size).standardised(observation)
        return ((_outputs(variables, CODE, x) - _outputs(self.target, CODE, x)) ** 2).mean(-1)

    def reward(self, model: DynamicsModel, batch: Transitions) -> Array:
        return self._errors(self.variables, model, batch.next_observation)

    def learned(self, key: PRNGKeyArray, model: DynamicsModel) -> "Novelty":
        def loss(variables: Any, rows: Replay) -> Array:
            following = rows.inputs[:, : model.observation_size] + rows.steps
            return self._errors(variables, model, following).mean()

        return self._descended(loss, model.replay.sample(key, (BATCHES, BATCH)))


class Disagreement(Trained):
    """The variance of an ensemble's predictions of the step (Pathak et al., 2019)."""

    def __init__(self, key: PRNGKeyArray, model: DynamicsModel) -> None:
        network, blank = MLP(HIDDEN, model.observation_size, 0.5), model.replay.inputs[0]
        variables = jax.vmap(network.init, (0, None))(jax.random.split(key, MEMBERS), blank)
        self._set(variables=variables, moments=OPTIMIZER.init(variables))

    def reward(self, model: DynamicsModel, batch: Transitions) -> Array:
        x = model.input_scaling.standardised(model.inputs(batch.observation, batch.action))
        each = jax.vmap(lambda own: _outputs(own, model.observation_size, x))(self.variables)
        return each.var(0).sum(-1)

    def learned(self, key: PRNGKeyArray, model: DynamicsModel) -> "Disagreement":
        def error(variables: Any, rows: Replay) -> Array:
            x = model.input_scaling.standardised(rows.inputs)
            steps = _outputs(variables, model.observation_size, x)
            return ((steps - model.step_scaling.standardised(rows.steps)) ** 2).mean()

        batches = model.replay.sample(key, (BATCHES, MEMBERS, BATCH))
        return self._descended(lambda *both: jax.vmap(error)(*both).sum(), batches)
