"""``as_law``: ``foreign``'s reading of other libraries' distributions, and of their mixtures."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxeu.core.base import checks
from jaxeu.core.measures.foreign import check_not_overridden, kind_of, native, part
from jaxeu.core.measures.laws import check_law
from jaxeu.core.measures.mixture import Mixture

SAME_WEIGHTS = 1e-6  # how far apart two inputs' weights may be


def as_law(distribution: Any) -> Any:
    """jaxeu's law for a distribution of torch, NumPyro or distrax. A law is returned as it is.

    It reads ``Normal``, ``Categorical`` and its one-hot form (whose outcomes become class numbers),
    ``Bernoulli``, ``Poisson``, ``Dirichlet``, ``Beta`` (a ``Dirichlet`` over the classes 0 and 1),
    every multivariate normal, ``Independent(Normal, 1)``, expanded distributions, and
    ``MixtureSameFamily`` (a ``Mixture``). torch's gradients do not pass through.

    A subclass is read as its parent, unless it overrides ``log_prob``, ``sample``, ``support`` or
    another member that defines the distribution. That raises ``ValueError``.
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
