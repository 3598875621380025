"""What a ``GLM`` asks of a likelihood.

Every method but ``next_dispersion`` is about one input, whose outputs are ``mean + root @ u`` for a
unit normal u.
"""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxeu.core.base.cholesky import whiten
from jaxeu.core.base.numerics import einsum
from jaxeu.core.base.pytree import Pytree
from jaxeu.core.beliefs.glm.likelihoods.proxy import Proxy, proxy_value
from jaxeu.core.measures.decomposition import Uncertainty
from jaxeu.core.measures.mixture import Mixture


class Site(NamedTuple):
    """The Gaussian law of the outputs at an input."""

    mean: Float[Array, "*inputs k"]
    root: Float[Array, "*inputs k k"]  # the Cholesky factor of their covariance
    inverse: Float[Array, "*inputs k k"]  # of ``root``

    @classmethod
    def of(cls, mean: Array, covariance: Array) -> "Site":
        """A rounding error's worth of variance is added, so that known outputs have a root too."""
        info, identity = jnp.finfo(mean.dtype), jnp.eye(len(mean), dtype=mean.dtype)
        if len(mean) == 1:
            root = jnp.sqrt(jnp.maximum(covariance, info.eps**2))
            return cls(mean, root, 1 / root)
        jitter = 64 * info.eps * jnp.maximum(abs(jnp.trace(covariance)), info.eps)
        return cls(mean, *whiten(covariance + jitter * identity, identity))


class Update(NamedTuple):
    """The mean and covariance of u after one label."""

    mean: Float[Array, " k"]
    covariance: Float[Array, "k k"]
    log_chance: Any  # of the label, if it was drawn in a way that has no gradient


class Likelihood(Pytree):
    name = ""
    outputs = 1

    @property
    def cost(self) -> int:
        """About how many numbers ``uncertainty`` works through."""
        return 1

    @property
    def pair_cost(self) -> int:
        """The same for each pair in ``shared``."""
        return 1

    @property
    def noise(self) -> Any:
        """The variance of an output that is too small for one label to show."""
        return 1.0

    @property
    def fits_dispersion(self) -> bool:
        """Whether the data are to choose the dispersion: a normal label's noise variance, or a
        count's overdispersion."""
        return False

    def first_dispersion(self, mean_square: Array) -> Array:
        """Where a fit starts, given the mean squared gap between the labels and the first outputs.
        It is the stated dispersion if there is one."""
        return jnp.zeros_like(mean_square)

    def with_dispersion(self, dispersion: Array) -> Self:
        return self

    def next_dispersion(
        self, sites: Site, y: Array, counts: Array, freedom: Array, first: Array
    ) -> tuple[Array, Array]:
        """A step from this likelihood's dispersion towards the one that fits all the rows, and the
        size of that step as a relative change in a label's variance.

        ``counts`` is 1 for a row that counts and 0 for one that does not, ``freedom`` is their sum
        less the weights that they determine, and ``first`` is where the fit started.
        """
        raise NotImplementedError

    def contrast(self, values: Array) -> Array:
        """From the user's outputs on the last axis to those that the labels depend on."""
        return values

    def labels(self, y: Any, dtype: Any) -> Any:
        """Checked labels, as floats."""
        raise NotImplementedError

    def expected_log_likelihood(self, site: Site, y: Array) -> Float[Array, ""]:
        """The mean of log p(y | outputs), with all of its constants."""
        raise NotImplementedError

    def derivatives(self, site: Site, y: Array) -> tuple[Float[Array, " k"], Float[Array, "k k"]]:
        """The means of the log likelihood's gradient, and of its curvature."""
        raise NotImplementedError

    def largest(self, site: Site) -> Array:
        """How large the outputs may be, as a share of the most that can be worked with."""
        return jnp.zeros((), site.mean.dtype)

    def summary(self, site: Site) -> Array:
        """The numbers that fix the law of a new label."""
        raise NotImplementedError

    def law(self, summaries: Array) -> Mixture:
        """Of new labels, from a row of ``summary`` for each."""
        raise NotImplementedError

    def uncertainty(self, site: Site, rough: bool = False) -> Uncertainty:
        """``rough`` allows a cheaper rule, for a mean over many futures."""
        raise NotImplementedError

    def update(self, key: PRNGKeyArray, site: Site) -> Update:
        """After a label drawn from its own predictive law."""
        raise NotImplementedError

    def explained(self, site: Site) -> tuple[Float[Array, "rows k"], Array | None]:
        """E, such that a label is expected to take EᵀE from the covariance of u; and the
        information that two labels here share, unless they are Gaussian."""
        raise NotImplementedError

    def prepared(self, site: Site) -> Any:
        """What ``shared`` needs of an input."""
        return Proxy.of(*self.explained(site))

    def shared(self, candidates: Any, targets: Any, correlation: Array) -> Array:
        """I(Z; Y) for many pairs, given the correlations ``[candidates, k, targets, k]`` of u."""
        ours = einsum("cak,cktl->catl", candidates.explained, correlation)
        return proxy_value(candidates, targets, einsum("catl,tbl->catb", ours, targets.explained))
