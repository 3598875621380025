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


def vectors(upper, lower, mean=0.0):
    return eu.MultivariateNormal([[mean, 0], [1, 1]], [[1, upper], [lower, 1]])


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
    (lambda v: eu.decompose(eu.Bernoulli(probs=[v, 0.5])), 0.5, 1.5, "probs must lie in"),
    (lambda v: eu.entropy(eu.Bernoulli(logits=v)), np.inf, np.nan, "logits must lie in"),
    (lambda v: eu.surprisal(eu.Bernoulli(probs=0.5), v), 1.0, -1.0, "integers from 0 to 1"),
    (lambda v: eu.decompose(eu.Poisson([v, 1])), 0.0, -1.0, "log rates"),
    (lambda v: eu.decompose(eu.Poisson([v, 1])), 1e9, 1e11, "use float64"),
    (lambda v: eu.Mixture(eu.Poisson([v, 1])).quantile(0.5), 1.0, np.inf, "rate must be finite"),
    (lambda v: eu.surprisal(eu.Poisson(0.0), v), 0.0, 0.5, "whole numbers"),
    (lambda v: eu.decompose(eu.Dirichlet([v, 1])), 0.5, 0.0, "concentration must be positive"),
    (lambda v: eu.decompose(vectors(v, v)), 0.5, 1.5, "not positive definite"),
    (lambda v: eu.entropy(vectors(v, v)), 0.5, 0.99999, "nearly singular"),
    (lambda v: eu.entropy(vectors(v, 0.5)), 0.5, 0.0, "Cholesky factor"),
    (lambda v: eu.entropy(vectors(0, 0, v))[0], 0.5, np.nan, "mean must be finite"),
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
        (lambda: eu.Bernoulli(), "neither"),
        (lambda: eu.Dirichlet([[1.0], [2.0]]), "two or more classes"),
        (lambda: eu.MultivariateNormal([0, 0], [1, 1]), "variances on a diagonal"),
        (lambda: eu.MultivariateNormal([[1.7e9], [1.7e9 + 1]], [[1]]), "too coarse"),
        (lambda: eu.decompose(vectors(0, 0), axis=-1), "coordinates"),
        (lambda: eu.surprisal(vectors(0, 0), 1.0), "vectors of 2"),
        (lambda: vectors(0, 0).support(), "marginals"),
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


class Tensor:
    """Like torch's in bfloat16 and with a gradient, NumPy reads it only once it has neither."""

    def __init__(self, values, size=2, attached=True):
        self.values, self.size, self.attached = values, size, attached

    def detach(self):
        return Tensor(self.values, self.size, False)

    def float(self):
        return Tensor(self.values, 4, self.attached)

    def cpu(self):
        return self

    def is_floating_point(self):
        return True

    def element_size(self):
        return self.size

    def numpy(self, *_, **__):
        if self.attached or self.size == 2:
            raise (RuntimeError if self.attached else TypeError)("NumPy cannot read this")
        return np.float32(self.values)

    __array__ = numpy


@pytest.mark.parametrize("kind", ["stand-in", "bfloat16", "float16", "float32", "float64"])
def test_tensors_serve_as_arrays(kind):
    def tensor(values):
        if kind == "stand-in":
            return Tensor(values)
        torch = pytest.importorskip("torch")
        return torch.tensor(values, dtype=getattr(torch, kind), requires_grad=True)

    def calls(given):
        return (
            eu.decompose(eu.Categorical(logits=given([[1.0, 2], [0.5, 0]])), given([1.0, 3])),
            eu.decompose(eu.Normal([given([1.0, 2]), [given(0.5), 0]], given(2.0))),
            eu.surprisal(eu.Poisson(given(1.5)), given([0.0, 4])),
            gp(given(0.5)).condition(given([0.0, 1]), given([1.0, 2])).uncertainty(given(3.0)),
        )

    jax.tree.map(np.testing.assert_array_equal, calls(tensor), calls(lambda values: values))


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
    flags = {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", code], env=os.environ | flags, check=True)
