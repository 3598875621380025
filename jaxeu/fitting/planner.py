"""A quicker form of a fitted belief, with which to choose runs and look ahead.

It has the same posterior, but its epistemic terms have closed forms and need no sampled labels.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxeu.core.beliefs.glm.likelihoods.counts import CountLikelihood
from jaxeu.core.beliefs.glm.likelihoods.protocol import Likelihood, Site, Update
from jaxeu.core.beliefs.glm.model import GLM
from jaxeu.core.beliefs.gp.mixture import GPMixture, with_prior
from jaxeu.core.measures.decomposition import Uncertainty
from jaxeu.fitting.inputs import Standardiser
from jaxeu.fitting.table_kernel import TableKernel

# These gave trees the best runs on the settling half of the backtest.
LOCAL_LENGTHSCALE, LOCAL_NOISE = 0.6, 0.1


class WorkingResponse(Likelihood):
    """The normal label that stands for a count in iteratively reweighted least squares. Its
    variance is the dispersion + 1 / rate, at the rate that is expected today."""

    name = "normal"
    dispersion: Any

    def __init__(self, dispersion: Any) -> None:
        self._set(dispersion=dispersion)

    def _signal_to_noise(self, site: Site) -> Array:
        return site.root**2 / (self.dispersion + jnp.exp(-site.mean))

    def uncertainty(self, site: Site, rough: bool = False) -> Uncertainty:
        epistemic = jnp.log1p(self._signal_to_noise(site)[0, 0]) / 2
        return Uncertainty(epistemic, jnp.zeros_like(epistemic), epistemic)

    def update(self, key: PRNGKeyArray, site: Site) -> Update:
        return Update(jnp.zeros_like(site.mean), 1 / (1 + self._signal_to_noise(site)), 0.0)

    def explained(self, site: Site) -> tuple[Array, None]:
        ratio = self._signal_to_noise(site)
        return jnp.sqrt(ratio / (1 + ratio)), None


def planner(belief: GPMixture | GLM) -> GPMixture | GLM:
    """A mixture's terms are taken within each component, and a count's by its working response.
    Classes keep their own."""
    if isinstance(belief, GPMixture):
        return belief.given_component()

    def is_count(node: object) -> bool:
        return isinstance(node, CountLikelihood)

    def replaced(node: Any) -> Any:
        return WorkingResponse(node.dispersion) if is_count(node) else node

    return jax.tree.map(replaced, belief, is_leaf=is_count)


def local_belief(standardise: Standardiser, x: np.ndarray) -> GPMixture:
    """A belief that learns only from nearby rows, as trees do, and gives every input equal weight.

    Runs that it values are typical of the targets. A belief with a trend prefers extreme ones.
    """
    categorical = standardise.layout.categorical
    lengthscales = np.full(len(categorical), LOCAL_LENGTHSCALE * len(categorical) ** 0.5)
    model = GPMixture(
        [TableKernel(categorical, 0.0, lengthscales, 1.0)], LOCAL_NOISE, latent="function"
    )
    return with_prior(model, features=standardise).condition(x, np.zeros(len(x)))
