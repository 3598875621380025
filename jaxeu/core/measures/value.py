"""The value of one observation to one target (Young, 2026, Theorem 4).

The value is the expected reduction in the target's epistemic uncertainty. If labels are independent
given a member, it is EPIG (Bickford Smith et al., 2023). Beliefs compute theirs with
``members_value`` or ``normal_value``.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxeu.core.base import block_size, checks, loops
from jaxeu.core.base.batching import in_slices
from jaxeu.core.base.checks import Numbers
from jaxeu.core.base.native.calls import call, with_kernel
from jaxeu.core.base.numerics import divergence, einsum, weighted_sum
from jaxeu.core.base.precision import in_beliefs_precision
from jaxeu.core.base.printing import labelled_fields
from jaxeu.core.measures.conversion import law_or_mixture
from jaxeu.core.measures.counts.count_nodes import summable
from jaxeu.core.measures.counts.poisson import Poisson
from jaxeu.core.measures.counts.poisson_sums import poisson_information, shared_by_poissons
from jaxeu.core.measures.decomposition import (
    decompose,
    members_axis,
    split_categorical,
    split_normal,
)
from jaxeu.core.measures.dirichlet import Dirichlet
from jaxeu.core.measures.even_nodes import ORDER
from jaxeu.core.measures.information import table_information
from jaxeu.core.measures.laws import BuiltIn, Categorical, Law, Table
from jaxeu.core.measures.mixture import Mixture
from jaxeu.core.measures.multivariate import MultivariateNormal
from jaxeu.core.measures.multivariate_sums import as_classes
from jaxeu.core.measures.pair_quadrature import PAGE, Pairs, fall, sum_over_pages

# Held at once, for each byte of cache.
TABLES = 1 / 2  # entries of joint tables
PAIRS = 1  # members × candidates × targets


class Value(NamedTuple):
    """What an observation Z is worth for predicting a target's label Y, in nats.

    ``value``, ``value_of_joint`` and every belief's ``value`` return this named tuple. Below, J is
    the latent: the unknown that the model is learning, such as its parameters.

    Attributes:
        gain: the information gain I(J; Z), or BALD score: all that Z reveals about the latent.
        redundancy: I(J; Z | Y), the part of the gain that has no bearing on this target.
        value: ``gain - redundancy``, the expected reduction in the target's epistemic uncertainty.

    For example, to find the candidate that is worth most to the targets on average:

        belief.value(candidates, targets).value.mean(1).argmax()
    """

    gain: Array
    redundancy: Array
    value: Array

    def __repr__(self) -> str:
        return labelled_fields(self, "nats")


def with_redundancy(gain: Float[Array, " candidates"], value: Array) -> Value:
    # The redundancy is never negative, but rounding could make it seem so.
    value = jnp.where(value > gain[:, None], gain[:, None], value)
    gain = checks.tainted(gain[:, None], value)
    return Value(gain, gain - value, value)


def value_of_joint(joint: Numbers) -> Value:
    """The value of an observation for predicting a target, from their joint probability table.

    It computes the identity of Young (2026, Theorem 4): the expected reduction in the target's
    epistemic uncertainty is I(J; Z) − I(J; Z | Y), for a discrete latent J, observation Z and
    target label Y. Unlike ``value``, it does not assume that Z and Y are independent given J, so
    the result can be negative. In the example, Z is J XOR Y, and observing it *creates* epistemic
    uncertainty.

    Args:
        joint: the probabilities P(J, Z, Y), ``[*batch, latent, observation, target]``.

    Returns:
        A ``Value`` whose ``gain``, ``redundancy`` and ``value`` are ``[*batch]``, in nats.

    Raises:
        ValueError: if an entry is negative, or a table does not sum to 1.

    >>> xor = [[[0.25, 0], [0, 0.25]], [[0, 0.25], [0.25, 0]]]
    >>> print(f"{value_of_joint(xor).value:.4f}")
    -0.6931
    """
    table = checks.probabilities(joint, "joint", (-3, -2, -1))
    gain = table_information(table.sum(-1))
    chances = table.sum((-3, -2))
    given = jnp.moveaxis(table, -1, -3) / jnp.where(chances == 0, 1, chances)[..., None, None]
    redundancy = (chances * table_information(given)).sum(-1)
    return Value(gain, redundancy, gain - redundancy)


@in_beliefs_precision
def value(candidates: Law, targets: Law, weights: Numbers | None = None, axis: int = 0) -> Value:
    """How much a label at each candidate input would reduce epistemic uncertainty at each target.

    The members of an ensemble are treated as the posterior, and labels as independent given a
    member. The result's ``gain`` is then the BALD score (Houlsby et al., 2011). Its ``value`` is
    the expected predictive information gain, or EPIG (Bickford Smith et al., 2023), which is never
    negative. To pick a batch of inputs, use ``choose``.

    Args:
        candidates: the members' predictive distributions at the inputs that could be labelled,
            with batch shape ``[members, candidates]``.
        targets: the same members' distributions, in the same order, at the inputs where predictions
            are needed: ``[members, targets]``.
        weights: non-negative weights, ``[members]``, equal by default. They are normalised.
        axis: which axis holds the members in both arguments, counted as in ``decompose``.

    Returns:
        A ``Value`` whose ``gain``, ``redundancy`` and ``value`` are ``[candidates, targets]``, in
        nats.

    Raises:
        ValueError: if the two arguments differ in kind or in their number of members. Also for a
            ``Mixture`` or a ``Dirichlet``, which does not say how the labels at two inputs depend
            on each other; for a belief, call its own ``value`` method.

    >>> law = Categorical(probs=[[[0.9, 0.1]], [[0.1, 0.9]]])
    >>> print(*(f"{part[0, 0]:.4f}" for part in value(law, law)))
    0.3681 0.1463 0.2218
    """
    candidates = law_or_mixture(candidates, "candidates")
    targets = law_or_mixture(targets, "targets")
    for name, law in ("candidates", candidates), ("targets", targets):
        if isinstance(law, Dirichlet):
            raise ValueError(
                f"{name} is a Dirichlet, which does not say how two inputs' probabilities go "
                "together; give the same members at both, as Categorical laws"
            )
        if isinstance(law, Mixture):
            raise ValueError(
                f"{name} is a Mixture, which has lost the covariance between inputs; "
                "use belief.value(candidates, targets)"
            )
        place = members_axis(law, axis, name)
        if len(law.batch_shape) != 2 or not law.batch_shape[place]:
            raise ValueError(
                f"{name} needs the batch shape [members, inputs], but has {law.batch_shape}"
            )
    if type(candidates) is not type(targets):
        raise ValueError(
            "candidates and targets must be distributions of one kind, such as both Normal"
        )
    check_pairs(candidates.batch_shape[1 - place], targets.batch_shape[1 - place])
    if not isinstance(candidates, BuiltIn | Poisson | MultivariateNormal):
        candidates, targets = Table.of(candidates).classes, Table.of(targets).classes
    members, others = candidates.batch_shape[place], targets.batch_shape[place]
    if members != others:
        raise ValueError(
            f"candidates has {members} members on axis {axis}, and targets has {others}; "
            "give the same members, in the same order"
        )
    dtype = checks.float_dtype(*jax.tree.leaves((candidates, targets)))
    shares = checks.weights(weights, members, dtype)
    if isinstance(candidates, BuiltIn):
        return members_value(candidates, targets, shares, place)
    ours, theirs = jax.tree.map(lambda a: a.swapaxes(0, place).astype(dtype), (candidates, targets))
    if isinstance(ours, MultivariateNormal):
        return _multivariate_value(ours, theirs, shares)
    rate, target_rate = summable(ours.rate), summable(theirs.rate)
    gain = poisson_information(rate, shares)
    return with_redundancy(gain, shared_by_poissons(rate, target_rate, shares))


def _multivariate_value(
    ours: MultivariateNormal, theirs: MultivariateNormal, weights: Array
) -> Value:
    if ours.mean.shape[-1] == theirs.mean.shape[-1] == 1:
        scalars = jax.tree.map(lambda leaf: leaf[..., 0], (ours.marginals, theirs.marginals))
        return members_value(*scalars, weights, 0)
    worth = members_value(as_classes(ours, weights), as_classes(theirs, weights), weights, 0).value
    return with_redundancy(decompose(ours, weights).epistemic, worth)


def check_pairs(candidates: int, targets: int) -> None:
    what = f"the value of {candidates:,} candidates to {targets:,} targets"
    block_size.check_fits(4 * candidates * targets, what, "use choose, or fewer of either")


@partial(jax.jit, static_argnums=3)
def members_value(candidates: Any, targets: Any, weights: Array, axis: int) -> Value:
    """``value`` without its checks. The candidates are read in slices, and never copied."""

    def members_first(law: Law) -> Any:
        return jax.tree.map(lambda leaf: leaf.swapaxes(0, axis).astype(weights.dtype), law)

    targets = members_first(targets)

    def block(inputs: Law) -> tuple[Array, Array]:
        candidates = members_first(inputs)
        if isinstance(candidates, Categorical):
            gain = split_categorical(candidates.probs, weights).epistemic
            return gain, shared_information(candidates.probs, targets.probs, weights)
        gain = split_normal(candidates.mean, candidates.std, weights[:, None], None).epistemic
        return gain, _shared_by_normals(
            candidates.mean, candidates.std, targets.mean, targets.std, weights
        )

    ours, theirs = (
        law.logits.shape[-1] if isinstance(law, Categorical) else PAGE * ORDER
        for law in (candidates, targets)
    )
    size = block_size.entries(TABLES) // max(ours * len(weights), theirs * targets.batch_shape[1])
    return with_redundancy(*in_slices(block, candidates, size, 1 - axis))


def shared_information(
    candidates: Float[Array, "members candidates a"],
    targets: Float[Array, "members targets b"],
    weights: Float[Array, " members"],
) -> Float[Array, "candidates targets"]:
    """I(Z; Y) for labels that are independent given the member."""

    def natively(*arrays: Array) -> Array:
        return call("shared", [(arrays[0].shape[1], arrays[1].shape[1])], *arrays)[0]

    return with_kernel(natively, _shared_by_products)(candidates, targets, weights)


def _shared_by_products(candidates: Array, targets: Array, weights: Array) -> Array:
    # Classes go before inputs, so that the sums run over whole rows.
    (members, rows, _), (_, columns, classes) = candidates.shape, targets.shape
    flat = targets.swapaxes(1, 2).reshape(members, -1)
    chances, weighted = weighted_sum(weights, flat), weights[:, None] * flat

    def add_class(total: Array, probs: Float[Array, "candidates members"]) -> tuple[Array, None]:
        joint = einsum("cm,my->cy", probs, weighted)
        return total + divergence(joint, einsum("cm,m->c", probs, weights)[:, None] * chances), None

    blank = jnp.zeros((rows, classes * columns), chances.dtype)
    return loops.scan(add_class, blank, candidates.T)[0].reshape(rows, classes, columns).sum(1)


@jax.custom_jvp
def _shared_by_normals(
    mean: Array, std: Array, target_mean: Array, target_std: Array, weights: Array
) -> Array:
    """``shared_information``, with quadrature nodes for classes."""
    zero = jnp.abs(0 * (mean + std).sum(0)[:, None] * (target_mean + target_std).sum(0))

    def with_targets(page: Array) -> Array:
        table = partial(shared_information, page, weights=weights)
        return sum_over_pages(table, target_mean, target_std, zero)

    return sum_over_pages(with_targets, mean, std, zero)


@_shared_by_normals.defjvp
def _shared_by_normals_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> Any:
    # Reverse mode cannot go back through those loops. The slower, general rule has gradients.
    return jax.jvp(
        lambda *a: normal_value(a[0], a[1], a[2], a[3], None, a[4])[1], primals, tangents
    )


def normal_value(
    mean: Float[Array, "members candidates"],
    std: Float[Array, "members candidates"],
    target_mean: Float[Array, "members targets"],
    target_std: Float[Array, "members targets"],
    given: tuple[Array, Array] | None,
    weights: Float[Array, " members"],
) -> tuple[Float[Array, " candidates"], Float[Array, "candidates targets"]]:
    """Gain and value, when the latent is the member.

    ``given`` is the ``loading`` and ``conditional_std`` of ``Pairs``; None if they are independent.
    """
    together = jnp.hstack([mean, target_mean]), jnp.hstack([std, target_std]), weights[:, None]
    gain, before = jnp.split(split_normal(*together, None).epistemic, [mean.shape[1]])
    centred = (target_mean - jax.lax.stop_gradient(target_mean.min(0)))[:, None]
    loading, conditional_std = given or (jnp.zeros_like(centred), target_std[:, None])
    fields = (
        mean[..., None],
        std[..., None],
        centred,
        loading,
        conditional_std,
        weights[:, None, None],
    )
    shape = mean.shape[1], target_mean.shape[1]
    if len(weights) == 1 or 0 in shape:
        return gain, 0 * gain[:, None] * before
    pairs = Pairs(*(a.reshape(len(weights), -1) for a in jnp.broadcast_arrays(*fields)))
    worth = fall(given is not None, jnp.broadcast_to(before, shape).ravel(), pairs)
    return gain, worth.reshape(shape)
