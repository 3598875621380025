"""The information in a mixture of multivariate normals, by quasi-Monte Carlo on Sobol points.

I(member; Y) is the mean over Y of KL(posterior ‖ weights). That is never negative, and of second
order where members nearly agree, so small terms keep their relative accuracy. Each member gets its
own run of one fixed sequence, mirrored and whitened so that quadratics are integrated exactly.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxeu.core.base import block_size
from jaxeu.core.base.batching import in_slices
from jaxeu.core.base.normal_points import sobol_normals
from jaxeu.core.base.numerics import divergence, einsum, log_or
from jaxeu.core.measures.laws import Categorical, categorical
from jaxeu.core.measures.multivariate import MultivariateNormal, factors

POINTS = 2**14  # for a mixture's information, among all its members
CLASSES = 2**10  # the same for a table, whose cost in ``value`` is their square
BLOCK = 1  # points × dimensions held at once, for each byte of cache


def _scores(members: int, d: int, points: int) -> Float[np.ndarray, "members n d"]:
    """Unit normal points: about ``points`` in all, but at least 4d for each member."""
    return sobol_normals(d, -(-points // members), members)


def _at_points(
    reduce: Callable[[Array], Array], law: MultivariateNormal, points: int
) -> Float[Array, "members ..."]:
    """For each member of one mixture, ``reduce`` of log(every density / its own) at its points."""
    mean, (factor, inverse) = law.mean, factors(law.covariance)
    diagonal = factor.diagonal(0, -2, -1)

    @jax.checkpoint
    def at(row: tuple[Array, ...]) -> Array:
        own_mean, own_factor, z = row
        # Member j's scores at these points, less z. Differences come first, so nothing cancels.
        change = einsum("jab,jbc->jac", inverse, own_factor - factor)
        shift = einsum("jab,jb->ja", inverse, own_mean - mean)
        excess = einsum("jac,cn->jan", change, z) + shift[..., None]
        heights = jnp.log(own_factor.diagonal() / diagonal).sum(1)
        return reduce(heights[:, None] - (excess * (z + excess / 2)).sum(1))

    scores = _scores(len(mean), mean.shape[1], points).mT.astype(mean.dtype)
    return jax.lax.map(at, (mean, factor, scores))


def _each(
    function: Callable[[MultivariateNormal], Array], law: MultivariateNormal, points: int
) -> Array:
    """``function`` of each mixture in a batch ``[members, inputs]``."""
    size = _scores(len(law.mean), law.mean.shape[-1], points).size
    return in_slices(jax.vmap(function, 1), law, block_size.entries(BLOCK) // size, axis=1)


@jax.jit
def multivariate_information(
    law: MultivariateNormal, weights: Float[Array, " members"]
) -> Float[Array, " *batch"]:
    """Σ w KL(member ‖ mixture), for members on axis 0."""
    members, *batch = law.batch_shape
    flat = jax.tree.map(lambda a: a.reshape(members, -1, *a.shape[len(batch) + 1 :]), law)

    def mean_divergence(logs: Float[Array, "members n"]) -> Array:
        posterior = jax.nn.softmax(log_or(weights, -math.inf)[:, None] + logs, 0)
        return divergence(posterior, weights[:, None]).sum(0).mean()

    found = _each(
        lambda one: (weights * _at_points(mean_divergence, one, POINTS)).sum(), flat, POINTS
    )
    most = (weights * (0 - log_or(weights, 0))).sum()
    found += 0 * flat.covariance.sum((0, 2, 3)) + 0 * flat.mean.sum((0, 2))
    return jnp.minimum(found, most).reshape(batch)


@jax.jit
def as_classes(law: MultivariateNormal, weights: Float[Array, " members"]) -> Categorical:
    """A batch ``[members, inputs]`` with each mixture's points as classes: importance sampling,
    from the mixture, of each member."""
    members, inputs, d = law.mean.shape
    size = 3 * inputs * members * _scores(members, d, CLASSES).size // d
    block_size.check_fits(size, "inputs × members × points", "give fewer inputs at a time")
    log_weights = log_or(weights, -math.inf)[:, None]

    def over_mixture(logs: Float[Array, "members n"]) -> Array:
        return logs - jax.nn.logsumexp(log_weights + logs, 0)

    def logits(one: MultivariateNormal) -> Float[Array, "members classes"]:
        ratios = _at_points(over_mixture, one, CLASSES)
        return (log_weights[..., None] + ratios).swapaxes(0, 1).reshape(members, -1)

    return categorical(_each(logits, law, CLASSES).swapaxes(0, 1), from_logits=True)
