"""Total uncertainty, split into its aleatoric and epistemic parts.

The entropy of a mixture is its members' mean entropy plus the mutual information between member
and label (Depeweg et al., 2018), which is also BALD's score. Every belief's ``uncertainty`` ends in
``split_categorical`` or ``split_normal``.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxeu.core.base import block_size, checks
from jaxeu.core.base.batching import in_slices
from jaxeu.core.base.checks import Numbers
from jaxeu.core.base.native.calls import call, with_kernel
from jaxeu.core.base.numerics import divergence, fold, log_or, weighted_sum
from jaxeu.core.base.precision import in_beliefs_precision
from jaxeu.core.base.printing import labelled_fields
from jaxeu.core.base.pytree import replaced
from jaxeu.core.measures.bernoulli import Bernoulli, bernoulli_entropy
from jaxeu.core.measures.conversion import law_or_mixture
from jaxeu.core.measures.counts.count_mixture import CountMixture, count_information
from jaxeu.core.measures.counts.count_nodes import summable
from jaxeu.core.measures.counts.poisson import Poisson
from jaxeu.core.measures.counts.poisson_sums import poisson_entropy, poisson_information
from jaxeu.core.measures.dirichlet import Dirichlet, dirichlet_parts
from jaxeu.core.measures.laws import (
    BuiltIn,
    Categorical,
    Law,
    Normal,
    Table,
    categorical,
    check_law,
    from_logits,
    normal_entropy,
)
from jaxeu.core.measures.mixture import Mixture
from jaxeu.core.measures.multivariate import MultivariateNormal, multivariate_entropy
from jaxeu.core.measures.multivariate_sums import multivariate_information
from jaxeu.core.measures.quadrature import Grid, information

BLOCK = 1 / 2  # members × inputs × classes held at once, for each byte of cache

OwnLaw = BuiltIn | Bernoulli | Poisson | MultivariateNormal | Dirichlet  # none needs a support


class Uncertainty(NamedTuple):
    """Predictive uncertainty split into two parts, in nats: ``total = aleatoric + epistemic``.

    ``decompose`` and every belief's ``uncertainty`` return this named tuple. Each field has one
    entry for each input. The *latent* is the unknown that the members stand for, such as the
    weights of a network.

    Attributes:
        total: the entropy of the predictive distribution, H(Y).
        aleatoric: the expected entropy if the latent were known, H(Y | latent): the noise.
        epistemic: the mutual information I(Y; latent), which knowing the latent would remove. It
            is never negative. For a continuous label, the other two fields can be.

    Example::

        total, aleatoric, epistemic = eu.decompose(eu.Normal([0.0, 3.0], 1.0))
    """

    total: Float[Array, " *batch"]
    aleatoric: Float[Array, " *batch"]
    epistemic: Float[Array, " *batch"]

    def __repr__(self) -> str:
        return labelled_fields(self, "nats")


@in_beliefs_precision
def decompose(
    law: Law | Mixture,
    weights: Numbers | None = None,
    axis: int = 0,
    *,
    quadrature: Grid | None = None,
) -> Uncertainty:
    """Split an ensemble's predictive entropy into aleatoric and epistemic uncertainty.

    This is the information-theoretic decomposition of Depeweg et al. (2018). For members p with
    weights w, the aleatoric part is their mean entropy, Σ w H(p). The epistemic part is the mutual
    information between the member and the label, Σ w KL(p ‖ mixture), which is also the BALD score
    (Houlsby et al., 2011). It measures posterior uncertainty only if the members represent the
    posterior.

    Args:
        law: the members' predictive distributions, with batch shape ``[members, *batch]``: any
            ``Law``, or anything that ``as_law`` takes. A ``Mixture`` brings its own weights, and a
            ``Dirichlet`` has no axis of members, so neither takes ``weights`` or ``axis``.
        weights: non-negative weights, ``[members]``, equal by default. They are normalised.
        axis: which axis holds the members, counted in the array that ``law`` was built from. For a
            ``Categorical``, -1 is therefore the classes, and -2 is the last batch axis.
        quadrature: for normal members, a fixed ``Grid`` to use instead of adaptive quadrature.

    Returns:
        An ``Uncertainty`` whose ``total``, ``aleatoric`` and ``epistemic`` are ``[*batch]``, in
        nats.

    Raises:
        ValueError: if ``law`` is not a distribution, ``axis`` is not a batch axis, or the weights
            are invalid.

    >>> parts = decompose(Categorical(probs=[[0.9, 0.1], [0.1, 0.9]]))
    >>> print(f"{parts.aleatoric:.4f} {parts.epistemic:.4f}")
    0.3251 0.3681
    """
    check_quadrature(quadrature)
    law = law_or_mixture(law, "law")
    if isinstance(law, Dirichlet):
        if weights is not None or axis != 0:
            raise ValueError(
                "a Dirichlet has no axis of members, and so takes no weights or axis; "
                "for an ensemble of them, give Mixture(law, weights)"
            )
        return _from_parts(*dirichlet_parts(law.concentration))
    if isinstance(law, Mixture) and (weights is not None or axis != 0):
        raise ValueError(
            "a Mixture carries its own weights and axis; pass its .components to choose others"
        )
    if isinstance(law, CountMixture):
        total, epistemic = count_information(law.parameters)
        return Uncertainty(total, total - epistemic, epistemic)
    members = law.components if isinstance(law, Mixture) else law
    place, correction = members_axis(members, axis, "law"), None
    if not isinstance(members, OwnLaw):
        table = Table.of(members)
        members, correction = table.classes, jnp.moveaxis(table.mean_log_weight(), place, 0)
    if isinstance(members, Poisson):
        members = replaced(members, rate=summable(members.rate))
    if isinstance(law, Mixture):
        mixture = replaced(law, components=members)
    else:
        if place:  # since even a move to the same place would copy
            members = jax.tree.map(lambda leaf: jnp.moveaxis(leaf, place, 0), members)
        mixture = Mixture(members, weights)
    parts = _decompose(mixture, quadrature)
    if correction is None:
        return parts
    aleatoric = parts.aleatoric + weighted_sum(mixture.weights, correction)
    return _from_parts(aleatoric, parts.epistemic)


def _from_parts(aleatoric: Array, epistemic: Array) -> Uncertainty:
    return Uncertainty(aleatoric + epistemic, aleatoric, epistemic)


def check_quadrature(quadrature: object) -> None:
    if not isinstance(quadrature, Grid | None):
        raise ValueError(f"quadrature must be None or Grid(points, reach), but is {quadrature!r}")


def members_axis(law: Law, axis: int, name: str) -> int:
    """``axis``, checked and counted from the left."""
    check_law(law, name)
    shape = jax.tree.leaves(law)[0].shape if isinstance(law, Categorical) else law.batch_shape
    if isinstance(law, MultivariateNormal):
        shape = law.mean.shape
    last = {Categorical: "classes", MultivariateNormal: "coordinates"}.get(type(law))
    if not -len(shape) <= axis < len(shape) or axis % len(shape) >= len(law.batch_shape):
        raise ValueError(
            f"axis={axis} is not an axis of members in a {type(law).__name__} of shape {shape}"
            + (f"; the last axis holds the {last}" if last else "")
        )
    return axis % len(shape)


@partial(jax.jit, static_argnums=1)
def _decompose(mixture: Mixture, quadrature: Grid | None) -> Uncertainty:
    law, weights = mixture.components, mixture.weights
    if isinstance(law, Categorical):
        return _in_blocks(law, weights)
    if isinstance(law, MultivariateNormal) and law.mean.shape[-1] == 1:
        law = jax.tree.map(lambda leaf: leaf[..., 0], law.marginals)
    if not isinstance(law, Normal):
        each, epistemic = _entropies_and_information(law, weights)
        return _from_parts(checks.tainted(weighted_sum(weights, each), epistemic), epistemic)
    weights = weights.reshape(-1, *(1,) * (len(law.batch_shape) - 1))
    return split_normal(law.mean, law.std, weights, quadrature)


def _entropies_and_information(law: Any, weights: Float[Array, " members"]) -> tuple[Array, Array]:
    """Each member's aleatoric part, and the mixture's epistemic part."""
    if isinstance(law, Bernoulli):
        return bernoulli_entropy(law), _in_blocks(Table.of(law).classes, weights).epistemic
    if isinstance(law, Poisson):
        return poisson_entropy(law.rate), poisson_information(law.rate, weights)
    if isinstance(law, MultivariateNormal):
        return multivariate_entropy(law), multivariate_information(law, weights)
    aleatoric, within = dirichlet_parts(law.concentration)
    between = _in_blocks(categorical(law.probs), weights).epistemic
    return aleatoric, weighted_sum(weights, within) + between


def _in_blocks(law: Categorical, weights: Float[Array, " members"]) -> Uncertainty:
    members, *batch, classes = jax.tree.leaves(law)[0].shape
    flat = jax.tree.map(lambda leaf: leaf.reshape(members, math.prod(batch), classes), law)
    most = block_size.entries(BLOCK) // (members * classes)

    def in_jax(law: Categorical, weights: Array) -> Uncertainty:
        return in_slices(lambda some: split_categorical(some.probs, weights), law, most, axis=1)

    def natively(law: Categorical, weights: Array) -> Uncertainty:
        def block(some: Categorical) -> Uncertainty:
            return _from_parts(*call("split", [some.batch_shape[1:]] * 2, some.probs, weights))

        return in_slices(block, law, most, axis=1) if from_logits(law) else block(law)

    parts = with_kernel(natively, in_jax)(flat, weights)
    return Uncertainty(*(part.reshape(batch) for part in parts))


def split_categorical(
    probs: Float[Array, "members *batch classes"], weights: Float[Array, "members *#batch"]
) -> Uncertainty:
    """``decompose`` without its checks, for weights that may vary over the batch."""
    shape = probs.shape[1:]
    if weights.ndim == 1:  # one long axis vectorises, where a few classes would not
        probs = probs.reshape(len(probs), -1)
    else:
        shape = jnp.broadcast_shapes(shape, (*weights.shape[1:], 1))

    def mean(x: Array) -> Array:
        if weights.ndim == 1:
            return weighted_sum(weights, x)
        return fold(jnp.add, weights[..., None] * x)

    aleatoric = mean(probs * (0 - log_or(probs, 0))).reshape(shape).sum(-1)
    epistemic = mean(divergence(probs, mean(probs))).reshape(shape).sum(-1)
    return Uncertainty(aleatoric + epistemic, aleatoric, epistemic)


def split_normal(
    mean: Float[Array, "members *batch"],
    std: Float[Array, "members *batch"],
    weights: Float[Array, "members *#batch"],
    quadrature: Grid | None,
) -> Uncertainty:
    """``decompose`` without its checks, for weights that may vary over the batch."""
    flat = (a.reshape(len(mean), -1) for a in jnp.broadcast_arrays(mean, std, weights))
    if len(mean) == 1:  # nothing to disagree with; but NaN must still get through
        epistemic = jnp.abs(0 * mean * std * weights)[0]
    else:
        epistemic = information(quadrature, *flat).reshape(mean.shape[1:])
    aleatoric = fold(jnp.add, weights * normal_entropy(std))
    return Uncertainty(aleatoric + epistemic, aleatoric, epistemic)
