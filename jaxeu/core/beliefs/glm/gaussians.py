"""Three forms of a Gaussian over the weights, which differ in how they hold its covariance.

``Gaussian`` holds all of it. ``Downdated`` and ``ByClass`` are for models with too many weights for
that: a network's Jacobian, and a head with many classes. ``Posterior`` reads all three alike.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from scipy.linalg import helmert

from jaxeu.core.base.cholesky import whiten
from jaxeu.core.base.numerics import einsum
from jaxeu.core.beliefs.glm.design import Design
from jaxeu.core.beliefs.glm.likelihoods.protocol import Site

CovarianceWith = Callable[[Design], Float[Array, "a k b k"]]


class Gaussian(NamedTuple):
    mean: Float[Array, " weights"]
    covariance: Float[Array, "weights weights"]

    @property
    def variances(self) -> Float[Array, " weights"]:
        return jnp.diagonal(self.covariance)

    def marginal(self, design: Design) -> Float[Array, "n k k"]:
        """The covariance of each input's outputs, with the design's residual."""
        return design.marginal(self.covariance)

    def covariance_with(self, design: Design) -> CovarianceWith:
        """The covariance that the weights give between any outputs and the design's."""
        loadings = design.times(self.covariance).transpose(2, 0, 1)
        return lambda others: others.times(loadings)


class Downdated(NamedTuple):
    """The covariance is ``variance × I − factor factorᵀ``, as Woodbury's identity gives it after
    fewer observations than weights. Its designs are Jacobians."""

    mean: Float[Array, " weights"]
    variance: Float[Array, ""]
    factor: Float[Array, "weights rank"]

    @property
    def variances(self) -> Float[Array, " weights"]:
        """The prior's, since those are what a rounding error is a share of."""
        return jnp.broadcast_to(self.variance, self.mean.shape)

    def marginal(self, design: Design) -> Float[Array, "n k k"]:
        lost = design.times(self.factor)
        return self.variance * design.beside(design.matrix) - einsum("nkr,nlr->nkl", lost, lost)

    def covariance_with(self, design: Design) -> CovarianceWith:
        lost = design.times(self.factor)

        def covariance(others: Design) -> Array:
            prior = self.variance * einsum("akw,blw->akbl", others.matrix, design.matrix)
            theirs = lost if others is design else others.times(self.factor)
            return prior - einsum("akr,blr->akbl", theirs, lost)

        return covariance

    def times(self, columns: Float[Array, "weights m"]) -> Float[Array, "weights m"]:
        """The covariance times the columns."""
        lost = einsum("wr,wm->rm", self.factor, columns)
        return self.variance * columns - einsum("wr,rm->wm", self.factor, lost)

    def observed(
        self, design: Design, gram: Float[Array, "n k n k"], curvature: Float[Array, "n k k"]
    ) -> tuple["Downdated", Array]:
        """With the rows' curvature added to the precision, and the same mean; and how many times
        that magnifies rounding errors. ``gram`` is the covariance of the rows' outputs."""
        n, k = design.offset.shape
        roots = jax.vmap(Site.of)(design.offset, curvature).root
        identity = jnp.eye(n * k, dtype=gram.dtype)
        inner = einsum("aki,akbl,blj->aibj", roots, gram, roots).reshape(n * k, -1) + identity
        inverse = whiten(inner, identity)[1]
        mixing = einsum("aki,rai->akr", roots, inverse.reshape(-1, n, k))
        factor = self.times(einsum("akw,akr->wr", design.matrix, mixing))
        amplified = (jnp.diagonal(inner) * (inverse * inverse).sum(0)).max()
        after = self._replace(factor=jnp.hstack([self.factor, factor]))
        return after, jnp.where(jnp.isnan(amplified), jnp.inf, amplified)

    def dense(self) -> Gaussian:
        return Gaussian(self.mean, self.times(jnp.eye(len(self.mean), dtype=self.mean.dtype)))


class ByClass(NamedTuple):
    """Each class's weights have a full covariance, and are independent of the other classes'. The
    mean is of their contrasts, as in ``Gaussian``. Its designs are features."""

    mean: Float[Array, " weights"]
    blocks: Float[Array, "classes p p"]

    @property
    def variances(self) -> Float[Array, " weights"]:
        each = jnp.diagonal(self.blocks, axis1=1, axis2=2)
        return einsum("cp,kc->pk", each, self._contrasts**2).ravel()

    @property
    def _contrasts(self) -> Float[Array, "k classes"]:
        return jnp.asarray(helmert(len(self.blocks)), self.mean.dtype)

    def loadings(self, design: Design) -> Float[Array, "classes n p"]:
        """The covariance between each input's logits and their own classes' weights."""
        return einsum("cqp,np->cnq", self.blocks, design.matrix)

    def marginal(self, design: Design) -> Float[Array, "n k k"]:
        logits = (self.loadings(design) * design.matrix).sum(2)
        contrasts = einsum("kc,cn,lc->nkl", self._contrasts, logits, self._contrasts)
        return contrasts + design.unexplained

    def covariance_with(self, design: Design) -> CovarianceWith:
        loadings = self.loadings(design)

        def covariance(others: Design) -> Array:
            logits = einsum("ap,cbp->abc", others.matrix, loadings)
            return einsum("abkc,lc->akbl", logits[:, :, None] * self._contrasts, self._contrasts)

        return covariance


AnyGaussian = Gaussian | Downdated | ByClass


def sites_of(gaussian: AnyGaussian, design: Design) -> Site:
    return jax.vmap(Site.of)(design.mean(gaussian.mean), gaussian.marginal(design))
