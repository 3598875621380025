from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxeu as eu
from jaxeu.kernels import SquaredExponential

KEY = jax.random.key(0)


def parts(split):
    return np.array(
        [split.aleatoric, split.sample_reducible, split.mechanism_reducible, split.remaining]
    )


def uniform(key, k):
    return jax.random.uniform(key, (k,), float, -3, 3)


def test_the_noiseless_two_region_problem():
    split = eu.trichotomy(
        KEY, eu.problems.two_region(), [1], eu.Draws([0], 1000), eu.Probes([0, 1], 2)
    )
    assert_allclose(parts(split)[:, 0], [0, 0, np.log(2), 0], atol=1e-6)
    assert (split.exchange_rate[0], split.probes[0]) == (np.inf, 1)
    assert not np.any(split.error)


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
@pytest.mark.slow
def test_overlap_is_summed_exactly(x64, transform):
    def split_of(belief, same):
        return eu.trichotomy(KEY, belief, 1, same, eu.Probes([0, 1], 2))

    split = transform(split_of)(eu.problems.two_region(0.1), eu.Draws([0] * 9 + [1], 100))
    assert_allclose(split.same.epistemic[-1], 0.00270817823132, 1e-9)
    assert_allclose(split.different.epistemic, [0.368064207168, 0.146310513419, 0.0834076978674])
    assert_allclose(parts(split).sum(), np.log(2))
    assert not np.any(split.error)
    curve = eu.problems.two_region(0.1, 0.1).expected_curve(range(30)).epistemic
    assert_allclose(split.exchange_rate, np.interp(-0.146310513419, -curve, range(30)), 0.01)


@pytest.mark.slow
def test_a_samplers_estimate_has_honest_errors(x64):
    belief, probes = eu.problems.two_region(0.1), eu.Probes([1], 1)
    exact = eu.trichotomy(KEY, belief, 1, eu.Draws([0, 1], 12, weights=[9, 1]), probes)
    sampler = eu.Draws(lambda key, k: jax.random.bernoulli(key, 0.1, (k,)), 12)
    splits = jax.vmap(lambda key: eu.trichotomy(key, belief, 1, sampler, probes))(
        jax.random.split(KEY, 60)
    )
    for name in "same", "both":
        truth, curve = getattr(exact, name).epistemic[-1], getattr(splits, name)
        z = (curve.epistemic[:, -1] - truth) / curve.error[:, -1]
        assert abs(z.mean()) < 0.45
        assert 0.7 < z.std() < 1.3


@pytest.mark.slow
def test_one_gp_against_its_closed_form(x64):
    model = eu.GPMixture([SquaredExponential()], 0.5, latent="function")
    split = eu.trichotomy(KEY, model, [0.0, 50.0], eu.Draws([0.0], 6), eu.Probes([0.0, 50.0], 2))

    def left(labels):
        return np.log1p(1 / (0.5 + np.asarray(labels))) / 2

    assert split.probes.tolist() == [1, 1]  # the draws have seen to the other target
    assert_allclose(split.same.epistemic[:, 0], left(range(7)))
    assert_allclose(split.remaining, left([6, 2]))
    assert_allclose(split.sample_reducible, left(0) - left([6, 0]), atol=1e-14)
    assert_allclose(split.exchange_rate, [1, np.inf])
    assert_allclose(parts(split).sum(0), model.uncertainty([0.0, 50.0]).total)

    left_panel, _ = eu.plot_trichotomy(split, target=0).axes
    assert_allclose(left_panel.lines[0].get_ydata(), left(range(7)))


@pytest.mark.slow
def test_one_label_from_a_conditioned_mixture_agrees_with_value(x64):
    belief = eu.problems.lengthscale().condition([-1.0, 2.8], [0.4, 0.8])
    targets = np.array([4.0, 4.5])
    split = eu.trichotomy(
        KEY, belief, targets, eu.Draws([7.0], 1), eu.Probes([4.0], 1), replicates=8192
    )
    expected = belief.uncertainty(targets).epistemic - belief.value([7.0, 4.0], targets).value
    for curve, truth in zip((split.same, split.different), expected, strict=True):
        assert (abs(curve.epistemic[1] - truth) < 4 * curve.error[1]).all()
        assert (curve.error[1] < 0.02 * truth).all()
    assert (expected[0] > split.same.epistemic[0]).all()  # the draw does harm,
    assert not split.sample_reducible.any()  # and no part goes negative


@pytest.mark.parametrize(
    ("latent", "low", "high"), [("component", 0.6, 0.8), ("function", 0, 0.05)]
)
@pytest.mark.slow
def test_the_output_scale_prior(latent, low, high):
    model = eu.problems.output_scale(latent=latent)
    split = eu.trichotomy(KEY, model, 8.0, eu.Draws(uniform, 300), eu.Probes([8.0], 0))
    assert low < split.sample_reducible / model.uncertainty(8.0).epistemic < high


def coins(heads):
    return eu.FiniteModel(jnp.stack([jnp.array(heads), 1 - jnp.array(heads)], -1))


@pytest.mark.slow
def test_probes_go_where_the_draws_do_not_settle_things():
    faint = coins([[a, b] for a in (0.0, 1.0) for b in (0.45, 0.55)])
    probes = eu.Probes([0, 1], 1)
    assert eu.trichotomy(KEY, faint, [0, 1], eu.Draws([0], 1), probes).probes == 1
    plain, same = (
        coins([[a, b] for a in (0.0, 1.0) for b in (0.0, 1.0)]),
        eu.Draws([0, 1], 1, weights=[7, 3]),
    )
    for seed in range(10):
        assert eu.trichotomy(jax.random.key(seed), plain, [0, 1], same, probes).probes == 1


@pytest.mark.slow
def test_a_sampled_gradient_agrees_with_the_exact_one():
    @partial(jax.jit, static_argnums=1)
    @jax.grad
    def slope(bias, pool):
        model, same = coins([[bias], [1 - bias]]), eu.Draws(pool, 10)
        return eu.trichotomy(KEY, model, 0, same, eu.Probes([0], 0), replicates=2**16).remaining

    assert_allclose(slope(0.7, lambda key, k: jnp.zeros(k)), slope(0.7, (0,)), atol=0.01)


@pytest.mark.slow
def test_a_draw_that_is_the_probe_is_worth_one_draw():
    model = eu.problems.output_scale()
    for seed in range(5):
        split = eu.trichotomy(jax.random.key(seed), model, 0, eu.Draws([0], 1), eu.Probes([0], 0))
        assert split.exchange_rate == pytest.approx(1, abs=0.01)


@pytest.mark.slow
def test_one_draw_from_a_large_pool_is_summed_exactly(x64):
    model = eu.FiniteModel(np.random.default_rng(0).dirichlet(np.ones(10), (5, 300)))
    split = eu.trichotomy(KEY, model, 0, eu.Draws(range(300), 1), eu.Probes([0], 0))
    assert_allclose(split.sample_reducible, model.value(range(300), 0).value.mean())


def split_of(belief=None, same=None, different=None):
    belief = belief or eu.problems.two_region()
    return eu.trichotomy(KEY, belief, 1, same or eu.Draws([0], 1), different or eu.Probes([1], 1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: eu.Draws([], 1), "pool is empty"),
        (lambda: eu.choose(0, eu.problems.two_region(), [1], 1, 1), "key must be"),
        (lambda: split_of(different=eu.Probes([True, True], 1)), "looks like a mask"),
        (lambda: eu.Draws([0], -1), "budget"),
        (lambda: eu.Probes([0], 10**6), "limit is 256"),
        (lambda: split_of(same=eu.Probes([1], 1)), "same=Draws"),
        (lambda: split_of(same=eu.Draws([2], 1)), "pool must hold integers"),
        (lambda: split_of(same=eu.Draws(lambda key, k: [0, 0], 1)), "must return that many"),
        (lambda: split_of(eu.Normal(0, 1)), "must be a GPMixture, a GLM or an Ensemble"),
        (lambda: split_of(eu.problems.amplitude(), eu.Draws([0], 5000)), "4,096"),
        (lambda: split_of(eu.problems.amplitude(), eu.Draws([[0, 0]], 1)), "pool has shape"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.slow
def test_futures_that_share_their_inputs_agree_with_independent_ones(x64):
    belief, pool = eu.problems.output_scale(), np.linspace(-3, 3, 50)
    given = jax.random.key(0), belief, [2.0, 8.0], eu.Draws(pool, 170), eu.Probes([8.0], 1)
    assert belief.__lookahead__(8.0).pooled(171).sharing > 1
    shared, apart = eu.trichotomy(*given).same, eu.trichotomy(*given, replicates=1024).same
    error = np.hypot(shared.error, apart.error)
    assert (abs(shared.epistemic - apart.epistemic) <= 4 * error + 1e-12).all()
    assert 0.5 < shared.error[-1, 1] / apart.error[-1, 1] < 2
