"""``CountMixture`` in float32, against SciPy's masses summed on a dense grid of log rates."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jaxeu as eu
from jaxeu.core.measures.counts.count_mixture import CountMixture

approx = pytest.approx
NARROW = [(0, 1e-6, 0), (-12, 1, 2), (-5, 1.5, 0.5), (4, 0.3, 0.05), (8, 0.02, 1e-3), (1, 0.5, 5)]


def mixture(cases):
    return CountMixture(*jnp.array(cases, jnp.float32).T)


def counts(log_rate, dispersion):
    if dispersion == 0:
        return stats.poisson(np.exp(log_rate))
    return stats.nbinom(1 / dispersion, 1 / (1 + dispersion * np.exp(log_rate)))


def dense_log_prob(count, mean, std, dispersion):
    low, high = min(mean, np.log(count + 0.01)) - 9 * std, max(mean, np.log1p(count)) + 9 * std
    for _ in range(3):  # each pass closes in on where the integrand matters
        f, step = np.linspace(low, high, 2001, retstep=True)
        logs = counts(f, dispersion).logpmf(count) + stats.norm.logpdf(f, mean, std)
        kept = f[logs > np.nanmax(logs) - 30]
        low, high = kept[0] - step, kept[-1] + step
    return special.logsumexp(logs[np.isfinite(logs)]) + np.log(step)


def test_log_prob_from_the_bulk_to_the_far_tails():
    cases = list(itertools.product([0, 3, 1000, 1e7], [-5, 3, 15], [0.01, 0.5, 6], [0, 0.05, 20]))
    law, outcomes = mixture([case[1:] for case in cases]), np.array(cases)[:, 0]
    expected = [dense_log_prob(*case) for case in cases]
    assert jax.jit(CountMixture.log_prob)(law, outcomes) == approx(expected, rel=1e-5, abs=1e-5)


def test_quantiles_at_any_width():
    cases, z = [*NARROW, (0, 2.5, 0), (3, 4, 1), (12, 1e-3, 0)], np.linspace(-9, 9, 20_001)
    levels, weights = np.array([0, 1e-6, 0.025, 0.5, 0.975, 1]), special.softmax(-z * z / 2)
    found = np.array(mixture(cases).quantile(levels), float)
    assert (found[0] == 0).all()
    assert (found[-1] == np.inf).all()
    for (mean, std, dispersion), each in zip(cases, found[1:-1].T, strict=True):
        law = counts(mean + std * z, dispersion)
        assert (law.cdf(each[:, None]) @ weights >= levels[1:-1] * (1 - 1e-5)).all()
        assert (law.cdf(each[:, None] - 1) @ weights <= levels[1:-1] * (1 + 1e-5)).all()


def test_moments_and_decomposition():
    z, outcomes, law = np.linspace(-8, 8, 81), np.arange(6000), mixture(NARROW)
    weights, expected = special.softmax(-z * z / 2), []
    for mean, std, dispersion in NARROW:
        each = counts((mean + std * z)[:, None], dispersion).pmf(outcomes)
        mixed = weights @ each
        moments = mixed @ outcomes, mixed @ (outcomes - mixed @ outcomes) ** 2
        expected.append([*moments, special.entr(mixed).sum(), weights @ special.entr(each).sum(1)])
    mean, variance, total, aleatoric = np.transpose(expected)
    assert law.mean == approx(mean, rel=1e-4)
    assert law.variance == approx(variance, rel=1e-4)
    assert np.allclose(eu.decompose(law), [total, aleatoric, total - aleatoric], atol=1e-5)
    on_the_grid = eu.decompose(law.components, law.weights)
    assert np.allclose(on_the_grid, [total, aleatoric, total - aleatoric], atol=1e-4)


def test_huge_counts_reach_their_limits():
    """A Poisson count then gives the log rate with a variance of 1 / rate, and a geometric count
    is exponential, with an entropy of 1 + log rate."""
    parts = eu.decompose(mixture([(40, 1, 0), (60, 3, 0), (70, 0.5, 1)] * 2))
    assert parts.epistemic[:2] == approx([20, 30 + np.log(3)], rel=1e-5)
    assert parts.aleatoric[2] == approx(71, rel=1e-5)
