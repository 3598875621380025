"""What ``fit_gp`` finds besides the belief, and what it can then compute without fitting again."""

from dataclasses import dataclass

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxeu.core.base import precision
from jaxeu.core.base.buckets import in_blocks
from jaxeu.core.base.printing import labelled
from jaxeu.core.base.pytree import replaced
from jaxeu.core.beliefs.glm.model import GLM
from jaxeu.core.beliefs.gp.mixture import GPMixture, posterior_of
from jaxeu.core.measures.decomposition import Uncertainty, decompose
from jaxeu.core.measures.laws import Normal
from jaxeu.core.measures.mixture import Mixture
from jaxeu.fitting.censoring import Sites
from jaxeu.fitting.inputs import local_noise
from jaxeu.fitting.normal_gp import NormalModel
from jaxeu.fitting.support import Support


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A belief with the rows that it was fitted to. ``GPFit`` describes the fields."""

    belief: GPMixture | GLM
    x: Float[np.ndarray, "n d"]
    y: Float[np.ndarray, " n"]
    outliers: Int[np.ndarray, " outliers"]
    copies: Int[np.ndarray, " copies"]
    exact_rows: int

    def given(self, rows: np.ndarray, mask: np.ndarray | None = None) -> GPMixture | GLM:
        """The belief with the same hyperparameters, but conditioned only on these ``rows``.

        ``rows`` are positions in ``x``. Those where ``mask`` is false count for nothing, so one
        compiled program serves every fold of a cross-validation.
        """
        raise NotImplementedError


@dataclass(frozen=True, eq=False, repr=False)
class GPFit(Fit):
    """What ``fit_gp(..., full_output=True)`` returns.

    Attributes:
        belief: the fitted ``GPMixture`` or ``GLM``.
        x: the inputs as they were given, ``[n, d]``.
        y: the labels as they were given, ``[n]``. A censored one is replaced by a draw from beyond
            its limit.
        outliers: the positions of rows that the others cannot explain, which count for little.
        copies: the positions of rows that repeat an earlier one, which were left out.
        exact_rows: the most rows that this model is conditioned on exactly. With more, it is of
            low rank.
    """

    support: Support

    def distance(self, x: Float[np.ndarray, "q d"]) -> Float[np.ndarray, " q"]:
        """How far each input lies beyond the support of the data, in standard deviations.

        It is 0 on the support, and at least 1 for a category that the data lack.
        """
        with precision.float64():
            return self.support.distance(np.asarray(x, float).reshape(-1, self.x.shape[1]))

    def __repr__(self) -> str:
        fields = {"rows": len(self.y), "outliers": len(self.outliers), "copies": len(self.copies)}
        return f"{labelled('GPFit', fields)}\n{self.belief!r}"


@dataclass(frozen=True, eq=False, repr=False)
class LatentFit(GPFit):
    """For classes and counts."""

    belief: GLM
    model: GLM  # before any data

    def given(self, rows: np.ndarray, mask: np.ndarray | None = None) -> GLM:
        return self.model.condition(self.x[rows], self.y[rows], mask)


@dataclass(frozen=True, eq=False, repr=False)
class NormalFit(GPFit):
    """For normal labels."""

    belief: GPMixture
    model: NormalModel
    row_noise: Float[np.ndarray, "components n"]  # variances; an outlier's is raised
    sites: Sites  # the labels that condition the belief
    noise_ratio: float  # the noise's greatest standard deviation over its least, among the rows
    forced_even: bool  # whether uneven noise had the evidence, but predicted worse

    def given(self, rows: np.ndarray, mask: np.ndarray | None = None) -> GPMixture:
        with precision.float64():
            noise = self.row_noise[:, rows] + self.sites.variances[rows]
            belief = self.model.condition(self.x[rows], self.sites.labels[rows], noise, mask)
        return keeping_float64(belief)

    def leave_one_out(self, rows: np.ndarray) -> tuple[Mixture, Uncertainty]:
        """Each of these rows' predictive distribution and uncertainty, given all the other rows.
        Call it in float64."""
        mean, variance = self._function_at(self.x[rows])
        noise = self.row_noise[:, rows]
        # Under a low rank, a row's unexplained variance was part of its noise.
        lost = np.minimum(self._unexplained(self.x[rows]), variance)
        labels, added = self.sites.labels[rows], self.sites.variances[rows]
        mean, whole = left_out(mean, variance - lost, noise + lost + added, labels)
        whole = whole - added
        law = Mixture(Normal(mean, np.sqrt(np.maximum(whole, noise))))
        total = decompose(law).total
        aleatoric = np.log(2 * np.pi * np.e * noise).mean(0) / 2
        return law, Uncertainty(total, aleatoric, (total - aleatoric).clip(0))

    def low_rank_widening(self, x: np.ndarray) -> float:
        """The share by which a low rank may widen the prediction intervals at these inputs."""
        if len(self.y) <= self.exact_rows or not len(x):
            return 0.0
        lost = np.minimum(self._unexplained(x), self._function_at(x)[1])
        whole = np.square(self.belief.predict(x).components.std)
        return float(np.expm1(-np.log1p(-lost / whole).mean() / 2))

    def _function_at(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each component's posterior mean and variance, without the noise."""
        law = self.belief.predict(x).components
        inputs = in_blocks(self.model.noise.at, self.support.standardise(x))
        noise = local_noise(self.model.variances[:, None], inputs)
        return np.asarray(law.mean), np.maximum(np.asarray(law.std) ** 2 - noise, 0)

    def _unexplained(self, x: np.ndarray) -> np.ndarray | float:
        if len(self.y) <= self.exact_rows:
            return 0.0
        return np.asarray(posterior_of(self.belief).unexplained(x))


def left_out(
    mean: np.ndarray, variance: np.ndarray, noise: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each label's mean and variance given all the other rows, from the function's given all."""
    one_less_leverage = np.maximum(1 - variance / noise, 1e-12)
    return y - (y - mean) / one_less_leverage, noise / one_less_leverage


def keeping_float64(belief: GPMixture) -> GPMixture:
    """A fit with little noise is too ill-conditioned for float32."""
    return belief if jax.enable_x64.value else replaced(jax.device_get(belief), keeps_float64=True)
