"""How noisy each row is, and how noisy a new one will be.

Noise is even unless the evidence is for more: outliers, or a log variance that is a smooth function
of the inputs (as in Kersting et al., 2007). Each row's standard error may be stated instead.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxeu.core.base.buckets import in_blocks
from jaxeu.core.base.pytree import replaced
from jaxeu.fitting.inputs import Inputs, local_noise
from jaxeu.fitting.outliers import Robust, stand_out, without_outliers
from jaxeu.fitting.regression import Labels, Regression, Smoother, hyperprior

MAX_ROUNDS, SETTLED, MOST_STEP = 12, 0.1, 1.5  # the last two are changes in a log variance
MARGIN = 3.0  # nats of evidence by which uneven noise must win: "strong" (Kass and Raftery, 1995)
# Uneven noise can win the evidence by writing off a region whose structure is fine or steep. So it
# may not raise the cross-validated error by more than this factor.
MOST_HARM = 1.06


class Noise(NamedTuple):
    """The logs of a new row's ``noise_factor`` and ``added_noise``, where they are not 1 and 0."""

    factor: Smoother | None = None
    added: Smoother | None = None

    def at(self, inputs: Inputs) -> Inputs:
        if self.factor is not None:
            inputs = replaced(inputs, noise_factor=jnp.exp(self.factor(inputs)))
        if self.added is not None:
            inputs = replaced(inputs, added_noise=jnp.exp(self.added(inputs)))
        return inputs


class NoiseFit(NamedTuple):
    inputs: Inputs  # all the rows, each with its own noise
    outliers: np.ndarray  # a mask
    regression: Regression  # on the rows that were tried
    noise: Noise
    forced_even: bool  # whether uneven noise had the evidence, but predicted worse


def fit_noise(labels: Labels, tried: np.ndarray, errors: np.ndarray | None) -> NoiseFit:
    """Only the rows ``tried`` inform the hyperparameters. ``errors`` are any standard errors, whose
    squares the rows' ``added_noise`` already holds."""
    noise, forced_even = Noise(), False
    if errors is not None:
        stated = labels._replace(y=errors**2).with_noise(added_noise=0 * errors)
        noise = Noise(added=_typical(stated.take(tried)))
    plain = Regression.of(labels.take(tried))
    best = without_outliers(plain)
    if errors is None:
        best, noise, forced_even = _even_or_uneven(plain, best)
        labels = labels._replace(inputs=in_blocks(noise.at, labels.inputs))
    raised = _all_raised(best, labels, tried)
    inputs = replaced(labels.inputs, added_noise=labels.inputs.added_noise + raised)
    return NoiseFit(inputs, raised > 0, best.regression, noise, forced_even)


def _even_or_uneven(plain: Regression, robust: Robust) -> tuple[Robust, Noise, bool]:
    """What look like outliers may be a noisy region, and a quiet region may hide some."""
    best, noise, merit = robust, Noise(), robust.merit + MARGIN
    starts = [robust, Robust(plain, 0 * robust.raised)] if robust.raised.any() else [robust]
    for start in starts:
        if found := _uneven(start.regression):
            regression, smoother, gain = found
            if start.merit + gain > merit:
                best, noise = Robust(regression, start.raised), Noise(smoother)
                merit = start.merit + gain
    ordinary = robust.regression.labels.inputs.added_noise == 0
    error, even_error = (np.linalg.norm(each.residuals[ordinary]) for each in (best, robust))
    if error > MOST_HARM * even_error:
        return robust, Noise(), True
    if noise.factor is not None and not best.raised.any():
        best = without_outliers(best.regression)
    return best, noise, False


def _uneven(even: Regression) -> tuple[Regression, Smoother, float] | None:
    """The regression with a smooth log factor on its noise, that factor, and the evidence gained.

    Each round is a step of Fisher scoring: the evidence's gradient and information in each row's
    log variance make a pseudo-label, and a second regression smooths those. Its own fitted noise
    allows for tails that are heavier than a normal's.
    """
    regression, logs = even, np.zeros(len(even.alpha))
    start = hyperprior(even.labels.layout).mean
    for step in range(MAX_ROUNDS):
        labels, own = regression.labels, regression.noise * np.exp(logs)
        variances = 2 / ((own * regression.precision) ** 2 + 1e-6)
        pseudo = logs + variances * own * (regression.alpha**2 - regression.precision) / 2
        inputs = replaced(labels.inputs, noise_factor=variances, added_noise=variances)
        smooth = Regression.of(Labels(labels.layout, inputs, pseudo, 0.0, 1.0), start)
        start, variances = smooth.mode.logs, local_noise(smooth.noise, inputs)
        if not step and smooth.evidence < _log_density(pseudo, variances):
            return None
        change = smooth.fitted - logs
        logs = logs + np.clip(change, -MOST_STEP, MOST_STEP)
        regression = Regression.of(
            labels.with_noise(noise_factor=np.exp(logs)), regression.mode.logs
        )
        if abs(change).max() < SETTLED:
            break
    complexity = _log_density(pseudo - smooth.fitted, variances) - smooth.evidence
    gain = (regression.evidence - even.evidence) / (1 + smooth.noise) - complexity
    return regression, smooth.smoother, gain


def _log_density(residuals: np.ndarray, variances: np.ndarray) -> float:
    return -(residuals**2 / variances + np.log(variances)).sum() / 2


def _typical(variances: Labels) -> Smoother:
    """The log of the stated variance that a new row is expected to have."""
    logs = np.log(variances.y + 1e-4 * np.median(variances.y[variances.y > 0]))
    smooth = Regression.of(variances._replace(y=logs, centre=logs.mean(), unit=logs.std() + 0.1))
    # The mean of a variance is above the exponential of its mean log.
    above = np.log(np.exp(logs - smooth.fitted).mean())
    return smooth.smoother._replace(centre=smooth.labels.centre + above)


def _all_raised(best: Robust, labels: Labels, tried: np.ndarray) -> np.ndarray:
    """Rows that were not tried are scored against the prediction of those that were."""
    raised, regression = np.zeros(len(labels.y)), best.regression
    if len(tried) < len(labels.y):
        noise = local_noise(regression.noise, labels.inputs)
        residuals = labels.y - regression.predict(labels.inputs)
        variances = noise + max((best.variances - noise[tried]).mean(), 0)
        residuals[tried], variances[tried] = best.residuals, best.variances
        raised = stand_out(abs(residuals) / variances**0.5) * residuals**2
    raised[tried] = np.maximum(raised[tried], best.raised)
    return raised
