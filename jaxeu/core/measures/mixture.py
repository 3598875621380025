"""A finite mixture distribution, with its moments and quantiles. It is what a belief predicts.

Quantiles of normal mixtures come from Newton's method, kept inside a bracket. Those of Poisson
mixtures come from ``poisson_quantile``, and all others from a table.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr, ndtri
from jaxtyping import Array, Float

from jaxeu.core.base import block_size, checks, loops
from jaxeu.core.base.checks import Numbers
from jaxeu.core.base.numerics import einsum, fold, log_or
from jaxeu.core.base.precision import in_beliefs_precision, in_labels_precision, keeps_float64
from jaxeu.core.base.pytree import Pytree, replaced
from jaxeu.core.measures.bernoulli import Bernoulli
from jaxeu.core.measures.counts.poisson import Poisson
from jaxeu.core.measures.counts.poisson_quantile import poisson_quantile
from jaxeu.core.measures.dirichlet import Dirichlet
from jaxeu.core.measures.foreign import native
from jaxeu.core.measures.laws import (
    BuiltIn,
    Categorical,
    Law,
    Normal,
    Table,
    check_law,
    common_shape,
)
from jaxeu.core.measures.multivariate import MultivariateNormal, outcome_batch

NEWTON_STEPS, BISECTIONS = 12, 64  # a quantile that Newton's method leaves open is bisected


class Mixture(Pytree):
    """A batch of finite mixture distributions, such as an ensemble's or a belief's prediction.

    ``decompose``, ``entropy`` and ``surprisal`` accept a mixture and use its weights. In the mean,
    variance and quantiles, a class counts as its index from 0. For ``MultivariateNormal``
    components they are computed for each coordinate, on a last axis.

    Args:
        components: the distributions to mix, with batch shape ``[components, *batch]``.
        weights: non-negative weights, ``[components]``, equal by default. They are normalised, and
            are the same across the batch. Both arguments are kept as attributes.

    Raises:
        ValueError: if there is no axis of components, or the weights are negative, all zero or of
            the wrong length.

    >>> law = Mixture(Normal([0.0, 1.0], 1.0), weights=[1, 3])
    >>> print(f"{law.mean:.2f} {law.variance:.4f} {law.quantile(0.975):.2f}")
    0.75 1.1875 2.84
    """

    components: Any
    weights: Float[Array, " components"]

    def __init__(self, components: Law, weights: Numbers | None = None) -> None:
        components = native(components)
        check_law(components, "components")
        if not components.batch_shape or not components.batch_shape[0]:
            raise ValueError(
                f"there are no members to mix in a distribution of batch shape "
                f"{components.batch_shape}; stack one or more along an axis"
            )
        count, leaves = components.batch_shape[0], jax.tree.leaves(components)
        if keeps_float64(components):  # rounded weights would miss a sum of 1, and move the mean
            weights = checks.weights(weights, count)
        elif isinstance(components, BuiltIn):
            weights = jnp.asarray(checks.weights(weights, count, leaves[0].dtype))
        else:
            weights = jnp.asarray(checks.weights(weights, count, checks.float_dtype(*leaves)))
        self._set(components=components, weights=weights)

    @property
    def keeps_float64(self) -> bool:
        """Internal: see ``precision.in_beliefs_precision``."""
        return keeps_float64(self.components)

    @property
    def probs(self) -> Array:
        """The predictive class probabilities, ``[*batch, classes]``.

        For ``Bernoulli`` components it is the probability of a 1, ``[*batch]``. Components without
        classes raise ``AttributeError``.
        """
        if not isinstance(self.components, Categorical | Bernoulli | Dirichlet):
            raise AttributeError(
                f"a Mixture of {type(self.components).__name__} has no classes, and so no probs; "
                "use mean, quantile(level) or log_prob(outcome)"
            )
        return self._average(self.components.probs)

    @property
    @in_labels_precision
    def mean(self) -> Float[Array, " *batch"]:
        """The predictive mean, ``[*batch]``."""
        if isinstance(self.components, Normal | MultivariateNormal):
            return self._average(self.components.mean)
        if isinstance(self.components, Poisson):
            return self._average(self.components.rate)
        outcomes, probs = self._table()
        return (probs * outcomes).sum(-1)

    @property
    @in_beliefs_precision
    def variance(self) -> Float[Array, " *batch"]:
        """The predictive variance, within and between the components together: ``[*batch]``."""
        if isinstance(self.components, MultivariateNormal):
            return replaced(self, components=self.components.marginals).variance
        if isinstance(members := self.components, Normal):
            return self._average(members.std**2 + (members.mean - self.mean) ** 2)
        if isinstance(members, Poisson):
            return self._average(members.rate + (members.rate - self.mean) ** 2)
        outcomes, probs = self._table()
        return (probs * (outcomes - self.mean[..., None]) ** 2).sum(-1)

    @in_labels_precision
    def quantile(self, level: Numbers) -> Array:
        """The smallest outcome whose cumulative probability is at least ``level``.

        Args:
            level: one probability or an array of them. ``[0.025, 0.975]`` gives the ends of a 95%
                prediction interval.

        Returns:
            The quantiles, ``[*level.shape, *batch]``.
        """
        members = self.components
        if isinstance(members, MultivariateNormal):
            members = members.marginals
        levels = checks.between(level, "level", 0, 1)
        levels = levels.reshape(levels.shape + (1,) * (len(members.batch_shape) - 1))
        size = 4 * levels.size * math.prod(members.batch_shape)
        block_size.check_fits(size, "levels × components × inputs", "give fewer levels at a time")
        if not isinstance(members, Normal | Poisson):
            outcomes, probs = self._table()
            below = probs.cumsum(-1)
            passed = (below < levels[..., None] * below[..., -1:]) | (below == 0)
            found = outcomes[jnp.minimum(passed.sum(-1), len(outcomes) - 1)]
            return (
                checks.tainted(found, levels + below[..., -1]) if found.dtype.kind == "f" else found
            )
        extra = tuple(range(1, 2 + levels.ndim - len(members.batch_shape)))
        weights = self.weights.reshape(-1, *(1,) * levels.ndim)
        if isinstance(members, Poisson):
            rate = jnp.expand_dims(members.rate, extra)
            return poisson_quantile(rate, weights, levels, 1 - levels)
        mean, std = (jnp.expand_dims(a, extra) for a in (members.mean, members.std))
        return normal_quantile(mean, std, weights, levels, 1 - levels)

    @in_beliefs_precision
    def log_prob(self, outcome: Numbers) -> Float[Array, " *batch"]:
        """The log probability or log density of ``outcome``, which broadcasts against the batch."""
        members, *batch = self.components.batch_shape
        values = checks.array(outcome, "outcome")
        shape = common_shape(law=tuple(batch), outcome=outcome_batch(self.components, values.shape))
        size = 2 * members * math.prod(shape)
        block_size.check_fits(size, "components × outcomes", "give fewer outcomes at a time")
        axis = len(shape) - len(batch)  # of the members, once the outcomes' own are before it
        if axis:
            outcome = values.reshape(*values.shape[:axis], 1, *values.shape[axis:])
        each = jnp.moveaxis(self.components.log_prob(outcome), axis, -1)
        return jax.nn.logsumexp(log_or(self.weights, -math.inf) + each, axis=-1)

    def _average(self, values: Array) -> Array:
        return einsum("m,m...->...", self.weights, values)

    def _table(self) -> tuple[Array, Float[Array, "*batch k"]]:
        table = Table.of(self.components)
        return table.outcomes, self._average(table.classes.probs)


@jax.jit
def normal_quantile(
    mean: Float[Array, "members *batch"],
    std: Float[Array, "members *batch"],
    weights: Float[Array, "members *#batch"],
    below: Any,
    above: Any,
) -> Float[Array, " *batch"]:
    """The point with probability ``below`` on its left and ``above`` on its right.

    Both are given so that the smaller one, the tail, loses no digits to subtraction from 1.
    """
    side = jnp.where(below > above, -1, 1).astype(mean.dtype)
    mean, tail = side * mean, jnp.minimum(below, above).astype(mean.dtype)
    chance = jnp.where(tail == 0, 0.5, tail)

    def mass_and_density(point: Array, mean: Array, std: Array, weights: Array) -> Any:
        z = (point - mean) / std
        density = fold(jnp.add, weights * jnp.exp(-z * z / 2) / std) / math.sqrt(2 * math.pi)
        return fold(jnp.add, weights * ndtr(z)), density

    *fixed, wanted = jax.lax.stop_gradient((mean, std, weights, chance))
    own = fixed[0] + fixed[1] * ndtri(wanted)  # the mixture's lies among the members' own

    def narrow(state: Any) -> Any:
        step, low, high, point, unsettled = state
        mass, density = mass_and_density(point, *fixed)
        low, high = jnp.where(mass < wanted, point, low), jnp.where(mass < wanted, high, point)
        newton = point - (mass - wanted) / density
        usable = (low <= newton) & (newton <= high) & (step < NEWTON_STEPS)
        moved = jnp.where(unsettled, jnp.where(usable, newton, (low + high) / 2), point)
        resolution = 8 * jnp.finfo(mean.dtype).eps * (abs(point) + fixed[1].min(0))
        return step + 1, low, high, moved, abs(moved - point) > resolution

    start = (
        jnp.int32(0),
        own.min(0),
        own.max(0),
        (fixed[2] * own).sum(0).clip(own.min(0), own.max(0)),
    )
    *_, point, _ = loops.while_loop(
        lambda state: (state[0] < NEWTON_STEPS + BISECTIONS) & state[-1].any(),
        narrow,
        (*start, jnp.ones(own.shape[1:], bool)),
    )
    # This step moves nothing, and gives the gradient by the implicit function theorem.
    mass, density = mass_and_density(point, mean, std, weights)
    excess, density = mass - chance, jnp.maximum(density, jnp.finfo(mean.dtype).tiny)
    point -= (excess - jax.lax.stop_gradient(excess)) / jax.lax.stop_gradient(density)
    return side * jnp.where(tail == 0, -jnp.inf, point)
