from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import gp_mixture, squared_exponential
from scipy import stats

import jaxeu as eu

pytestmark = pytest.mark.usefixtures("x64")


def ramped(a, b):
    return np.prod(1 + 0.25 * np.maximum(abs(np.array([a, b])) - 3, 0)) * squared_exponential()(
        a, b
    )


KERNELS = {
    "amplitude": [squared_exponential(), ramped],
    "output_scale": [squared_exponential(), squared_exponential(variance=4)],
    "lengthscale": [squared_exponential(), squared_exponential(lengthscale=2)],
}


@pytest.mark.parametrize(
    ("name", "latent"),
    [("amplitude", "component"), ("output_scale", "function"), ("lengthscale", "component")],
)
@pytest.mark.slow
def test_a_batch_of_sampled_curves_matches_dense_conditioning(name, latent):
    problem, queries, sizes = getattr(eu.problems, name)(latent=latent), [1.0, -4.5], (0, 3, 10)
    keys = jax.random.split(jax.random.key(1), 40)
    curves = jax.vmap(lambda key: problem.sample_curve(key, queries, sizes))(keys)
    for row in 0, 39:
        x, y = map(np.asarray, problem.sample(keys[row], 10))
        for column, n in enumerate(sizes):
            _, expected = gp_mixture(KERNELS[name], 0.04, 1, x[:n], y[:n], queries, latent)
            assert_allclose(np.array(curves)[:, row, column], expected, atol=1e-8)


def test_samples_come_from_the_prior():
    keys = jax.random.split(jax.random.key(0), 20_000)
    x, y = jax.vmap(partial(eu.problems.output_scale().sample, size=2))(keys)
    assert stats.kstest(x.ravel(), stats.uniform(-3, 6).cdf).pvalue > 0.001

    def mixture(label):
        return stats.norm.cdf(label[:, None], scale=np.sqrt([1.04, 4.04])).mean(1)

    assert stats.kstest(y[:, 1], mixture).pvalue > 0.001
    surplus = y.prod(1) - 2.5 * np.exp(-((x[:, 0] - x[:, 1]) ** 2) / 2)
    assert abs(surplus.mean()) < 4 * stats.sem(surplus)
