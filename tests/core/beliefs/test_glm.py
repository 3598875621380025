import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from oracles import approx
from scipy import special, stats

import jaxeu as eu
from jaxeu.core.beliefs.glm import variational

KEY = jax.random.key(0)


def entropy(p):
    return special.entr(p).sum(-1)


def table(likelihood, n=30, p=3, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, p))
    f = x @ rng.normal(size=(p, 3)) / p**0.5
    return x, {
        "normal": f[:, 0] + rng.normal(0, 0.5, n),
        "bernoulli": f[:, 0] + rng.logistic(size=n) > 0,
        "categorical": (f + rng.gumbel(size=f.shape)).argmax(1),
        "poisson": rng.poisson(np.exp(f[:, 0])),
    }[likelihood]


def chances(likelihood, outputs):
    """Of every label, on the last axis."""
    if likelihood == "poisson":
        return stats.poisson.pmf(np.arange(60), np.exp(outputs)[..., None])
    if likelihood == "bernoulli":
        return special.expit(outputs[..., None] * [-1, 1])
    return special.softmax(outputs, -1)


def weighted_draws(likelihood, x, y):
    """The true posterior under a unit prior, by importance sampling from that prior."""
    rng = np.random.default_rng(1)
    w = rng.normal(size=(200_000, x.shape[1], *[3] * (likelihood == "categorical")))
    f = np.einsum("np,sp...->sn...", x, w)
    if likelihood == "categorical":
        fit = special.log_softmax(f, -1)[:, np.arange(len(y)), y]
    else:
        fit = y * f - (np.exp(f) if likelihood == "poisson" else np.logaddexp(0, f))
    return w[rng.choice(len(w), 20_000, p=special.softmax(fit.sum(1)))]


def test_normal_labels_give_the_closed_form_and_the_linear_kernels_gp():
    x, y = table("normal")
    belief = eu.GLM("normal", 2.0, noise_variance=0.25).condition(x[:20], y[:20])
    belief = belief.condition(x[20:], y[20:])
    covariance = np.linalg.inv(x.T @ x / 0.25 + np.eye(3) / 2)
    assert belief.mean == approx(covariance @ x.T @ y / 0.25, abs=1e-6)
    assert belief.std == approx(covariance.diagonal() ** 0.5, rel=1e-5)
    gp = eu.GPMixture([lambda a, b: 2 * a @ b], 0.25, latent="function").condition(x, y)
    assert belief.predict(x).quantile(0.9) == approx(gp.predict(x).quantile(0.9), abs=1e-3)
    assert np.allclose(belief.uncertainty(x), gp.uncertainty(x), atol=1e-4)
    assert np.allclose(belief.value(x[:4], 5 * x), gp.value(x[:4], 5 * x), atol=1e-4)
    ours, theirs = (eu.choose(KEY, each, x, 5 * x[:3], 4, repeats=True) for each in (belief, gp))
    assert ours.indices.tolist() == theirs.indices.tolist()
    assert ours.values == approx(theirs.values, rel=1e-2)


@pytest.mark.parametrize("p", [3, 80])  # futures over the weights, and over the outputs
@pytest.mark.slow
def test_normal_futures_are_those_of_real_rows(p):
    x, y = table("normal", p=p)
    belief = eu.GLM("normal", 1.0, noise_variance=0.25).condition(x[:10], y[:10])
    same, different = eu.Draws(x[10:11], 13), eu.Probes(x[11:], 3)
    split = eu.trichotomy(KEY, belief, x[-4:], same, different, replicates=2)
    rows = np.r_[[10] * 13, 11 + np.array(split.probes)]
    for curve, start in (split.same, 0), (split.both, 13):
        for budget, term in zip(curve.budgets, curve.epistemic, strict=True):
            real = belief.condition(x[rows], y[rows], np.arange(16) < start + budget)
            assert term == approx(real.uncertainty(x[-4:]).epistemic, abs=1e-5)


@pytest.mark.parametrize("likelihood", ["bernoulli", "categorical", "poisson"])
@pytest.mark.slow
def test_the_belief_is_near_the_true_posterior(likelihood):
    x, y = table(likelihood, p=2)
    classes = 3 if likelihood == "categorical" else None
    belief, queries = eu.GLM(likelihood, 1.0, classes).condition(x, y), 2 * x[:4]
    draws = weighted_draws(likelihood, x, y)
    true = chances(likelihood, np.einsum("np,sp...->sn...", queries, draws))
    mixed, parts = true.mean(0), belief.uncertainty(queries)
    assert parts.total == approx(entropy(mixed), abs=0.01)
    assert parts.epistemic == approx(entropy(mixed) - entropy(true).mean(0), abs=0.01)
    assert np.exp(belief.predict(queries).log_prob(1)) == approx(mixed[:, 1], abs=0.01)


@pytest.mark.parametrize(
    ("likelihood", "std", "tolerance"),
    [
        ("bernoulli", 0.5, 0.03),
        ("bernoulli", 30, 0.03),
        ("categorical", 3, 0.05),
        ("poisson", 0.6, 0.1),
    ],
)
@pytest.mark.slow
def test_terms_and_values_of_a_prior_against_plain_sampling(likelihood, std, tolerance):
    shape = (200_000, 3, 4) if likelihood == "categorical" else (50_000, 3)
    z = special.ndtri(stats.qmc.Halton(np.prod(shape[1:]), seed=0).random(shape[0]))
    x = np.array([[1, 0, 0], [0.6, 0.8, 0], [0, 0, 1], [0, 0, 0]])
    true = chances(likelihood, np.einsum("np,sp...->sn...", x, std * z.reshape(shape)))
    model = eu.GLM(likelihood, std**2, shape[2] if shape[2:] else None)
    mixed = true.mean(0)
    terms = entropy(mixed) - entropy(true).mean(0)
    assert model.uncertainty(x).epistemic == approx(terms, abs=0.003)
    joint = (true[:, 0].T @ true.reshape(len(true), -1)).reshape(-1, *mixed.shape) / len(true)
    shared = entropy(mixed[0]) + entropy(mixed) - entropy(joint).sum(0)
    worth = model.value(x[:1], x).value[0]
    assert worth[:2] == approx(shared[:2], rel=tolerance)
    assert abs(worth[2:]).max() < 1e-6
    proxies = model.__lookahead__(x).by_proxies(x[:1], x)[0]
    assert proxies == approx(shared, rel=1 / 3, abs=1e-4)


@pytest.mark.parametrize(("mean", "std"), [(0, 1e-3), (-5, 2), (4, 0.3), (10, 0.02)])
def test_counts_against_a_dense_sum(mean, std):
    z = np.linspace(-6, 6, 301)
    counts = np.arange(int(np.exp(mean - 6 * std) * 0.5), min(np.exp(mean + 6 * std) + 999, 26_000))
    each = stats.poisson.pmf(counts, np.exp(mean + std * z)[:, None])
    weights = special.softmax(-z * z / 2)
    draws = special.ndtri((np.arange(1000) + 0.5) / 1000)
    belief = eu.GLM.from_draws(mean + std * draws[:, None] / draws.std(ddof=1), "poisson")
    total, aleatoric, _ = belief.uncertainty([1.0])
    assert total[0] == approx(entropy(weights @ each), abs=1e-4)
    assert aleatoric[0] == approx(weights @ entropy(each), abs=1e-4)
    assert belief.predict([1.0]).mean[0] == approx(np.exp(mean + std**2 / 2), rel=1e-3)


@pytest.mark.parametrize("likelihood", ["bernoulli", "categorical", "poisson"])
@pytest.mark.slow
def test_draws_remove_nothing_where_the_pool_never_goes(likelihood):
    x, y = table(likelihood, n=200)
    turn = stats.ortho_group.rvs(4, random_state=0)
    x, targets = np.c_[x, np.zeros(200)] @ turn, np.eye(4)[[3, 0]] @ turn
    classes = 3 if likelihood == "categorical" else None
    belief = eu.GLM(likelihood, 1.0, classes).condition(x[:10], y[:10])
    same, different = eu.Draws(x, 40), eu.Probes(targets, 1)
    split = eu.trichotomy(KEY, belief, targets, same, different, replicates=32)
    now = belief.uncertainty(targets).epistemic
    assert split.sample_reducible[0] < 1e-5
    assert split.sample_reducible[1] > now[1] / 2
    assert split.probes.tolist() == [0]
    assert split.exchange_rate[0] == np.inf
    worth = belief.value(targets[:1], targets[:1]).value[0, 0]
    assert split.mechanism_reducible[0] == approx(worth, rel=0.2, abs=3 * float(split.error[1][0]))


@pytest.mark.slow
def test_the_forecast_of_a_logistic_regression_against_importance_sampling():
    x, y = table("bernoulli", n=300, p=4)
    belief, targets = eu.GLM("bernoulli", 1.0).condition(x[:15], y[:15]), 1.5 * x[-3:]
    draws, rng = weighted_draws("bernoulli", x[:15], y[:15]), np.random.default_rng(2)
    at_pool, at_targets = draws @ x.T, chances("bernoulli", draws @ targets.T)
    own, after = entropy(at_targets), []
    for truth in at_pool[:200]:
        rows = rng.choice(300, 30)
        signs = np.sign(truth[rows] + rng.logistic(size=30))
        weights = special.softmax(special.log_expit(signs * at_pool[:, rows]).sum(1))
        after.append(entropy(np.tensordot(weights, at_targets, 1)) - weights @ own)
    split = eu.trichotomy(KEY, belief, targets, eu.Draws(x, 30), eu.Probes(x, 0))
    assert split.same.epistemic[-1] == approx(np.mean(after, 0), abs=0.01)


@pytest.mark.slow
def test_factored_rounds_reach_nearly_the_full_ones_belief(monkeypatch):
    x, y = table("categorical", n=500, p=12)
    model = eu.GLM("categorical", classes=3)
    full = model.condition(x + 1, y)
    monkeypatch.setattr(variational, "FULL_ROUND", 0)
    monkeypatch.setattr("jaxeu.core.beliefs.glm.precision.ROWS_BLOCK", 1100)
    monkeypatch.setenv("JAXEU_BLOCK_SCALE", "0.001")
    jax.clear_caches()
    factored = model.condition(x + 1, y)
    jax.clear_caches()
    assert 0 < abs(factored.mean - full.mean).max() < 0.2 * full.std.min()
    assert factored.std == approx(full.std, rel=0.03)


def test_draws_give_their_moments_and_later_rows_update_them():
    x, y = table("normal")
    mean, root = np.array([1.0, -2, 0]), np.array([[1, 0, 0], [0.5, 2, 0], [0, 1, 0.3]])
    draws = mean + np.random.default_rng(0).normal(size=(100, 3)) @ root.T
    belief = eu.GLM.from_draws(draws, "normal", noise_variance=[0.4, 0.6])
    law = belief.predict(x)
    assert law.variance == approx((draws @ x.T).var(0, ddof=1) + 0.5, rel=1e-5)
    before = np.linalg.inv(np.cov(draws.T))
    after = np.linalg.solve(before + x.T @ x / 0.5, before @ draws.mean(0) + x.T @ y / 0.5)
    assert belief.condition(x, y).mean == approx(after, abs=1e-5)


def test_draws_for_classes_may_pin_one_class():
    draws = np.random.default_rng(0).normal(size=(20_000, 2, 3)) * [0, 1, 2] + [0, 1, -1]
    true = special.softmax(draws.sum(1), -1).mean(0)
    belief = eu.GLM.from_draws(draws, "categorical")
    assert belief.predict([[1, 1]]).probs[0] == approx(true, abs=0.01)
    assert belief.std == approx((draws - draws.mean(2, keepdims=True)).std(0), rel=1e-3)


@pytest.mark.slow
def test_it_is_traced_and_masks_rows():
    x, y = table("bernoulli")

    def term(y, mask):
        return eu.GLM("bernoulli").condition(x, y, mask).uncertainty(x[:2]).epistemic

    labels = np.stack([np.where(np.arange(30) < 20, y, np.nan), y + 1.0])
    good, bad = jax.jit(jax.vmap(term, (0, None)))(labels, jnp.arange(30) < 20)
    belief = eu.GLM("bernoulli").condition(x[:20], y[:20])
    assert good == approx(belief.uncertainty(x[:2]).epistemic, rel=1e-2)
    assert np.isnan(bad).all()

    def along(scale):
        return belief.uncertainty(scale * x[:1]).epistemic[0]

    assert jax.grad(along)(2.0) == approx((along(2.01) - along(1.99)) / 0.02, rel=1e-2)


X, Y = table("bernoulli")
DRAWS = np.random.default_rng(0).normal(size=(90, 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: eu.GLM("logistic"), "one of 'normal'"),
        (lambda: eu.GLM("categorical"), "needs classes="),
        (lambda: eu.GLM("poisson", classes=3), "classes is for"),
        (lambda: eu.GLM("poisson", noise_variance=1), "noise_variance is for"),
        (lambda: eu.GLM("poisson", "auto"), 'or "evidence"'),
        (lambda: eu.GLM("poisson", 0), "positive"),
        (lambda: eu.GLM("normal").predict(X), "there are no data"),
        (lambda: eu.GLM("bernoulli").condition(X, 2 * Y - 1), "from 0 to 1, but holds -1"),
        (lambda: eu.GLM("categorical", classes=2).condition(X, Y + 1), "but holds 2"),
        (lambda: eu.GLM("categorical", classes=2).condition(X, np.c_[Y, ~Y]), "as a number"),
        (lambda: eu.GLM("poisson").condition(X, Y / 2), "whole numbers"),
        (lambda: eu.GLM("poisson").condition(X * np.nan, Y), "x must be finite"),
        (lambda: eu.GLM("poisson").uncertainty(100 * X), "log rate could reach"),
        (lambda: eu.GLM("bernoulli").condition(X, Y).predict(X[:, :2]), r"\[n, 3\]"),
        (lambda: eu.GLM("bernoulli").condition(X, Y).condition(X[:, :2], Y), r"\[n, 3\]"),
        (lambda: eu.GLM("bernoulli").value(X[:, :2], X), r"\[n, 3\]"),
        (lambda: eu.GLM("normal", 1.0).condition(X[:2], X[:2] @ X[0] / 9), "do not show the noise"),
        (lambda: eu.GLM.from_draws(DRAWS[:20], "poisson"), "20 different draws are too few"),
        (lambda: eu.GLM.from_draws(DRAWS[:5].repeat(99, 0), "poisson"), "5 different draws"),
        (lambda: eu.GLM.from_draws(DRAWS * [1, 1, 0], "poisson"), "do not vary"),
        (lambda: eu.GLM.from_draws(DRAWS[None], "poisson"), "join any chains"),
        (lambda: eu.GLM.from_draws(DRAWS, "normal"), "needs noise_variance"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_fit_that_does_not_converge_is_refused():
    with pytest.raises(ValueError, match="did not converge"):
        eu.GLM("categorical", 1.0, 3).condition(1e5 * X[:3], [0, 1, 2])


def test_a_prior_far_too_narrow_is_named():
    x, y = table("normal", n=96)
    with pytest.warns(UserWarning, match="far too narrow"):
        eu.GLM("normal", 1.0).condition(x, 1000 * y)


def test_a_frame_of_mixed_types_is_its_numbers():
    frame = pd.DataFrame({"a": X[:, 0], "b": Y, "c": pd.array(range(30), "Int64")})
    found, plain = (eu.GLM("bernoulli").uncertainty(each) for each in (frame, frame.astype(float)))
    np.testing.assert_array_equal(found, plain)
    with pytest.raises(ValueError, match="column 'd'"):
        eu.GLM("bernoulli").uncertainty(frame.assign(d="text"))


def test_sampled_functions_have_the_posteriors_joint_distribution():
    rng = np.random.default_rng(0)
    x, at, y = rng.normal(size=(12, 3)), rng.normal(size=(4, 3)), rng.normal(size=12)
    belief = eu.GLM("normal", 2.0, noise_variance=0.5).condition(x, y)
    covariance = np.linalg.inv(x.T @ x / 0.5 + np.eye(3) / 2)
    draws = np.asarray(belief.sample_functions(jax.random.key(0), at, 20_000))
    np.testing.assert_allclose(draws.mean(0), at @ covariance @ x.T @ y / 0.5, atol=0.02)
    np.testing.assert_allclose(np.cov(draws.T), at @ covariance @ at.T, atol=0.02)

    belief = eu.GLM("categorical", 2.0, classes=3).condition(x, np.arange(12) % 3)
    logits = belief.sample_functions(jax.random.key(0), at, 20_000)
    np.testing.assert_allclose(jax.nn.softmax(logits).mean(0), belief.predict(at).probs, atol=0.01)
