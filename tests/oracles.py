"""Slow, plain NumPy answers that share no code with the package."""

import numpy as np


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
