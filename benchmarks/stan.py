"""The predictive law of a mixture of 1,000 GPs, from posteriordb's draws for ``gp_regr``."""

import json
from functools import partial
from zipfile import ZipFile

import jax
import numpy as np
from limits import limit
from timing import Contest, Rival, installed

import jaxeu as eu

FILES = "gp_pois_regr.json.zip", "gp_pois_regr-gp_regr.json.zip"
DRAWS = 1000
FEW = 100  # for timing the slowest loop
QUERIES = np.linspace(-15, 15, 100)


def read(path):
    with ZipFile(path) as archive:
        return json.loads(archive.read(path.stem))


def dense(x, y, lengthscale, variance, noise):
    def kernel(a, b):
        return variance * np.exp(-0.5 * ((a[:, None] - b) / lengthscale) ** 2)

    cross = kernel(QUERIES, x)
    solved = np.linalg.solve(kernel(x, x) + noise * np.eye(len(x)), cross.T).T
    return solved @ y, np.sqrt(variance + noise - (solved * cross).sum(1))


def contest(folder):
    data, (chain, *_) = (read(folder / name) for name in FILES)
    x, y = np.array([data["x"], data["y"]], float)
    draws = np.array([chain["rho"], np.square(chain["alpha"]), chain["sigma"]]).T[:DRAWS]
    rivals = []
    if installed("tinygp"):
        import tinygp

        def one(draw):
            prior = tinygp.GaussianProcess(
                draw[1] * tinygp.kernels.ExpSquared(draw[0]), x, diag=draw[2]
            )
            law = prior.condition(y, QUERIES, diag=draw[2]).gp
            return law.mean, law.variance**0.5

        def loop(function, count=DRAWS):
            return np.array([*map(function, draws[:count])])

        mapped = jax.jit(lambda draws: jax.lax.map(one, draws))
        rivals += [
            Rival("a loop over tinygp", partial(loop, one, FEW), FEW, partial(loop, one)),
            Rival("the same, with one `jit` call a draw", partial(loop, jax.jit(one)), DRAWS),
            Rival("tinygp under `lax.map`", lambda: np.stack(mapped(draws), 1), DRAWS),
        ]

    def predict(kernels, noise, y):
        law = eu.GPMixture.from_draws(kernels, noise, x, y).predict(QUERIES).components
        return jax.numpy.stack([law.mean, law.std], 1)

    def listed():
        return predict([eu.kernels.SquaredExponential(*draw[:2]) for draw in draws], draws[:, 2], y)

    @jax.jit
    def stacked(draws, y):
        return predict(jax.vmap(eu.kernels.SquaredExponential)(*draws.T[:2]), draws[:, 2], y)

    rivals += [
        Rival("jaxeu, from a list of 1,000 kernels and without `jit`", listed, DRAWS),
        Rival("jaxeu, with stacked kernels under `jit`", lambda: stacked(draws, y), DRAWS),
    ]
    n, q = len(x), len(QUERIES)
    least = limit(np.float64, n**3 / 3 + n * q * (n + 7), n * (q + n / 2))
    title = "1,000 Stan draws, conditioned and predicted at 100 queries, float64; a draw"
    return Contest(title, rivals, np.array([dense(x, y, *draw) for draw in draws]), 1e-9, least)
