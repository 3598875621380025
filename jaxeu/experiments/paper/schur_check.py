"""The Schur forms of Corollary 3 beside brute-force conditioning in NumPy."""

import numpy as np

from jaxeu.core.beliefs.gp.kernels import SquaredExponential
from jaxeu.core.paper.schur import schur

NOISE_VARIANCE = 0.04
CONTEXT_SIZE = 7
QUERY = 4.0
AMPLITUDES = (1.0, 1.25)


def worst_errors(instances: int) -> tuple[float, float]:
    """The largest errors in slope and in variance, over random contexts and probes."""
    errors = []
    for *x, probe in np.random.default_rng(0).uniform(-3, 3, (instances, CONTEXT_SIZE + 1)):
        forms = schur(SquaredExponential(), NOISE_VARIANCE, x, probe, QUERY, AMPLITUDES)
        direct = np.transpose([_condition([*x, QUERY, probe], each) for each in AMPLITUDES])
        errors.append(abs(np.array([forms.slope, forms.variance]) - direct).max(1))
    slope, variance = np.max(errors, axis=0)
    return float(slope), float(variance)


def _condition(inputs: list[float], amplitude: float) -> tuple[float, float]:
    """Regress the last label on all the others; the query's comes last among those."""
    scales = np.ones(len(inputs))
    scales[-2] = amplitude
    joint = np.outer(scales, scales) * np.exp(-(np.subtract.outer(inputs, inputs) ** 2) / 2)
    joint += NOISE_VARIANCE * np.eye(len(inputs))
    coefficients = np.linalg.solve(joint[:-1, :-1], joint[:-1, -1])
    return coefficients[-1], joint[-1, -1] - coefficients @ joint[:-1, -1]
