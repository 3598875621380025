"""Results print as a few labelled lines."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxeu as eu
from jaxeu.core.base.printing import summary


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (np.float32(1 / 3), "0.3333"),
        (np.array([[1, 2], [3, 4]]), "[[1, 2], [3, 4]]"),
        (np.array([True, False]), "[True, False]"),
        (1e7 + np.array([0.25, 0.5]), "[10000000.25, 10000000.5]"),
        (np.arange(100), "from 0 to 99, shape (100,)"),
        (np.r_[0:9, np.inf, np.nan], "mean 4, from 0 to 8, 1 infinite, 1 NaN, shape (11,)"),
        (np.full(7, 0.5), "all 0.5, shape (7,)"),
        (np.full(7, np.inf), "7 infinite, shape (7,)"),
        (np.zeros((0, 2)), "empty, shape (0, 2)"),
        (np.array([0.5, 1], jnp.bfloat16), "[0.5, 1]"),
        (jax.ShapeDtypeStruct((3, 2), np.float32), "float32[3, 2]"),
        ((0.5, None), "(0.5, None)"),
    ],
)
def test_a_value_takes_one_line(value, text):
    assert summary(value) == text


def test_large_and_traced_results_take_a_few_lines():
    def results(many):
        law = eu.Normal(many, 1.0)
        return (
            eu.Mixture(law),
            eu.Ensemble(law),
            eu.Bernoulli(logits=many),
            eu.Categorical(logits=many),
            eu.Uncertainty(many, many, many),
            eu.Value(many, many, many),
            eu.Batch(many.argmax(0), many[0]),
            eu.Estimate(law, many),
            eu.curiosity.Transitions(many, many, many),
            eu.GPMixture([eu.kernels.Matern52()], abs(many[0, 0]), latent="function"),
        )

    def check(many):
        for text in map(repr, results(many)):
            assert 1 < len(text.splitlines()) <= 6
            assert max(map(len, text.splitlines())) <= 100
            assert ("traced float32" in text) == isinstance(many, jax.core.Tracer)

    many = np.random.default_rng(0).normal(size=(30, 40))
    check(many)
    jax.eval_shape(check, many)


def test_a_trichotomy_says_what_each_part_means():
    """Only a probe of input 1 reveals the hidden bit, which is log 2 nats there."""
    same, different = eu.Draws([0], 1000), eu.Probes([0, 1], 1)
    both = eu.trichotomy(jax.random.key(0), eu.problems.two_region(), [0, 1], same, different)
    assert "0.3466 (0.0000 to 0.6931)  removed besides by 1 chosen probe" in str(both)
    one = jax.tree.map(lambda leaf: leaf if leaf.dtype.kind == "i" else leaf[..., 1], both)
    assert str(one).splitlines() == [
        "Trichotomy (nats, at one target)",
        "            aleatoric: 0.0000  noise in the label itself",
        "     sample_reducible: 0.0000  removed by 1,000 more draws of the same kind",
        "  mechanism_reducible: 0.6931  removed besides by 1 chosen probe",
        "            remaining: 0.0000  left after both",
        "        exchange_rate: the best probe is worth over 1,000 draws",
        "               probes: candidates [1]",
    ]
    texts = [str(jax.tree.map(lambda leaf: np.stack([leaf] * 50), both))]
    jax.eval_shape(lambda traced: texts.append(str(traced)), both)
    assert [len(text.splitlines()) for text in texts] == [7, 7]
