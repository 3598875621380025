"""``GLM.from_draws`` refuses draws that one Gaussian would misrepresent, and no others."""

import numpy as np
import pytest
from oracles import approx
from scipy import signal, special

import jaxeu as eu

REFUSAL = "far from one Gaussian.*R-hat and trace plots"


def test_a_stuck_chain_is_refused_and_the_others_give_the_term():
    chains = np.random.default_rng(0).normal([[1], [1], [1], [-2]], 0.1, size=(4, 1000))
    with pytest.raises(ValueError, match=REFUSAL):
        eu.GLM.from_draws(chains.reshape(-1, 1), "bernoulli")

    def entropy(p):
        return special.entr(p) + special.entr(1 - p)

    probabilities = special.expit(3 * chains[:3])
    belief = eu.GLM.from_draws(chains[:3].reshape(-1, 1), "bernoulli")
    true = entropy(probabilities.mean()) - entropy(probabilities).mean()
    assert belief.uncertainty([[3.0]]).epistemic[0] == approx(true, rel=0.05)


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("places", [[0, 0, 0, 30], [0, 0, 10, 10], [0, 20, 40, 60]])
def test_modes_are_found_in_a_direction_that_no_weight_shows(places, shuffled):
    rng = np.random.default_rng(0)
    draws = rng.normal(size=(4000, 20))
    draws[:, 0] += np.repeat(places, 1000)
    draws = draws / draws.std(0) @ np.linalg.qr(rng.normal(size=(20, 20)))[0]
    with pytest.raises(ValueError, match=REFUSAL):
        eu.GLM.from_draws(rng.permutation(draws) if shuffled else draws, "bernoulli")


def test_a_chain_that_repeats_a_value_near_the_mean_is_refused():
    draws = np.random.default_rng(0).normal(size=(4000, 20))
    draws[:400] = 0.1
    with pytest.raises(ValueError, match="one value makes up 400 of the 4,000"):
        eu.GLM.from_draws(draws, "bernoulli")


def test_many_draws_of_a_skewed_posterior_pass():
    """Of logistic regression on separable classes under a wide prior, drawn by rejection."""
    rng = np.random.default_rng(0)
    signed_rows = np.array([[1, 0.5], [2, -1], [1, 2], [0.5, 0.2]])
    proposals = rng.normal(scale=10, size=(400_000, 2))
    draws = proposals[rng.random(400_000) < special.expit(proposals @ signed_rows.T).prod(1)]
    assert len(draws) > 90_000
    assert eu.GLM.from_draws(draws, "bernoulli").mean == approx(draws.mean(0), rel=1e-4)


def test_few_draws_and_autocorrelated_draws_with_repeats_pass():
    rng = np.random.default_rng(0)
    chain = signal.lfilter([1], [1, -0.9], rng.normal(size=(1000, 20)), axis=0)
    for draws in (chain.repeat(rng.geometric(0.25, 1000), 0), rng.normal(size=(27, 2))):
        assert eu.GLM.from_draws(draws, "poisson").mean == approx(draws.mean(0), abs=1e-4)
