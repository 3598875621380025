"""``linearise`` in function space and by sketches, against dense NumPy."""

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree
from oracles import approx

import jaxeu as eu
from jaxeu.core.beliefs.network import fitting, sketched_fit

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
X = RNG.uniform(-2, 2, (700, 2)).astype(np.float32)
TRUTH = np.sin(2 * X[:, 0]) + X[:, 1] / 2
Y = (TRUTH + RNG.normal(0, 0.2, 700)).astype(np.float32)
QUERIES = np.r_[X[-12:], 3 * X[-4:]]
FIXED = {"prior_variance": 0.5, "noise_variance": 0.04}


def mlp(width, outputs=1):
    net = nn.Sequential([nn.Dense(width), nn.relu, nn.Dense(width), nn.relu, nn.Dense(outputs)])
    return net, net.init(KEY, X)


def dense(net, params, x, residuals=None):
    """The tangent kernel's GP at the queries: the change in the mean, and the covariance."""
    flat, unravel = ravel_pytree(params)
    gradient = jax.grad(lambda w, row: net.apply(unravel(w), row[None])[0, 0])
    jacobian = np.float64(jax.vmap(gradient, (None, 0))(flat, np.r_[x, QUERIES]))
    kernel, n = 0.5 * jacobian @ jacobian.T, len(x)
    solved = np.linalg.solve(kernel[:n, :n] + 0.04 * np.eye(n), kernel[:n, n:])
    return None if residuals is None else residuals @ solved, kernel[n:, n:] - kernel[
        n:, :n
    ] @ solved


@pytest.mark.parametrize(("width", "tolerance"), [(128, 1e-4), (320, 0.05)])
@pytest.mark.slow
def test_many_weights_and_few_rows_give_the_tangent_kernels_gp(width, tolerance):
    net, params = mlp(width)  # 17,025 weights, and 104,001
    belief = eu.linearise(net.apply, params, X[:50], Y[:50], "normal", **FIXED)
    law, outputs = belief.predict(QUERIES), net.apply(params, QUERIES)[:, 0]
    assert law.mean == approx(outputs, abs=1e-5)
    assert law.variance - 0.04 == approx(dense(net, params, X[:50])[1].diagonal(), rel=tolerance)

    new = QUERIES[-2:]
    residuals = np.r_[np.zeros(50), 1 - outputs[-2:]]
    moved, covariance = dense(net, params, np.r_[X[:50], new], residuals)
    after = belief.condition(new, np.ones(2)).predict(QUERIES)
    assert after.mean == approx(outputs + moved, abs=tolerance)
    assert after.variance - 0.04 == approx(covariance.diagonal(), rel=tolerance)


@pytest.mark.slow
def test_many_weights_and_many_rows_are_sketched_without_bias(monkeypatch):
    monkeypatch.setattr(fitting, "EXACT_NORMAL", 0)
    monkeypatch.setattr(sketched_fit, "LEAST_RANK", 256)
    net, params = mlp(32)
    belief = eu.linearise(net.apply, params, X[:600], Y[:600], "normal", **FIXED)
    ratios = (belief.predict(QUERIES).variance - 0.04) / dense(net, params, X[:600])[1].diagonal()
    assert ratios.mean() == approx(1, abs=0.05)
    assert ratios == approx(np.ones(16), abs=0.2)  # a quarter of the usual rank, so twice the noise


@pytest.mark.slow
def test_the_three_methods_agree_on_classes(monkeypatch):
    net, params = mlp(12, 3)
    y = np.digitize(Y[:64], [-0.5, 0.5])

    def belief():
        return eu.linearise(net.apply, params, X[:64], y, "categorical")

    beliefs = [belief()]  # 231 weights and 128 outputs: a full covariance
    monkeypatch.setattr(fitting, "JACOBIAN_ENTRIES", 0)
    beliefs.append(belief())
    monkeypatch.setattr(fitting, "EXACT", 0)
    monkeypatch.setattr(sketched_fit, "LEAST_RANK", 256)
    beliefs.append(belief())
    full, in_function_space, sketched = (each.uncertainty(QUERIES).epistemic for each in beliefs)
    assert in_function_space == approx(full, rel=0.03)  # they start, and so stop, apart
    assert sketched == approx(full, rel=0.15)


@pytest.mark.slow
def test_the_initial_weights_do_not_pass_for_a_wide_prior():
    (net, params), adam = mlp(128), optax.adam(3e-3)

    def step(state, _):
        gradient = jax.grad(lambda p: ((net.apply(p, X[:50])[:, 0] - Y[:50]) ** 2).mean())(state[0])
        updates, memory = adam.update(gradient, state[1])
        return (optax.apply_updates(state[0], updates), memory), None

    params = jax.lax.scan(step, (params, adam.init(params)), length=1000)[0][0]
    belief = eu.linearise(net.apply, params, X[:50], Y[:50], "normal")
    law = belief.predict(X[100:])
    assert 0.02 < belief.noise_variance < 0.08
    # At the trained weights, the evidence gives over a hundred times the real squared error.
    assert 0.3 < law.variance.mean() / np.mean((law.mean - Y[100:]) ** 2) < 5
