"""Padded calls give what unpadded ones do, and seldom compile."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxeu as eu
from jaxeu.kernels import Matern32

RNG = np.random.default_rng(0)
X, Y, PLACES = RNG.uniform(1, 4, 40), RNG.normal(size=40), np.linspace(0.5, 6, 23)


def undefined_at_zero(a, b):
    return Matern32()(jax.numpy.log(a), jax.numpy.log(b))


def model():
    return eu.GPMixture([Matern32(2.0), undefined_at_zero], [0.5, 0.7], latent="function", mean=1.0)


def answers(x, y):
    belief = model().condition(x[:9], y[:9], noise_variance=0.3).condition(x[9:], y[9:], y[9:] < 1)
    curve = belief.learning_curve(x[:4], y[:4], PLACES, [0, 3])
    law, worth = belief.predict(PLACES), belief.value(PLACES, PLACES[:2])
    return belief, belief.log_evidence, belief.uncertainty(PLACES), law, worth, curve


def test_padding_changes_no_number_and_no_shape(x64):
    padded, traced = answers(X[:20], Y[:20]), jax.jit(answers)(X[:20], Y[:20])
    for ours, theirs in zip(*map(jax.tree.leaves, (padded, traced)), strict=True):
        assert np.shape(ours) == np.shape(theirs)
        assert_allclose(ours, theirs, 1e-9, 1e-11)


@pytest.mark.parametrize("afresh", [False, True])
def test_a_growing_data_set_and_a_shrinking_pool_compile_once(afresh, caplog):
    def step(belief, rows):
        own = slice(0 if afresh else rows - 1, rows)
        belief = (model() if afresh else belief).condition(X[own], Y[own])
        belief.uncertainty(PLACES), belief.value(np.resize(PLACES, 50 - rows), PLACES[:2])
        return belief

    belief = step(step(model().condition(X[:9], Y[:9]), 10), 11)
    with jax.log_compiles():
        for rows in range(12, 18):
            belief = step(belief, rows)
        assert "Compiling" not in caplog.text
        belief.uncertainty(np.resize(PLACES, 333 + afresh * 100))
        assert "Compiling" in caplog.text
