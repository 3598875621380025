import jax
import mpmath
import numpy as np
import pytest
from jax.test_util import check_grads
from numpy.testing import assert_allclose
from scipy import special

import jaxeu as eu


def parts(concentration):
    with mpmath.workdps(80):
        alphas = [mpmath.mpf(float(a)) for a in concentration]
        whole = sum(alphas)
        total = sum(a / whole * mpmath.log(whole / a) for a in alphas)
        mean = sum(a / whole * (mpmath.digamma(whole + 1) - mpmath.digamma(a + 1)) for a in alphas)
        return float(total), float(mean), float(total - mean)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-12)])
def test_every_part_has_relative_accuracy(dtype, tolerance):
    rng = np.random.default_rng(0)
    powers = np.vstack([rng.uniform(-6, 12, (100, 3)), np.add.outer(range(-6, 12), [0, 0.5, 1])])
    concentration = (10**powers).astype(dtype)
    with jax.enable_x64(dtype == np.float64):
        found = eu.decompose(eu.Dirichlet(concentration))
    assert_allclose(found, np.transpose([*map(parts, concentration)]), tolerance)


def test_an_ensemble_of_them_splits_as_its_draws_do():
    concentration, rng = np.array([[4.0, 1, 2], [0.5, 3, 1]]), np.random.default_rng(0)
    draws = np.vstack([rng.dirichlet(concentration[m], 50_000) for m in (0, 1, 1, 1)])
    law = eu.Mixture(eu.Dirichlet(concentration), [1, 3])
    total, aleatoric = special.entr(draws.mean(0)).sum(), special.entr(draws).sum(1).mean()
    assert_allclose(eu.decompose(law), [total, aleatoric, total - aleatoric], atol=2e-3)
    assert_allclose(law.probs, draws.mean(0), atol=2e-3)


def test_its_outcome_is_the_label():
    law = eu.Dirichlet([1.0, 3.0])
    assert eu.entropy(law) == pytest.approx(special.entr([0.25, 0.75]).sum())
    assert_allclose(eu.surprisal(law, [0, 1]), -np.log([0.25, 0.75]), 1e-6)
    with pytest.raises(ValueError, match="not a vector of probabilities"):
        eu.surprisal(law, [0.25, 0.75])


def test_gradients(x64):
    check_grads(lambda a: eu.decompose(eu.Dirichlet(a)), (np.array([0.2, 3, 40]),), 1)


def test_what_needs_members_is_refused():
    law = eu.Dirichlet(np.ones((2, 2, 3)))
    with pytest.raises(ValueError, match=r"give Mixture\(law, weights\)"):
        eu.decompose(law, [1, 2])
    with pytest.raises(ValueError, match="as Categorical laws"):
        eu.value(law, law)
