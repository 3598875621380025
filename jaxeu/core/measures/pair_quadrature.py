"""How far observing Z lowers I(component; Y), in a mixture of bivariate normals over (Z, Y).

Given Z = z, Y is again a Gaussian mixture. For most pairs, a first pass takes even nodes along both
z and y. For the rest, and for gradients, panels march along z as they do in ``quadrature``. Besides
the members, they must resolve each place where two members' conditional means cross: the
information dips sharply there, so it counts as one more narrow member.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxeu.core.base import loops, sharding
from jaxeu.core.base.native.calls import call
from jaxeu.core.base.numerics import fold
from jaxeu.core.measures.even_nodes import (
    COARSE,
    ORDER,
    TAIL,
    EvenNodes,
    Members,
    even_nodes,
    information_on,
)
from jaxeu.core.measures.quadrature import LEGENDRE, Panel, information, march, over_mixtures

REACH = COARSE.reach
QUICK_NODES = 2**14  # the most in an even grid that costs less than panels
PANEL_WIDTH = 1.7
PANELS_EACH = math.ceil(2 * REACH / PANEL_WIDTH) + 3  # the most that one member can need
PAGE = 4  # panels that are tabulated together
DIP_WIDTH = 1.25  # a dip's std, in units of √(s₀² + s₁²) / |Δslope|
NEGLIGIBLE = 1e-10  # a weight whose dips are not worth resolving


class Pairs(NamedTuple):
    """For unit normals u and v, Z is ``mean + std · u``, and Y is
    ``target_mean + loading · u + conditional_std · v``."""

    mean: Members
    std: Members
    target_mean: Members
    loading: Members
    conditional_std: Members
    weights: Members


def _before(mean: Members, std: Members) -> Panel:
    """A panel that ends where the first one starts."""
    origin = fold(jnp.minimum, mean)
    start = fold(jnp.minimum, (mean - origin) - REACH * std)
    return Panel(origin, start, start)


def _nodes(panel: Panel, mean: Members, std: Members) -> tuple[Array, Array]:
    """The nodes in each member's stds, and its mass at them: ``[members, nodes, mixtures]``."""
    positions, shares = LEGENDRE.astype(mean.dtype)
    offsets = (panel.anchor - mean)[:, None] + (panel.right + panel.width * positions)
    u = jnp.clip(offsets / std[:, None], -40, 40)
    return u, jnp.exp(-u * u / 2) * (panel.width * shares / std[:, None] / math.sqrt(2 * math.pi))


def sum_over_pages(
    function: Callable[[Float[Array, "members mixtures nodes"]], Array],
    mean: Members,
    std: Members,
    zero: Array,
) -> Array:
    """Treat the nodes along the line as classes, and sum ``function`` of their probabilities,
    a page of them at a time."""

    def turn(panel: Panel, _: None) -> tuple[Panel, Array]:
        return march(panel, mean, std, PANEL_WIDTH, REACH), _nodes(panel, mean, std)[1]

    def add_page(state: tuple[Array, Panel, Array]) -> tuple[Array, Panel, Array]:
        done, panel, total = state
        panel, masses = loops.scan(turn, panel, length=PAGE)
        page = masses.transpose(1, 3, 0, 2).reshape(*mean.shape, PAGE * ORDER)
        return done + PAGE, panel, total + function(page)

    first, _ = turn(_before(mean, std), None)
    return loops.while_loop(
        lambda state: (state[0] < len(mean) * PANELS_EACH) & (state[1].width > 0).any(),
        add_page,
        (jnp.zeros((), int), first, zero),
    )[2]


def _features(pairs: Pairs, correlated: bool) -> tuple[Array, Array]:
    """The centres and widths of all that the panels must resolve."""
    if not correlated:
        return pairs.mean, pairs.std
    first, second = np.triu_indices(len(pairs.mean), 1)
    a, b = (Pairs(*(field[which] for field in pairs)) for which in (first, second))
    closing = a.loading / a.std - b.loading / b.std
    gap = b.target_mean + b.loading / b.std * (a.mean - b.mean) - a.target_mean  # at Z = a.mean
    centre = a.mean + gap / closing
    width = DIP_WIDTH * jnp.hypot(a.conditional_std, b.conditional_std) / jnp.abs(closing)
    matters = width < jnp.minimum(a.std, b.std)
    for each in a, b:
        matters &= (abs(centre - each.mean) < REACH * (each.std + width)) & (
            each.weights > NEGLIGIBLE
        )
    return (
        jnp.concatenate([pairs.mean, jnp.where(matters, centre, a.mean)]),
        jnp.concatenate([pairs.std, jnp.where(matters, width, a.std)]),
    )


def _posterior(pairs: Pairs, masses: Array) -> tuple[Array, Array]:
    """From the members' masses at each node along z: the mixture's, and their weights there."""
    weights = pairs.weights[:, None]
    mass = fold(jnp.add, weights * masses)
    empty = mass < jnp.finfo(mass.dtype).tiny ** 0.5
    return mass, jnp.where(empty, weights, weights * masses / jnp.where(empty, 1, mass))


def _panel_sum(panel: Panel, before: Array, pairs: Pairs) -> tuple[Array, Array]:
    """The panel's share of ∫ p(z) (before − I(component; Y | z)) dz: summed, and by mixture."""
    u, masses = _nodes(panel, pairs.mean, pairs.std)
    mass, posterior = _posterior(pairs, masses)
    # Far past its reach a member has no weight, and is held near, where it costs no more nodes.
    moved = pairs.loading[:, None] * jnp.clip(u, -2 * REACH, 2 * REACH)
    given = pairs.target_mean[:, None] + moved, pairs.conditional_std[:, None], posterior
    flat = (a.reshape(len(u), -1) for a in jnp.broadcast_arrays(*given))
    each = (mass * (before - information(None, *flat).reshape(mass.shape))).sum(0)
    return each.sum(), each


def _grid(pairs: Pairs) -> tuple[Pairs, EvenNodes, EvenNodes]:
    """The pairs with Y's mean trend in Z taken out, which changes no information given Z; and the
    nodes along z and along y. A pair that needs too many gets none."""
    slopes, weights = pairs.loading / pairs.std, pairs.weights
    trend, centre = fold(jnp.add, weights * slopes), fold(jnp.add, weights * pairs.mean)
    level = pairs.target_mean - trend * (pairs.mean - centre)
    pairs = pairs._replace(target_mean=level, loading=pairs.loading - trend * pairs.std)
    parting = fold(jnp.maximum, slopes) - fold(jnp.minimum, slopes)
    spread = TAIL * parting / fold(jnp.minimum, pairs.conditional_std)
    z = even_nodes(pairs.mean, pairs.std, weights, COARSE, spread)
    y = even_nodes(level, pairs.conditional_std, weights, COARSE, drift=pairs.loading)
    easy = z.points * y.points <= QUICK_NODES
    z, y = (each._replace(points=jnp.where(easy, each.points, 0)) for each in (z, y))
    return pairs, z, y


def _cost(before: Members, *fields: Members) -> Array:
    _, z, y = _grid(Pairs(*fields))
    return jnp.where(z.points > 0, z.points * y.points, jnp.inf)


def _on_even_nodes(given: Pairs) -> Float[Array, " mixtures"]:
    """The fall; or NaN, for a pair that needs too many nodes. The rule is coarse, so it finds the
    information before Z again, and where Z says nothing its error cancels."""
    pairs, z, y = _grid(given)
    target = given.target_mean, jnp.hypot(given.loading, given.conditional_std), given.weights
    alone = even_nodes(*target, COARSE).within(QUICK_NODES // ORDER)
    easy = (z.points > 0) & (alone.points > 0)
    before = information_on(alone._replace(points=easy * alone.points), *target)
    height = (z.step / pairs.std / math.sqrt(2 * math.pi))[:, None]

    def add_turn(turn: Array, total: Array) -> Array:
        offsets = (z.origin - pairs.mean)[:, None] + z.offsets(turn * ORDER)
        u = jnp.clip(offsets / pairs.std[:, None], -40, 40)
        mass, posterior = _posterior(pairs, height * jnp.exp(-u * u / 2))
        going = turn * ORDER < z.points
        nodes = EvenNodes(*(field[None] for field in y._replace(points=going * y.points)))
        mean = pairs.target_mean[:, None] + pairs.loading[:, None] * u
        after = information_on(nodes, mean, pairs.conditional_std[:, None], posterior)
        return total + jnp.where(going, fold(jnp.add, mass * (before - after)), 0)

    return loops.fori_loop(0, z.turns(), add_turn, jnp.where(easy, 0 * before, jnp.nan))


def _in_two_passes(correlated: bool, before: Array, mean: Members, *others: Members) -> Array:
    quick = _on_even_nodes(Pairs(mean, *others))
    # The march takes no turn for a pair that holds a NaN.
    left = jnp.where(jnp.isnan(quick), mean, jnp.nan)
    return jnp.where(jnp.isnan(quick), _integrate(correlated, False, before, left, *others), quick)


def _integrate(correlated: bool, with_gradients: bool, before: Array, *fields: Members) -> Array:
    """The fall as one row, followed by its gradient in each row of ``Pairs`` if asked."""
    pairs = Pairs(*fields)
    valid = fold(jnp.add, jnp.concatenate(fields) * 0) == 0
    centres, widths = _features(pairs, correlated)

    def after(panel: Panel) -> Panel:
        going = fold(jnp.logical_or, (panel.anchor - pairs.mean) + panel.right < REACH * pairs.std)
        following = march(panel, centres, widths, PANEL_WIDTH, REACH)
        return following._replace(width=jnp.where(going & valid, following.width, 0))

    def add_panel(state: tuple[Array, Panel, Array]) -> tuple[Array, Panel, Array]:
        done, panel, sums = state
        share = partial(_panel_sum, panel, before[0])
        if with_gradients:  # the mixtures are independent, so one gradient holds them all
            gradients, each = sharding.grad(share, pairs, has_aux=True)
            terms = jnp.concatenate([each[None], *gradients])
        else:
            terms = share(pairs)[1][None]
        return done + 1, after(panel), sums + terms

    start = _before(pairs.mean, pairs.std)
    sums = jnp.zeros((1 + with_gradients * len(fields) * len(pairs.mean), len(valid)), before.dtype)
    *_, sums = loops.while_loop(
        lambda state: (state[0] < len(centres) * PANELS_EACH) & (state[1].width != 0).any(),
        add_panel,
        (jnp.zeros((), int), after(start), sums),
    )
    return sums * jnp.where(valid, 1, jnp.nan).astype(sums.dtype)


def _mapped(correlated: bool, with_gradients: bool, before: Array, pairs: Pairs) -> Array:
    before = jnp.broadcast_to(before, pairs.mean.shape)
    dips = correlated * len(before) ** 2 // (2 * ORDER)  # a member has ORDER nodes, and a dip none
    if with_gradients:
        return over_mixtures(partial(_integrate, correlated, True), dips)(before, *pairs)
    integrate = partial(_in_two_passes, correlated)
    return over_mixtures(integrate, dips, _natively, _cost)(before, *pairs)


def _natively(before: Members, *fields: Members) -> Float[Array, "1 mixtures"]:
    """The kernel's inner rule is always the coarse one, so it finds ``before`` again."""
    return call("fall", [(1, before.shape[1])], jnp.stack(fields))[0]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def fall(
    correlated: bool, before: Float[Array, " mixtures"], pairs: Pairs
) -> Float[Array, " mixtures"]:
    """I(component; Y) − I(component; Y | Z), with the first of them given as ``before``.

    The difference is taken under the integral, so that the rule's own error cancels where Z
    says little. ``correlated`` is false if every ``loading`` is zero.
    """
    return _mapped(correlated, False, before, pairs)[0]


@fall.defjvp
def _fall_jvp(
    correlated: bool, primals: tuple[Array, Pairs], tangents: tuple[Array, Pairs]
) -> tuple[Array, Array]:
    rows = _mapped(correlated, True, *primals)
    return rows[0], tangents[0] + (rows[1:] * jnp.concatenate(tangents[1])).sum(0)
