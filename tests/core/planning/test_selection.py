import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import shannon

import jaxeu as eu
from jaxeu.kernels import SquaredExponential

KEY = jax.random.key(0)


def greedy(worth_of, candidates, budget):
    """By brute force, from the worth of a whole batch."""
    picks, totals = [], [0]
    for _ in range(budget):
        each = [worth_of([*picks, candidate]) for candidate in range(candidates)]
        picks.append(int(np.argmax(each)))
        totals.append(max(each))
    return picks, np.diff(totals)


def test_one_gp_against_dense_conditioning(x64):
    pool, targets, weights = np.array([-2, -0.2, 0.5, 0.9, 4]), np.array([0.6, -1.5]), [0.8, 0.2]

    def spread(picks):
        x = np.r_[3, pool[picks]]
        gram, cross = (np.exp(-(np.subtract.outer(x, b) ** 2) / 2) for b in (x, targets))
        explained = (cross * np.linalg.solve(gram + 0.3 * np.eye(len(x)), cross)).sum(0)
        return weights @ np.log(1.3 - explained) / 2

    belief = eu.GPMixture([SquaredExponential()], 0.3, latent="function").condition([3], [1])
    batch = eu.choose(KEY, belief, pool, targets, 5, weights=weights)
    picks, values = greedy(lambda picks: spread([]) - spread(picks), 5, 5)
    assert 1 < len(set(picks)) < 5  # some repeats are worth it, and some are not
    assert batch.indices.tolist() == picks
    assert_allclose(batch.values, values)


@pytest.mark.parametrize(("replicates", "tolerance"), [(27, 1e-12), (26, 0.003)])
def test_a_finite_model_against_every_outcome(x64, replicates, tolerance):
    table = np.random.default_rng(3).dirichlet(np.full(3, 0.6), (6, 6))

    def information(picks):
        outcomes = itertools.product(range(3), repeat=len(picks))
        joint = np.array([table[:, picks, y].prod(1) @ table[:, 5] / 6 for y in outcomes])
        return shannon(joint.sum(0)) + shannon(joint.sum(1)) - shannon(joint.ravel())

    batch = eu.choose(KEY, eu.FiniteModel(table), range(5), 5, 4, replicates=replicates)
    picks, values = greedy(information, 5, 4)
    assert batch.indices.tolist() == picks
    assert_allclose(batch.values, values, atol=tolerance)


@pytest.mark.slow
def test_a_mixtures_second_pick_averages_value_over_the_first_label(x64):
    model, pool = eu.problems.output_scale(), np.array([-1.0, 2.5, 3.0])
    batch = eu.choose(KEY, model, pool, 5.0, 2, replicates=2048)
    first, law = pool[batch.indices[0]], model.predict(0.0).components
    nodes, shares = np.polynomial.hermite_e.hermegauss(40)
    labels = np.outer(law.std, nodes).reshape(-1, 1)
    after = jax.vmap(lambda y: model.condition([first], y).value(pool, 5.0).value)(labels)
    expected = np.tile(shares / shares.sum() / 2, 2) @ after
    assert batch.indices[1] == expected.argmax()
    assert_allclose(batch.values[1], expected.max(), atol=2e-3)


def test_worthless_repeats_give_way_to_new_places():
    table = np.eye(2)[[[0, 0, 0], [1, 1, 1]]]
    assert eu.choose(KEY, eu.FiniteModel(table), [0, 1, 2], 0, 3).indices.tolist() == [0, 1, 2]


def test_a_tiny_value_still_beats_none():
    model = eu.FiniteModel([[[0.515, 0.485], [0.5, 0.5]], [[0.485, 0.515], [0.5, 0.5]]])
    assert eu.choose(KEY, model, [0, 1], 0, 2).indices.tolist() == [0, 0]
