"""A head with no options, and heads with more weights than rows or than one covariance holds."""

import jax
import numpy as np
import pytest
from oracles import approx
from scipy import optimize, stats
from sklearn import datasets, linear_model, metrics, pipeline, preprocessing

import jaxeu as eu
from jaxeu.core.beliefs.glm.head import fitting

RNG = np.random.default_rng(0)
X = RNG.normal(size=(96, 3))
F = X @ [1.0, -0.5, 0.0]
LABELS = {
    "normal": F + RNG.normal(0, 0.5, 96),
    "bernoulli": F + 1 + RNG.logistic(size=96) > 0,
    "poisson": RNG.poisson(np.exp(F / 2 + 3)),
}


def held_out(load, rows):
    x, y = load(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    return x[order[:rows]], y[order[:rows]], x[order[rows:]], y[order[rows:]]


def test_the_variances_are_the_mode_of_the_evidence_under_their_hyperpriors():
    x, y = X + 5, LABELS["normal"] + 100
    centred, typical = x - x.mean(0), y.var() / x.var(0).sum()

    def covariance(variance, noise):
        return variance * centred @ centred.T + 2.5**2 * y.var() + noise * np.eye(96)

    def loss(logs):
        evidence = stats.multivariate_normal(cov=covariance(*np.exp(logs))).logpdf(y - y.mean())
        return (logs[0] + typical / np.exp(logs[0]) - logs[1]) / 2 - evidence

    belief = eu.GLM("normal").condition(x, y)
    variance, noise = np.exp(optimize.minimize(loss, [0, 0]).x)
    assert [belief.prior_variance, belief.noise_variance] == approx([variance, noise], rel=0.01)
    weights = variance * centred.T @ np.linalg.solve(covariance(variance, noise), y - y.mean())
    assert belief.mean == approx(weights, abs=1e-3)
    assert x @ belief.mean + belief.intercept == approx(belief.predict(x).mean, abs=1e-4)


@pytest.mark.parametrize("likelihood", LABELS)
def test_the_features_origin_and_scale_change_nothing(likelihood):
    y = LABELS[likelihood]
    plain = eu.GLM(likelihood).condition(X, y)
    for scale, origin in (1e-5, 0), (1e4, 1e6):
        moved = eu.GLM(likelihood).condition(scale * X + origin, y)
        assert np.allclose(moved.uncertainty(scale * X + origin), plain.uncertainty(X), rtol=1e-4)
        assert scale * moved.mean == approx(plain.mean, abs=1e-4)


@pytest.mark.parametrize("likelihood", LABELS)
def test_one_large_column_does_not_hide_the_others(likelihood):
    plain, scales = eu.GLM(likelihood).condition(X, LABELS[likelihood]), np.array([1, 1, 1e6])
    belief = eu.GLM(likelihood).condition(scales * X, LABELS[likelihood])
    assert scales * belief.mean == approx(plain.mean, abs=0.03)
    assert belief.prior_variance[0] / belief.prior_variance[2] == approx(1e12, rel=0.5)


def test_columns_in_different_units_are_standardised_when_the_labels_say_little():
    x, rare = X * [1, 1, 1e4], LABELS["bernoulli"] & (F > 2)
    ours, theirs = (eu.GLM("bernoulli").condition(a, rare, np.arange(96) < 30) for a in (x, X))
    assert ours.predict(x).probs == approx(theirs.predict(X).probs, abs=0.05)


def test_equal_labels_show_no_noise():
    with pytest.raises(ValueError, match="all equal"):
        eu.GLM("normal").condition(X, np.full(96, 5e4))


def test_a_column_of_ones_changes_nothing():
    x, y = X[:, :2], LABELS["normal"]
    with_ones, with_zeros = (np.c_[x, np.full(96, value)] for value in (1.0, 0.0))
    ours, theirs = (eu.GLM("normal").condition(a, y).predict(a) for a in (with_ones, with_zeros))
    assert ours.quantile(0.9) == approx(theirs.quantile(0.9), abs=1e-6)


def test_labels_with_no_signal_leave_some_uncertainty():
    belief = eu.GLM("bernoulli").condition(np.r_[X[:48], X[:48]], np.repeat([0, 1], 48))
    assert belief.uncertainty(X).epistemic.mean() > 0.01


@pytest.mark.parametrize("rows", [1, 2, 5])
def test_the_first_labels_may_all_be_alike(rows):
    belief = eu.GLM("bernoulli").condition(X, np.ones(96), np.arange(96) < rows)
    assert 0.55 < belief.predict(X).probs.mean() < 0.95
    assert belief.uncertainty(X).epistemic.mean() > 0.1


@pytest.mark.slow
def test_separable_classes_get_a_fit():
    for rng in np.random.default_rng(0).spawn(40):
        x = rng.normal(size=(44, 8))
        x[:40, 6:], x[40:, 6:] = 0, 4 * x[40:, 6:]
        y = (x @ rng.normal(size=(8, 3))).argmax(1)
        probs = eu.GLM("categorical", classes=3).condition(x, y).predict(x).probs
        assert np.mean(probs.argmax(1) == y) > 0.9


def test_with_no_data_the_prior_has_unit_variance():
    np.testing.assert_array_equal(*(eu.GLM("bernoulli", v).uncertainty(X) for v in ("evidence", 1)))


def test_diabetes_is_predicted_as_well_as_by_ridge_regression():
    x, y, new, truth = held_out(datasets.load_diabetes, 300)
    law = eu.GLM("normal").condition(x, y).predict(new)
    ridge = linear_model.RidgeCV(np.logspace(-4, 2)).fit(x, y).predict(new)
    assert np.mean((law.mean - truth) ** 2) < 1.03 * np.mean((ridge - truth) ** 2)
    low, high = law.quantile([0.025, 0.975])
    assert np.mean((low < truth) & (truth < high)) == approx(0.95, abs=0.03)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.slow
def test_raw_measurements_are_classified_as_well_as_by_a_tuned_pipeline():
    x, y, new, truth = held_out(datasets.load_breast_cancer, 200)
    tuned = linear_model.LogisticRegressionCV(scoring="neg_log_loss", max_iter=1000)
    rival = pipeline.make_pipeline(preprocessing.StandardScaler(), tuned).fit(x, y)
    loss = -eu.GLM("bernoulli").condition(x, y).predict(new).log_prob(truth).mean()
    assert loss < 1.05 * metrics.log_loss(truth, rival.predict_proba(new))


def test_fewer_rows_than_features_still_show_some_noise():
    def coverage(rng):
        x = rng.normal(size=(320, 200))
        y = x[:, :50].sum(1) / 7 + rng.normal(0, 0.3, 320)
        law = eu.GLM("normal").condition(x[:20], y[:20]).predict(x[20:])
        low, high = law.quantile([0.025, 0.975])
        return np.mean((low < y[20:]) & (y[20:] < high))

    assert np.mean([*map(coverage, np.random.default_rng(1).spawn(10))]) == approx(0.95, abs=0.03)


@pytest.mark.parametrize("features", [200, 12_000])
def test_fewer_rows_than_features_give_the_linear_kernels_gp(features):
    x = np.random.default_rng(1).normal(size=(28, features)) / features**0.5
    x[20:] += x[:8]
    rows, new, y = x[:20], x[20:], F[:20]
    solved = np.linalg.solve(2 * rows @ rows.T + 0.1 * np.eye(20), 2 * rows @ new.T)
    covariance = 2 * new @ new.T - 2 * new @ rows.T @ solved + 0.1 * np.eye(8)
    model = eu.GLM("normal", 2.0, noise_variance=0.1)
    assert model.predict(new).variance == approx(2 * (new * new).sum(1) + 0.1, rel=1e-5)
    belief = model.condition(rows, y)
    assert belief.predict(new).variance == approx(covariance.diagonal(), rel=1e-5)
    assert new @ belief.mean == approx(y @ solved, abs=1e-5)
    squares = covariance[0, 1:] ** 2 / covariance[0, 0] / covariance.diagonal()[1:]
    assert belief.value(new, new).value[0, 1:] == approx(-np.log1p(-squares) / 2, abs=1e-6)


@pytest.fixture(scope="module")
def digits():
    """A head with a full covariance, the same with one for each class, and unseen rows."""
    x, y, new, _ = held_out(datasets.load_digits, 60)
    model = eu.GLM("categorical", classes=10)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fitting, "DENSE_WEIGHTS", 100)
        by_class = model.condition(x, y)
    return model.condition(x, y), by_class, new


@pytest.mark.slow
def test_a_covariance_for_each_class_is_near_the_full_one(digits):
    full, by_class, new = digits
    assert by_class.prior_variance == approx(full.prior_variance, rel=0.2)
    ours, theirs = (each.uncertainty(new[:64]).epistemic for each in (by_class, full))
    assert np.median(ours / theirs) == approx(1, abs=0.05)
    assert ours == approx(theirs, abs=0.07)
    assert by_class.predict(new[:64]).probs == approx(full.predict(new[:64]).probs, abs=0.05)
    assert by_class.std == approx(full.std, rel=0.1)


def test_a_fitted_head_prints_what_it_chose():
    belief = eu.GLM("normal").condition(X, LABELS["normal"])
    assert str(belief).splitlines() == [
        "GLM (normal)",
        "            rows: 96",
        "           model: linear in 3 features, with an intercept",
        f"  prior variance: {belief.prior_variance:.4g}",
        f"  noise variance: {belief.noise_variance:.4g}",
    ]


@pytest.mark.slow
def test_a_covariance_for_each_class_forecasts_a_real_refit(digits, monkeypatch):
    _, belief, new = digits
    labels, targets, key = held_out(datasets.load_digits, 60)[3], new[-64:], jax.random.key(0)
    ways = eu.Draws(new[:1000], 60), eu.Probes(new[:16], 0)
    forecast = eu.trichotomy(key, belief, targets, *ways, replicates=8).same.epistemic[-1]
    monkeypatch.setattr(fitting, "DENSE_WEIGHTS", 100)
    real = belief.condition(new[:60], labels[:60]).uncertainty(targets).epistemic
    assert forecast.mean() == approx(real.mean(), rel=0.2)


@pytest.mark.slow
def test_a_covariance_for_each_class_prices_a_batch(digits):
    full, belief, new = digits
    batch = eu.choose(jax.random.key(0), belief, new[:16], new[-64:], 3)
    exact = full.value(new[:16], new[-64:]).value.mean(1)
    assert exact[batch.indices[0]] > 0.95 * exact.max()
    assert batch.values[0] == approx(exact[batch.indices[0]], rel=0.2)
    assert len(set(batch.indices.tolist())) == 3
