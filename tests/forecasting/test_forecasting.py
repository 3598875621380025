"""Predictions, learning curves and further rows, against closed forms and simulation."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq
from scipy.stats import norm

import jaxeu as eu
from jaxeu.core.measures.counts.count_mixture import CountMixture
from jaxeu.fitting.inputs import Layout, Standardiser
from jaxeu.fitting.support import Support
from jaxeu.forecasting import current_fit, further_rows, learning_curves
from jaxeu.forecasting.predictions import Counts, Quantities
from jaxeu.tables.encoding import Column, Encoding, Points
from jaxeu.tables.response import Response

pytestmark = pytest.mark.usefixtures("x64")

RNG = np.random.default_rng(0)
X, TARGETS = RNG.uniform(-2, 2, (30, 1)), RNG.uniform(-3, 3, (5, 1))


def test_the_interval_holds_95_percent_of_the_mixture_and_shrinks_to_the_noises():
    each = norm([0.0, 3.0], [1.0, 0.4])
    law = eu.Mixture(eu.Normal(each.mean()[:, None], each.std()[:, None]))
    noise, total = np.array([norm(0, 0.2).entropy()]), eu.decompose(law).total
    found = Quantities(Response("y", "normal"), law, eu.Uncertainty(total, noise, total - noise))
    for end, level in (found.table().low, 0.025), (found.table().high, 0.975):
        exact = brentq(lambda y, level=level: each.cdf(y).mean() - level, -9, 9)
        assert end.item() == pytest.approx(exact, abs=1e-4)
    assert found.band(np.zeros(1)) == pytest.approx(norm(0, 0.2).ppf(0.975))


def test_a_count_has_the_moments_of_its_simulated_hierarchy():
    factors = RNG.gamma(1 / 0.6, 0.6, 400_000)
    draws = RNG.poisson(RNG.lognormal(1.5, 0.4, 400_000) * factors)
    law = CountMixture(np.array([1.5]), np.array([0.4]), np.array([0.6]))
    found = Counts(Response("y", "count"), law, eu.Uncertainty(*np.array([[2.1], [2.0], [0.1]])))
    assert found.mean == pytest.approx(draws.mean(), 0.01)
    assert found.loss(found.epistemic) == pytest.approx(draws.var(), 0.03)
    assert found.loss(np.zeros(1)) == pytest.approx(RNG.poisson(draws.mean() * factors).var(), 0.03)
    np.testing.assert_allclose(
        np.r_[found.low, found.high], np.quantile(draws, [0.025, 0.975]), atol=1
    )


def test_subsamples_find_the_rate_of_a_constant():
    """A constant's epistemic term is about 1/2n."""
    model = eu.GPMixture([eu.kernels.SquaredExponential(1e3)], 0.01, latent="function")

    def given(rows, mask):
        return model.condition(X[rows], X[rows, 0], mask)

    fit, sizes = SimpleNamespace(x=X, y=X[:, 0], outliers=[], given=given), np.array([10, 20])
    at_targets, at_rows = learning_curves.subsampled(RNG, fit, TARGETS, sizes)
    np.testing.assert_allclose(at_rows.mean(0), np.log1p(1 / (sizes + 0.01)) / 2, rtol=0.01)
    assert learning_curves.exponent(sizes, at_targets.mean((0, 2))) > 0.95


@pytest.mark.parametrize("new", [False, True])
def test_further_rows_keep_what_a_group_shares(new):
    groups = np.repeat(np.arange(6.0), 5)
    data = Points(np.c_[np.repeat(RNG.normal(size=6), 5), X], groups)
    column = Column("a", "number", False, pd.Index([]), None)
    encoding = Encoding([column, column], column)
    support = Support(
        RNG, Standardiser.identity(Layout((False, False), True)), encoding.array(data)
    )
    rows = further_rows.in_groups(RNG, encoding, support, data, 90, new)
    labels = np.unique(rows.groups)
    assert (len(labels), np.isin(labels, groups).any()) == ((18, False) if new else (6, True))
    assert len(np.unique(np.c_[rows.values[:, 0], rows.groups], axis=0)) == len(labels)
    assert len(np.unique(rows.values[:, 1])) == 90


def test_labels_add_the_same_precision_to_a_row_that_is_left_out():
    def term(x):
        gram = np.exp(-((x - x.T) ** 2)) + 0.04 * np.eye(len(x))
        cross = np.exp(-((x[:, 0] - X[0]) ** 2))
        return np.log1p((1 - cross @ np.linalg.solve(gram, cross)) / 0.04) / 2

    found = current_fit.out_of_sample(term(X[1:]), term(X), term(np.r_[X, TARGETS]))
    np.testing.assert_allclose(found, term(np.r_[X[1:], TARGETS]), 1e-6)
