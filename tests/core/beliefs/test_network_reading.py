"""How ``linearise`` reads a network: its inputs, its outputs, its weights and its mode."""

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax.training.train_state import TrainState
from oracles import approx

import jaxeu as eu
from jaxeu.core.beliefs.network.reading import read

KEY = jax.random.key(0)
X = np.random.default_rng(0).normal(size=(20, 1)).astype(np.float32)
Y = np.sin(X[:, 0])
IDS = np.arange(20) % 4
QUERIES = np.float32([[-3], [0], [4]])
FIXED = {"prior_variance": 2.0, "noise_variance": 0.1}


@pytest.fixture
def nnx():
    return pytest.importorskip("flax.nnx", exc_type=ImportError)


def variances(features):
    """Of Bayesian linear regression on these features."""
    rows, queries = np.float64(features(X)), np.float64(features(QUERIES))
    covariance = np.linalg.inv(rows.T @ rows / 0.1 + np.eye(rows.shape[1]) / 2)
    return np.einsum("qv,vw,qw->q", queries, covariance, queries) + 0.1


def count(apply, params, likelihood="normal"):
    """Of the weights that are found."""
    network, arrays, _ = read(apply, params, X, likelihood)
    return sum(arrays[place].size for place in network.weights)


def linear(w, x):
    return x @ w


def lookup(w, x):
    return w[x]


@pytest.mark.parametrize(
    ("dtype", "over"),
    [(int, "all"), (int, "last"), (bool, "all"), (np.float16, "all"), (jnp.bfloat16, "all")],
)
def test_a_query_is_not_rounded_to_the_training_inputs_dtype(dtype, over):
    x = IDS[:, None].astype(dtype)
    belief = eu.linearise(linear, np.float32([[2]]), x, 2.0 * IDS, "normal", over=over, **FIXED)
    assert belief.predict([[2.7]]).mean[0] == approx(5.4, abs=1e-5)


def test_ids_are_whole_and_do_not_wrap_round():
    table = np.arange(400, dtype=np.float32) / 400
    belief = eu.linearise(lookup, table, np.uint8(IDS), IDS, "normal", over="all", **FIXED)
    assert belief.predict([2.0, 300.0]).mean == approx([2 / 400, 300 / 400], abs=1e-5)
    with pytest.raises(ValueError, match=r"whole numbers.*holds 2\.7"):
        belief.predict([2.7])
    traced = jax.jit(lambda x: belief.uncertainty(x).epistemic)(jnp.array([2.0, 2.7]))
    assert np.isnan(traced[1])


@pytest.mark.parametrize(
    "apply", [lambda w, x: w[x.astype(int)], lambda w, x: (x[:, None] == jnp.arange(4)) @ w]
)
def test_a_network_that_makes_ids_of_floats_takes_ids(apply):
    network = read(apply, np.float32([1, 2, 3, 4]), IDS, "normal")[0]
    with pytest.raises(ValueError, match="whole numbers"):
        network.inputs(np.array([2.7]), "x")


def affine(params, x):
    return x @ params["w"] + params["b"]


def affine_params(outputs):
    return {"w": np.full((1, outputs), 0.01, np.float32), "b": np.full(outputs, 0.5, np.float32)}


@pytest.mark.parametrize(
    ("after", "likelihood", "message"),
    [
        (jax.nn.sigmoid, "bernoulli", "before the sigmoid"),
        (jax.nn.log_sigmoid, "bernoulli", "before the log_sigmoid"),
        (jnp.exp, "bernoulli", "before the exp"),
        (jnp.exp, "poisson", "returns rates"),
        (jax.nn.softplus, "poisson", "returns rates"),
        (jax.nn.softmax, "categorical", "before the softmax"),
        (jax.nn.sigmoid, "categorical", "returns probabilities"),
    ],
)
def test_an_inverse_link_at_the_end_is_named(after, likelihood, message):
    params = affine_params(2 if likelihood == "categorical" else 1)

    def fit(params):
        return eu.linearise(lambda *a: after(affine(*a)), params, X, Y > 0, likelihood, over="all")

    for call in (fit, jax.jit(fit)):
        with pytest.raises(ValueError, match=message):
            call(params)


@pytest.mark.parametrize(
    ("after", "likelihood"),
    [
        (lambda z: z, "bernoulli"),  # on the data, each of these three lies near 0.5
        (lambda z: z, "poisson"),
        (lambda z: z, "categorical"),
        (lambda z: z - 1, "bernoulli"),
        (jax.nn.log_softmax, "categorical"),
        (lambda z: jnp.log(jax.nn.softplus(z + 1)), "poisson"),
        (lambda z: 5 + jnp.tanh(z), "poisson"),
        (jax.nn.sigmoid, "normal"),
    ],
)
def test_outputs_that_only_look_like_probabilities_pass(after, likelihood):
    outputs = 2 if likelihood == "categorical" else 1
    assert count(lambda *a: after(affine(*a)), affine_params(outputs), likelihood) == 2 * outputs


def test_the_bias_is_found_by_what_it_does():
    params = {
        "a": np.float32([[0.3]]),  # the bias, shaped as a kernel could be
        "head": {"w": np.float32([[1], [-1], [2]]), "z": np.float32([0.2])},  # z is a hidden bias
    }

    def hidden(params, x):
        return jnp.tanh(x * jnp.arange(1.0, 4) + params["head"]["z"])

    def apply(params, x):
        return 3 * (hidden(params, x) @ params["head"]["w"] + params["a"])

    belief = eu.linearise(apply, params, X, Y, "normal", over="last", **FIXED)
    true = variances(lambda x: 3 * np.c_[hidden(params, x), np.ones(len(x))])
    assert belief.predict(QUERIES).variance == approx(true, rel=1e-4)


class Linen(nn.Module):
    batch_statistics: bool = False
    dropout: bool = False

    @nn.compact
    def __call__(self, x):
        x = nn.tanh(nn.BatchNorm(not self.batch_statistics)(nn.Dense(3)(x)))
        return nn.Dense(1)(nn.Dropout(0.5, deterministic=not self.dropout)(x))


WEIGHTS = 6 + 6 + 4  # of that network, and of its twins in nnx and equinox


def test_linens_statistics_and_an_optimisers_moments_are_no_weights():
    class State(TrainState):
        batch_stats: dict

    def apply(params, statistics, x):
        return Linen().apply({"params": params, "batch_stats": statistics}, x)

    state = State.create(apply_fn=None, tx=optax.adam(0.1), **Linen().init(KEY, X))
    assert count(lambda s, x: apply(s.params, s.batch_stats, x), state) == WEIGHTS
    parts = state.params, state.batch_stats, state.opt_state
    assert count(jax.jit(lambda p, x: apply(p[0], p[1], x)), parts) == WEIGHTS


@pytest.mark.parametrize(
    ("apply", "message"),
    [
        (Linen(batch_statistics=True).apply, "updates its own state"),
        (lambda *a: Linen(batch_statistics=True).apply(*a, mutable=True)[0], "the other rows"),
        (Linen(dropout=True).apply, "asks for a random key"),
        (lambda *a: Linen(dropout=True).apply(*a, rngs={"dropout": KEY}), "random mask"),
        (lambda v, x: Linen().apply(v, x + np.arange(len(x))[:, None]), "equal rows"),
    ],
)
def test_training_mode_is_named(apply, message):
    with pytest.raises(ValueError, match=f"training mode.*{message}"):
        eu.linearise(apply, Linen().init(KEY, X), X, Y, "normal", over="all")


def test_dropout_that_keeps_every_unit_passes():
    def apply(w, x):
        return linear(w, x * jax.random.bernoulli(KEY, 1.0, x.shape))

    assert count(apply, np.float32([[2]])) == 1


def nnx_network(nnx):
    rngs = nnx.Rngs(0)
    layers = nnx.Linear(1, 3, rngs=rngs), nnx.BatchNorm(3, rngs=rngs), jnp.tanh
    return nnx.Sequential(*layers, nnx.Dropout(0.5, rngs=rngs), nnx.Linear(3, 1, rngs=rngs))


def test_an_nnx_module_runs_in_inference_mode_and_is_left_as_it_was(nnx):
    model = nnx_network(nnx)
    first, norm, _, dropout, last = model.layers
    belief = eu.linearise(lambda m, x: m(x), model, X, Y, "normal", over="last", **FIXED)
    true = variances(lambda x: np.c_[np.tanh(first(x) / np.sqrt(1 + 1e-5)), np.ones(len(x))])
    assert belief.predict(QUERIES).variance == approx(true, rel=1e-4)
    assert belief.predict(QUERIES).mean == approx(last(np.tanh(first(QUERIES)))[:, 0], abs=1e-4)
    assert count(lambda m, x: m(x), model) == WEIGHTS

    graph, params, rest = nnx.split(model, nnx.Param, ...)
    with pytest.raises(ValueError, match="training mode"):
        count(lambda p, x: nnx.merge(graph, p, rest)(x), params)
    assert not (norm.use_running_average)
    assert not (dropout.deterministic)
    assert not (norm.mean[...].any())

    model.eval()
    graph, state = nnx.split(model)
    assert count(lambda s, x: nnx.merge(graph, s)(x), state) == WEIGHTS


def test_a_tied_nnx_weight_is_one_weight(nnx):
    layer = nnx.Linear(1, 1, rngs=nnx.Rngs(0))
    assert count(lambda m, x: m(x), nnx.Sequential(layer, jnp.tanh, layer)) == 2


def test_equinox_runs_in_inference_mode_and_its_state_is_no_weight():
    def build():
        norm = eqx.nn.BatchNorm(3, "batch", mode="ema")
        layers = [eqx.nn.Linear(1, 3, key=KEY), norm, eqx.nn.Dropout(0.5)]
        return eqx.nn.Sequential([*layers, eqx.nn.Linear(3, 1, key=KEY)])

    def run(model, state, x):
        each = jax.vmap(lambda row: model(row, state, key=KEY), 0, (0, None), axis_name="batch")
        return each(x)

    model, state = eqx.nn.make_with_state(build)()
    state = run(model, state, X)[1]
    network, arrays, _ = read(lambda p, x: run(*p, x)[0], (model, state), X, "normal")
    assert sum(arrays[place].size for place in network.weights) == WEIGHTS
    true = run(eqx.nn.inference_mode(model), state, X)[0]
    assert network(arrays, {}, X) == approx(true, abs=1e-5)

    params, static = eqx.partition(model, eqx.is_array)
    with pytest.raises(ValueError, match=r"training mode.*random mask"):
        count(lambda p, x: run(eqx.combine(p[0], static), p[1], x)[0], (params, state))
