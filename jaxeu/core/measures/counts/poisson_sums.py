"""The entropy of Poisson distributions, and the information in their mixtures, as sums over counts.

A loop turns through pages of ``count_nodes``, from a mixture's least rate to its greatest, and
leaps over gaps. So memory is linear in the members, and traced rates have no limit of their own.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxeu.core.base import block_size, loops, sharding
from jaxeu.core.base.batching import in_slices
from jaxeu.core.base.numerics import divergence, einsum
from jaxeu.core.measures.counts.count_nodes import log_mass, nodes, window

PAGE = 16  # nodes a turn
BLOCK = 1 / 8  # numbers in a turn, for each byte of cache
ASYMPTOTIC = 1000  # from this rate on, the entropy's series is right to 1e-13

Page = tuple[Float[Array, "members nodes"], Float[Array, " nodes"]]  # log masses, and weights
Rates = tuple[Float[Array, " members"], ...]  # of one mixture, or of two with the same members


def _over_pages(term: Callable[..., Any], rates: Rates, zeros: Any) -> Any:
    """The sum of ``term(index, ...)``, with one page of indices for each of ``rates``."""
    if not rates:
        return term()
    first, last = window(jax.lax.stop_gradient(rates[0]))

    def next_from(index: Any) -> Array:
        return jnp.where(last >= index, jnp.maximum(first, index), math.inf).min()

    def turn(state: tuple[Array, Any]) -> tuple[Array, Any]:
        start, total = state
        page = partial(term, start + jnp.arange(PAGE, dtype=start.dtype))
        more = _over_pages(page, rates[1:], zeros)
        return next_from(start + PAGE), jax.tree.map(jnp.add, total, more)

    return loops.while_loop(lambda state: state[0] < math.inf, turn, (next_from(0), zeros))[1]


def _on_pages(term: Callable[..., Array], weights: Array, rates: Rates, *indices: Array) -> Array:
    pages = zip(rates, map(nodes, indices), strict=True)
    return term(weights, *((log_mass(k, rate[:, None]), width) for rate, (k, width) in pages))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _summed(term: Callable[..., Array], weights: Array, rates: Rates) -> Array:
    zero = jnp.zeros((), weights.dtype)
    total = _over_pages(partial(_on_pages, term, weights, rates), rates, zero)
    return total + 0 * sum(rates, weights).sum()  # a NaN has no pages, and must still get through


@_summed.defjvp
def _summed_jvp(term: Callable[..., Array], primals: Any, tangents: Any) -> tuple[Array, Array]:
    # Reverse mode cannot go back through a while loop, so the loop sums the gradient too.
    def on_page(*indices: Array) -> Any:
        return sharding.grad(lambda point: _on_pages(term, *point, *indices), primals)

    gradients = _over_pages(on_page, primals[1], jax.tree.map(jnp.zeros_like, primals))
    total = _summed(term, *primals)
    changes = jax.tree.map(
        lambda g, tangent: ((g + 0 * total) * tangent).sum(), gradients, tangents
    )
    return total, jax.tree.reduce(jnp.add, changes)


def _entropy(_: Array, page: Page) -> Array:
    logs = jnp.where(page[0] == -math.inf, 0, page[0])
    return (page[1] * jnp.exp(logs) * (0 - logs)).sum()


def _information(weights: Array, page: Page) -> Array:
    masses = jnp.exp(page[0])
    each = divergence(masses, einsum("m,mk->k", weights, masses))
    return (einsum("m,mk->k", weights, each) * page[1]).sum()


def _shared(weights: Array, *pages: Page) -> Array:
    ours, theirs = (jnp.exp(logs) * widths for logs, widths in pages)
    joint = einsum("ma,mb->ab", ours, weights[:, None] * theirs)
    apart = einsum("m,ma->a", weights, ours)[:, None] * einsum("m,mb->b", weights, theirs)
    return divergence(joint, apart).sum()


def _each(function: Callable[[Array], Array], rate: Float[Array, "members n"], size: int) -> Array:
    return in_slices(jax.vmap(function, 1), rate, block_size.entries(BLOCK) // size, axis=1)


@jax.jit
def poisson_entropy(rate: Float[Array, " *batch"]) -> Float[Array, " *batch"]:
    large = rate > ASYMPTOTIC
    small = jnp.where(large, 0, rate).reshape(1, -1)
    summed = _each(lambda one: _summed(_entropy, jnp.ones_like(one), (one,)), small, PAGE)
    x = 1 / jnp.where(large, rate, 1)
    series = (math.log(2 * math.pi * math.e) - jnp.log(x)) / 2
    series -= x * (1 / 12 + x * (1 / 24 + x * 19 / 360))
    return jnp.where(large, series, summed.reshape(rate.shape))


@jax.jit
def poisson_information(
    rate: Float[Array, "members *batch"], weights: Float[Array, " members"]
) -> Float[Array, " *batch"]:
    """Σ w KL(member ‖ mixture), for rates that are ``summable``."""
    flat = rate.reshape(len(rate), -1)
    found = _each(lambda one: _summed(_information, weights, (one,)), flat, PAGE * len(rate))
    return found.reshape(rate.shape[1:])


@jax.jit
def shared_by_poissons(
    rate: Float[Array, "members candidates"],
    target_rate: Float[Array, "members targets"],
    weights: Float[Array, " members"],
) -> Float[Array, "candidates targets"]:
    """I(Z; Y) for counts that are independent given the member."""

    def with_targets(ours: Array) -> Array:
        return jax.vmap(lambda theirs: _summed(_shared, weights, (ours, theirs)), 1)(target_rate)

    return _each(with_targets, rate, PAGE * max(len(rate), PAGE * target_rate.shape[1]))
