import jax
import numpy as np
from numpy.testing import assert_allclose

import jaxeu as eu


def test_the_papers_threshold():
    test = eu.falsify(np.full(8000, 0.069), np.full(8000, 0.033))
    assert_allclose([test.threshold, test.statistic], [-0.02105, -0.036], atol=5e-6)
    assert test.reject
    assert test.contexts_used == 8000


def test_each_arm_pays_for_its_own_length():
    test = eu.falsify(np.ones(100), np.ones(400), bound=2, alpha=2 / np.e**2)
    assert_allclose(test.threshold, -2 * (1 / 10 + 1 / 20), 1e-6)


def test_the_widest_null_is_rejected_less_often_than_alpha_and_a_rise_never():
    early, late = np.random.default_rng(0).integers(2, size=(2, 4000, 50)).astype(float)
    rejections = jax.vmap(lambda a, b: eu.falsify(a, b, bound=1, alpha=0.5).reject)(early, late)
    assert 0 < rejections.mean() < 0.5
    assert not eu.falsify(np.zeros(1000), np.full(1000, 0.6)).reject


def test_nan_under_a_trace_rejects_nothing():
    test = jax.jit(eu.falsify)(np.r_[np.nan, np.full(999, 0.6)], np.zeros(1000))
    assert np.isnan(test.statistic)
    assert not test.reject
