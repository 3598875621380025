import jax
import numpy as np
import pytest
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


def bet(early, late):
    return eu.falsify(early, late, bound=1, method="betting")


@pytest.mark.slow
def test_betting_needs_few_contexts_on_the_output_scale_prior():
    problem = eu.problems.output_scale()

    def contexts_used(key):
        keys = jax.random.split(key, 400)
        terms = jax.vmap(lambda key: problem.sample_curve(key, 8.0, [2, 24]).epistemic)(keys)
        return eu.falsify(*terms.T, method="betting").contexts_used

    used = jax.lax.map(contexts_used, jax.random.split(jax.random.key(0), 101))
    assert np.median(used) <= 120
    assert used.max() < 400


@jax.jit
@jax.vmap
def rejects(falls):
    return bet(falls.clip(0), (-falls).clip(0)).reject


@pytest.mark.parametrize("rare", [0.5, 0.1, 0.02, 0.002])
@pytest.mark.parametrize("sign", [1, -1])
def test_betting_keeps_its_level_when_checked_after_every_context(optimised, rare, sign):
    """The falls have mean zero. The hardest are many small falls, against a rare, whole rise."""
    trials = 4000
    draws = np.random.default_rng(0).random((trials, 3000), np.float32)
    falls = sign * np.where(draws < rare, -1, np.float32(rare / (1 - rare)))
    assert rejects(falls).mean() <= 0.05 + 3 * np.sqrt(0.05 * 0.95 / trials)


def test_a_rejection_stands_whatever_comes_later():
    early = np.r_[np.ones(9), np.zeros(50)]
    test = bet(early, 1 - early)
    assert (test.reject, test.contexts_used) == (True, 5)
    assert test.statistic == pytest.approx(5 * np.log(1.9))
    assert "Rejected after 5" in str(test)
    assert "Not rejected after 4 contexts. That certifies nothing" in str(bet([1] * 4, [0] * 4))


def test_betting_refuses_unpaired_terms_and_traced_nan():
    with pytest.raises(ValueError, match="early has 2 and late has 1"):
        bet([0, 0], [0])
    test = jax.jit(bet)(np.r_[np.ones(20), np.nan], np.zeros(21))
    assert (test.reject, np.isnan(test.statistic), test.contexts_used) == (False, True, 21)
