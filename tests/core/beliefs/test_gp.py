import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tinygp
from numpy.testing import assert_allclose
from oracles import finite_differences, gp_mixture, gp_moments, squared_exponential

import jaxeu as eu
from jaxeu.core.base import block_size
from jaxeu.kernels import Linear, Matern52, Ramp, Scaled, SquaredExponential

pytestmark = pytest.mark.usefixtures("x64")

X, Y = np.array([-2.5, -1.0, 0.3, 1.7, 2.8]), np.array([0.4, -0.9, 0.2, 1.3, 0.8])
QUERIES = np.array([0.3, 2.0, 4.0])
SETTINGS, NOISES, PRIOR = [(1.0, 1.0), (2.0, 3.0)], [0.04, 0.2], [1.0, 3.0]


def model(latent="component"):
    kernels = [SquaredExponential(*each) for each in SETTINGS]
    return eu.GPMixture(kernels, NOISES, PRIOR, latent=latent)


def oracle(x=X, y=Y, queries=QUERIES, latent="component"):
    kernels = [squared_exponential(*each) for each in SETTINGS]
    return gp_mixture(kernels, NOISES, PRIOR, x, y, queries, latent)


def close(actual, expected):
    assert_allclose(actual, expected, rtol=0, atol=1e-8)


def ramps(slopes, x):
    return 1 + slopes[0] * jnp.maximum(x[0] - 3, 0) + slopes[1] * jnp.maximum(-3 - x[0], 0)


# kernels, query, weights, total, and the epistemic part for each latent
REFERENCE = [
    (
        [Scaled(SquaredExponential(), Ramp(slope, 3)) for slope in (0, 0.25)],
        4.0,
        [0.5, 0.5],
        1.40036510234,
        {"component": 0.0112112061744, "function": 1.59086448157},
    ),
    (
        [SquaredExponential(1, 1), SquaredExponential(1, 4)],
        4.0,
        [0.902880643081, 0.0971193569185],
        1.38844468236,
        {"component": 0.0417374323532, "function": 1.57894406159},
    ),
    (
        [SquaredExponential(1), SquaredExponential(2)],
        4.0,
        [0.865662498392, 0.134337501608],
        1.23660599215,
        {"component": 0.0231887574051, "function": 1.42710537138},
    ),
    (
        [
            Scaled(SquaredExponential(), jax.tree_util.Partial(ramps, np.array([right, left])))
            for right in (0, 0.5)
            for left in (0.0, 3.0)
        ],
        5.0,
        [0.25] * 4,
        1.86227830662,
        {"component": 0.0895409964333, "function": 2.05277768585},
    ),
]


@pytest.mark.parametrize("latent", ["component", "function"])
@pytest.mark.parametrize(("kernels", "query", "weights", "total", "epistemic"), REFERENCE)
def test_reference_values(latent, kernels, query, weights, total, epistemic):
    belief = eu.GPMixture(kernels, 0.04, latent=latent).condition(X, Y)
    close(belief.weights, weights)
    close(belief.uncertainty(query), [total, total - epistemic[latent], epistemic[latent]])


def test_mixed_families_in_two_dimensions_match_tinygp():
    rng = np.random.default_rng(0)
    x, queries = rng.normal(size=(5, 2)), rng.normal(size=(3, 2))
    rough = tinygp.kernels.Matern52(1.5, distance=tinygp.kernels.L2Distance())
    foreign = 0.5 * tinygp.kernels.RationalQuadratic(alpha=1.2)
    theirs = [rough, foreign, 2.0 * tinygp.kernels.DotProduct() + rough, 3.0 * rough]
    ours = [Matern52(1.5), foreign.evaluate, Linear(1, 2) + Matern52(1.5), Matern52(1.5, 3)]
    noises = [0.1, 0.2, 0.3, 0.4]

    @jax.jit
    def reference():
        rows = []
        for kernel, noise in zip(theirs, noises, strict=True):
            process = tinygp.GaussianProcess(kernel, x, diag=noise)
            evidence, posterior = process.condition(Y, queries, diag=noise)
            rows.append((posterior.mean, posterior.variance, evidence))
        return rows

    mean, variance, evidence = map(np.array, zip(*reference(), strict=True))
    mixture = eu.GPMixture(ours, noises, latent="function").condition(x, Y).predict(queries)
    close(mixture.components.mean, mean)
    close(mixture.components.std, variance**0.5)
    close(mixture.weights, np.exp(evidence) / np.exp(evidence).sum())


def test_one_component_leaves_only_the_function_unknown():
    _, variance, _ = gp_moments(squared_exponential(), 0.04, X, Y, QUERIES)
    belief = eu.GPMixture([SquaredExponential()], 0.04, latent="function").condition(X, Y)
    close(belief.uncertainty(QUERIES).epistemic, np.log(variance / 0.04) / 2)


@pytest.mark.parametrize("latent", ["component", "function"])
@pytest.mark.parametrize("x", [X, np.array([0.3, 0.3, 0.3, 2.0, 2.0])], ids=["apart", "repeated"])
def test_a_prior_and_a_noise_for_each_component(latent, x):
    belief = model(latent).condition(x, Y)
    weights, parts = oracle(x, latent=latent)
    close(belief.weights, weights)
    close(belief.uncertainty(QUERIES), parts)
    close(eu.entropy(belief.predict(QUERIES)), parts[0])


def test_no_data_leaves_the_prior():
    for belief in model(), model().condition([], []), model().condition(np.zeros((0, 3)), []):
        close(belief.weights, [0.25, 0.75])
        close(belief.uncertainty(QUERIES), oracle(X[:0], Y[:0])[1])


def test_conditioning_in_steps_is_conditioning_at_once():
    belief = model().condition(X[:2], Y[:2]).condition([], []).condition(X[2:].tolist(), Y[2:])
    close(belief.uncertainty(QUERIES), oracle()[1])


@pytest.mark.parametrize("latent", ["component", "function"])
@pytest.mark.parametrize("known", [0, 2])
def test_learning_curve_conditions_on_each_prefix(latent, known):
    sizes = [3, 0, 1, 3]
    belief = model(latent).condition(X[:known], Y[:known])
    curve = belief.learning_curve(X[known:], Y[known:], QUERIES, sizes)
    prefixes = [oracle(X[: known + n], Y[: known + n], latent=latent)[1] for n in sizes]
    close(curve, np.stack(prefixes, 1))


def test_a_mask_keeps_one_shape_under_scan_whatever_masked_rows_hold():
    def step(buffers, row):
        buffers = buffers.at[:, row].set(jnp.array([X, Y])[:, row])
        return buffers, model().condition(*buffers, jnp.arange(5) >= row).uncertainty(QUERIES)

    _, parts = jax.lax.scan(step, np.full((2, 5), np.nan), np.arange(5), reverse=True)
    close(parts, np.stack([oracle(X[row:], Y[row:])[1] for row in range(5)], 1))


def test_a_concrete_mask_excuses_nan():
    keep = np.array([True, False, True, True, False])
    belief = model().condition(np.where(keep, X, np.inf), np.where(keep, Y, np.nan), keep)
    close(belief.uncertainty(QUERIES), oracle(X[keep], Y[keep])[1])


def test_beliefs_pass_into_and_out_of_jit_and_vmap():
    x, y = np.random.default_rng(1).normal(size=(2, 3, 5))
    beliefs = jax.jit(jax.vmap(eu.GPMixture.condition, (None, 0, 0)))(model(), x, y)
    parts = jax.jit(jax.vmap(lambda belief: belief.uncertainty(QUERIES)))(beliefs)
    close(parts, np.stack([oracle(*context)[1] for context in zip(x, y, strict=True)], 1))


def test_queries_in_several_blocks(monkeypatch):
    monkeypatch.setattr(block_size, "entries", lambda _: 30)
    queries = np.linspace(-4, 4, 7)
    belief = model().condition(X, Y)
    close(belief.uncertainty(queries), oracle(queries=queries)[1])
    mean, _, _ = gp_moments(squared_exponential(), 0.04, X, Y, queries)
    close(belief.predict(queries).components.mean[0], mean)


def test_float32_data_stay_in_float32():
    belief = model("function").condition(np.float32(X), np.float32(Y))
    parts = belief.uncertainty(QUERIES)
    assert {a.dtype for a in (*parts, belief.weights)} == {np.dtype("float32")}
    assert_allclose(parts, oracle(latent="function")[1], atol=1e-5)


def test_gradients_match_finite_differences():
    def score(p):
        kernels = [SquaredExponential(*p[0:2]), SquaredExponential(*p[2:4])]
        prior = eu.GPMixture(kernels, p[4:6], p[6:8], latent="function")
        parts = prior.condition(p[8:13], p[13:18]).uncertainty(p[18:])
        return (parts.total + 2 * parts.epistemic).sum()

    def plain(p):
        kernels = [squared_exponential(*p[0:2]), squared_exponential(*p[2:4])]
        _, parts = gp_mixture(kernels, p[4:6], p[6:8], p[8:13], p[13:18], p[18:], "function")
        return (parts[0] + 2 * parts[2]).sum()

    point = np.r_[np.ravel(SETTINGS), NOISES, PRIOR, X, Y, QUERIES]
    assert_allclose(
        jax.jit(jax.grad(score))(point), finite_differences(plain, point), rtol=1e-6, atol=1e-6
    )


def test_a_factor_that_succeeds_and_is_wrong_is_refused():
    prior = eu.GPMixture([SquaredExponential()], 1e-7, latent="function")

    def mean(y):
        return prior.condition(np.zeros(3, y.dtype), y).predict(0.0).components.mean

    with pytest.raises(ValueError, match=r"ill-conditioned for float32.*float64.*noise_variance"):
        mean(np.float32([1, 2, 3]))
    assert np.isnan(jax.jit(mean)(np.float32([1, 2, 3]))).all()
    assert_allclose(mean(np.float64([1, 2, 3])), 6 / (3 + 1e-7), rtol=1e-7)
