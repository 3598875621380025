"""The belief for inputs that are too wide for a Gaussian process: a linear head on embeddings."""

from dataclasses import dataclass

import jax
import numpy as np

from jaxeu.core.beliefs.glm.model import GLM
from jaxeu.fitting.result import Fit

MASKED_ROWS = 512  # with more, a fit to fewer rows saves more time than compiling it takes


@dataclass(frozen=True, eq=False, repr=False)
class HeadFit(Fit):
    belief: GLM
    model: GLM  # before any data

    def given(self, rows: np.ndarray, mask: np.ndarray | None = None) -> GLM:
        """The evidence chooses the prior afresh, since a head's prior widens as its rows grow."""
        if mask is not None and len(rows) > MASKED_ROWS:
            rows, mask = rows[mask], None
        return self.model.condition(self.x[rows], self.y[rows], mask)

    def scaled(self, x: np.ndarray) -> np.ndarray:
        """Inputs whose distances are as the prior sees them."""
        return x * np.sqrt(self.belief.prior_variance)


def fit_head(x: np.ndarray, y: np.ndarray, likelihood: str) -> HeadFit:
    model = GLM(likelihood, classes=int(y.max()) + 1 if likelihood == "categorical" else None)
    none = np.zeros(0, int)
    return HeadFit(jax.device_get(model.condition(x, y)), x, y, none, none, len(y), model)
