"""Repeats an extrapolation inside the data, to see how far the model can be trusted beyond them.

The rows are sorted in the direction of the targets. The model is fitted afresh to the inner ones,
and predicts the outer ones across a gap.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxeu.core.base.buckets import bucket, resized
from jaxeu.core.base.cholesky import whiten
from jaxeu.core.base.compilation import jit
from jaxeu.core.base.numerics import einsum
from jaxeu.core.base.pytree import replaced
from jaxeu.fitting.hyperparameters import ENDLESS
from jaxeu.fitting.inputs import Inputs, local_noise
from jaxeu.fitting.regression import Regression
from jaxeu.fitting.table_kernel import TableKernel

INNER, OUTER = 0.63, 0.3  # shares of the rows; the rest make the gap
MOST_RATIO = 1000.0  # rows with no noise can miss by any factor


def edge_ratio(
    whole: Regression, outliers: np.ndarray, censored: np.ndarray, targets: Inputs
) -> float:
    """The outer rows' mean squared error, over what the inner rows' model expects it to be.

    It is 1 if no target lies outside the range of a numeric column, since there is then no
    direction in which to check.
    """
    labels = whole.labels
    x = labels.inputs.x * ~np.array(labels.layout.categorical)
    assert targets.excess is not None
    towards = _towards(x, targets.excess)
    ranks = towards.argsort(kind="stable").argsort() / len(x)
    inner, outer = (ranks < INNER) & ~outliers, (ranks >= 1 - OUTER) & ~outliers & ~censored
    if not np.ptp(towards) or not outer.any() or len(np.unique(labels.y[inner])) < 2:
        return 1.0
    centre, unit = labels.y[inner].mean(), labels.y[inner].std()
    # The other rows stay, with endless noise, so that the fit's compiled programs serve again.
    hidden = np.where(inner, labels.inputs.added_noise, ENDLESS * unit**2)
    fit = Regression.of(labels.with_noise(added_noise=hidden)._replace(centre=centre, unit=unit))
    inputs = replaced(labels.inputs, excess=x - x.clip(x[inner].min(0), x[inner].max(0)))
    noise, size = local_noise(fit.noise, inputs), bucket(len(x))
    known = resized(inner, size, zeros=True)
    predicted = _predicted(fit.kernel, *resized((inputs, noise, labels.y - centre), size), known)
    mean, variance = resized(predicted, len(x))
    ratio = np.square(labels.y - centre - mean)[outer].mean() / (variance + noise)[outer].mean()
    return float(np.clip(ratio, 1 / MOST_RATIO, MOST_RATIO))


def _towards(x: np.ndarray, excess: np.ndarray) -> np.ndarray:
    """How far each row lies in the direction of the targets, whose ``excess`` is given.

    Targets may lie on both sides of a column. The first term then ranks both of its ends high.
    """
    above, below = excess.clip(min=0).mean(0), excess.clip(max=0).mean(0)
    return (x * np.where(x > 0, above, below)).sum(1) + x @ (above + below)


@jit
def _predicted(
    kernel: TableKernel, inputs: Inputs, noise: Array, y: Array, known: Array
) -> tuple[Float[Array, " n"], Float[Array, " n"]]:
    """The function's mean and variance at every row, given the labels of the ``known`` ones."""
    gram = jax.lax.map(lambda one: jax.vmap(kernel, (None, 0))(one, inputs), inputs)
    own = jnp.where(known[:, None] & known, gram + jnp.diag(noise), jnp.eye(len(y)))
    _, white = whiten(own, known[:, None] * jnp.c_[y, gram])
    labels, cross = white[:, 0], white[:, 1:]
    return einsum("n,nq->q", labels, cross), gram.diagonal() - (cross * cross).sum(0)
