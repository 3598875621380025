"""Wrong input raises when it is concrete, and comes out as NaN under a trace."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxeu as eu
from jaxeu.kernels import SquaredExponential

COINS = [[0.9, 0.1], [0.2, 0.8]]


def gp(noise=0.1, lengthscale=1.0, latent="function"):
    return eu.GPMixture([SquaredExponential(lengthscale)], noise, latent=latent)


def finite():
    return eu.FiniteModel([[[1.0, 0.0, 0.0]], [[0.5, 0.5, 0.0]]])


# A call of one number, a right number, a wrong one, and what the error says.
VALUES = [
    (lambda v: eu.entropy(eu.Categorical(probs=[v, 1 - v])), 0.5, -0.1, "negative"),
    (lambda v: eu.entropy(eu.Categorical(probs=[v, 0.5])), 0.5, 0.52, "sum to 1"),
    (lambda v: eu.entropy(eu.Categorical(logits=[v, 0.0])), 0.5, np.inf, "finite"),
    (lambda v: eu.decompose(eu.Normal([0, 1], [1, v])), 0.5, 0.0, "std must be positive"),
    (lambda v: eu.entropy(eu.Normal(v, 1)), 0.5, np.nan, "mean must be finite"),
    (lambda v: eu.decompose(eu.Categorical(probs=COINS), [v, 2]), 0.5, -1.0, "weights"),
    (lambda v: eu.decompose(eu.Categorical(probs=COINS), [v, 0]), 0.5, 0.0, "weights sum to 0"),
    (lambda v: eu.surprisal(eu.Categorical(probs=COINS), v), 1.0, 2.0, "integers from 0 to 1"),
    (lambda v: eu.mutual_information([[v, 0], [0, 0.5]]), 0.5, 1.0, "sum to 1"),
    (lambda v: gp(noise=v).uncertainty(0.0), 0.5, -0.5, "noise_variance"),
    (lambda v: gp(lengthscale=v).condition([1], [1]).uncertainty(0), 0.5, -1.0, "lengthscale"),
    (lambda v: gp().condition([0.0], [v]).uncertainty(0.0).total, 0.5, np.nan, "y must be finite"),
    (lambda v: gp().condition([v], [0.0]).uncertainty(0.0).total, 0.5, np.inf, "x must be finite"),
    (lambda v: gp().condition([0], [1], [v]).uncertainty(0.0).total, 1.0, 0.5, "mask"),
    (lambda v: gp().learning_curve([0], [1], 0.0, [v]), 1.0, 2.0, "sizes"),
    (lambda v: gp(v).condition([0, 0, 0], [1, 2, 3]).predict(0.0).components, 1.0, 1e-7, "float64"),
    (lambda v: finite().condition([0], [v]).weights, 1.0, 2.0, "under every hypothesis"),
    (lambda v: finite().uncertainty(v), 0.0, -1.0, "x must hold integers"),
    (lambda v: eu.problems.two_region(v).uncertainty(1), 0.5, 0.6, "noise"),
    (lambda v: eu.falsify([v], [0.1]).statistic, 0.5, 0.7, "bound"),
    (lambda v: eu.falsify([0.1], [0.1], alpha=v).statistic, 0.5, 1.0, "alpha"),
    (lambda v: eu.gradient_flow([[1.0]], [1.0], [0.0], v), 0.5, -1.0, "time"),
    (lambda v: eu.gradient_descent([[1.0]], [1.0], [0.0], 0.1, v), 2.0, 2.5, "whole number"),
]


@pytest.mark.parametrize(("call", "right", "wrong", "message"), VALUES)
def test_a_wrong_value_raises_or_is_nan(call, right, wrong, message):
    with pytest.raises(ValueError, match=message):
        call(wrong)
    traced = jax.jit(call)
    assert all(jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(traced(right)))
    assert all(jnp.isnan(leaf).all() for leaf in jax.tree.leaves(traced(wrong)))


def test_a_wrong_value_has_no_plausible_gradient():
    assert jnp.isnan(jax.jit(jax.grad(lambda std: eu.entropy(eu.Normal(0, std))))(-1.0))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: eu.Categorical(), "neither"),
        (lambda: eu.Categorical(probs=COINS, logits=COINS), "both"),
        (lambda: eu.Categorical(probs=[[1.0], [0.5, 0.5]]), "different lengths"),
        (lambda: eu.Categorical(probs=["a"]), "real numbers"),
        (lambda: eu.Normal([0, 1], [1, 1, 1]), "do not broadcast"),
        (lambda: eu.decompose(np.array(COINS)), "must be a law"),
        (lambda: eu.decompose(eu.Categorical(probs=COINS), [1, 1, 1]), "each of 2 members"),
        (lambda: eu.decompose(eu.Categorical(probs=COINS), axis=-1), "classes"),
        (lambda: eu.decompose(eu.Normal([0, 1], 1), quadrature=4001), "Grid"),
        (lambda: gp(latent="kernel"), "latent"),
        (lambda: gp(noise=[0.1, 0.1]), "noise_variance has shape"),
        (lambda: eu.GPMixture(SquaredExponential(), 0.1, latent="function"), "list"),
        (lambda: gp().condition([0, 1], [0]), "y needs shape"),
        (lambda: gp().condition([[0, 1]], [0]).uncertainty([0, 1]), "2 dimensions"),
        (lambda: gp().condition(np.zeros(20_000), np.zeros(20_000)), "at most 11585 rows"),
        (lambda: eu.FiniteModel(COINS), "latent, input, label"),
        (lambda: eu.problems.two_region().expected_curve([10**6]), "limit is 20000"),
        (lambda: eu.falsify([], [0.1]), "one term a context"),
        (lambda: eu.gradient_flow([[1.0, 2.0]], [1.0], [0.0], 1), "need shapes"),
    ],
)
def test_a_wrong_form_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.slow
def test_a_large_array_on_other_devices_is_checked_where_it_lies():
    code = """
import jax, numpy as np, pytest, jaxeu as eu
from jaxeu.core.base import checks
split = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), ("inputs",)), jax.P(None, "inputs"))
probs = np.tile([[[0.9, 0.1]], [[0.1, 0.9]]], (1, 4096, 1))
assert isinstance(checks.finite(jax.device_put(probs, split), "probs"), jax.Array)
terms = eu.decompose(eu.Categorical(probs=jax.device_put(probs, split))).epistemic
np.testing.assert_allclose(terms, 0.368064, 1e-5)
probs[1, 3000] = -0.25, 1.25
with pytest.raises(ValueError, match="holds -0.25"):
    eu.Categorical(probs=jax.device_put(probs, split))
"""
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", code], env=os.environ | flags, check=True)
