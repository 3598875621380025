from collections import Counter

import jax
import numpy as np
import pytest
from scipy import special, stats

from jaxeu.curiosity import CountModel, Transitions
from jaxeu.curiosity.tally import Tally


def dense(alpha):
    """A Dirichlet's predictive entropy, and its expected entropy."""
    total = alpha.sum(-1, keepdims=True)
    gaps = special.digamma(total + 1) - special.digamma(alpha + 1)
    return stats.entropy(alpha, axis=-1), (alpha / total * gaps).sum(-1)


@pytest.mark.parametrize("prior", [0.01, 1, 500])
def test_matches_dense_counts(x64, prior):
    rng, model = np.random.default_rng(0), CountModel(30, 2, prior, capacity=1000)
    alpha = np.full((30, 2, 30), prior / 30)
    for _ in range(5):
        here, there = (rng.random((2, 200)) ** 4 * 30).astype(int)
        action, done = rng.integers(2, size=200), rng.random(200) < 0.2
        model = jax.jit(CountModel.update)(model, Transitions(here, action, there, done))
        np.add.at(alpha, (here, action, there), ~done)
    parts, (total, aleatoric) = model.uncertainty(*np.ogrid[:30, :2]), dense(alpha)
    np.testing.assert_allclose(parts, [total, aleatoric, total - aleatoric], atol=1e-11)
    chances = np.exp(-model.surprisal(*np.ogrid[:30, :2, :30]))
    np.testing.assert_allclose(chances, alpha / alpha.sum(-1, keepdims=True))


def test_a_tiny_term_survives_float32():
    model = CountModel(2, 1, 2).update(Transitions(0, 0, np.arange(10**6) % 2))
    # A difference of entropies would be off by a tenth or more.
    assert model.uncertainty(0, 0).epistemic == pytest.approx(0.5e-6, rel=0.01)


def test_tallies_agree_with_a_counter_when_crowded_and_mapped():
    pairs = np.random.default_rng(0).integers(8, size=(2, 50, 3, 16), dtype=np.int32)

    def tallied(a, b):
        table = Tally.empty(48)
        for batch in zip(a, b, strict=True):
            table, *_ = table.add(*batch, np.ones(16, bool))
        return table.look_up(*np.indices((8, 8)).reshape(2, -1))

    for a, b, found in zip(*pairs, jax.jit(jax.vmap(tallied))(*pairs), strict=True):
        counter = Counter(zip(a.flat, b.flat, strict=True))
        assert found.tolist() == [counter[pair] for pair in np.ndindex(8, 8)]


@pytest.mark.parametrize(
    ("batch", "cause"),
    [(Transitions(0, 0, np.arange(50)), "capacity"), (Transitions(0, 2, 0), "action must hold")],
)
def test_what_cannot_be_counted_is_refused(batch, cause):
    model = CountModel(50, 2, capacity=8)
    with pytest.raises(ValueError, match=cause):
        model.update(batch)
    assert np.isnan(jax.jit(CountModel.update)(model, batch).uncertainty(1, 1).epistemic)


@pytest.mark.slow
def test_capacity_counts_different_transitions_and_not_their_copies():
    copies = Transitions(*np.zeros((3, 200), int))
    model = CountModel(100, 1, capacity=50).update(copies).update(copies)
    assert np.exp(-model.surprisal(0, 0, 0)) == pytest.approx(400.01 / 401)
    fifty = Transitions(np.arange(200) % 50, 0, 0)
    assert np.exp(-model.update(fifty).surprisal(49, 0, 0)) == pytest.approx(4.01 / 5)
    for different in 51, 1000:  # the second overfills the table too
        with pytest.raises(ValueError, match="capacity, 50, is too small"):
            model.update(Transitions(np.arange(different) % 100, 0, np.arange(different) // 100))
