"""Networks that learn from transitions: an ensemble, and random network distillation."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxeu.core.base import checks, loops, sharding
from jaxeu.core.base.printing import labelled
from jaxeu.core.base.pytree import Pytree, replaced
from jaxeu.core.measures.decomposition import Uncertainty, decompose
from jaxeu.core.measures.laws import categorical
from jaxeu.curiosity import encoding
from jaxeu.curiosity.count_model import Transitions
from jaxeu.learners.ensemble import MLP

HIDDEN = 64
BATCH, BATCHES = 128, 8  # for each member, at each update
OPTIMIZER = optax.adam(0.003)
MAX_WIDTH = 4096


def _network(world: Any, outputs: int | None = None, scale: float = 0.3) -> MLP:
    if (width := sum(encoding.sizes(world))) > MAX_WIDTH:
        raise ValueError(
            f"the world's features take {width:,} values in all, but a network's limit is "
            f"{MAX_WIDTH:,}; give it features and feature_sizes, as Rooms has"
        )
    return MLP((HIDDEN,), outputs or width, scale)


class EnsembleModel(Pytree):
    """A world model that is a deep ensemble (Lakshminarayanan et al., 2017) of small networks.

    Each member has one hidden layer of 64 units, and predicts a categorical distribution for each
    feature of the next observation. Epistemic uncertainty is the members' disagreement, as computed
    by ``decompose`` and summed over the features. The model is an immutable pytree.

    Args:
        key: a JAX random key, for the initial weights and the minibatches.
        world: a world with ``num_observations`` and ``num_actions``. If it also has ``features``
            and ``feature_sizes``, as ``Rooms`` has, the networks use those. Otherwise the
            observation itself is the only feature.
        members: the number of networks.
        capacity: the size of the replay buffer, which keeps the latest transitions.

    Raises:
        ValueError: if the features take more than 4,096 values in all.

    Example::

        world = curiosity.Rooms()
        model = curiosity.EnsembleModel(jax.random.key(0), world)
        curiosity.explore(jax.random.key(1), world, "epistemic", model=model)
    """

    _static = ("_world",)
    _world: Any
    _key: PRNGKeyArray
    _variables: Any
    _moments: Any
    _replay: Array  # observation, action and next observation
    _stored: Array

    def __init__(
        self, key: PRNGKeyArray, world: Any, members: int = 5, capacity: int = 2**18
    ) -> None:
        keys = jax.random.split(key, checks.count(members, "members", 1) + 1)
        self._set(_world=world, _key=keys[0], _stored=jnp.int32(0))
        blank = self._inputs(jnp.int32(0), jnp.int32(0))
        variables = jax.vmap(_network(world).init, (0, None))(keys[1:], blank)
        replay = jnp.zeros((checks.count(capacity, "capacity", 1), 3), jnp.int32)
        self._set(_variables=variables, _moments=OPTIMIZER.init(variables), _replay=replay)

    def __repr__(self) -> str:
        return labelled("EnsembleModel", {"world": self._world, "transitions stored": self._stored})

    @jax.jit
    def update(self, batch: Transitions) -> "EnsembleModel":
        """Return the model after storing ``batch`` and training on the replay buffer.

        Transitions that are ``done`` are skipped. Each member takes 8 steps of Adam, on its own
        minibatches of 128.
        """
        *columns, done = (a.ravel() for a in jnp.broadcast_arrays(*map(jnp.asarray, batch)))
        keep, size = ~done.astype(bool), len(self._replay)
        places = jnp.where(keep, (self._stored + keep.cumsum() - 1) % size, size)
        replay = self._replay.at[places].set(jnp.int32(jnp.stack(columns, 1)), mode="drop")
        stored = self._stored + keep.sum(dtype=jnp.int32)

        def loss(variables: Any, rows: Array) -> Array:
            return jax.vmap(self._surprisal)(variables, *jnp.moveaxis(replay[rows], -1, 0)).mean()

        def step(state: Any, rows: Array) -> tuple[Any, None]:
            gradients = sharding.grad(lambda v: loss(v, rows) * (stored > 0), state[0])
            updates, moments = OPTIMIZER.update(gradients, state[1])
            return (optax.apply_updates(state[0], updates), moments), None

        key, for_rows = jax.random.split(self._key)
        shape = BATCHES, len(jax.tree.leaves(self._variables)[0]), BATCH
        rows = jax.random.randint(for_rows, shape, 0, jnp.minimum(stored, size), jnp.int32)
        (variables, moments), _ = loops.scan(step, (self._variables, self._moments), rows)
        trained = {"_key": key, "_variables": variables, "_moments": moments}
        return replaced(self, _replay=replay, _stored=stored, **trained)

    @jax.jit
    def uncertainty(self, observation: Any, action: Any) -> Uncertainty:
        """Split the entropy of the next observation into aleatoric and epistemic parts.

        Returns:
            An ``Uncertainty`` in nats, with the broadcast shape of the two integer arguments.
        """
        logits = jax.vmap(self._logits, (0, None, None))(self._variables, observation, action)
        return jax.tree.map(
            lambda *each: sum(each), *(decompose(categorical(a, from_logits=True)) for a in logits)
        )

    @jax.jit
    def surprisal(self, observation: Any, action: Any, next_observation: Any) -> Array:
        """The log loss of ``next_observation`` under the members' mean prediction, in nats."""
        each = jax.vmap(lambda v: self._surprisal(v, observation, action, next_observation))
        return -jax.nn.logsumexp(-(nats := each(self._variables)), 0, 1 / len(nats))

    def _inputs(self, observation: Any, action: Any) -> Array:
        observation, action = jnp.broadcast_arrays(jnp.asarray(observation), jnp.asarray(action))
        move = jax.nn.one_hot(action, self._world.num_actions, dtype=jnp.float32)
        ones = jnp.concatenate([encoding.one_hot(self._world, observation), move], -1)
        return ones * ones.shape[-1] ** 0.5  # the network expects inputs of about unit mean square

    def _logits(self, variables: Any, observation: Any, action: Any) -> list[Array]:
        outputs: Any = _network(self._world).apply(variables, self._inputs(observation, action))
        return jnp.split(outputs, np.cumsum(encoding.sizes(self._world))[:-1], -1)

    def _surprisal(self, variables: Any, observation: Any, action: Any, outcome: Any) -> Array:
        logs = jnp.concatenate(
            [*map(jax.nn.log_softmax, self._logits(variables, observation, action))], -1
        )
        return -(logs * encoding.one_hot(self._world, jnp.asarray(outcome))).sum(-1)


class Distillation(NamedTuple):
    """Random network distillation (Burda et al., 2019): novelty is the error of a network that is
    trained to copy a fixed, random one.
    """

    target: Any
    copy: Any
    moments: Any

    @classmethod
    def of(cls, key: PRNGKeyArray, world: Any) -> "Distillation":
        blank = encoding.one_hot(world, jnp.int32(0))
        target, copy = (_network(world, 8).init(each, blank) for each in jax.random.split(key))
        return cls(target, copy, OPTIMIZER.init(copy))

    def learn(
        self, world: Any, batch: Transitions
    ) -> tuple[Float[Array, "*batch"], "Distillation"]:
        """Each next observation's novelty, and the state after one step on them."""
        ones, network = encoding.one_hot(world, batch.next_observation), _network(world, 8)
        inputs = ones * ones.shape[-1] ** 0.5
        wanted: Any = network.apply(self.target, inputs)

        def loss(copy: Any) -> tuple[Array, Array]:
            errors = ((network.apply(copy, inputs) - wanted) ** 2).mean(-1) * ~batch.done
            return errors.mean(), errors

        gradients, errors = sharding.grad(loss, self.copy, has_aux=True)
        updates, moments = OPTIMIZER.update(gradients, self.moments)
        return errors, Distillation(self.target, optax.apply_updates(self.copy, updates), moments)
