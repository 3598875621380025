"""Closed forms for how a label outside the support makes an ordinary one depend on the amplitude.

They are Schur complements of a GP's joint covariance (Young, 2026, Corollary 3).
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxeu.core.base import checks
from jaxeu.core.base.checks import Numbers
from jaxeu.core.base.cholesky import amplification, check_conditioning, whiten
from jaxeu.core.base.numerics import einsum
from jaxeu.core.base.printing import labelled_fields
from jaxeu.core.beliefs.gp.exact import check_rows
from jaxeu.core.beliefs.gp.kernels import Covariance
from jaxeu.core.beliefs.gp.mixture import GPMixture, posterior_of


class SchurForms(NamedTuple):
    gamma: Float[Array, ""]  # the function's variance at the query given the context, at unit scale
    delta: Float[Array, ""]  # its covariance between probe and query, given the context
    r: Float[Array, ""]  # the variance of the probe's label given the context
    slope: Float[Array, " components"]  # of the probe's label on the query's: a δ / (σ² + a² γ)
    variance: Float[Array, " components"]  # of the probe's label given both: r − a δ · slope

    def __repr__(self) -> str:
        return labelled_fields(self)


def schur(
    kernel: Covariance,
    noise_variance: Numbers,
    x: Numbers,
    probe: Numbers,
    query: Numbers,
    amplitudes: Numbers,
) -> SchurForms:
    """The conditional distribution of one GP label given another, by Schur complements.

    This is Corollary 3 of Young (2026). Each component of a GP mixture has the covariance
    ``kernel`` at the training inputs ``x`` and at the input ``probe``, and multiplies the function
    by its own amplitude a at the input ``query``. The probe's label alone then says nothing about
    the component. Given the query's label too, its regression slope and variance depend on a.

    Args:
        kernel: the covariance function that the components share.
        noise_variance: the variance σ² of the observation noise, a scalar.
        x: the training inputs, ``[n]`` or ``[n, d]``, which may be empty.
        probe: one input, a scalar or ``[d]``.
        query: one input, of the same shape.
        amplitudes: each component's amplitude at the query, ``[components]``.

    Returns:
        A named tuple, all of whose fields are conditional on the training data. ``gamma`` is the
        function's variance at the query at amplitude 1, ``delta`` is its covariance between probe
        and query, and ``r`` is the variance of the probe's label. Two fields are ``[components]``:
        ``slope``, a δ / (σ² + a² γ), regresses the probe's label on the query's, and ``variance``,
        r − a δ · slope, is the variance left after that.

    Raises:
        ValueError: if the shapes disagree, or the kernel matrix is too ill-conditioned for its
            precision.

    Example::

        kernel = eu.kernels.SquaredExponential()
        eu.schur(kernel, 1.0, [], probe=3.0, query=3.0, amplitudes=[1.0, 2.0]).slope  # [0.5, 0.4]
    """
    dtype = checks.float_dtype(x, probe, query, amplitudes)
    noise = checks.scalar(
        checks.positive(noise_variance, "noise_variance", dtype), "noise_variance"
    )
    scale = checks.finite(amplitudes, "amplitudes", dtype)
    ends = checks.finite(probe, "probe", dtype), checks.finite(query, "query", dtype)
    if ends[0].size != ends[1].size or max(end.ndim for end in ends) > 1:
        raise ValueError(
            f"probe and query must be single inputs of one shape, but have shapes "
            f"{ends[0].shape} and {ends[1].shape}"
        )
    model = posterior_of(GPMixture([kernel], noise, latent="function"))
    like = np.zeros((0, ends[0].size), dtype)
    context = model.inputs(x, "x", like)
    check_rows(1, n := len(context))
    pair = {"probe": probe, "query": query}
    rows = (
        model.inputs(checks.array(end, name).reshape(1, -1), name, like)
        for name, end in pair.items()
    )
    inputs = jnp.vstack([context, *rows])
    joint = model.prior.kernels.cross(inputs, inputs)[0]

    identity = jnp.eye(n, dtype=dtype)
    gram = joint[:n, :n] + noise * identity
    _, solved = whiten(gram, jnp.hstack([identity, joint[:n, n:]]))
    inverse, cross = solved[:, :n], solved[:, n:]
    given = joint[n:, n:] - einsum("ni,nj->ij", cross, cross)
    gamma, delta, r = given[1, 1], given[0, 1], given[0, 0] + noise
    slope = scale * delta / (noise + scale * scale * gamma)

    at_ends = (jnp.diag(joint)[n:] + noise) / jnp.maximum(jnp.diag(given) + noise, 0)
    amplified = jnp.maximum(amplification(gram, inverse), at_ends.max())
    return check_conditioning(
        SchurForms(gamma, delta, r, slope, r - scale * delta * slope), amplified
    )
