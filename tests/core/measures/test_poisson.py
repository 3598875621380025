"""Against sums over every count, with masses from mpmath and the recurrence between them."""

from functools import cache

import jax
import mpmath
import numpy as np
import pytest
from jax.test_util import check_grads
from numpy.testing import assert_allclose, assert_array_equal
from oracles import categorical_parts
from scipy import special, stats

import jaxeu as eu
from jaxeu.core.measures.laws import Table

WEIGHTS = np.array([0.125, 0.5, 0.375])


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request):
    with jax.enable_x64(request.param == np.float64):
        yield request.param


def log_mass(count, rate):
    with mpmath.workdps(40):
        return float(count * mpmath.log(rate) - rate - mpmath.loggamma(count + 1))


def masses(rates):
    """``[members, counts]``. SciPy's own lose a digit for each that the rate has."""
    low, high = min(rates), max(rates)
    counts = np.arange(max(0, int(low - 12 * low**0.5)), int(high + 12 * high**0.5 + 40))
    table = np.zeros((len(rates), len(counts)))
    for row, rate in zip(table, map(float, rates), strict=True):
        mode = int(rate) - counts[0]
        row[mode] = np.exp(log_mass(int(rate), rate)) if rate else 1
        row[mode + 1 :] = row[mode] * np.cumprod(rate / counts[mode + 1 :])
        row[:mode] = row[mode] * np.cumprod(counts[mode:0:-1] / rate)[::-1]
    return table


@cache
def mixtures():
    """Rates from 0 to 1e6, up to 12 stds apart, and their parts."""
    rng = np.random.default_rng(0)
    roots = np.logspace(-2, 3, 60) + rng.uniform(0, 6, (3, 60)) * rng.uniform(size=60)
    rates = np.column_stack([roots**2, [0, 0, 0], [0, 1e-6, 3], [2, 900, 1e5]]).astype(np.float32)
    return rates, np.transpose([categorical_parts(masses(each), WEIGHTS) for each in rates.T])


def test_the_split_at_any_rate_even_when_traced(dtype):
    rates, right = mixtures()
    found = jax.jit(lambda rate: eu.decompose(eu.Poisson(rate), WEIGHTS))(rates.astype(dtype))
    assert found.total.dtype == dtype
    assert_allclose(found, right, 0, 3e-5 if dtype == np.float32 else 1e-8)


def test_small_terms_keep_their_digits(x64):
    rates = np.array([1e-3, 5, 1e3, 1e9])
    found = eu.decompose(eu.Poisson([rates, rates + 1e-6 * rates**0.5])).epistemic
    assert_allclose(found, 1e-12 / 8, 1e-4)
    assert eu.entropy(eu.Poisson(1e-20)) == pytest.approx(1e-20 * (1 - np.log(1e-20)), 1e-12, 0)


def test_surprisal_does_not_cancel(dtype):
    pairs = [(0, 2.5), (1, 1e-6), (15, 14), (16, 3), (1_001_000, 1e6), (10**12, 10**12), (3, 1e6)]
    counts, rates = np.array(pairs, dtype).T
    right = [-log_mass(int(k), float(rate)) for k, rate in zip(counts, rates, strict=True)]
    assert_allclose(eu.surprisal(eu.Poisson(rates), counts), right, 30 * np.finfo(dtype).eps)
    assert eu.surprisal(eu.Poisson(0), [0, 1]).tolist() == [0, np.inf]


def test_moments_and_quantiles(dtype):
    rates, levels = mixtures()[0].astype(float), np.array([1e-9, 0.025, 0.4, 0.975, 1 - 1e-6])
    law = eu.Mixture(eu.Poisson(rates.astype(dtype)), WEIGHTS)
    assert_allclose(law.mean, WEIGHTS @ rates, 1e-6)
    assert_allclose(law.variance, WEIGHTS @ (rates + (rates - WEIGHTS @ rates) ** 2), 1e-4)
    for level, count in zip(levels, np.asarray(law.quantile(levels), float), strict=True):
        assert_array_equal(count, count.round())
        assert (WEIGHTS @ stats.poisson.cdf(count, rates) >= level).all()
        assert (WEIGHTS @ stats.poisson.cdf(count - 1, rates) < level).all()
    assert law.quantile([0, 1])[:, 0].tolist() == [0, np.inf]


def test_value(dtype):
    rates = np.array([[0, 30, 2000], [1, 45, 2100], [4, 70, 2050]], dtype)
    tables = [masses(each) for each in rates.T]
    right = [
        [
            special.rel_entr(a.T * WEIGHTS @ b, np.outer(WEIGHTS @ a, WEIGHTS @ b) + 1e-300).sum()
            for b in tables[:2]
        ]
        for a in tables
    ]
    found = eu.value(eu.Poisson(rates.T), eu.Poisson(rates.T[:2]), WEIGHTS, axis=1)
    assert_allclose(found.value, right, 0, 2e-6 if dtype == np.float32 else 1e-9)
    assert_allclose(found.gain[:, 0], [categorical_parts(a, WEIGHTS)[2] for a in tables], 1e-5)


@pytest.mark.parametrize(
    "measure",
    [lambda law, w: eu.decompose(law, w).total, lambda law, w: eu.value(law, law, w).value],
)
@pytest.mark.slow
def test_gradients(x64, measure):
    rates = np.array([[0.5, 2000], [1, 2100], [4, 2050]])
    function = jax.jit(lambda rate, weights: measure(eu.Poisson(rate), weights))
    check_grads(function, (rates, WEIGHTS), 1)
    assert np.isfinite(jax.grad(lambda r: function(r, WEIGHTS).sum())(rates - 0.5)).all()


def test_a_table_leaps_over_gaps_and_is_nan_past_its_traced_size():
    law = eu.Poisson([0, 3, 500, 1e6])
    classes, outcomes, _ = table = Table.of(law)
    assert len(outcomes) < 200
    assert_array_equal(outcomes, np.unique(outcomes.round()))
    assert_allclose(classes.probs @ outcomes, law.rate, 1e-3, 1e-9)
    assert_allclose(eu.entropy(classes) + table.mean_log_weight(), eu.entropy(law), 1e-5, 1e-9)
    means = jax.jit(lambda law: Table.of(law).classes.probs @ Table.of(law).outcomes)(law)
    assert_allclose(means, [0, 3, 500, np.nan], 1e-3, 1e-9)


def test_the_support_holds_the_mass():
    law = eu.Poisson([400.0, 900])
    assert_allclose(np.exp(law.log_prob(law.support()[0][:, None])).sum(0), 1, 1e-5)
