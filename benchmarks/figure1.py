"""Figure 1 in float64: jaxeu beside the paper's method, in NumPy and under jit(vmap).

All work on the same contexts. The baselines are handed their random numbers; jaxeu draws its own.
"""

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from timing import compare

import jaxeu as eu
from jaxeu.driver.chunks import key_for

SIZES = (2, 4, 8, 16, 32)
NOISE, QUERY = 0.04, 4.0
AMPLITUDES = np.array([1.0, 1.25])
CONTEXTS = 500  # for the baselines, whose cost a context does not fall with more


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


def main():
    jax.config.update("jax_enable_x64", True)
    xs, whites = first_contexts()
    plain = jax.jit(jax.vmap(lambda x, white: one_context(jnp, jax.scipy.linalg, x, white)))

    def loop():
        return np.mean([one_context(np, scipy.linalg, *c) for c in zip(xs, whites, strict=True)], 0)

    def ours(seeds, contexts, **options):
        return eu.run("strict_increase", seeds, contexts=contexts, **options).epistemic.values[0]

    grid = eu.Grid(4001, 9)
    compare(
        {
            "NumPy loop": (loop, CONTEXTS),
            "plain jit(vmap)": (lambda: plain(xs, whites), CONTEXTS),
            "jaxeu with the paper's grid": (lambda: ours(1, 2000, quadrature=grid), 2000),
            "jaxeu": (lambda: ours(10, 2000), 20_000),
        },
        "context",
        {"NumPy loop": 70, "plain jit(vmap)": 20},
    )
    answers = plain(xs, whites).mean(0), ours(1, CONTEXTS, quadrature=grid), ours(1, CONTEXTS)
    difference = abs(np.array(answers) - loop()).max()
    print(f"The answers differ by at most {difference:.1e} nats.")
    assert difference < 1e-9


if __name__ == "__main__":
    main()
