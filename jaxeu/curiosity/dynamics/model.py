"""``DynamicsModel``: a Bayesian neural model of a world whose observations are vectors."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxeu.core.base import block_size, checks
from jaxeu.core.base.batching import in_slices
from jaxeu.core.base.checks import Numbers
from jaxeu.core.base.compilation import jit
from jaxeu.core.base.numerics import einsum
from jaxeu.core.base.printing import labelled
from jaxeu.core.base.pytree import Pytree, replaced, unchecked
from jaxeu.core.beliefs.glm.likelihoods.normal import NormalLikelihood
from jaxeu.core.beliefs.glm.likelihoods.protocol import Site
from jaxeu.core.measures.decomposition import Uncertainty
from jaxeu.core.measures.laws import Normal
from jaxeu.curiosity.count_model import Transitions
from jaxeu.curiosity.dynamics.gaussian_head import Network, Steps, fitted, noise_variance
from jaxeu.curiosity.dynamics.hidden_layer import UNITS
from jaxeu.curiosity.dynamics.replay import Replay, Scaling

MAX_SIZE = 256  # numbers in an observation, and in an action
CAPACITY, MAX_CAPACITY = 2048, 2**20
PASSES = 24  # of a fit whose rows are all new; an update takes its own rows' share of them
BLOCK = 4  # numbers held at once, for each byte of cache


class Moments(NamedTuple):
    """Of each coordinate of the next observation."""

    mean: Float[Array, "*batch size"]
    variance: Float[Array, "*batch size"]  # of that mean
    noise: Float[Array, "*batch size"]


class DynamicsModel(Pytree):
    """A Bayesian neural model of the next observation, for vectors of real numbers.

    A hidden layer of 128 units gives features, and each coordinate's step is a Bayesian linear
    regression on them, as in ``GLM("normal")``. The noise variance depends on the observation and
    the action. The layer, the noise and the prior are fitted by the evidence, and all inputs and
    outputs are standardised, so their units do not matter. The model is an immutable pytree, and
    works under ``jit`` and ``vmap``. It computes in float32.

    Its methods take observations ``[*batch, observation_size]``. Actions are vectors
    ``[*batch, action_size]``; or, if they are discrete, integers ``[*batch]`` below
    ``action_size``.

    Args:
        key: a JAX random key, for the initial layer and the choice of transitions to keep.
        observation_size: the numbers in an observation, at most 256.
        action_size: the numbers in an action, or the number of discrete actions; at most 256.
        capacity: how many transitions it keeps, at most 2²⁰. Past that it drops some, mostly where
            it has many. The posterior is that of the ones it keeps.
        low: the least value of each coordinate of an observation, ``[observation_size]`` or one
            for all, as a ``Box`` has it. Predicted means stay within the bounds, and a step that
            ends on one, such as a speed limit, is taken to have been cut short. A bound that
            observations pass more than now and then is dropped.
        high: the greatest value, likewise.

    Raises:
        ValueError: if a size is out of range, or the bounds have the wrong shape or order.

    Example::

        model = curiosity.DynamicsModel(jax.random.key(0), observation_size=3, action_size=1)
        model = model.update(curiosity.Transitions(observations, actions, next_observations))
        model.predict(observations, actions).mean  # [n, 3]
    """

    _static = ("observation_size", "action_size")
    observation_size: int
    action_size: int
    low: Float[Array, " observation_size"]
    high: Float[Array, " observation_size"]
    seen: Array  # how many transitions it has been given
    wild: Array  # how many of those that it keeps are left out of the fit
    replay: Replay
    input_scaling: Scaling
    step_scaling: Scaling
    network: Network
    _key: PRNGKeyArray

    def __init__(
        self,
        key: PRNGKeyArray,
        observation_size: int,
        action_size: int,
        capacity: int = CAPACITY,
        *,
        low: Numbers = -math.inf,
        high: Numbers = math.inf,
    ) -> None:
        for name, size in ("an observation", observation_size), ("an action", action_size):
            if checks.count(size, f"the size of {name}", 1) > MAX_SIZE:
                raise ValueError(
                    f"{name} has {size:,} numbers, but a DynamicsModel's limit is {MAX_SIZE}; "
                    "wrap the world so that it gives fewer, such as an image's features"
                )
        if checks.count(capacity, "capacity", 1) > MAX_CAPACITY:
            raise ValueError(f"capacity is {capacity:,}, but the limit is {MAX_CAPACITY:,}")
        size, inputs = int(observation_size), int(observation_size + action_size)
        for_network, key = jax.random.split(checks.key(key))
        blank = (jnp.zeros((capacity, width), jnp.float32) for width in (inputs, size))
        replay = Replay(next(blank), next(blank), jnp.zeros(capacity, bool))
        scalings = [Scaling(0 * a, a) for a in (jnp.ones(n, jnp.float32) for n in (inputs, size))]
        self._set(observation_size=size, action_size=int(action_size), seen=jnp.float32(0))
        low, high = _bounds(low, high, size)
        self._set(low=low, high=high, wild=jnp.int32(0))
        self._set(replay=replay, input_scaling=scalings[0], step_scaling=scalings[1])
        self._set(network=Network.of(for_network, inputs, size), _key=key)

    def __repr__(self) -> str:
        sizes = {"observation size": self.observation_size, "action size": self.action_size}
        counts = {"transitions seen": self.seen.astype(int), "kept": self.replay.kept.sum(-1)}
        counts["set aside as wild"] = self.wild
        return labelled("DynamicsModel", sizes | counts)

    def update(self, batch: Transitions) -> "DynamicsModel":
        """Return the model after learning from the transitions in ``batch`` that are not ``done``.

        Raises:
            ValueError: if a shape is wrong, or one of those transitions is not finite. Under
                ``jit``, a value that is not finite makes the model's results NaN.
        """
        batch = Transitions(*batch)
        done = jnp.asarray(batch.done, bool)
        inputs = self.inputs(batch.observation, batch.action, done)
        following = self._vectors(batch.next_observation, "next_observation", done)
        if following.shape[:-1] != inputs.shape[:-1]:
            raise ValueError(
                f"next_observation has shape {following.shape}, but the observations and actions "
                f"are a batch of shape {inputs.shape[:-1]}; give one for each"
            )
        return self._learned(inputs, following, done) if following.size else self

    def predict(self, observation: Numbers, action: Numbers) -> Normal:
        """The posterior predictive distribution of the next observation.

        Returns:
            A ``Normal`` of batch shape ``[*batch, observation_size]``, whose coordinates are
            independent. Its ``std`` covers both the noise and the model's own uncertainty.
        """
        mean, variance, noise = self._moments(self.inputs(observation, action))
        return unchecked(Normal, mean=mean, std=jnp.sqrt(variance + noise))

    def uncertainty(self, observation: Numbers, action: Numbers) -> Uncertainty:
        """Split the entropy of the next observation into aleatoric and epistemic parts.

        The epistemic part is the mutual information between the next observation and the head's
        weights: ½ log(1 + the mean's variance / the noise's), summed over the coordinates.

        Returns:
            An ``Uncertainty`` whose fields are ``[*batch]``, in nats.
        """
        return _split(self._moments(self.inputs(observation, action)))

    def surprisal(self, observation: Numbers, action: Numbers, next_observation: Numbers) -> Array:
        """The log loss of ``next_observation`` under ``predict``: ``[*batch]``, in nats."""
        following = self._vectors(next_observation, "next_observation")
        return -self.predict(observation, action).log_prob(following).sum(-1)

    def inputs(self, observation: Numbers, action: Numbers, done: Any = False) -> Array:
        """Internal: the checked observations and actions, side by side, and zeros where done."""
        here, move = self._vectors(observation, "observation", done), checks.array(action, "action")
        size, one_each = (
            self.action_size,
            move.shape in ((), here.shape[:-1], (*here.shape[:-1], 1)),
        )
        if size == 1 and move.shape[-1:] != (1,):
            move = move[..., None]
        elif size > 1 and one_each and move.dtype.kind in "iu":
            move = move.reshape(here.shape[:-1]) if move.ndim else move
            index, factor = checks.indices(jnp.where(done, 0, move), "action", size, jnp.float32)
            move = jax.nn.one_hot(index, size, dtype=jnp.float32) * factor[..., None]
        move = _checked(move, "action", size, done)
        try:
            batch = jnp.broadcast_shapes(here.shape[:-1], move.shape[:-1])
        except ValueError:
            raise ValueError(
                f"the observations have shape {here.shape}, and the actions {np.shape(action)}; "
                "give one action for each observation"
            ) from None
        return jnp.concatenate(
            [jnp.broadcast_to(a, (*batch, a.shape[-1])) for a in (here, move)], -1
        )

    def _vectors(self, value: Numbers, name: str, done: Any = False) -> Array:
        return _checked(checks.array(value, name), name, self.observation_size, done)

    @jit
    def _learned(self, inputs: Array, following: Array, done: Array) -> "DynamicsModel":
        size, (key, for_rows) = self.observation_size, jax.random.split(self._key)
        kept = ~jnp.broadcast_to(done, inputs.shape[:-1]).ravel()
        inputs = inputs.reshape(len(kept), -1)
        new = Replay(inputs, following.reshape(-1, size) - inputs[:, :size], kept)
        both = self.replay.joined(new)
        leverage = self.network.leverage(self.input_scaling.standardised(both.inputs))
        replay = both.thinned(for_rows, leverage, len(self.replay.kept))
        tame = replay.tame()
        input_scaling, step_scaling = tame.scalings()
        count = kept.sum(dtype=jnp.float32)
        passes = jnp.ceil(PASSES * count / jnp.maximum(self.seen + count, 1)).astype(int)
        low, high = tame.respected(self.low, self.high)
        steps = Steps(step_scaling.standardised(tame.steps).T, tame.sides(low, high).T)
        x = input_scaling.standardised(tame.inputs)
        network = fitted(self.network, x, steps, jnp.float32(tame.kept), passes)
        # A NaN must last, even if its row is dropped.
        seen = checks.tainted(self.seen + count, (0 * new.inputs).sum() + (0 * new.steps).sum())
        step_scaling = step_scaling._replace(scale=checks.tainted(step_scaling.scale, seen))
        return replaced(
            self,
            _key=key,
            low=low,
            high=high,
            seen=seen,
            wild=(replay.kept & ~tame.kept).sum(dtype=jnp.int32),
            replay=replay,
            input_scaling=input_scaling,
            step_scaling=step_scaling,
            network=network,
        )

    @jit
    def _moments(self, inputs: Array) -> Moments:
        head, (centre, scale) = self.network.head, self.step_scaling

        def block(inputs: Float[Array, "rows inputs"]) -> Moments:
            units = self.network.layer(self.input_scaling.standardised(inputs))
            step = centre + scale * einsum("nu,ou->no", units, head.weights.mean)
            loadings = einsum("nu,ouv->nov", units, head.weights.covariance)
            return Moments(
                jnp.clip(inputs[:, : self.observation_size] + step, self.low, self.high),
                scale**2 * jnp.maximum((loadings * units[:, None]).sum(2), 0),
                scale**2 * noise_variance(units, head.noise_weights),
            )

        rows = inputs.reshape(math.prod(inputs.shape[:-1]), inputs.shape[-1])
        most = block_size.entries(BLOCK) // (UNITS * self.observation_size)
        shape = *inputs.shape[:-1], self.observation_size
        return jax.tree.map(lambda a: a.reshape(shape), in_slices(block, rows, most))


def _bounds(low: Numbers, high: Numbers, size: int) -> tuple[Array, Array]:
    low, high = checks.array(low, "low"), checks.array(high, "high")
    if {low.shape, high.shape} - {(), (size,)}:
        raise ValueError(
            f"low has shape {low.shape}, and high {high.shape}; give each as one number, or {size}"
        )
    low, high = (jnp.broadcast_to(jnp.float32(each), size) for each in (low, high))
    return checks.require(low, low <= high, "low is {}, which is not at or under high"), high


def _checked(values: Any, name: str, size: int, done: Any) -> Array:
    if values.shape[-1:] != (size,):
        raise ValueError(
            f"{name} has shape {values.shape}, but the model takes [..., {size}]; give each as one "
            "flat vector, and an integer observation as a one-hot one"
        )
    if done is not False:
        if jnp.ndim(done) and values.ndim > 1 and jnp.shape(done) != values.shape[:-1]:
            raise ValueError(f"done has shape {jnp.shape(done)}, but {name} has {values.shape}")
        values = jnp.where(done[..., None], 0, values)
    return jnp.asarray(checks.finite(values, name, jnp.float32))


@jit
def _split(moments: Moments) -> Uncertainty:
    def coordinate(variance: Array, noise: Array) -> Uncertainty:
        """In units of the noise, since a ``Site`` takes a tiny variance for a rounding error."""
        site = Site.of(jnp.zeros(1, noise.dtype), (variance / noise).reshape(1, 1))
        _, aleatoric, epistemic = NormalLikelihood(jnp.ones_like(noise)).uncertainty(site)
        aleatoric += jnp.log(noise) / 2
        return Uncertainty(aleatoric + epistemic, aleatoric, epistemic)

    each = jax.vmap(coordinate)(moments.variance.ravel(), moments.noise.ravel())
    return jax.tree.map(lambda part: part.reshape(moments.noise.shape).sum(-1), each)
