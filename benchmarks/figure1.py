"""Figure 1 in float64: jaxeu beside the paper's method, and beside tinygp and GPyTorch.

All work on the same contexts. The baselines are handed their random numbers; jaxeu draws its own.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from limits import limit
from timing import Contest, Rival, fastest, installed

import jaxeu as eu
from jaxeu.driver.program import key_for

SIZES = (2, 4, 8, 16, 32)
NOISE, QUERY = 0.04, 4.0
AMPLITUDES = np.array([1.0, 1.25])
CONTEXTS = 2000
FEW = 500  # for timing the paper's method, whose cost a context does not fall with more


def gram(xp, x):
    return xp.exp(-0.5 * (x[:, None] - x) ** 2) + NOISE * xp.eye(len(x))


def one_context(xp, linalg, x, white):
    """Appendix C: condition on each prefix, and integrate on 4,001 points out to 9 stds."""
    covariance = gram(xp, x)
    y = linalg.cholesky(covariance, lower=True, check_finite=False) @ white
    cross = xp.exp(-0.5 * (x - QUERY) ** 2)
    curve, solved = [], y
    for n in SIZES:
        prefix = covariance[:n, :n]
        if xp is jnp:  # Chain the factorisations: two batches at once deadlock jax 0.10 on a CPU.
            prefix += 0 * solved[0]
        factor = linalg.cho_factor(prefix, lower=True, check_finite=False)
        solved = linalg.cho_solve(factor, cross[:n], check_finite=False)
        mean = AMPLITUDES * (solved @ y[:n])
        std = xp.sqrt(AMPLITUDES**2 * (1 - solved @ cross[:n]) + NOISE)
        low, high = (mean - 9 * std).min(), (mean + 9 * std).max()
        z = (xp.linspace(low, high, 4001) - mean[:, None]) / std[:, None]
        mixture = (0.5 / np.sqrt(2 * np.pi) / std) @ xp.exp(-0.5 * z * z)
        total = -(mixture @ xp.log(mixture)) * (high - low) / 4000
        curve.append(total - xp.log(std * np.sqrt(2 * np.pi * np.e)).mean())
    return xp.stack(curve)


def first_contexts():
    """Seed 0's inputs, and the white noise behind its labels."""
    keys = jax.vmap(key_for, (None, 0))(0, jnp.arange(CONTEXTS))
    xs, ys = map(np.asarray, jax.vmap(lambda key: eu.problems.amplitude().sample(key, 32))(keys))
    factors = np.linalg.cholesky([gram(np, x) for x in xs])
    return xs, np.linalg.solve(factors, ys[..., None])[..., 0]


@jax.jit
def from_whitened(cross, white):
    """What the peers are given: every size from one factor, and jaxeu's quadrature."""
    prefixes = np.arange(32)[:, None] < SIZES
    mean, explained = (cross * white) @ prefixes, cross**2 @ prefixes
    amplitudes = AMPLITUDES[:, None, None]
    law = eu.Normal(amplitudes * mean, jnp.sqrt(amplitudes**2 * (1 - explained) + NOISE))
    return eu.decompose(law).epistemic


def by_tinygp():
    import tinygp

    def whiten(x):
        kernel = tinygp.kernels.ExpSquared()
        solver = tinygp.GaussianProcess(kernel, x, diag=NOISE).solver
        return solver.solve_triangular(kernel(x, jnp.array([QUERY]))[:, 0])

    return jax.jit(lambda x, white: from_whitened(jax.vmap(whiten)(x), white))


def by_gpytorch():
    import gpytorch
    import torch

    kernel, query = gpytorch.kernels.RBFKernel().double(), torch.tensor([[QUERY]]).double()
    kernel.lengthscale = 1.0

    @torch.no_grad()
    def curves(x, white):
        x = torch.from_numpy(x[..., None].copy())
        factor = kernel(x).add_jitter(NOISE).cholesky()
        return from_whitened(factor.solve(kernel(x, query).to_dense())[..., 0].numpy(), white)

    return curves


def contest():
    xs, whites = first_contexts()

    def loop(x, white):
        return [one_context(np, scipy.linalg, *each) for each in zip(x, white, strict=True)]

    def batched(name, curves, timed, size):
        def mean(count):
            parts = [curves(xs[i : i + size], whites[i : i + size]) for i in range(0, count, size)]
            return np.concatenate(parts).mean(0)

        return Rival(name, lambda: mean(timed), timed, lambda: mean(CONTEXTS))

    def ours(name, seeds, **options):
        def run():
            return eu.run("strict_increase", seeds, contexts=CONTEXTS, **options).epistemic[0]

        return Rival(name, run, seeds * CONTEXTS)

    plain = jax.jit(jax.vmap(partial(one_context, jnp, jax.scipy.linalg)))
    rivals = [
        batched("a NumPy loop, as in the paper's Appendix C", loop, FEW, FEW),
        fastest(partial(batched, "plain `jit(vmap)` of it", plain, FEW), [4, 20, 100, 500]),
    ]
    for name, peer in ("tinygp", by_tinygp), ("GPyTorch", by_gpytorch):
        if installed(name.lower()):
            make = partial(batched, f"{name}, with one factor and our quadrature", peer(), CONTEXTS)
            rivals.append(fastest(make, [100, 500, 2000]))
    rivals += [ours("jaxeu, with the paper's grid", 1, quadrature=eu.Grid()), ours("jaxeu", 20)]
    # The factor and its solve; 64 draws; half a Gram matrix; and 40 nodes for each size.
    operations = 32**3 / 3 + 32**2 + 64 * 110 + 3 * 528 + 200 * 15
    least = limit(np.float64, operations, 32 + 528 + 32 + 200 * 3)
    return Contest("Figure 1, float64; a context", rivals, rivals[0].answer(), 1e-9, least)
