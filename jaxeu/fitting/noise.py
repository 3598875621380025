"""How noisy each row is, and how noisy a new one will be. ``gp`` is the caller.

Noise is even unless the evidence is for more: outliers, or a log variance that is a smooth function
of the inputs (as in Kersting et al., 2007). Errors may be stated instead. Counts become
pseudo-labels for their log rate, by penalised quasi-likelihood (Breslow and Clayton, 1993), and the
fitted noise is then their overdispersion.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxeu.fitting.outliers import Robust, stand_out, without_outliers
from jaxeu.fitting.regression import (
    ADDED,
    FACTOR,
    Labels,
    Regression,
    Smoother,
    hyperprior,
    local_noise,
    with_column,
)

MAX_ROUNDS, SETTLED, MOST_STEP = 12, 0.1, 1.5  # the last two are changes in a log
MARGIN = 3.0  # nats of evidence by which uneven noise must win
# Uneven noise can win the evidence by writing off a region whose structure is fine or steep. So it
# may not raise the cross-validated error by more than this factor.
MOST_HARM = 1.06
USUAL_OVERDISPERSION = 0.3  # real counts are seldom Poisson


class Noise(NamedTuple):
    """The logs of a new row's ``FACTOR`` and ``ADDED``; None for 1 and for 0."""

    factor: Smoother | None = None
    added: Smoother | None = None

    def columns(self, points: Array) -> Float[Array, "q 2"]:
        factor, added = (
            jnp.full(len(points), usual) if smooth is None else jnp.exp(smooth(points))
            for smooth, usual in zip(self, (1.0, 0.0), strict=True)
        )
        return jnp.c_[factor, added]

    def at(self, points: np.ndarray) -> Float[np.ndarray, "q 2"]:
        """``columns``, on the host."""
        return np.transpose([
            np.full(len(points), usual) if smooth is None else np.exp(smooth.at(points))
            for smooth, usual in zip(self, (1.0, 0.0), strict=True)
        ])  # fmt: skip


class Weighed(NamedTuple):
    """All the rows with their noise, and the regression on those that were tried."""

    x: np.ndarray
    y: np.ndarray
    outliers: np.ndarray
    regression: Regression
    noise: Noise
    forced_even: bool = False  # whether uneven noise had the evidence, but predicted worse


def measurements(labels: Labels, tried: np.ndarray, errors: np.ndarray | None) -> Weighed:
    """``errors`` are each row's standard error, to which the fitted noise is added."""
    x, y, noise, forced_even = labels.x, labels.y, Noise(), False
    if errors is not None:
        x = with_column(x, ADDED, errors**2)
        noise = Noise(added=_typical(labels._replace(x=labels.x[tried], y=errors[tried] ** 2)))
    plain = Regression.of(labels._replace(x=x[tried], y=y[tried]))
    best = without_outliers(plain)
    if errors is None:
        best, noise, forced_even = _even_or_uneven(plain, best)
        x = with_column(x, FACTOR, noise.at(x)[:, 0])
    raised = _all_raised(best, x, y, tried)
    x = with_column(x, ADDED, x[:, ADDED] + raised)
    return Weighed(x, y, raised > 0, best.regression, noise, forced_even)


def _even_or_uneven(plain: Regression, robust: Robust) -> tuple[Robust, Noise, bool]:
    """What look like outliers may be a noisy region, and a quiet region may hide some."""
    options = [(robust.merit + MARGIN, robust, Noise())]
    for start in [robust] + [Robust(plain, 0 * robust.raised)] * bool(robust.raised.any()):
        if found := _uneven(start.regression):
            regression, smoother, gain = found
            options.append((start.merit + gain, Robust(regression, start.raised), Noise(smoother)))
    _, best, noise = max(options, key=lambda option: option[0])
    ordinary = robust.raised == 0
    if np.linalg.norm(best.residuals[ordinary]) > MOST_HARM * np.linalg.norm(
        robust.residuals[ordinary]
    ):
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
    settings = hyperprior(even.labels.layout).mean
    for step in range(MAX_ROUNDS):
        labels, own = regression.labels, regression.noise * np.exp(logs)
        variances = 2 / ((own * regression.precision) ** 2 + 1e-6)
        pseudo = logs + variances * own * (regression.alpha**2 - regression.precision) / 2
        x = with_column(with_column(labels.x, FACTOR, variances), ADDED, variances)
        smooth = Regression.of(Labels(labels.layout, x, pseudo, 0.0, 1.0), settings)
        settings, variances = smooth.mode.settings, local_noise(smooth.noise, x)
        if not step and smooth.evidence < _log_density(pseudo, variances):
            return None
        change = smooth.fitted - logs
        logs = logs + np.clip(change, -MOST_STEP, MOST_STEP)
        changed = labels._replace(x=with_column(labels.x, FACTOR, np.exp(logs)))
        regression = Regression.of(changed, regression.mode.settings)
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


def _all_raised(best: Robust, x: np.ndarray, y: np.ndarray, tried: np.ndarray) -> np.ndarray:
    """Rows that were not tried are scored against the prediction of those that were."""
    raised, regression = np.zeros(len(y)), best.regression
    if len(tried) < len(y):
        doubt = best.variances - local_noise(regression.noise, x[tried])
        residuals = y - regression.smoother.at(x)
        variances = local_noise(regression.noise, x) + max(doubt.mean(), 0)
        residuals[tried], variances[tried] = best.residuals, best.variances
        raised = stand_out(abs(residuals) / variances**0.5) * residuals**2
    raised[tried] = np.maximum(raised[tried], best.raised)
    return raised


def pseudo_labels(counts: Any, log_rate: Any) -> Any:
    """Their variance is the overdispersion + 1 / rate."""
    return log_rate + counts * np.e**-log_rate - 1


def counts(labels: Labels, tried: np.ndarray) -> Weighed:
    x, y, settings = labels.x[tried], labels.y[tried], None
    log_rate = np.log(y + 0.5)
    for _ in range(MAX_ROUNDS):
        rows = with_column(x, ADDED, np.exp(-log_rate)), pseudo_labels(y, log_rate)
        pseudo = Labels(labels.layout, *rows, np.log(y.mean()), 1.0, USUAL_OVERDISPERSION)
        regression = Regression.of(pseudo, settings)
        change, settings = regression.fitted - log_rate, regression.mode.settings
        log_rate = log_rate + np.clip(change, -MOST_STEP, MOST_STEP)
        if abs(change).max() < SETTLED:
            break
    smoother = regression.smoother
    log_rate = smoother.at(labels.x)
    return Weighed(
        with_column(labels.x, ADDED, np.exp(-log_rate)),
        pseudo_labels(labels.y, log_rate),
        np.zeros(len(log_rate), bool),
        regression,
        Noise(added=smoother._replace(alpha=-smoother.alpha, centre=-smoother.centre)),
    )
