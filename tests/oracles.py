"""Slow, plain NumPy answers that share no code with the package."""

import numpy as np
import pytest


def normal_epistemic(mean, std, weights):
    """H(mixture) − Σ w H(member), on fine Gauss–Legendre panels in extended precision."""
    mean, std, weights = (np.asarray(a, np.longdouble)[:, None] for a in (mean, std, weights))
    weights = weights / weights.sum()
    edges = np.unique(mean + std * np.linspace(-10, 10, 61))
    nodes, shares = np.polynomial.legendre.leggauss(12)
    half = np.diff(edges)[:, None] / 2
    y = (edges[:-1, None] + half * (1 + nodes)).ravel()
    density = (weights * np.exp(-(((y - mean) / std) ** 2) / 2) / std).sum(0) / np.sqrt(2 * np.pi)
    total = -np.sum((half * shares).ravel() * density * np.log(density + np.longdouble(1e-300)))
    return float(total - np.sum(weights * np.log(2 * np.pi * np.e * std**2)) / 2)


def gp_moments(kernel, noise, x, y, queries):
    """One GP's predictive mean and variance (noise included), and its log evidence."""

    def matrix(a, b):
        return np.array([[kernel(u, v) for v in b] for u in a]).reshape(len(a), len(b))

    gram = matrix(x, x) + noise * np.eye(len(x))
    cross = matrix(x, queries)
    solved = np.linalg.solve(gram, cross)
    variance = np.array([kernel(q, q) for q in queries]) + noise - (cross * solved).sum(0)
    evidence = -(y @ np.linalg.solve(gram, y) + np.linalg.slogdet(2 * np.pi * gram)[1]) / 2
    return solved.T @ y, variance, evidence


def shannon(probs):
    """−Σ p log p over the last axis."""
    probs = np.asarray(probs, float)
    return -(probs * np.log(np.where(probs > 0, probs, 1))).sum(-1)


def categorical_parts(probs, weights):
    """Total, aleatoric and epistemic entropy of members on axis 0."""
    probs, weights = np.asarray(probs, float), np.asarray(weights, float) / np.sum(weights)
    total = shannon(np.tensordot(weights, probs, 1))
    aleatoric = np.tensordot(weights, shannon(probs), 1)
    return np.array([total, aleatoric, total - aleatoric])


def gp_mixture(kernels, noises, prior, x, y, queries, latent):
    """The posterior weights, and total, aleatoric and epistemic entropy at each query."""
    noises = np.broadcast_to(noises, len(kernels))
    each = [gp_moments(k, noise, x, y, queries) for k, noise in zip(kernels, noises, strict=True)]
    mean, variance, evidence = map(np.array, zip(*each, strict=True))
    weights = prior * np.exp(evidence - evidence.max())
    weights /= weights.sum()
    within = weights @ np.log(2 * np.pi * np.e * variance) / 2
    between = [
        normal_epistemic(m, v**0.5, weights) for m, v in zip(mean.T, variance.T, strict=True)
    ]
    total = within + between
    if latent == "function":
        within = np.full_like(total, weights @ np.log(2 * np.pi * np.e * noises) / 2)
    return weights, np.array([total, within, total - within])


def squared_exponential(lengthscale=1.0, variance=1.0):
    return lambda a, b: variance * np.exp(-np.sum(((a - b) / lengthscale) ** 2) / 2)


def finite_differences(function, point, step=1e-6):
    """The gradient of a scalar function of one array, by central differences."""
    point = np.asarray(point, float)
    moves = step * np.eye(point.size).reshape(-1, *point.shape)
    rises = [float(function(point + move)) - float(function(point - move)) for move in moves]
    return np.reshape(rises, point.shape) / (2 * step)


def pair_value(weights, means, covariances):
    """Gain and value under a mixture of bivariate normals over (Z, Y), when the latent is the
    member: plain entropies, with the joint one on a dense grid in each member's own frame."""
    weights, means, covariances = map(np.asarray, (weights, means, covariances))
    marginal = [
        normal_epistemic(means[:, i], covariances[:, i, i] ** 0.5, weights) for i in range(2)
    ]
    line = np.linspace(-7.5, 7.5, 1201)
    white = np.stack(np.meshgrid(line, line), -1).reshape(-1, 2)
    masses = np.exp(-(white**2).sum(1) / 2) * (line[1] - line[0]) ** 2 / (2 * np.pi)
    factors = np.linalg.cholesky(covariances)
    both = 0
    for i, weight in enumerate(weights):
        points = means[i] + white @ factors[i].T
        logs = np.array(
            [
                -(((points - mean) @ np.linalg.inv(factor).T) ** 2).sum(1) / 2
                - np.log(np.diag(factor)).sum()
                for mean, factor in zip(means, factors, strict=True)
            ]
        )
        both += weight * masses @ (logs[i] - np.logaddexp.reduce(logs + np.log(weights)[:, None]))
    return marginal[0], marginal[0] + marginal[1] - both


def approx(expected, **tolerances):
    """``pytest.approx``, which does not take a JAX array."""
    return pytest.approx(np.asarray(expected), **tolerances)
