"""``as_law``: converts other libraries' distributions, by ``foreign``, and their mixtures."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxeu.core.base import checks
from jaxeu.core.measures.foreign import check_not_overridden, kind_of, native, part
from jaxeu.core.measures.laws import check_law
from jaxeu.core.measures.mixture import Mixture

SAME_WEIGHTS = 1e-6  # how far apart two inputs' weights may be


def as_law(distribution: Any) -> Any:
    """Convert a distribution from torch, NumPyro or distrax to jaxeu's equivalent.

    ``decompose``, ``entropy``, ``surprisal`` and ``value`` do this themselves, so call it only if
    you want the converted object. torch's gradients do not pass through the conversion.

    ``Normal``, ``Categorical``, ``Bernoulli``, ``Poisson`` and ``Dirichlet``, expanded or not,
    become the class of the same name. A one-hot categorical becomes a ``Categorical``, whose
    outcomes are class indices. A ``Beta`` becomes a ``Dirichlet`` over the classes 0 and 1. Any
    multivariate normal, or ``Independent(Normal, 1)``, becomes a ``MultivariateNormal``. A
    ``MixtureSameFamily`` becomes a ``Mixture``. A subclass is converted as its parent would be.

    Args:
        distribution: one of those. A ``Law`` or ``Mixture`` is returned unchanged.

    Returns:
        A ``Law`` or a ``Mixture``.

    Raises:
        ValueError: for any other distribution; for a mixture whose weights vary over the batch; and
            for a subclass that overrides ``log_prob``, ``sample``, ``support`` or another member
            that defines the distribution.

    Example::

        law = eu.as_law(torch.distributions.Normal(torch.zeros(3), 1.0))  # an eu.Normal
    """
    return law_or_mixture(distribution, "distribution")


def law_or_mixture(given: Any, name: str) -> Any:
    """``as_law``, for an argument of that ``name``."""
    if kind_of(given) == "MixtureSameFamily":
        return _mixture(given)
    if not isinstance(law := native(given), Mixture):
        check_law(law, name)
    return law


def _mixture(given: Any) -> Mixture:
    check_not_overridden(given)
    members = native(part(given, "component_distribution", "components_distribution"))
    probs = native(part(given, "mixture_distribution", "mixing_distribution")).probs
    rows, last = probs.reshape(-1, probs.shape[-1]), len(members.batch_shape) - 1
    message = (
        "a Mixture has one weight a member, but this MixtureSameFamily's differ between inputs, "
        "by up to {}; give one input at a time, or vmap over them"
    )
    gap = abs(rows - rows[0]).max()
    weights = checks.require(rows[0], gap <= SAME_WEIGHTS, message, gap)
    batch = jnp.broadcast_shapes(probs.shape, members.batch_shape)

    def members_first(leaf: Any) -> Any:
        return jnp.moveaxis(
            jnp.broadcast_to(leaf, batch + leaf.shape[last + 1 :]), len(batch) - 1, 0
        )

    return Mixture(jax.tree.map(members_first, members), weights)
