import jax
import numpy as np
import pytest
from scipy import stats

import jaxeu as eu
from jaxeu.learners import estimators, shallow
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
    rows, queries = (np.asarray(shallow.features(weights, x), float) for x in (X, QUERIES))
    covariance = np.linalg.inv(rows @ rows.T / 0.04 + np.eye(len(rows)))
    np.testing.assert_allclose(law.mean.var(0), np.diag(queries.T @ covariance @ queries), 0.1)


def test_the_evidential_loss_is_a_students():
    mean, count, shape, spread, y = 0.3, 2.0, 1.7, 0.4, 1.1
    scale = (spread * (1 + count) / count / shape) ** 0.5
    expected = -stats.t(2 * shape, mean, scale).logpdf(y) + 0.01 * 0.8 * (2 * count + shape)
    assert estimators._student_loss(mean, count, shape, spread, y) == pytest.approx(expected, 1e-5)


def test_the_dirichlet_penalty_is_a_divergence_from_uniform():
    loss = estimators._dirichlet_loss(np.array([4.0, 2.0, 3.0]), np.array([1.0, 0, 0]))
    expected = -stats.beta(4, 5).expect(np.log)
    divergence = -stats.dirichlet([1, 2, 3]).entropy() - np.log(2)
    assert loss == pytest.approx(expected + 0.01 * divergence, 1e-5)
