"""``fit_gp`` and its pieces."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.tree_util import Partial
from scipy.optimize import approx_fprime
from scipy.stats import multivariate_normal, norm

import jaxeu as eu
from jaxeu.fitting import hyperparameters, normal_gp
from jaxeu.fitting.inputs import Inputs
from jaxeu.fitting.table_kernel import TableKernel

RNG = np.random.default_rng(0)
X = RNG.uniform(-2, 2, (30, 1))
Y = np.sin(2 * X[:, 0]) + 0.2 * RNG.normal(size=30)


def gram(a, b, length):
    return np.exp(-((a - b.T) ** 2) / (2 * length**2))


def build(logs):
    return TableKernel((False,), 2.0, jnp.exp(logs[:1]), 1.0), jnp.exp(logs[1])


def evidence(logs):
    length, noise = np.exp(logs)
    return multivariate_normal(cov=gram(X, X, length) + noise * np.eye(30)).logpdf(Y)


@pytest.mark.parametrize(
    ("family", "profile"),
    [
        (0, lambda r: (1 + 5**0.5 * r + 5 * r * r / 3) * np.exp(-(5**0.5) * r)),
        (1, lambda r: (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r)),
        (2, lambda r: np.exp(-r * r / 2)),
    ],
)
def test_any_two_categories_are_equally_far_apart(x64, family, profile):
    kernel = TableKernel((False, True), family, np.array([2.0, 0.5]), 3.0)
    for code, square in (0, 0.25), (1, 8.25), (7, 8.25):
        found = kernel(*Inputs(np.array([[0.0, 0], [1, code]])))
        assert found == pytest.approx(3 * profile(square**0.5))


def test_a_group_adds_a_level_and_a_function_of_its_own(x64):
    kernel = TableKernel((False,), 2.0, np.ones(1), 3.0, group_variances=np.array([0.5, 0.2]))
    same, other = (
        kernel(*Inputs(np.array([[0.0], [1]]), np.array([4, group]))) for group in (4, 5)
    )
    assert (same, other) == pytest.approx((3.2 * np.exp(-0.5) + 0.5, 3 * np.exp(-0.5)))


def test_a_trend_is_linear_within_the_data_and_logarithmic_far_beyond(x64):
    kernel = TableKernel((False,), 2.0, np.full(1, 0.01), 3.0, trend_variance=9.0)
    x = np.array([[-1.0], [2], [2 + 1e6]])
    first, inside, far = Inputs(x, excess=x - x.clip(-2, 2))
    assert kernel(first, inside) == pytest.approx(-18)
    assert kernel(first, far) == pytest.approx(-9 * (2 + 2 * np.log(1e6)))


def test_the_evidence_and_its_gradient(x64):
    logs, arguments = np.log([0.8, 0.1]), (Inputs(X), Y)
    found = hyperparameters.log_evidence(Partial(build), logs, *arguments)
    assert found - 15 * np.log(2 * np.pi) == pytest.approx(evidence(logs))
    gradient = hyperparameters.solve(Partial(build), logs, *arguments).gradient
    np.testing.assert_allclose(gradient, approx_fprime(logs, evidence), rtol=1e-4)


@pytest.mark.slow
def test_the_draws_follow_the_posterior(x64):
    prior = hyperparameters.Hyperprior(np.log([1.0, 0.1]), np.array([1.0, 1.0]))
    axes = np.meshgrid(np.linspace(-2, 1.5, 40), np.linspace(-5, 0, 40))
    grid = np.reshape(axes, (2, -1)).T
    chances = np.exp([evidence(each) + norm(*prior).logpdf(each).sum() for each in grid])
    mean = np.average(grid, 0, chances)
    std = np.average((grid - mean) ** 2, 0, chances) ** 0.5
    rng = np.random.default_rng(1)
    posterior = hyperparameters.Posterior([(Partial(build), Y)], prior, Inputs(X))
    draws = hyperparameters.posterior_draws(rng, [posterior], posterior.find_mode(prior.mean), 150)
    found = np.array([logs for _, logs in draws])
    assert (abs(found.mean(0) - mean) < 4 * std / 150**0.5).all()
    np.testing.assert_allclose(found.std(0), std, rtol=0.25)


def test_twelve_draws_at_many_rows_have_the_posteriors_variance():
    class Normal(hyperparameters.Posterior):
        def log_density(self, logs):
            return -logs @ logs / 2

    rng, laplace = np.random.default_rng(0), hyperparameters.LaplaceFit(np.zeros(4), 0, np.eye(4))
    chains = [Normal(None, None, np.zeros(768)).chain(rng, laplace, 12) for _ in range(200)]
    assert np.mean(np.square(chains)) == pytest.approx(1, abs=0.04)
    assert np.var(chains, 1, ddof=1).mean() == pytest.approx(1, abs=0.04)


def surface(rows, seed):
    """In awkward units: seconds since 1970, and millionths."""
    rng = np.random.default_rng(seed)
    a, b = rng.uniform(size=(2, rows))
    y = rng.normal(np.sin(4 * a) + b, 0.01)
    return np.c_[1.7e9 + 100 * a, 1e-6 * b], 500 + 20 * y


def test_fit_gp_is_the_belief_of_diagnose_in_the_datas_units():
    (x, y), (new, truth) = surface(60, 0), surface(40, 1)
    belief = eu.fit_gp(jax.random.key(3), x, y, targets=new)
    law = belief.predict(new)
    assert (law.mean.dtype, jax.config.jax_enable_x64) == (np.float64, False)
    assert np.sqrt(np.mean((law.mean - truth) ** 2)) < 0.3  # the noise is 0.2
    assert np.mean((law.quantile(0.025) < truth) & (truth < law.quantile(0.975))) > 0.85
    data, targets = (pd.DataFrame(each, columns=["a", "b"]) for each in (x, new))
    found = eu.diagnose(data.assign(y=y), "y", targets, seed=3).per_target
    np.testing.assert_allclose(law.mean, found.prediction, 1e-6)
    np.testing.assert_allclose(law.quantile(0.975), found.high, 1e-6)
    np.testing.assert_allclose(belief.uncertainty(new).epistemic, found.epistemic, 1e-3)


def test_leaving_a_row_out_needs_no_refit(x64):
    fit = eu.fit_gp(jax.random.key(3), *surface(60, 0), full_output=True)
    rows = np.arange(60)
    law, _ = fit.leave_one_out(rows)
    for row in 0, 41:
        refitted = fit.given(rows, mask=rows != row).predict(fit.x).components
        np.testing.assert_allclose(law.components.mean[:, row], refitted.mean[:, row], 1e-7)
        np.testing.assert_allclose(law.components.std[:, row], refitted.std[:, row], 1e-5)


def test_an_offset_in_the_labels_only_shifts_the_prediction():
    (x, y), (new, truth), key = surface(60, 0), surface(40, 1), jax.random.key(3)

    def answers(offset):
        belief = eu.fit_gp(key, x, y + offset)
        law = belief.predict(new)
        located = law.mean, law.quantile([0.025, 0.975]), belief.sample_functions(key, new, 1)
        return *(each - offset for each in located), law.variance, law.log_prob(truth + offset)

    for far, near in zip(answers(1e7), answers(0.0), strict=True):
        np.testing.assert_allclose(far, near, 0, 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("exact_rows", [60, 59])
def test_a_fitted_belief_plans_and_learns(exact_rows, monkeypatch):
    monkeypatch.setattr(normal_gp, "EXACT_ROWS", exact_rows)
    belief, key = eu.fit_gp(jax.random.key(3), *surface(60, 0)), jax.random.key(0)
    places = np.array([[1.7e9 + 50, 5e-7], [1.7e9 + 300, 5e-7]])
    assert eu.choose(key, belief, places, places[1:], 1).indices.tolist() == [1]
    before, after = (
        each.uncertainty(places).epistemic for each in (belief, belief.condition(places[1:], [510]))
    )
    assert before[1] > 2 > 0.4 > after[1] > before[0]
    once = belief.condition(places, [500, 510]).predict(places)
    twice = belief.condition(places[:1], [500]).condition(places[1:], [510]).predict(places)
    np.testing.assert_allclose(twice.quantile(0.9), once.quantile(0.9), 1e-6)
    assert abs(once.mean[1] - 510) < 0.1
    assert belief.sample_functions(key, places, 3).shape == (3, 2)


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        (X, Y, {"likelihood": "gamma"}, "likelihood must be"),
        (X, Y[1:], {}, "needs shape"),
        (X[:2], Y[:2], {}, "3 or more rows"),
        (X, 0 * Y, {}, "y is the same in every row"),
        (X, Y, {"group": 0}, "besides the group"),
        (X, Y, {"categorical": [1]}, "positions among 1 columns"),
        (X, Y, {"categorical": [False]}, "positions among 1 columns"),
        (X, Y, {"standard_errors": 0.1}, "for each of 30 rows"),
        (X, Y > 0, {"standard_errors": Y**2, "likelihood": "bernoulli"}, "for normal labels"),
        (X, Y, {"targets": np.ones((2, 2))}, "targets has shape"),
        (X, np.r_[np.nan, Y[1:]], {}, "y must be finite"),
    ],
)
def test_bad_input_is_named(x, y, options, message):
    with pytest.raises(ValueError, match=message):
        eu.fit_gp(jax.random.key(0), x, y, **options)
