"""The mutual information between a Gaussian mixture's draw and its component.

One loop walks along the line, eight nodes at a time, so memory is linear in the members. Each
mixture gets the cheaper of two rules:

- Members that mostly agree make a smooth integrand, for which evenly spaced nodes converge
  geometrically. About 40 suffice.
- Otherwise Gauss–Legendre panels march from left to right, each no wider than the narrowest
  member that it touches allows, and leaping over gaps.

A position is kept as a member's mean and an offset from it, so that float32 can resolve a
narrow member far from the origin.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Bool, Float

from jaxeu.core.base import block_size, checks, loops
from jaxeu.core.base.native.calls import call, with_kernel
from jaxeu.core.base.numerics import divergence, fold, vector_log

ORDER = 8
REACH = 7.0  # stds from a mean; 3e-12 of a member's mass lies beyond
PANEL_WIDTH = 1.2  # in stds
EVEN_STEP = 0.7  # in stds, at most
EVEN_PHASE = 0.9  # the most that two members' log densities may part by in one even step
EVEN_NODES = 112  # panels are cheaper than more even nodes than this
FEW = 4  # members that an accelerator takes one by one
BLOCK = 1 / 32  # members × mixtures integrated at once, for each byte of cache

# Nodes on [−1, 0], and weights that sum to 1: each [ORDER, 1].
LEGENDRE = ((np.array(np.polynomial.legendre.leggauss(ORDER)) - [[1], [0]]) / 2)[..., None]

Members = Float[Array, "members mixtures"]
Group = tuple[Members, Members]  # the means and stds of some members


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


def _even_step(centred: Members, std: Members) -> Float[Array, " mixtures"]:
    """A spacing at which even nodes are right to about 1e-10.

    The error is set by the mixture's nearest complex zero, which lies at least π over the
    spread of the members' log-density gradients from the real line. That spread is greatest in the
    tails, and is taken where enough mass remains to matter.
    """
    narrowest = fold(jnp.minimum, std)
    spread = jnp.zeros_like(narrowest)
    for tail in fold(jnp.minimum, centred - 3 * std), fold(jnp.maximum, centred + 3 * std):
        gradients = (tail - centred) / std * (narrowest / std)
        spread = jnp.maximum(spread, fold(jnp.maximum, gradients) - fold(jnp.minimum, gradients))
    return narrowest * jnp.minimum(EVEN_STEP, EVEN_PHASE / spread)


def march(
    panel: Panel, groups: Sequence[Group], widest: float = PANEL_WIDTH, reach: float = REACH
) -> Panel:
    """The widest next panel that every member not yet passed allows."""

    def over_members(operation: Any, function: Callable[[Members, Members], Array]) -> Array:
        return reduce(operation, (fold(operation, function(*group)) for group in groups))

    def past(mean: Members) -> Array:
        return (panel.anchor - mean) + panel.right

    def if_ahead(value: Array, mean: Members, std: Members) -> Array:
        return jnp.where(past(mean) < reach * std, value, jnp.inf)

    def allowed(mean: Members, std: Members) -> Array:
        return if_ahead(jnp.maximum(widest * std, -reach * std - past(mean)), mean, std)

    width = over_members(jnp.minimum, allowed)
    anchor = over_members(
        jnp.maximum, lambda mean, std: jnp.where(allowed(mean, std) == width, mean, -jnp.inf)
    )
    # After a leap, rounding may have tied several members; from the new anchor they differ.
    left = (panel.anchor - anchor) + panel.right

    def end(mean: Members, std: Members) -> Array:
        return if_ahead(jnp.maximum(left + widest * std, (mean - anchor) - reach * std), mean, std)

    right = over_members(jnp.minimum, end)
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
    origin = fold(jnp.minimum, mean)
    centred = mean - origin
    reach = REACH if grid is None else grid.reach
    start = fold(jnp.minimum, centred - reach * std)
    span = fold(jnp.maximum, centred + reach * std) - start
    if grid is None:
        step = _even_step(centred, std)
        points = ORDER * jnp.ceil((span / step + 1) / ORDER)
        even = points <= EVEN_NODES
    else:
        points = jnp.full_like(span, grid.points)
        even = jnp.ones_like(valid)
    step = span / (points - 1)

    # No member can hold the march up for longer than it takes to reach and cross it.
    most_panels = len(mean) * (math.ceil(2 * REACH / PANEL_WIDTH) + 3)

    unit = fold(jnp.minimum, std)
    log_height, inverse_std = vector_log(unit / std)[:, None], (1 / std)[:, None]
    nodes = np.arange(ORDER, dtype=dtype)[:, None], *LEGENDRE.astype(dtype)

    def rule(rank: Any, place: Any, share: Any) -> tuple[Array, Array, Array]:
        """Nodes of a panel of unit width: their ranks, places from its right end, and weights."""
        return (
            rank,
            jnp.where(even, rank / ORDER - 1, place),
            jnp.where(even, 1 / ORDER, share) / unit,
        )

    def terms_at(
        done: Array, panel: Panel, nodes: tuple[Array, ...], groups: list[slice]
    ) -> list[Float[Array, "group nodes mixtures"]]:
        places, masses = panel.right + panel.width * nodes[1], panel.width * nodes[2]
        if grid is not None:
            masses = jnp.where(done * ORDER + nodes[0] < grid.points, masses, 0)
        scores = [
            jnp.clip(((panel.anchor - mean[g])[:, None] + places) * inverse_std[g], -40, 40)
            for g in groups
        ]
        logs = [log_height[g] - z * z / 2 for g, z in zip(groups, scores, strict=True)]
        densities = list(map(jnp.exp, logs))
        shares = (weights[g, None] * a for g, a in zip(groups, densities, strict=True))
        mixture = reduce(jnp.add, (fold(jnp.add, share) for share in shares))
        terms = [divergence(density, mixture) for density in densities]
        if with_gradients:
            log_mixture = vector_log(jnp.maximum(mixture, jnp.finfo(dtype).tiny))
            each = zip(groups, densities, logs, strict=True)
            factors = [density * (log - log_mixture) * inverse_std[g] for g, density, log in each]
            terms += [a * z for a, z in zip(factors, scores, strict=True)]
            terms += [a * (z * z - 1) for a, z in zip(factors, scores, strict=True)]
        return [masses * term for term in terms]

    def walk(groups: list[slice], add: Callable[[Array, Panel, Any], Any], zeros: Any) -> Any:
        def after(panel: Panel, done: Array) -> Panel:
            evenly = Panel(origin, start + (done + 1) * ORDER * step, ORDER * step)
            marched = march(panel, [(mean[g], std[g]) for g in groups])
            going = valid & jnp.where(even, done * ORDER < points, done < most_panels)
            return _choose(going, _choose(even, evenly, marched), _finished(panel))

        def turn(state: tuple[Array, Panel, Any]) -> tuple[Array, Panel, Any]:
            # The panel is made a turn ahead, or XLA would make it again for every node.
            done, panel, sums = state
            return done + 1, after(panel, done + 1), add(done, panel, sums)

        zero = jnp.zeros((), dtype)
        first = zero, after(Panel(origin, start, span), zero), zeros
        return loops.while_loop(lambda s: (valid & (s[1].width != 0)).any(), turn, first)[2]

    rows = len(mean) * (3 if with_gradients else 1)

    def all_together() -> Array:
        """Each node keeps its own sum, so that a turn is one vectorised loop."""
        groups, placed = [slice(None)], rule(*nodes)

        def add(done: Array, panel: Panel, sums: Array) -> Array:
            return sums + jnp.concatenate(terms_at(done, panel, placed, groups))

        return walk(groups, add, jnp.zeros((rows, ORDER, len(origin)), dtype)).sum(1)

    def one_by_one() -> Array:
        """With no axis of members or of nodes, a GPU keeps a whole turn in its registers."""
        groups = [slice(member, member + 1) for member in range(len(mean))]

        def add(done: Array, panel: Panel, sums: list[Array]) -> list[Array]:
            def add_node(sums: list[Array], node: Any) -> tuple[list[Array], None]:
                terms = terms_at(done, panel, rule(*node), groups)
                return [total + a[0, 0] for total, a in zip(sums, terms, strict=True)], None

            return loops.scan(add_node, sums, nodes, unroll=True)[0]

        return jnp.stack(walk(groups, add, [jnp.zeros_like(origin)] * rows))

    if len(mean) > FEW:
        sums = all_together()
    else:
        sums = jax.lax.platform_dependent(cuda=one_by_one, default=all_together)
    return sums * jnp.where(valid, 1 / math.sqrt(2 * math.pi), jnp.nan).astype(dtype)


def over_mixtures(
    integrate: Callable[..., Array], rows: int = 0, kernel: Callable[..., Array] | None = None
) -> Callable[..., Array]:
    """Run ``integrate`` on bounded blocks of the last axis, and let ``vmap`` lengthen that axis.

    A plain ``vmap`` would put its axis first, where a CPU cannot vectorise along it. ``rows`` is
    the height of the arrays that ``integrate`` makes, if that is more than the members. A native
    ``kernel`` takes the whole axis in one call.
    """

    def in_blocks(*arrays: Members) -> Array:
        members, mixtures = arrays[0].shape
        blocks = -(-mixtures // max(1, block_size.entries(BLOCK) // max(members, rows)))
        if blocks <= 1:
            return integrate(*arrays)
        padding = ((0, 0), (0, -mixtures % blocks))
        split = [
            jnp.pad(a, padding, "edge").reshape(members, blocks, -1).swapaxes(0, 1) for a in arrays
        ]
        result = jax.lax.map(lambda block: integrate(*block), split)
        return result.swapaxes(0, 1).reshape(result.shape[1], -1)[:, :mixtures]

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

    def weighted(mean: Members, std: Members, weights: Members) -> Array:
        return fold(jnp.add, weights * _integrate(grid, False, mean, std, weights))[None]

    kernel = _natively if grid is None else None
    return over_mixtures(weighted, kernel=kernel)(mean, std, weights)[0]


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
