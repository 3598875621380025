import jax
import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import categorical_parts
from scipy import special, stats

import jaxeu as eu


@pytest.mark.parametrize("given", ["probs", "logits"])
def test_it_is_two_classes(x64, given):
    p, weights = np.array([[0.0, 0.3], [1.0, 0.9], [0.5, 0.2]]), np.array([0.2, 0.5, 0.3])
    law = eu.Bernoulli(probs=p) if given == "probs" else eu.Bernoulli(logits=special.logit(p))
    both = np.stack([1 - p, p], -1)
    assert_allclose(law.logits, special.logit(p), atol=1e-15)
    assert_allclose(eu.decompose(law, weights), categorical_parts(both, weights))
    turned = jax.tree.map(np.transpose, law)
    assert_allclose(eu.decompose(turned, weights, axis=-1), categorical_parts(both, weights))
    assert_allclose(eu.entropy(law), stats.bernoulli(p).entropy())
    assert_allclose(eu.surprisal(law, [0, True]), -stats.bernoulli(p).logpmf([0, 1]))
    assert_allclose(eu.value(law, law), eu.value(*[eu.Categorical(probs=both)] * 2))
    mixture, mean = eu.Mixture(law, weights), weights @ p
    assert_allclose([mixture.probs, mixture.mean, mixture.variance], [mean, mean, mean - mean**2])
    assert mixture.quantile([0.1, 0.4, 0.9]).tolist() == [[0, 0], [1, 0], [1, 1]]


@pytest.mark.parametrize("logit", [-60, -20, 12, 20, 60])
def test_large_logits_keep_their_digits_in_float32(logit):
    with mpmath.workdps(60):
        p = [1 / (1 + mpmath.exp(-z)) for z in (logit, logit + 1)]
        h = [-q * mpmath.log(q) - (1 - q) * mpmath.log(1 - q) for q in (*p, sum(p) / 2)]
        right = [float(x) for x in (h[0], -mpmath.log(p[0]), h[2] - (h[0] + h[1]) / 2)]
    one, two = eu.Bernoulli(logits=logit), eu.Bernoulli(logits=[logit, logit + 1])
    found = eu.entropy(one), eu.surprisal(one, 1), eu.decompose(two).epistemic
    assert_allclose(found, right, 1e-5)


def test_the_entropys_gradient():
    gradient = jax.vmap(jax.grad(lambda z: eu.entropy(eu.Bernoulli(logits=z))))
    z = np.array([-200, -3.0, 0, 30])
    assert_allclose(gradient(z), -z * special.expit(z) * special.expit(-z), 1e-5, 1e-30)


def test_only_classes_have_mixed_probs():
    law = eu.Mixture(eu.Categorical(probs=[[[1, 0, 0]], [[0, 0.5, 0.5]]]), [1, 3])
    assert_allclose(law.probs, [[0.25, 0.375, 0.375]])
    with pytest.raises(AttributeError, match="Normal has no classes"):
        _ = eu.Mixture(eu.Normal([0, 1], 1)).probs
