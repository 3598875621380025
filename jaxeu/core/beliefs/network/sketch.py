"""A random sketch of a network's curvature, for data with too many rows for function space.

The Gauss-Newton matrix Σ Jᵀ C J is replaced by ZᵀZ. Each row of Z is one backward pass through a
group of the data, with random signs, so no Jacobian is formed, and the time is linear in the rows.
A sketch of rank m acts as if it had a share 1 − d/m of the curvature, where d is the number of
well-determined weights. Dividing by that share removes its bias (Dereziński et al., 2020).
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy.optimize import brentq

from jaxeu.core.base import block_size
from jaxeu.core.base.cholesky import eigh
from jaxeu.core.base.numerics import einsum
from jaxeu.core.beliefs.glm.design import Jacobian, widest
from jaxeu.core.beliefs.glm.gaussians import Downdated
from jaxeu.core.beliefs.network.tangent import TangentBasis

LEAST_SHARE = 0.05  # of the curvature, past which a sketch's bias cannot be removed
LEAST_GROUP, VISITS = 32, 4  # rows in a group; and groups that each row is in, at the least
# Posterior draws, which leave a row's variance right to a quarter, or an eighth. The more rows
# there are, the less each one's variance matters.
LEAST_DRAWS, MOST_DRAWS, DRAWN_ROWS = 32, 128, 2**17
CG_STEPS, CG_TOLERANCE = 16, 1e-3

Roots = Float[Array, "n k k"]  # the Cholesky factors of the rows' curvatures


class Solution(NamedTuple):
    variance: float  # the prior's
    determined: float  # how many weights the rows fix
    gain: float  # the posterior precision is in proportion to I + gain ZᵀZ


class Sketch(NamedTuple):
    basis: TangentBasis
    x: Array
    matrix: Float[Array, "rank weights"]
    eigenvalues: Float[Array, " rank"]  # of Z Zᵀ
    eigenvectors: Float[Array, "rank rank"]

    @classmethod
    def of(cls, basis: TangentBasis, x: Array, roots: Roots, rank: int) -> "Sketch":
        matrix, gram = _gradients(basis, x, *_grouped(roots, rank))
        eigenvalues, eigenvectors = eigh(gram)
        return cls(basis, x, matrix, jnp.maximum(eigenvalues, 0), eigenvectors)

    def solved(self, scale: float, variance: Any, squared_length: float) -> Solution:
        """For a curvature ``scale`` times the sketch's. If ``variance`` is None, it is MacKay's:
        the mode's ``squared_length`` over the number of well-determined weights."""
        eigenvalues = np.asarray(self.eigenvalues)

        def at(log_gain: float) -> Solution:
            gain = np.exp(log_gain)
            determined = (1 - 1 / (1 + gain * eigenvalues)).sum()
            share = _curvature_share(determined, len(eigenvalues))
            share *= self.basis.variance_share(determined)
            return Solution(gain / scale * share, determined, gain)

        def excess(log_gain: float) -> float:
            found = at(log_gain)
            if variance is None:
                return found.variance * found.determined - squared_length
            return found.variance - float(variance)

        return at(brentq(excess, -200, 200))

    def _shrunk(
        self, vectors: Float[Array, "m weights"], gain: Array | float, noise: Any = 0
    ) -> Array:
        """(I + gain ZᵀZ)⁻¹ times each vector, by Woodbury's identity."""
        seen = einsum("mw,rw->mr", vectors, self.matrix) + noise
        along = einsum("mr,rs->ms", seen, self.eigenvectors) / (self.eigenvalues + 1 / gain)
        return vectors - einsum(
            "mr,rw->mw", einsum("ms,rs->mr", along, self.eigenvectors), self.matrix
        )

    def _moved(self, step: Float[Array, " weights"]) -> Float[Array, "n k"]:
        return self.basis.moved(self.basis.expanded(step), self.x)

    @jax.jit
    def spreads(self, gain: Array) -> Float[Array, "n k k"]:
        """In proportion to the posterior covariance of each row's outputs. Draws from the prior
        are conditioned on the sketch by Matheron's rule."""
        (rank, weights), dtype = self.matrix.shape, self.matrix.dtype
        count = int(np.clip(DRAWN_ROWS // len(self.x), LEAST_DRAWS, MOST_DRAWS))
        for_weights, for_noise = jax.random.split(jax.random.key(0))
        noise = jax.random.normal(for_noise, (count, rank), dtype) / jnp.sqrt(gain)
        draws = self._shrunk(jax.random.normal(for_weights, (count, weights), dtype), gain, noise)
        moved = jax.lax.map(self._moved, draws)
        return einsum("dnk,dnl->nkl", moved, moved)

    @jax.jit
    def optimum(
        self, solution: Solution, roots: Roots, gradient: Float[Array, "n k"]
    ) -> tuple[Array, Float[Array, "n k"]]:
        """The squared length of the weights after a Newton step from the trained ones, and the
        change in the outputs. The sketch only preconditions the conjugate gradients."""
        basis, variance = self.basis, solution.variance

        def bent(outputs: Array) -> Array:
            return einsum("nki,nli,nl->nk", roots, roots, outputs)

        trained = basis.moved(basis.own_weights, self.x)
        weights, _ = jax.scipy.sparse.linalg.cg(
            lambda w: w + variance * basis.transposed(self.x, bent(self._moved(w))),
            variance * basis.transposed(self.x, bent(trained) + gradient),
            tol=CG_TOLERANCE,
            maxiter=CG_STEPS,
            M=lambda w: self._shrunk(w[None], solution.gain)[0],
        )
        return (weights * weights).sum(), self._moved(weights) - trained


def sketched_posterior(
    basis: TangentBasis, x: Array, roots: Roots, rank: int, solution: Solution
) -> tuple[Downdated, Array]:
    """And how many times it magnifies rounding errors. If the rank allows, each output is a row of
    the sketch, and the curvature is exact."""
    n, k, _ = roots.shape
    if n * k <= rank:
        groups, cotangents = np.arange(n * k)[:, None] // k, np.asarray(roots).mT.reshape(-1, 1, k)
    else:
        groups, cotangents = _grouped(roots, rank)
        cotangents /= _curvature_share(solution.determined, rank) ** 0.5
    prior = basis.prior(solution.variance, solution.determined)
    return _observed(prior, *_gradients(basis, x, groups, cotangents))


def _curvature_share(determined: float, rank: int) -> float:
    return max(1 - determined / rank, LEAST_SHARE)


def _grouped(roots: Roots, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Each group's rows, and their cotangents, whose outer products sum to the curvature."""
    rng, own, (n, k, _) = np.random.default_rng(0), np.asarray(roots), roots.shape
    size = max(LEAST_GROUP, -(-VISITS * n // rank))
    passes = [rng.permutation(n) for _ in range(-(-rank * size // n))]
    groups = np.concatenate(passes)[: rank * size].reshape(rank, size)
    cotangents = [(own[rows] * rng.choice([-1, 1], (size, 1, k))).sum(2) for rows in groups]
    return groups, np.array(cotangents) / np.bincount(groups.ravel())[groups, None] ** 0.5


def _gradients(
    basis: TangentBasis, x: Array, groups: np.ndarray, cotangents: np.ndarray
) -> tuple[Float[Array, "rank weights"], Float[Array, "rank rank"]]:
    rank, what = len(groups), f"a covariance of rank {len(groups):,} over the network's weights"
    block_size.check_fits(rank * (3 * basis.weights(x) + 4 * rank), what, 'give over="last"')
    return _with_gram(basis, x, groups, cotangents)


@jax.jit
def _with_gram(
    basis: TangentBasis, x: Array, groups: Int[Array, "rank rows"], cotangents: Array
) -> tuple[Array, Array]:
    matrix = basis.gradients(x, groups, cotangents.astype(widest()))
    return matrix, einsum("aw,bw->ab", matrix, matrix)


@jax.jit
def _observed(prior: Downdated, matrix: Array, gram: Array) -> tuple[Downdated, Array]:
    """Each row of the sketch counts as an observation with unit noise."""
    ones = jnp.ones((len(matrix), 1, 1), matrix.dtype)
    design = Jacobian(ones[:, 0], matrix[:, None])
    return prior.observed(design, prior.variance * gram[:, None, :, None], ones)
