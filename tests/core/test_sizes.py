"""Large calls are computed in blocks, or refused at once. Compiling one shows its memory."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxeu as eu
from jaxeu.core.base import block_size
from jaxeu.core.beliefs import simulation
from jaxeu.core.beliefs.finite import model, table

KEY = jax.random.key(0)
GP = eu.GPMixture([eu.kernels.Matern32(), eu.kernels.Matern52()], 0.1, latent="function")


def floats(*shape):
    return jax.ShapeDtypeStruct(shape, np.float32)


def ints(*shape):
    return jax.ShapeDtypeStruct(shape, np.int32)


def finite(method):
    return lambda likelihood, *rest: getattr(eu.FiniteModel(likelihood), method)(*rest)


def choose(likelihood, candidates, targets):
    return eu.choose(KEY, eu.FiniteModel(likelihood), candidates, targets, 2)


@pytest.mark.parametrize(
    ("call", "shapes"),
    [
        (finite("condition"), [floats(5000, 4, 2), ints(10**6), ints(10**6)]),
        (finite("learning_curve"), [floats(1000, 1000, 2), *[ints(1000)] * 4]),
        (
            finite("learning_curve"),
            [floats(5000, 4, 2), ints(10**6), ints(10**6), ints(4), ints(9)],
        ),
        (finite("uncertainty"), [floats(5000, 4, 2), ints(10**6)]),
        pytest.param(choose, [floats(5000, 2, 1000), ints(2), ints(1)], marks=pytest.mark.slow),
        pytest.param(
            choose, [floats(4, 200_000, 2), ints(200_000), ints(10_000)], marks=pytest.mark.slow
        ),
    ],
)
def test_memory_stays_bounded(call, shapes):
    assert jax.jit(call).lower(*shapes).compile().memory_analysis().temp_size_in_bytes < 1e9


@pytest.mark.slow
def test_blocks_and_counts_change_no_answer(x64, monkeypatch):
    rng = np.random.default_rng(0)
    likelihood = rng.dirichlet(np.ones(3), (5, 4))
    likelihood[0, 0] = 0, 0.5, 0.5
    x, y = rng.integers(0, 4, 60), rng.integers(0, 3, 60)

    def answers():
        belief = eu.FiniteModel(likelihood)
        curve = belief.learning_curve(x, y, [3, 0, 1], [0, 7, 7, 60])
        return belief.condition(x, y, x > 0).weights, curve, belief.uncertainty(x[:9])

    whole = answers()
    for module in table, model:
        monkeypatch.setattr(module, "WHOLE", 31)
    for found, right in zip(answers(), whole, strict=True):
        assert_allclose(found, right, 1e-10, 1e-14)


def test_blocks_of_candidates_change_no_choice(monkeypatch):
    belief = eu.FiniteModel(np.random.default_rng(0).dirichlet(np.ones(2), (4, 7)))
    whole = eu.choose(KEY, belief, range(7), [0, 1], 1)
    monkeypatch.setattr(simulation, "MAX_PAIRS", 6)
    assert_allclose(eu.choose(KEY, belief, range(7), [0, 1], 1), whole, 1e-6)


@pytest.mark.parametrize(
    "call",
    [
        lambda: eu.choose(KEY, GP, [0.0, 1.0], [0.0], 2, replicates=10**7),
        lambda: eu.choose(KEY, eu.problems.two_region(), [0, 1], 1, 2, replicates=10**7),
        lambda: GP.value(np.zeros(200_000), np.zeros(10_000)),
        lambda: eu.problems.two_region().value(np.zeros(200_000), np.zeros(10_000)),
        lambda: eu.value(*(eu.Normal(np.zeros((2, n)), 1.0) for n in (200_000, 10_000))),
        lambda: GP.learning_curve([], [], np.zeros(10**6), [0] * 1000),
        lambda: GP.sample_functions(KEY, np.zeros(1000), 10**7),
        lambda: eu.FiniteModel(np.full((5000, 1, 2), 0.5)).predict(np.zeros(10**6)),
        lambda: eu.Normal(np.zeros((10**5, 1)), np.ones(10**5)),
        lambda: eu.surprisal(eu.Mixture(eu.Normal(np.zeros(10**4), 1.0)), np.zeros(10**6)),
        lambda: eu.problems.two_region().sample(KEY, 10**10),
        lambda: eu.problems.two_region().expected_curve(range(20_000)),
        lambda: eu.gradient_flow(np.ones((10**5, 1)), np.ones(10**5), np.ones((10**5, 1)), 1.0),
        lambda: eu.schur(eu.kernels.Matern32(), 0.1, np.zeros(50_000), 0.0, 1.0, [1.0]),
    ],
)
def test_what_cannot_fit_is_refused(call, monkeypatch):
    monkeypatch.setattr(block_size, "host_memory", lambda: 5e9)
    monkeypatch.setattr(block_size, "accelerator_memory", lambda: None)
    with pytest.raises(ValueError, match=r"would take .* GB|too many|at most"):
        call()
