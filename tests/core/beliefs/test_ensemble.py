import itertools
from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import categorical_parts
from scipy import special, stats

import jaxeu as eu
from jaxeu.core.beliefs.ensemble import screening

KEY = jax.random.key(0)
RANDOM = np.random.default_rng(0)
TABLE, PRIOR = RANDOM.dirichlet(np.ones(3), (5, 4)), RANDOM.dirichlet(np.ones(5))
TABLE[0, 1] = 0, 0.25, 0.75
RATES, CHANCES = RANDOM.uniform(0.5, 4, (5, 4)), RANDOM.uniform(0.3, 0.8, (5, 4))


class Geometric:
    """In SciPy, and no pytree."""

    batch_shape = CHANCES.shape

    def log_prob(self, outcome):
        return stats.geom.logpmf(outcome + 1, CHANCES)

    def support(self):
        return np.arange(80), 1.0


def information(table, picks, target, weights=None):
    """I(the labels at the picks; the label at the target), over every outcome."""
    paths = np.full((len(table), 1), 1 / len(table)) if weights is None else weights[:, None]
    for pick in picks:
        paths = (paths[..., None] * table[:, pick, None]).reshape(len(table), -1)
    joint = paths.T @ table[:, target]
    return special.rel_entr(joint, np.outer(joint.sum(1), joint.sum(0))).sum()


@pytest.mark.parametrize(
    ("law", "table"),
    [
        (lambda: eu.Categorical(probs=TABLE), TABLE),
        (lambda: eu.Bernoulli(probs=CHANCES), np.stack([1 - CHANCES, CHANCES], -1)),
        (lambda: eu.Poisson(RATES), stats.poisson.pmf(np.arange(40), RATES[..., None])),
        (Geometric, stats.geom.pmf(np.arange(1, 81), CHANCES[..., None])),
    ],
    ids=["categorical", "bernoulli", "poisson", "own"],
)
@pytest.mark.slow
def test_each_law_against_its_table(x64, law, table):
    x, y = [1, 3, 3], [0, 1, 0]
    belief = eu.Ensemble(law(), PRIOR).condition([*x, 99], [*y, -1], [1, 1, 1, 0])
    weights = PRIOR * table[:, x, y].prod(1)
    weights /= weights.sum()
    assert_allclose(belief.weights, weights)
    assert_allclose(belief.uncertainty([2, 0]), categorical_parts(table[:, [2, 0]], weights), 1e-6)
    assert_allclose(belief.predict(2).log_prob(1), np.log(weights @ table[:, 2, 1]))
    alone = [information(table, [c], 3, weights) for c in range(3)]
    assert_allclose(belief.value([0, 1, 2], 3).value, alone, 1e-6)
    batch = eu.choose(KEY, belief, [0, 1, 2], 3, 2, repeats=False)
    assert_allclose(batch.values.sum(), information(table, batch.indices, 3, weights), 0.01)


def linear_members(count):
    """Independent unit normal weights, at nodes that match their moments; and their inputs."""
    nodes, shares = np.polynomial.hermite_e.hermegauss(count)
    features = np.array([[0.8, 0], [0.7, 0.1], [0, 0.6], [1, 1], [0, 1]])
    means = np.array([*itertools.product(nodes, nodes)]) @ features.T
    return eu.Ensemble(eu.Normal(means, 1.0), np.outer(shares, shares).ravel()), features


def term_after(features, picks, target):
    precision = np.eye(2) + features[picks].T @ features[picks]
    return np.log1p(features[target] @ np.linalg.solve(precision, features[target])) / 2


@pytest.mark.slow
def test_normal_members_against_bayesian_linear_regression():
    belief, features = linear_members(12)
    term = partial(term_after, features, target=3)
    assert_allclose(belief.condition([0], [0.3]).uncertainty(3).epistemic, term([0]), 0.01)
    batch = eu.choose(KEY, belief, [0, 1, 2], 3, 3, repeats=False)
    assert batch.indices.tolist() == [1, 2, 0]
    assert_allclose(batch.values, -np.diff([term([1, 2, 0][:n]) for n in range(4)]), 0.05)


@pytest.mark.slow
def test_a_regression_trichotomy_against_its_closed_form():
    features = np.array([[0.8, 0], [0, 0.6], [1, 1], [0, 1]])
    draws = stats.norm.ppf(stats.qmc.Sobol(2, seed=0).random(512))
    belief = eu.Ensemble(eu.Normal(draws @ features.T, 1.0))
    split = eu.trichotomy(KEY, belief, [2, 3], eu.Draws([0], 3), eu.Probes([1], 1), replicates=256)
    now, drawn, probed = (
        np.array([term_after(features, picks, target) for target in (2, 3)])
        for picks in ([], [0, 0, 0], [0, 0, 0, 1])
    )
    assert_allclose(split.sample_reducible, now - drawn, atol=0.005)
    assert_allclose(split.mechanism_reducible, drawn - probed, atol=0.005)


@pytest.mark.slow
def test_screening_finds_the_best_for_its_cost():
    random = np.random.default_rng(1)
    table = random.dirichlet(np.full(3, 0.5), (12, 330))
    table[table < 0.02] = 0
    table /= table.sum(-1, keepdims=True)
    belief, targets = eu.Ensemble(eu.Categorical(probs=table)), range(300, 330)
    costs, pool = random.uniform(1, 3, 300), np.arange(300)
    assert screening.cheaper_than_summing(300, 256 * 30 * 3)

    def worth(picks):
        return np.mean([information(table, picks, target) for target in targets])

    batch = eu.choose(KEY, belief, pool, targets, 2, repeats=False, costs=costs, pending=[7])
    picks = [7]
    for pick, value in zip(*batch, strict=True):
        added = np.array([worth([*picks, c]) for c in pool]) - worth(picks)
        assert_allclose(value, added[pick], 0.03)
        assert (added / costs)[pick] > 0.97 * np.delete(added / costs, picks).max()
        picks.append(int(pick))


@pytest.mark.slow
def test_a_forest_falls_back_on_unlike_candidates_and_says_so():
    # Eight trees. Of five kinds of candidate, three tell them apart. Each kind has five copies.
    bits = np.array([*itertools.product([0, 1], repeat=3)])
    kinds = np.c_[bits, bits.sum(1) > 1, bits.sum(1) > 2]
    votes = np.c_[np.zeros((8, 3), int), kinds.repeat(5, 1), bits]
    belief = eu.Ensemble(eu.Categorical(probs=np.eye(2)[votes]))
    with pytest.warns(UserWarning, match="from pick 4 of 5") as caught:
        batch = eu.choose(KEY, belief, range(28), [28, 29, 30], 5)
    assert caught[0].filename == __file__
    assert sorted((batch.indices - 3) // 5) == [0, 1, 2, 3, 4]
    assert_allclose(batch.values, np.log(2) / 3 * np.array([1, 1, 1, 0, 0]), atol=1e-6)


def logistic(draws, dimension):
    """Chances at 20 pool inputs; at a target on a weight that they miss; and at one like them."""
    random = np.random.default_rng(0)
    features = np.c_[random.normal(size=(22, dimension)), np.zeros(22)]
    features[20] = 2 * np.eye(dimension + 1)[-1]
    return special.expit(random.normal(size=(draws, dimension + 1)) @ features.T)


def split_of(chances, targets, budget):
    same, different = eu.Draws(range(20), budget), eu.Probes([20], 1)
    return eu.trichotomy(KEY, eu.Ensemble(eu.Bernoulli(probs=chances)), targets, same, different)


@pytest.mark.slow
def test_a_hundred_draws_are_refused():
    with pytest.raises(ValueError, match=r"artefact.*2 of 2 targets.*linearise.*GLM.from_draws"):
        split_of(logistic(100, 10), [20, 21], 100)
    traced = jax.jit(partial(split_of, targets=[20, 21], budget=100))(logistic(100, 10))
    assert np.isnan([traced.sample_reducible, traced.mechanism_reducible, traced.remaining]).all()


@pytest.mark.slow
def test_each_target_is_judged_alone_unless_it_is_negligible():
    # The pool's labels settle targets 0 to 19, and single out members who differ at target 20.
    chances = logistic(40, 1)
    chances[:, :20] = (
        np.random.default_rng(0).permuted(np.tile(np.arange(40) % 2, (20, 1)), axis=1).T
    )
    chances[:, 1:20] = chances[:, np.arange(1, 20) % 3]
    chances[:, 21] = 0.5 + (chances[:, 20] - 0.5) / 100
    with pytest.raises(ValueError, match=r"targets\[20\].*1 of 21"):
        split_of(chances, range(21), 60)
    split = split_of(chances, [*range(20), 21], 60)  # a plain shuffle removes a sixth of these
    assert_allclose(split.sample_reducible[:20], np.log(2), 1e-4)


@pytest.mark.slow
def test_many_draws_agree_with_quadrature():
    nodes, shares = np.polynomial.hermite_e.hermegauss(60)
    ones = special.expit(np.outer(nodes, [1.5, 1.0]))
    table = np.stack([1 - ones, ones], -1)
    truth = information(table, [0] * 8, 1, shares / shares.sum())
    draws = np.random.default_rng(0).normal(size=(4000, 2))
    belief = eu.Ensemble(eu.Bernoulli(logits=draws @ [[1.5, 1, 0], [0, 0, 2]]))
    split = eu.trichotomy(KEY, belief, [1, 2], eu.Draws([0], 8), eu.Probes([2], 1))
    assert_allclose(split.sample_reducible, [truth, 0], atol=0.003)


def belief():
    return eu.Ensemble(eu.Categorical(probs=TABLE))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: eu.Ensemble(TABLE), "must be a law"),
        (lambda: eu.Ensemble(eu.Normal([0.0, 1.0], 1.0)), r"\[members, inputs\]"),
        (lambda: eu.Ensemble(belief().predict([0, 1])), "give its .components"),
        (lambda: eu.Ensemble(eu.Dirichlet(TABLE + 1)), "give Categorical"),
        (lambda: eu.Ensemble(eu.MultivariateNormal(TABLE, np.eye(3))), "one output as a Normal"),
        (lambda: eu.Ensemble(belief().law, [1, 1]), "each of 5 members"),
        (lambda: belief().uncertainty(4), "from 0 to 3"),
        (lambda: belief().value([True, False, True, False], 0), "looks like a mask"),
        (lambda: belief().condition([0], [3]), "from 0 to 2"),
        (lambda: eu.Ensemble(eu.Bernoulli(probs=[[0], [0]])).condition(0, 1), "probability 0"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
