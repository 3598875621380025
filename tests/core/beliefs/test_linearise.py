import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from oracles import approx
from scipy import optimize

import jaxeu as eu

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
X = RNG.normal(size=(20, 1)).astype(np.float32)
Y = np.sin(X[:, 0])
QUERIES = np.float32([[-3], [0], [4]])
FIXED = {"prior_variance": 2.0, "noise_variance": 0.1}


def variances(at_rows, at_queries):
    """Of Bayesian linear regression on these Jacobians."""
    rows, queries = np.float64(at_rows), np.float64(at_queries)
    covariance = np.linalg.inv(rows.T @ rows / 0.1 + np.eye(rows.shape[1]) / 2)
    return np.einsum("qv,vw,qw->q", queries, covariance, queries) + 0.1


class Net(nn.Module):
    outputs: int = 1

    @nn.compact
    def __call__(self, x, features=False):
        x = nn.tanh(nn.BatchNorm(use_running_average=True)(nn.Dense(3, name="z")(x)))
        return x if features else nn.Dense(self.outputs, name="a")(x)  # the last, but first by name


def test_flax_over_the_last_layer_and_over_all():
    net = Net()
    variables = net.init(KEY, X)
    last = eu.linearise(net.apply, variables, X, Y, "normal", over="last", **FIXED).predict(QUERIES)
    features = (np.c_[net.apply(variables, x, True), np.ones(len(x))] for x in (X, QUERIES))
    assert last.variance == approx(variances(*features), rel=1e-4)
    assert last.mean == approx(net.apply(variables, QUERIES)[:, 0], abs=1e-5)

    flat, unravel = ravel_pytree(variables["params"])
    jacobian = jax.jacobian(lambda w, x: net.apply(variables | {"params": unravel(w)}, x)[:, 0])
    belief = eu.linearise(net.apply, variables, X, Y, "normal", **FIXED)
    true = variances(jacobian(flat, X), jacobian(flat, QUERIES))
    assert belief.predict(QUERIES).variance == approx(true, rel=1e-4)
    more = variances(jacobian(flat, np.r_[X, QUERIES]), jacobian(flat, QUERIES))
    after = belief.condition(QUERIES, np.zeros(3))
    assert after.predict(QUERIES).variance == approx(more, rel=1e-4)


def test_equinox_with_a_scalar_output():
    model = eqx.nn.MLP(1, "scalar", 4, 1, key=KEY)
    belief = eu.linearise(lambda m, x: jax.vmap(m)(x), model, X, Y, "normal", over="last", **FIXED)
    hidden = jax.vmap(lambda x: jnp.append(jax.nn.relu(model.layers[0](x)), 1))
    true = variances(hidden(X), hidden(QUERIES))
    assert belief.predict(QUERIES).variance == approx(true, rel=1e-4)


@pytest.mark.parametrize(("over", "after"), [("last", jax.nn.log_softmax), ("all", lambda a: a)])
@pytest.mark.slow
def test_a_linear_classifier_at_the_glms_mean_is_the_glm(over, after):
    x = RNG.normal(size=(40, 3)).astype(np.float32)
    y = (2 * x + RNG.gumbel(size=(40, 3))).argmax(1)
    glm = eu.GLM("categorical", 1.0, 3).condition(x, y)
    params = {"w": glm.mean.T}  # square, so its shape does not say which axis is the classes'

    def apply(params, x):
        return after(x @ params["w"].T)

    belief = eu.linearise(apply, params, x, y, "categorical", over=over, prior_variance=1.0)
    assert np.allclose(belief.uncertainty(2 * x), glm.uncertainty(2 * x), atol=0.003)
    ours, theirs = (
        eu.trichotomy(KEY, each, x[:3], eu.Draws(x, 20), eu.Probes(x, 2), replicates=8)
        for each in (belief, glm)
    )
    assert ours.same.epistemic == approx(theirs.same.epistemic, abs=0.003)


@pytest.mark.slow
def test_integer_inputs_reach_the_network_as_integers():
    net, tokens = nn.Sequential([nn.Embed(5, 4), nn.Dense(1)]), np.arange(20) % 4
    belief = eu.linearise(
        net.apply, net.init(KEY, tokens), tokens, tokens % 2, "bernoulli", over="all"
    )
    terms = belief.uncertainty(np.arange(5)).epistemic
    assert terms[4] > terms[:4].max()  # the one that it has not seen
    with pytest.raises(ValueError, match="not finite at some input"):
        belief.uncertainty(np.arange(5) + 1)


@pytest.mark.slow
def test_it_is_traced():
    net = Net(3)
    variables, y = net.init(KEY, X), np.digitize(X[:, 0], [-0.5, 0.5])

    def terms(variables):
        return (
            eu.linearise(net.apply, variables, X, y, "categorical").uncertainty(QUERIES).epistemic
        )

    assert jax.jit(terms)(variables) == approx(terms(variables), rel=0.03)


@pytest.mark.parametrize(
    ("outputs", "after", "likelihood", "message"),
    [
        (1, jnp.tanh, "normal", "straight from a dense layer"),
        (3, lambda a: a, "bernoulli", "gives 3 for each input"),
        (1, lambda a: a, "categorical", 'use "bernoulli"'),
        (1, lambda a: (a, a), "bernoulli", "must return one array"),
        (1, lambda a: a * np.nan, "bernoulli", "must be finite"),
    ],
)
def test_a_wrong_network_is_named(outputs, after, likelihood, message):
    net = Net(outputs)
    with pytest.raises(ValueError, match=message):
        eu.linearise(
            lambda *a: after(net.apply(*a)), net.init(KEY, X), X, Y > 0, likelihood, over="last"
        )


def test_wrong_sizes_are_named():
    belief = eu.linearise(Net().apply, Net().init(KEY, X), X, Y, "normal", **FIXED)
    with pytest.raises(ValueError, match=r"inputs of shape \[n, 1\]"):
        belief.predict(np.ones((3, 2)))


def test_the_evidence_settles_when_the_rows_say_little(x64):
    x, trained = np.random.default_rng(0).normal(size=(20, 3)), np.array([0.3, 0.2, 0.1])
    options = {"over": "all", "prior_variance": "evidence", "noise_variance": 1e5}
    belief = eu.linearise(lambda w, x: x @ w, trained, x, x @ trained + 0.01, "normal", **options)
    curvatures = np.linalg.eigvalsh(x.T @ x) / 1e5

    def loss(variance):
        return trained @ trained / variance + np.log1p(variance * curvatures).sum()

    best = optimize.minimize_scalar(loss, bounds=(1, 100)).x
    assert belief.prior_variance == pytest.approx(best, 0.02)


def test_units_that_weight_decay_has_killed_do_not_spoil_the_evidence(x64):
    x = np.random.default_rng(0).normal(size=(8, 40))
    options = {"over": "all", "prior_variance": "evidence", "noise_variance": 0.5}

    def chosen(dead):
        rows, trained = x * np.where(np.arange(40) < 20, 1, dead), 1.0 * (np.arange(40) < 20)
        belief = eu.linearise(lambda w, x: x @ w, trained, rows, x[:, 0], "normal", **options)
        return belief.prior_variance

    assert chosen(1e-15) == pytest.approx(chosen(0), 0.02)
