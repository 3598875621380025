"""The count model of ``GLM("poisson")``: its dispersion, and all that depends on it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats

import jaxeu as eu
from jaxeu.core.beliefs.glm.likelihoods.counts import CountLikelihood
from jaxeu.core.beliefs.glm.likelihoods.names import likelihood_of
from jaxeu.core.beliefs.glm.likelihoods.protocol import Site

approx = pytest.approx
Z = np.linspace(-8, 8, 401)
WEIGHTS = special.softmax(-Z * Z / 2)


def counts(rate, dispersion):
    if dispersion == 0:
        return stats.poisson(rate)
    return stats.nbinom(1 / dispersion, 1 / (1 + dispersion * rate))


def table(seed, dispersion, level=2.0, rows=60, columns=20):
    rng = np.random.default_rng(seed)
    x = np.c_[rng.normal(size=(rows, columns - 1)) / columns**0.5, np.full(rows, 5.0)]
    rate = np.exp(x[:, :-1] @ rng.normal(size=columns - 1) + level)
    return x, counts(rate, dispersion).rvs(random_state=rng)


def site(mean, std):
    return Site.of(jnp.array([mean], float), jnp.array([[std**2]], float))


def test_overdispersed_counts_give_the_maximum_likelihood_fit_and_calibrated_bands():
    x, y = table(0, 0.8, rows=3000, columns=3)
    belief = eu.GLM("poisson", 1.0).condition(x[:1000], y[:1000])

    def loss(p):
        return -counts(np.exp(x[:1000] @ p[:3]), np.exp(p[3])).logpmf(y[:1000]).sum()

    best = optimize.minimize(loss, np.zeros(4)).x
    assert belief.mean == approx(best[:3], abs=0.005)
    assert belief.dispersion == approx(np.exp(best[3]), rel=0.01)
    low, high = belief.predict(x[1000:]).quantile([0.025, 0.975])
    assert 0.95 <= np.mean((low <= y[1000:]) & (y[1000:] <= high)) < 0.985


@pytest.mark.parametrize("level", [2.0, 9.0])
def test_the_dispersion_is_zero_for_poisson_counts_and_unbiased_with_many_weights(level):
    def fits(dispersion):
        tables = (table(seed, dispersion, level) for seed in range(20))
        return np.array([eu.GLM("poisson", 1.0).condition(*each).dispersion for each in tables])

    assert np.count_nonzero(fits(0)) <= 1
    assert fits(0.5).mean() == approx(0.5, rel=0.12)  # maximum likelihood gives a third less


def test_a_stated_dispersion_is_kept_and_a_bad_one_is_named():
    assert eu.GLM("poisson", 1.0, dispersion=0).condition(*table(0, 0.5)).dispersion == 0
    assert eu.GLM("poisson", 1.0).dispersion == 0
    draws = np.random.default_rng(0).normal(size=(99, 1))
    assert eu.GLM.from_draws(draws, "poisson").dispersion == 0
    assert eu.GLM.from_draws(draws, "poisson", dispersion=[0.25, 0.75]).dispersion == 0.5
    with pytest.raises(ValueError, match="must not be negative"):
        eu.GLM("poisson", dispersion=-1)
    with pytest.raises(ValueError, match="dispersion is for"):
        eu.GLM("normal", dispersion=1)


def test_a_wide_prediction_is_right_at_large_counts():
    belief, x = eu.GLM("poisson", 1.0), np.array([[2.5]])
    law, z = belief.predict(x), np.linspace(-8, 8, 40_001)
    outcomes = np.array([0, 1000, 2500])
    masses = stats.poisson.pmf(outcomes[:, None], np.exp(2.5 * z)) @ special.softmax(-z * z / 2)
    assert -eu.surprisal(law, outcomes) == approx(np.log(masses), abs=1e-4)
    assert np.allclose(eu.decompose(law), belief.uncertainty(x), atol=1e-5)
    assert isinstance(law.components, eu.Poisson)


@pytest.mark.parametrize("dispersion", [0.0, 0.4])
@pytest.mark.slow
def test_what_two_counts_share_and_what_one_explains_against_dense_sums(dispersion):
    each = counts(np.exp(1 + 0.5 * Z)[:, None], dispersion).pmf(np.arange(400))
    mixed, joint = WEIGHTS @ each, each.T * WEIGHTS @ each
    explained = ((WEIGHTS * Z @ each) ** 2 / mixed.clip(1e-300)).sum()
    root, shared = jax.jit(CountLikelihood.explained)(CountLikelihood(dispersion), site(1, 0.5))
    assert root.item() ** 2 == approx(explained, abs=1e-5)
    assert shared == approx(2 * special.entr(mixed).sum() - special.entr(joint).sum(), abs=1e-5)

    keys = jax.random.split(jax.random.key(0), 4000)
    updates = jax.jit(jax.vmap(CountLikelihood.update, (None, 0, None)))
    after = updates(CountLikelihood(dispersion), keys, site(1, 0.5))
    assert after.covariance.mean() == approx(1 - explained, abs=0.01)
    assert (after.mean**2).mean() == approx(explained, rel=0.08)
    assert -after.log_chance.mean() == approx(special.entr(mixed).sum(), abs=0.05)


@pytest.mark.parametrize(
    ("likelihood", "log_likelihood"),
    [
        (("normal", None, 0.5), lambda f: stats.norm.logpdf(1, f, 0.5**0.5)),
        (("bernoulli", None, None), special.log_expit),
        (("categorical", 2, None), lambda f: special.log_expit(-(2**0.5) * f)),
        (("poisson", None, None, 0.0), lambda f: counts(np.exp(f), 0).logpmf(1)),
        (("poisson", None, None, 0.4), lambda f: counts(np.exp(f), 0.4).logpmf(1)),
    ],
)
def test_a_rows_expected_log_likelihood_and_its_derivatives(likelihood, log_likelihood):
    def both(labels, site, y):
        return labels.expected_log_likelihood(site, y), *labels.derivatives(site, y)

    found = jax.jit(both)(likelihood_of(*likelihood), site(0.7, 1.5), jnp.ones(()))
    values = WEIGHTS * log_likelihood(0.7 + 1.5 * Z)
    by_stein = values.sum(), values @ Z / 1.5, values @ (1 - Z * Z) / 1.5**2
    assert [each.item() for each in found] == approx(by_stein, rel=1e-4)
