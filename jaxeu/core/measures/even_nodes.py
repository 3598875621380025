"""A Gaussian mixture's information by the trapezoid rule: the quick first pass of ``quadrature``.

If the members mostly agree, the integrand is smooth, and evenly spaced nodes converge
geometrically (Trefethen and Weideman, 2014). ``even_nodes`` says how many a mixture needs, and the
callers pass on those that need too many.
"""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxeu.core.base import loops
from jaxeu.core.base.numerics import divergence, fold, log_or, vector_log

ORDER = 8  # nodes that a loop takes at each turn
TAIL = 3.0  # stds from a mean, where the gradients are compared
FEW = 4  # members that are written out one by one
# Two members' shares can swap at z stds from both, with a slope of 2z. A step h then errs by
# exp(−z²/2 − π²/zh), which at this step is under 1e-10 for every z.
TWO_NODES, TWO_REACH = 96, 7.5

Members = Float[Array, "members mixtures"]
Each = Float[Array, " mixtures"]


class Rule(NamedTuple):
    reach: float  # in stds from a mean
    step: float  # in stds, at most
    phase: float  # the most that two members' log densities may part by in one step
    negligible: float  # a weight that is not worth any nodes


FINE = Rule(7.0, 0.7, 0.9, 1e-24)  # right to about 1e-10
COARSE = Rule(6.0, 0.9, 1.8, 1e-13)  # right to about 1e-7


class EvenNodes(NamedTuple):
    """They start at ``origin + start``. The origin is a member's mean, so that float32 can resolve
    a narrow member far from zero."""

    origin: Each
    start: Each
    step: Each
    points: Each  # a multiple of ORDER

    def offsets(self, first: Array, size: int = ORDER) -> Float[Array, "size mixtures"]:
        """From the origin, of so many nodes from the ``first`` on."""
        return self.start + _ranks(first, size, self.start).astype(self.step.dtype) * self.step

    def within(self, most: int) -> "EvenNodes":
        """Mixtures that need more nodes, or hold a NaN, get none."""
        return self._replace(points=jnp.where(self.points <= most, self.points, 0))

    def turns(self, size: int = ORDER) -> Array:
        return -(-self.points.max(initial=0).astype(int) // size)


def _ranks(first: Array, size: int, like: Array) -> Array:
    return first + np.arange(size).reshape(-1, *(1,) * like.ndim)


def even_nodes(
    mean: Members,
    std: Members,
    weights: Members | None,
    rule: Rule,
    other_spread: Any = 0,
    drift: Any = 0,
) -> EvenNodes:
    """The error is set by the mixture's nearest complex zero, which lies at least π over the spread
    of the members' log-density gradients from the real line. That spread is greatest in the tails,
    and is taken where enough mass remains to matter.

    In two dimensions, the other one adds ``other_spread``, and one std along it moves each mean by
    its ``drift``.
    """

    def least(values: Members) -> Each:
        if weights is not None:
            values = jnp.where(weights <= rule.negligible, jnp.inf, values)
        return fold(jnp.minimum, values)

    def most(values: Members) -> Each:
        return -least(-values)

    origin, narrowest = least(mean), least(std)
    centred, spread = mean - origin, jnp.zeros_like(origin)
    for moved in (centred - TAIL * drift, centred + TAIL * drift)[: 1 + jnp.ndim(drift)]:
        for tail in least(moved - TAIL * std), most(moved + TAIL * std):
            gradients = (tail - moved) / std * (narrowest / std)
            spread = jnp.maximum(spread, most(gradients) - least(gradients))
    step = narrowest * jnp.minimum(rule.step, rule.phase / (spread + narrowest * other_spread))
    reach = rule.reach * (jnp.hypot(std, drift) if jnp.ndim(drift) else std)
    start = least(centred - reach)
    span = most(centred + reach) - start
    points = ORDER * jnp.ceil((span / step + 1) / ORDER)
    return EvenNodes(origin, start, span / (points - 1), points)


def information_on(nodes: EvenNodes, mean: Members, std: Members, weights: Members) -> Each:
    """Σ w KL(member ‖ mixture), for weights that sum to 1.

    It is a difference of entropies, so it takes one logarithm for a node, and not one for each
    member there. The price is an absolute error, however small the result.
    """
    inverse, few = 1 / std, len(mean) <= FEW
    log_height = vector_log(nodes.step * inverse / math.sqrt(2 * math.pi))
    members = nodes.origin - mean, inverse, log_height, weights
    size = ORDER if few else 4 * ORDER  # many members need more nodes
    zeros, tiny = jnp.zeros((size, *mean.shape[1:]), mean.dtype), jnp.finfo(mean.dtype).tiny
    # The members' entropies have a closed form, but float32 must subtract them node by node.
    by_node = mean.dtype != jnp.float64

    def add_turn(turn: Array, total: Array) -> Array:
        offsets = nodes.offsets(turn * size, size)

        def add_member(sums: tuple[Array, Array], member: Any) -> tuple[Any, None]:
            (mixture, own), (shift, inverse, log_height, weight) = sums, member
            score = jnp.clip((shift + offsets) * inverse, -40, 40)
            log_mass = log_height - score * score / 2
            mass = weight * jnp.exp(log_mass)
            return (mixture + mass, own + mass * log_mass if by_node else own), None

        mixture, own = loops.scan(add_member, (zeros, zeros), members, unroll=few)[0]
        terms = own - mixture * vector_log(jnp.maximum(mixture, tiny))
        return total + jnp.where(_ranks(turn * size, size, nodes.start) < nodes.points, terms, 0)

    total = fold(jnp.add, loops.fori_loop(0, nodes.turns(size), add_turn, zeros))
    return total if by_node else total + fold(jnp.add, weights * (log_height - 0.5))


def information_of_two(mean: Members, std: Members, weights: Members) -> Each:
    """The same for any two members, on one fixed set of nodes, so that a GPU needs no loop.

    The nodes span the narrower member. Outside it the wider one is alone, and adds −w log w for
    each unit of its mass.
    """
    swapped = std[1] < std[0]
    (mean, other_mean), (std, other_std), (weight, other_weight) = (
        jnp.where(swapped, a[::-1], a) for a in (mean, std, weights)
    )
    gap, ratio = (other_mean - mean) / other_std, std / other_std
    step = 2 * TWO_REACH / (TWO_NODES - 1)
    scores = (step * jnp.arange(TWO_NODES, dtype=mean.dtype) - TWO_REACH)[:, None]

    def mass(score: Array) -> Array:
        return jnp.exp(-(jnp.clip(score, -40, 40) ** 2) / 2) * (step / math.sqrt(2 * math.pi))

    own, other = mass(scores), ratio * mass(scores * ratio - gap)
    mixture = weight * own + other_weight * other
    terms = weight * divergence(own, mixture) + other_weight * divergence(other, mixture)
    spills = TWO_REACH * ratio - abs(gap) < FINE.reach  # if not, 1 − Σ other is only rounding
    alone = jnp.where(spills, -other_weight * log_or(other_weight, 0), 0)
    total = (terms - alone * other).sum(0) + alone
    return jnp.maximum(total, 0) + 0 * (gap + std + other_std)  # infinities give NaN
