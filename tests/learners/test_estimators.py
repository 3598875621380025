from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from sklearn import gaussian_process

import jaxeu as eu
from jaxeu.learners import estimators, gaussian, prior_fitted, shallow
from jaxeu.learners.estimators import ESTIMATORS
from jaxeu.learners.task import Task

KEY = jax.random.key(0)
X = np.linspace(-2, 2, 200)[:, None]
QUERIES = np.array([[-1.5], [1.5], [8.0]])
CURVE = Task(X, np.sin(X[:, 0]), QUERIES, None, 0.04, 0)
CLASSES = Task(X, np.digitize(X[:, 0], [-0.7, 0.7]), QUERIES, 3, None, 0)


@pytest.mark.slow
@pytest.mark.parametrize("name", ESTIMATORS)
def test_each_learns_a_curve_and_three_classes(name):
    law = ESTIMATORS[name](KEY, CURVE)
    np.testing.assert_allclose(law.mean.mean(0)[:2], np.sin([-1.5, 1.5]), atol=0.2)
    assert (eu.decompose(law).epistemic > 0).all()
    probs = ESTIMATORS[name](KEY, CLASSES).probs.mean(0)
    assert probs[:2].argmax(1).tolist() == [0, 2]


@pytest.mark.slow
def test_laplace_is_bayesian_regression_on_its_features(monkeypatch):
    weights = shallow.Data.of(CURVE).draw_weights(KEY, 1)
    monkeypatch.setattr(estimators, "train", lambda *_: weights)
    law = ESTIMATORS["laplace"](KEY, CURVE, members=4000)
    rows, queries = (np.asarray(shallow.features("relu", weights, x), float) for x in (X, QUERIES))
    covariance = np.linalg.inv(rows @ rows.T / 0.04 + np.eye(len(rows)))
    np.testing.assert_allclose(law.mean.var(0), np.diag(queries.T @ covariance @ queries), 0.1)


# With a linear network, each method has a closed form.
ROWS = np.random.default_rng(0).normal(size=(32, 2)) * [1, 0]
ASKED = np.array([[1.0, 0], [0, 1], [2, 2]])
LINE = Task(ROWS, ROWS[:, 0] + np.random.default_rng(1).normal(size=32), ASKED, None, 1.0, 0)
COVARIANCE = np.linalg.inv(ROWS.T @ ROWS + np.eye(2))


@pytest.fixture
def linear(monkeypatch):
    def forward(_, weights, x, mask=1):
        kept = mask[:2] if np.ndim(mask) else 1
        return (weights.output[0, :2, None] * x.T * kept).sum(0)[None]

    monkeypatch.setattr(shallow, "forward", forward)
    monkeypatch.setattr(shallow, "HIDDEN", 2)
    jax.clear_caches()
    yield
    jax.clear_caches()


@pytest.mark.slow
def test_with_a_linear_network_each_has_its_closed_form(linear):
    means = ESTIMATORS["deep_ensemble"](KEY, LINE, members=1000, init_scale=0.5).mean
    least_squares = np.linalg.lstsq(ROWS, LINE.y)[0]
    np.testing.assert_allclose(means[:, 0], least_squares[0], atol=0.08)
    assert means[:, 1].std() == pytest.approx(0.5, 0.1)  # the start, which no row moves

    means = ESTIMATORS["anchored_ensemble"](KEY, LINE, members=1000, init_scale=0.5).mean
    np.testing.assert_allclose(means.mean(0), ASKED @ COVARIANCE @ ROWS.T @ LINE.y, atol=0.15)
    np.testing.assert_allclose(means.var(0), np.diag(ASKED @ COVARIANCE @ ASKED.T), 0.15)

    # Dropping half is ridge regression with the Gram matrix's own diagonal (Wager et al., 2013).
    means = ESTIMATORS["mc_dropout"](KEY, LINE, members=4000, strength=5).mean[:, 0]
    weight = ROWS[:, 0] @ LINE.y / (2 * ROWS[:, 0] @ ROWS[:, 0] + 0.5)
    assert (means.mean(), means.std()) == pytest.approx((weight, weight), 0.1)


@pytest.mark.slow
def test_swag_has_half_its_iterates_covariance_and_half_its_diagonal(linear, monkeypatch):
    path = np.random.default_rng(0).normal(size=(20, 1, 1)) * np.float32([[1, 2, 0]]) + 3
    iterates = shallow.Weights(jnp.zeros((20, 2, 3), "float32"), jnp.float32(path))
    monkeypatch.setattr(shallow, "iterates", lambda *_: iterates)
    means, covariance = ESTIMATORS["swag"](KEY, LINE, members=8000).mean, np.cov(path[:, 0, :2].T)
    expected = ASKED @ (covariance + np.diag(path[:, 0, :2].var(0))) @ ASKED.T / 2
    np.testing.assert_allclose(np.cov(means.T), expected, 0.08)
    np.testing.assert_allclose(means.mean(0), ASKED @ path[:, 0, :2].mean(0), atol=0.2)


@pytest.mark.slow
def test_units_change_no_term_and_an_unknown_noise_is_found(x64):
    rng, scales = np.random.default_rng(0), {"input_scale": 2, "output_scale": 1}
    x = rng.permutation(X)
    task = replace(CURVE, x=x, y=np.sin(x[:, 0]) + 0.3 * rng.normal(size=200), noise_variance=None)
    moved = replace(task, x=8 * x + 5, queries=8 * QUERIES + 5, y=1024 * task.y - 7)
    law, other = (ESTIMATORS["laplace"](KEY, each, **scales) for each in (task, moved))
    assert law.std[0, 0] == pytest.approx(0.3, 0.25)
    np.testing.assert_allclose((other.mean + 7) / 1024, law.mean, 0.02, 0.02)


def by_sklearn(kernel, task):
    fit = gaussian_process.GaussianProcessRegressor(kernel, alpha=0.04).fit(task.x, task.y)
    return np.log1p(fit.predict(task.queries, return_std=True)[1] ** 2 / 0.04) / 2


@pytest.mark.slow
def test_the_gps_against_scikit_learn(x64):
    kernels, rng = gaussian_process.kernels, np.random.default_rng(0)
    found = gaussian.label_blind(KEY, replace(CURVE, y=None))
    np.testing.assert_allclose(found, by_sklearn(kernels.RBF(X.std(), "fixed"), CURVE), 1e-6)
    task = replace(CURVE, y=3 * np.sin(6 * X[:, 0]) + 0.2 * rng.normal(size=200))
    expected = by_sklearn(1.0 * kernels.Matern(0.5, nu=2.5), task)
    np.testing.assert_allclose(gaussian.fitted_gp(KEY, task).epistemic, expected, 0.1)


@pytest.mark.slow
def test_the_linearised_network_is_regression_on_its_jacobian(x64, monkeypatch):
    weights = estimators.posterior_mode(KEY, shallow.Data.of(CURVE), 1000)

    def jacobian(x):
        parts = jax.jacobian(lambda each: shallow.forward("relu", each, x)[0])(weights)
        return np.hstack([np.float64(part).reshape(len(x), -1) for part in parts])

    rows, queries = jacobian(X), jacobian(QUERIES)
    covariance = np.linalg.inv(rows.T @ rows / 0.04 + np.eye(len(rows.T)))
    expected = np.log1p(np.diag(queries @ covariance @ queries.T) / 0.04) / 2
    np.testing.assert_allclose(
        gaussian.linearised(KEY, CURVE, prior_variance=1).epistemic, expected, 0.01
    )
    few = replace(CURVE, x=X[::10], y=CURVE.y[::10])
    whole = gaussian.linearised(KEY, few)
    monkeypatch.setattr(gaussian, "MANY_WEIGHTS", 0)
    spanned = gaussian.linearised(KEY, few)
    np.testing.assert_allclose(spanned.epistemic, whole.epistemic, 0.01)
    np.testing.assert_allclose(spanned.law.mean, whole.law.mean, atol=1e-4)


def test_the_prior_fitted_networks_loss_is_a_joint_density():
    outputs, y = np.random.default_rng(0).normal(size=(2, 1, 3)), np.array([[0.3, -1, 0.5]])
    densities = [
        stats.multivariate_normal([mean] * 3, np.exp(v) + np.exp(s) * np.eye(3)).pdf(y[0])
        for mean, v, s in outputs[:, 0]
    ]
    found = prior_fitted.joint_loss(outputs, y, None, 0.0)
    assert found == pytest.approx(-np.log(np.mean(densities)), 1e-4)


@pytest.mark.slow
def test_the_prior_fitted_network_needs_repeats_to_split_the_entropy(optimised):
    """A hidden bit and a fair coin predict alike, and only repeats tell them apart."""
    errors = [
        eu.audit("prior_fitted", 1, problems="two_region", settings={"steps": 300, "repeats": each})
        for each in (4, 1)
    ]
    assert max(each.excess_log_loss for each in errors) < 0.02
    assert errors[0].error < 0.06 < 0.12 < errors[1].error


def test_cosine_features_have_the_squared_exponential_kernel():
    hidden = np.float32(np.random.default_rng(0).normal(size=(40_000, 2)))
    x = np.float32([[0], [0.5], [9], [10]])
    basis = shallow.features("cosine", shallow.Weights(hidden, None), x)[:-1]
    np.testing.assert_allclose(basis.T @ basis, np.exp(-((x - x.T) ** 2) / 2), atol=0.02)


def test_the_evidential_loss_is_a_students():
    mean, count, shape, spread, y = 0.3, 2.0, 1.7, 0.4, 1.1
    scale = (spread * (1 + count) / count / shape) ** 0.5
    expected = -stats.t(2 * shape, mean, scale).logpdf(y) + 0.01 * 0.8 * (2 * count + shape)
    assert estimators._student_loss(mean, count, shape, spread, y, 0.01) == pytest.approx(
        expected, 1e-5
    )


def test_the_dirichlet_penalty_is_a_divergence_from_uniform():
    loss = estimators._dirichlet_loss(np.array([4.0, 2.0, 3.0]), np.array([1.0, 0, 0]), 0.01)
    expected = -stats.beta(4, 5).expect(np.log)
    divergence = -stats.dirichlet([1, 2, 3]).entropy() - np.log(2)
    assert loss == pytest.approx(expected + 0.01 * divergence, 1e-5)
