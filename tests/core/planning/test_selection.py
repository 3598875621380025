import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import shannon

import jaxeu as eu
from jaxeu.kernels import SquaredExponential

KEY = jax.random.key(0)


def greedy(worth_of, candidates, budget, repeats=True, costs=1, pending=()):
    """By brute force, from the worth of a whole batch."""
    picks, values = [*pending], []
    for _ in range(budget):
        added = np.array([worth_of([*picks, c]) for c in range(candidates)]) - worth_of(picks)
        allowed = repeats | ~np.isin(range(candidates), picks)
        picks.append(int(np.where(allowed, added / costs, -np.inf).argmax()))
        values.append(added[picks[-1]])
    return picks[len(pending) :], values


PLACES, TARGETS, WEIGHTS = np.array([-2, -0.2, 0.5, 0.9, 4, -1.4]), [0.6, -1.5], [0.8, 0.2]


def spread(picks):
    x = np.r_[3, PLACES[picks]]
    gram, cross = (np.exp(-(np.subtract.outer(x, b) ** 2) / 2) for b in (x, TARGETS))
    explained = (cross * np.linalg.solve(gram + 0.3 * np.eye(len(x)), cross)).sum(0)
    return WEIGHTS @ np.log(1.3 - explained) / 2


def gp_batch(budget, **options):
    belief = eu.GPMixture([SquaredExponential()], 0.3, latent="function").condition([3], [1])
    return eu.choose(KEY, belief, PLACES[:5], TARGETS, budget, weights=WEIGHTS, **options)


def test_one_gp_against_dense_conditioning(x64):
    batch = gp_batch(5)
    picks, values = greedy(lambda picks: spread([]) - spread(picks), 5, 5)
    assert 1 < len(set(picks)) < 5  # some repeats are worth it, and some are not
    assert batch.indices.tolist() == picks
    assert_allclose(batch.values, values)


@pytest.mark.parametrize(
    "options",
    [
        {"repeats": False},
        {"costs": [1, 2, 9, 3, 1]},
        {"pending": [2, 5]},
        {"repeats": False, "costs": [1, 2, 1, 3, 1], "pending": [2, 5]},
    ],
)
@pytest.mark.slow
def test_the_rules_of_a_pool_against_dense_conditioning(x64, options):
    batch = gp_batch(4, **options | {"pending": PLACES[options.get("pending", [])]})
    picks, values = greedy(lambda picks: -spread(picks), 5, 4, **options)
    assert picks != greedy(lambda picks: -spread(picks), 5, 4)[0]
    assert batch.indices.tolist() == picks
    assert_allclose(batch.values, values, atol=1e-12)


def test_pending_inputs_count_as_earlier_picks():
    model = eu.FiniteModel(np.random.default_rng(3).dirichlet(np.full(3, 0.6), (6, 7)))
    pool = np.array([4, 2, 0, 1, 3])
    whole = eu.choose(KEY, model, pool, 5, 4, repeats=False)
    rest = eu.choose(KEY, model, pool, 5, 2, repeats=False, pending=pool[whole.indices[:2]])
    assert_allclose(rest, np.array(whole)[:, 2:], 1e-5)


def test_a_pool_is_labelled_in_rounds_unless_repeats_are_asked_for():
    belief = eu.GLM("normal", 1.0, noise_variance=9.0)
    pool, target = np.array([[1, 0], [0.3, 0.3], [0.1, 1]]), [[1, 0]]

    def picks(**options):
        return eu.choose(KEY, belief, pool, target, 5, **options).indices.tolist()

    assert picks(repeats=True) == [0] * 5
    assert picks() == [0, 1, 2, 0, 1]
    assert picks(pending=pool[:1]) == [1, 2, 0, 1, 2]
    for repeats, expected in (None, [0, 1]), (True, [0, 0]):
        ways = eu.Draws(pool, 0), eu.Probes(pool, 2, repeats)
        assert eu.trichotomy(KEY, belief, target, *ways).probes.tolist() == expected


def test_an_ensemble_labels_a_row_once_and_a_finite_model_repeats_it():
    table = np.array([[[0.6, 0.4], [0.51, 0.49]], [[0.4, 0.6], [0.49, 0.51]]])
    beliefs = eu.Ensemble(eu.Categorical(probs=table)), eu.FiniteModel(table)
    picks = [eu.choose(KEY, belief, [0, 1], 0, 2).indices.tolist() for belief in beliefs]
    assert picks == [[0, 1], [0, 0]]


def test_worthless_picks_go_to_the_cheapest():
    model = eu.FiniteModel(np.full((2, 3, 2), 0.5))
    batch = eu.choose(KEY, model, [0, 1, 2], 0, 3, repeats=False, costs=[3, 1, 2])
    assert batch.indices.tolist() == [1, 2, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": 6, "repeats": False}, "only 5 candidates"),
        ({"budget": 5, "repeats": False, "pending": [0.9, 7]}, "only 4 candidates are not pending"),
        ({"repeats": "no"}, "True or False"),
        ({"costs": [1, 2]}, "each of 5 candidates"),
        ({"costs": [1, 1, 0, 1, 1]}, "costs must be positive"),
        ({"pending": [[0, 0]]}, "pending has shape"),
        ({"pending": [np.nan]}, "pending must be finite"),
    ],
)
def test_bad_rules_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        gp_batch(**{"budget": 1} | options)


@pytest.mark.slow
def test_bad_traced_rules_give_nan():
    @jax.jit
    def values(costs, pending):
        model = eu.problems.two_region(0.1)
        return eu.choose(KEY, model, [0, 1], 1, 2, repeats=False, costs=costs, pending=pending)[1]

    assert np.isnan(values(np.array([1.0, -1.0]), np.zeros(0))).all()
    assert np.isnan(values(np.ones(2), np.zeros(1))).tolist() == [False, True]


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
