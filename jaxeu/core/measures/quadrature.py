"""The mutual information between a Gaussian mixture's draw and its component.

Most mixtures are settled by the quick first pass in ``even_nodes``. It leaves those that need too
many nodes, and results too small for its absolute error. For these, and for gradients, one loop
walks along the line and sums divergences, eight nodes at a time. Its nodes are even if few suffice.
Otherwise Gauss–Legendre panels march from left to right, each no wider than the narrowest member
that it touches allows, and leaping over gaps.

A position is kept as a member's mean and an offset from it, so that float32 can resolve a
narrow member far from the origin.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Bool, Float

from jaxeu.core.base import block_size, checks, loops
from jaxeu.core.base.native.calls import call, with_kernel
from jaxeu.core.base.numerics import divergence, fold, vector_log
from jaxeu.core.measures.even_nodes import (
    FINE,
    ORDER,
    Members,
    even_nodes,
    information_of_two,
    information_on,
)

REACH = FINE.reach  # 3e-12 of a member's mass lies beyond
PANEL_WIDTH = 1.2  # in stds
# The most even nodes that cost less than panels: in the first pass, and in the walk.
QUICK_NODES, EVEN_NODES = 384, 112
SMALL = {"float32": 1e-2, "float64": 1e-5}  # results that the first pass would blur by 1e-5
BLOCK = 1 / 32  # members × mixtures integrated at once, for each byte of cache
SORTED_BLOCKS, LEAST_SORTED = 16, 256  # blocks, and mixtures in one

# Nodes on [−1, 0], and weights that sum to 1: each [ORDER, 1].
LEGENDRE = ((np.array(np.polynomial.legendre.leggauss(ORDER)) - [[1], [0]]) / 2)[..., None]


@dataclass(frozen=True)
class Grid:
    """A fixed, uniform quadrature grid for mixtures of normal distributions, as in Young (2026).

    Pass it as ``quadrature`` to compute the epistemic term exactly as the paper does. Otherwise
    prefer the default adaptive rule: it is faster, and unlike a fixed grid it does not miss members
    that are narrower than the grid's spacing.

    Args:
        points: the number of evenly spaced nodes, at least 2.
        reach: how many standard deviations the grid extends beyond every member's mean.

    Example::

        eu.decompose(eu.Normal([0.0, 3.0], 1.0), quadrature=eu.Grid(points=4001, reach=9.0))
    """

    points: int = 4001
    reach: float = 9.0

    def __post_init__(self) -> None:
        checks.count(self.points, "points", least=2)
        checks.scalar(checks.positive(self.reach, "reach"), "reach")


class Panel(NamedTuple):
    """The stretch of the line that is ``width`` long and ends at ``anchor + right``."""

    anchor: Float[Array, " mixtures"]
    right: Float[Array, " mixtures"]
    width: Float[Array, " mixtures"]  # zero once the mixture is done


def march(
    panel: Panel, mean: Members, std: Members, widest: float = PANEL_WIDTH, reach: float = REACH
) -> Panel:
    """The widest next panel that every member not yet passed allows."""
    past = (panel.anchor - mean) + panel.right
    ahead = past < reach * std
    allowed = jnp.where(ahead, jnp.maximum(widest * std, -reach * std - past), jnp.inf)
    width = fold(jnp.minimum, allowed)
    anchor = fold(jnp.maximum, jnp.where(allowed == width, mean, -jnp.inf))
    # After a leap, rounding may have tied several members; from the new anchor they differ.
    left = (panel.anchor - anchor) + panel.right
    ends = jnp.maximum(left + widest * std, (mean - anchor) - reach * std)
    right = fold(jnp.minimum, jnp.where(ahead, ends, jnp.inf))
    return _choose(width < jnp.inf, Panel(anchor, right, right - left), _finished(panel))


def _finished(panel: Panel) -> Panel:
    return panel._replace(width=jnp.zeros_like(panel.width))


def _choose(which: Bool[Array, " mixtures"], yes: Panel, no: Panel) -> Panel:
    return jax.tree.map(partial(jnp.where, which), yes, no)


def _integrate(
    grid: Grid | None, with_gradients: bool, mean: Members, std: Members, weights: Members
) -> Float[Array, "terms mixtures"]:
    """Each member's KL; then, if asked, its derivatives in mean and in std."""
    dtype = mean.dtype
    valid = fold(jnp.add, (mean + std + weights) * 0) == 0
    if grid is None:
        origin, start, step, points = even_nodes(mean, std, None, FINE)
        even = points <= EVEN_NODES
    else:
        origin = fold(jnp.minimum, mean)
        start = fold(jnp.minimum, (mean - origin) - grid.reach * std)
        step = (fold(jnp.maximum, (mean - origin) + grid.reach * std) - start) / (grid.points - 1)
        points, even = jnp.full_like(step, grid.points), jnp.ones_like(valid)

    # No member can hold the march up for longer than it takes to reach and cross it.
    most_panels = len(mean) * (math.ceil(2 * REACH / PANEL_WIDTH) + 3)

    unit = fold(jnp.minimum, std)
    log_height, inverse_std = vector_log(unit / std)[:, None], (1 / std)[:, None]
    ranks = np.arange(ORDER, dtype=dtype)[:, None]
    # For a panel of unit width: the nodes' places from its right end, and their weights.
    places = jnp.where(even, ranks / ORDER - 1, LEGENDRE[0].astype(dtype))
    shares = jnp.where(even, 1 / ORDER, LEGENDRE[1].astype(dtype)) / unit

    def terms_at(done: Array, panel: Panel) -> Float[Array, "terms nodes mixtures"]:
        masses = panel.width * shares
        if grid is not None:
            masses = jnp.where(done * ORDER + ranks < grid.points, masses, 0)
        offsets = (panel.anchor - mean)[:, None] + (panel.right + panel.width * places)
        scores = jnp.clip(offsets * inverse_std, -40, 40)
        logs = log_height - scores * scores / 2
        densities = jnp.exp(logs)
        mixture = fold(jnp.add, weights[:, None] * densities)
        terms = [divergence(densities, mixture)]
        if with_gradients:
            log_mixture = vector_log(jnp.maximum(mixture, jnp.finfo(dtype).tiny))
            factors = densities * (logs - log_mixture) * inverse_std
            terms += [factors * scores, factors * (scores * scores - 1)]
        return jnp.concatenate([masses * term for term in terms])

    def after(panel: Panel, done: Array) -> Panel:
        evenly = Panel(origin, start + (done + 1) * ORDER * step, ORDER * step)
        going = valid & jnp.where(even, done * ORDER < points, done < most_panels)
        return _choose(going, _choose(even, evenly, march(panel, mean, std)), _finished(panel))

    def turn(state: tuple[Array, Panel, Array]) -> tuple[Array, Panel, Array]:
        # The panel is made a turn ahead, or XLA would make it again for every node.
        done, panel, sums = state
        return done + 1, after(panel, done + 1), sums + terms_at(done, panel)

    # Each node keeps its own sum, so that a turn is one vectorised loop.
    zeros = jnp.zeros((len(mean) * (3 if with_gradients else 1), ORDER, len(origin)), dtype)
    zero = jnp.zeros((), dtype)
    first = zero, after(Panel(origin, start, step), zero), zeros
    sums = loops.while_loop(lambda state: (valid & (state[1].width != 0)).any(), turn, first)[2]
    return sums.sum(1) * jnp.where(valid, 1 / math.sqrt(2 * math.pi), jnp.nan).astype(dtype)


def _by_divergences(grid: Grid | None, mean: Members, std: Members, weights: Members) -> Array:
    return fold(jnp.add, weights * _integrate(grid, False, mean, std, weights))[None]


def _in_two_passes(mean: Members, std: Members, weights: Members) -> Float[Array, "1 mixtures"]:
    nodes = even_nodes(mean, std, weights, FINE).within(QUICK_NODES)
    quick = information_on(nodes, mean, std, weights)
    settled = (nodes.points > 0) & (quick > SMALL[mean.dtype.name])
    # The walk takes no turn for a mixture that holds a NaN.
    walked = _by_divergences(None, jnp.where(settled, jnp.nan, mean), std, weights)
    return jnp.where(settled, quick, walked)


def _adaptively(mean: Members, std: Members, weights: Members) -> Float[Array, "1 mixtures"]:
    if len(mean) != 2:
        return _in_two_passes(mean, std, weights)
    return jax.lax.platform_dependent(
        mean, std, weights, cpu=_in_two_passes, default=lambda *a: information_of_two(*a)[None]
    )


def over_mixtures(
    integrate: Callable[..., Array],
    rows: int = 0,
    kernel: Callable[..., Array] | None = None,
    cost: Callable[..., Array] | None = None,
) -> Callable[..., Array]:
    """Run ``integrate`` on bounded blocks of the last axis, and let ``vmap`` lengthen that axis.

    A plain ``vmap`` would put its axis first, where a CPU cannot vectorise along it. ``rows`` is
    the height of the arrays that ``integrate`` makes, if that is more than the members. A native
    ``kernel`` takes the whole axis in one call. A block takes as long as its hardest mixture, so
    if they differ much, they are sorted by their ``cost``.
    """

    def in_blocks(*arrays: Members) -> Array:
        members, mixtures = arrays[0].shape
        blocks = -(-mixtures // max(1, block_size.entries(BLOCK) // max(members, rows)))
        if cost is not None:
            blocks = max(blocks, min(SORTED_BLOCKS, mixtures // LEAST_SORTED))
        if blocks <= 1:
            return integrate(*arrays)
        order = jnp.arange(mixtures) if cost is None else jnp.argsort(cost(*arrays))
        padded = jnp.pad(order, (0, -mixtures % blocks), "edge")
        split = [a[:, padded].reshape(members, blocks, -1).swapaxes(0, 1) for a in arrays]
        result = jax.lax.map(lambda block: integrate(*block), split)
        result = result.swapaxes(0, 1).reshape(result.shape[1], -1)[:, :mixtures]
        return result if cost is None else result.at[:, order].set(result, unique_indices=True)

    mapped = custom_vmap(in_blocks if kernel is None else with_kernel(kernel, in_blocks))

    @mapped.def_vmap
    def merge(size: int, _: list[bool], *arrays: Array) -> tuple[Array, bool]:
        members, mixtures = arrays[0].shape[-2:]
        stacked = (jnp.broadcast_to(a, (size, members, mixtures)) for a in arrays)
        result = mapped(*(jnp.moveaxis(a, 0, -1).reshape(members, -1) for a in stacked))
        return jnp.moveaxis(result.reshape(len(result), mixtures, size), -1, 0), True

    return mapped


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def information(
    grid: Grid | None, mean: Members, std: Members, weights: Members
) -> Float[Array, " mixtures"]:
    """Σ w KL(member ‖ mixture) in nats, for weights that sum to 1."""
    if grid is not None:
        return over_mixtures(partial(_by_divergences, grid))(mean, std, weights)[0]
    return over_mixtures(_adaptively, kernel=_natively)(mean, std, weights)[0]


def _natively(mean: Members, std: Members, weights: Members) -> Float[Array, "1 mixtures"]:
    return call("information", [(1, mean.shape[1])], mean, std, weights)[0]


@information.defjvp
def _information_jvp(
    grid: Grid | None, primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Array, Array]:
    # Reverse mode cannot go back through a while loop, so the loop integrates the gradient too.
    weights = primals[2]
    d_mean, d_std, d_weights = tangents
    kl, by_mean, by_std = jnp.split(over_mixtures(partial(_integrate, grid, True))(*primals), 3)
    change = weights * (by_mean * d_mean + by_std * d_std) + kl * d_weights
    return (weights * kl).sum(0), change.sum(0)
