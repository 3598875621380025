"""A Dirichlet posterior over P(next observation | observation, action), decomposed exactly.

The Dirichlet's expected entropy has a closed form in digamma functions (Wolpert and Wolf, 1995).
This is ``explore``'s default world model.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax.scipy.special import digamma
from jaxtyping import Array, Float

from jaxeu.core.base import checks
from jaxeu.core.base.checks import Numbers
from jaxeu.core.base.printing import labelled_fields
from jaxeu.core.base.pytree import Pytree, replaced
from jaxeu.core.measures.decomposition import Uncertainty
from jaxeu.curiosity.tally import Tally

MAX_ENTRIES = 2**24  # of pairs (observation, action), and of different transitions


class Transitions(NamedTuple):
    """A batch of steps taken in a world.

    The fields are arrays that broadcast to one shape, which is the batch's shape. A vector has one
    more axis, at the end.

    Args:
        observation: the observation before each step: an integer from 0, or a vector.
        action: the action taken, likewise.
        next_observation: the observation after the step.
        done: whether to pass over the step, as when it ended an episode and its next observation
            comes from the reset. The models do not learn from it, and its reward is 0.

    >>> Transitions(observation=0, action=1, next_observation=2).done
    False
    """

    observation: Any
    action: Any
    next_observation: Any
    done: Any = False

    def __repr__(self) -> str:
        return labelled_fields(self)


def _excess(alpha: Array) -> Array:
    """α (ψ(α + 1) − log α), which rises from 0 to ½. The difference cancels for large α."""
    inverse = 1 / jnp.maximum(alpha, 30)
    series = 0.5 - inverse * (1 / 12 - inverse**2 * (1 / 120 - inverse**2 / 252))
    return jnp.where(alpha < 30, alpha * (digamma(alpha + 1) - jnp.log(alpha)), series)


def _terms(alpha: Array) -> Float[Array, "*batch 2"]:
    return jnp.stack([alpha * jnp.log(alpha), _excess(alpha)], -1)


class CountModel(Pytree):
    """A tabular Bayesian world model, which counts transitions under a Dirichlet prior.

    Each pair (observation, action) has its own categorical distribution over the next observation,
    with a symmetric Dirichlet prior. Epistemic uncertainty is about that distribution, and is exact
    (Wolpert and Wolf, 1995). The model is an immutable pytree, and works under ``jit``.

    Args:
        observations: the number of possible observations.
        actions: the number of possible actions.
        prior: the Dirichlet's total concentration. It weighs as much as that many visits to a pair.
        capacity: the largest number of distinct transitions that the model can store.

    Raises:
        ValueError: if observations × actions, or the capacity needed, exceeds 2²⁴.

    Example::

        model = curiosity.CountModel(observations=2, actions=1, prior=2)
        model.uncertainty(0, 0).epistemic  # log 2 − ½ = 0.1931
        model = model.update(curiosity.Transitions(0, 0, 1))
        jnp.exp(-model.surprisal(0, 0, 1))  # the predictive probability, 2/3
    """

    _static = ("observations", "actions", "capacity")
    observations: int
    actions: int
    capacity: int
    _each: Any  # one outcome's concentration
    _tally: Tally
    _used: Any  # the tally's entries
    # The split needs only these sums over a pair's outcomes: of counts, and of ``_terms``.
    _sums: Float[Array, "pairs 3"]

    def __init__(
        self, observations: int, actions: int, prior: Numbers = 1.0, capacity: int = 2**18
    ) -> None:
        outcomes = checks.count(observations, "observations", 1)
        pairs = outcomes * checks.count(actions, "actions", 1)
        room = min(checks.count(capacity, "capacity", 1), pairs * outcomes)
        if max(pairs, room) > MAX_ENTRIES:
            raise ValueError(
                f"observations × actions is {pairs:,} and capacity is {room:,}, "
                f"but the limit for each is {MAX_ENTRIES:,}"
            )
        each = (
            jnp.asarray(checks.scalar(checks.positive(prior, "prior"), "prior"), float) / outcomes
        )
        self._set(observations=outcomes, actions=int(actions), capacity=room, _each=each)
        self._set(_tally=Tally.empty(room), _used=jnp.int32(0), _sums=jnp.zeros((pairs, 3)))

    def update(self, batch: Transitions) -> "CountModel":
        """Return the posterior after counting the transitions in ``batch`` that are not ``done``.

        Raises:
            ValueError: if an index is out of range, or ``capacity`` is exceeded. Under ``jit``, the
                new model's results are NaN instead.
        """
        *indices, done = jnp.broadcast_arrays(*map(jnp.asarray, batch))
        pair, outcome, factor = (a.ravel() for a in self._indices(*indices))
        keep = ~done.astype(bool).ravel()
        keep &= self._used <= self.capacity  # once it is over, searching a full table is no use
        tally, before, after = self._tally.add(pair, outcome, keep)
        # The copies of one transition share its change.
        share = keep / jnp.maximum(after - before, 1).astype(factor.dtype)
        change = (_terms(after + self._each) - _terms(before + self._each)) * share[:, None]
        sums = self._sums.at[pair].add(jnp.c_[keep, change])
        new = (share * (before == 0)).sum()  # a transition that found no room counts in full
        used = self._used + jnp.round(new).astype(jnp.int32)
        message = f"the count model's capacity, {self.capacity:,}, is too small; raise it"
        ok = used <= self.capacity
        each = checks.require(self._each * jnp.where(keep, factor, 1).prod(), ok, message)
        return replaced(self, _tally=tally, _sums=sums, _used=used, _each=each)

    def uncertainty(self, observation: Numbers, action: Numbers) -> Uncertainty:
        """Split the entropy of the next observation into aleatoric and epistemic parts.

        Returns:
            An ``Uncertainty`` in nats, with the broadcast shape of the two integer arguments.
        """
        pair, _, factor = self._indices(observation, action, 0)
        sums = self._sums[pair] * factor[..., None]
        alpha = sums[..., 0] + self._each * self.observations
        spread, excess = jnp.moveaxis(sums[..., 1:] + self.observations * _terms(self._each), -1, 0)
        epistemic = jnp.maximum(excess - _excess(alpha), 0) / alpha
        total = jnp.maximum(jnp.log(alpha) - spread / alpha, epistemic)
        return Uncertainty(total, total - epistemic, epistemic)

    def surprisal(self, observation: Numbers, action: Numbers, next_observation: Numbers) -> Array:
        """The log loss of ``next_observation`` under the posterior predictive, in nats."""
        pair, outcome, factor = self._indices(observation, action, next_observation)
        alpha = self._sums[pair, 0] + self._each * self.observations
        return jnp.log(alpha / (self._tally.look_up(pair, outcome) + self._each)) * factor

    def _indices(self, observation: Any, action: Any, outcome: Any) -> tuple[Array, ...]:
        """The pair's index, the outcome's, and a factor that is NaN for a wrong traced index."""
        dtype = self._sums.dtype
        here, a = checks.indices(observation, "observation", self.observations, dtype)
        move, b = checks.indices(action, "action", self.actions, dtype)
        there, c = checks.indices(outcome, "next_observation", self.observations, dtype)
        return tuple(
            jnp.broadcast_arrays(jnp.int32(here * self.actions + move), jnp.int32(there), a * b * c)
        )
