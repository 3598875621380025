"""A GP mixture's ``value``, as a user calls it, beside NumPy on even grids."""

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.special import entr, softmax
from timing import Contest, Rival, fastest

import jaxeu as eu

NOISE = 0.04


def problem(lengthscales, rows, candidates, targets):
    """A model with no data; and inputs, labels, candidates and targets."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, rows)
    y = np.sin(x) + NOISE**0.5 * rng.normal(size=rows)
    kernels = [eu.kernels.SquaredExponential(each) for each in lengthscales]
    model = eu.GPMixture(kernels, NOISE, latent="component")
    return model, x, y, np.linspace(-4, 4, candidates), np.linspace(-4, 4, targets)


def posterior(lengthscale, x, y, places):
    """One GP's log evidence; and its labels' means, variances and covariances at ``places``."""

    def kernel(a, b):
        return np.exp(-(((a[:, None] - b) / lengthscale) ** 2) / 2)

    factor = cholesky(kernel(x, x) + NOISE * np.eye(len(x)), lower=True)
    white, cross = (solve_triangular(factor, a, lower=True) for a in (y, kernel(x, places)))
    covariance = kernel(places, places) - cross.T @ cross
    evidence = -np.log(factor.diagonal()).sum() - white @ white / 2
    return evidence, white @ cross, covariance.diagonal() + NOISE, covariance


def on_even_grids(lengthscales, x, y, candidates, targets, nodes, size):
    """I(J; Y) − I(J; Y | Z) is I(Z; Y) − I(Z; Y | J), and the second has a closed form."""
    each = (posterior(length, x, y, np.r_[candidates, targets]) for length in lengthscales)
    evidence, mean, variance, covariance = map(np.array, zip(*each, strict=True))
    weights, std, count = softmax(evidence), np.sqrt(variance), len(candidates)
    line, step = np.linspace((mean - 6 * std).min(0), (mean + 6 * std).max(0), nodes, retstep=True)
    scores = (line.T - mean[..., None]) / std[..., None]
    masses = np.exp(-(scores**2) / 2) * (step / std)[..., None] / (2 * np.pi) ** 0.5
    entropy = entr(np.tensordot(weights, masses, 1)).sum(-1)
    rho = covariance[:, :count, count:] / std[:, :count, None] / std[:, None, count:]
    root, joint = np.sqrt(1 - rho**2), []
    heights = weights[:, None, None] * (step / std)[:, None, count:] / root / (2 * np.pi) ** 0.5
    for first in range(0, count, size):
        own = slice(first, min(count, first + size))
        moved = (rho / root)[:, own, :, None] * scores[:, own, None]
        table = (scores[:, None, count:] / root[:, own, :, None])[..., None, :] - moved[..., None]
        np.exp(np.multiply(np.square(table, out=table), -0.5, out=table), out=table)
        cells = np.einsum(
            "mctzy,mctz->ctzy", table, heights[:, own, :, None] * masses[:, own, None]
        )
        joint.append(-np.einsum("ctzy,ctzy->ct", cells, np.log(cells + 1e-300)))
    shared = entropy[:count, None] + entropy[count:] - np.concatenate(joint)
    return shared + np.tensordot(weights, np.log(root), 1)


def contest(lengthscales=(1.0, 1.5, 2.0), tolerance=1e-6):
    model, x, y, candidates, targets = problem(lengthscales, 30, 200, 20)
    given, pairs = (lengthscales, x, y, candidates, targets), len(candidates) * len(targets)
    truth = on_even_grids(*given, 160, 1)
    nodes = next(
        n for n in range(20, 160, 4) if abs(on_even_grids(*given, n, 1) - truth).max() < tolerance
    )

    def numpy(size):
        name = f"NumPy on {nodes} × {nodes} even nodes, the fewest that are right to 1e-6"
        return Rival(name, lambda: on_even_grids(*given, nodes, size), pairs)

    def ours():
        return model.condition(x, y).value(candidates, targets).value

    rivals = [fastest(numpy, [1, 4, 16]), Rival("jaxeu", ours, pairs)]
    title = "`condition` and `value`: three GPs, 30 rows, 200 × 20 pairs, float64; a pair"
    return Contest(title, rivals, truth, tolerance)
