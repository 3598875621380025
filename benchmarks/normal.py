"""Normal members: beside Monte Carlo, and as the members grow tenfold."""

import jax
import jax.numpy as jnp
import numpy as np
from categorical import in_batches
from limits import limit
from scipy.special import entr, ndtri
from scipy.stats import norm, qmc
from timing import Contest, Rival, fastest, installed

import jaxeu as eu

DRAWS = 512
NODES = 100  # a count that the limits assume: about what an even grid needs here


def ensemble(members, inputs):
    rng = np.random.default_rng(0)
    return rng.normal(0, 0.5, (members, inputs)), rng.uniform(0.7, 1.4, (members, inputs))


def on_a_fine_grid(mean, std):
    y, step = np.linspace(-16, 16, 801, retstep=True)
    each = (norm.pdf(y[:, None], m, s).mean(1) for m, s in zip(mean.T, std.T, strict=True))
    return np.array([entr(p).sum() * step for p in each]) - norm.entropy(mean, std).mean(0)


def ours(mean, std):
    return eu.decompose(eu.Normal(mean, std)).epistemic


def sampled(xp, white, mean, std):
    """BoTorch's estimator: every member's draws, scored under every member."""
    z = (mean[..., None] + std[..., None] * white)[:, None] - mean[..., None, None]
    z = z / std[..., None, None]
    mixture = (xp.exp(-0.5 * z * z) / std[..., None, None]).mean(1)
    return (-0.5 * white * white - xp.log(std)[..., None] - xp.log(mixture)).mean((1, 2))


def beside_monte_carlo(members=32, inputs=1000):
    mean, std = ensemble(members, inputs)
    white = np.float32(ndtri(qmc.Sobol(1, seed=0).random(DRAWS)[:, 0]))  # BoTorch's default draws
    pairs, rivals = np.float32([mean.T, std.T]).swapaxes(0, 1), []

    def rival(name, estimate, size):
        return Rival(name, lambda: in_batches(estimate, pairs, size), inputs, tolerance=0.02)

    if installed("torch"):
        import torch

        def eagerly(some):
            return sampled(torch, torch.tensor(white), *torch.tensor(some).unbind(1))

        name = "512 Sobol draws a member, in PyTorch, float32"
        rivals.append(fastest(lambda size: rival(name, eagerly, size), [1, 4, 20]))
    compiled = jax.jit(lambda some: sampled(jnp, white, some[:, 0], some[:, 1]))
    name = "the same under `jit`"
    rivals.append(fastest(lambda size: rival(name, compiled, size), [1, 4, 20]))
    narrow = np.float32(mean), np.float32(std)
    rivals += [
        Rival("jaxeu, float32", lambda: ours(*narrow), inputs),
        Rival("jaxeu", lambda: ours(mean, std), inputs, tolerance=1e-8),
    ]
    least = limit(np.float64, 6 * members * NODES, 3 * members + NODES)
    title = "Normal `decompose`, 32 members, float64; an input"
    return Contest(title, rivals, on_a_fine_grid(mean, std), 1e-6, least)


def scaling(inputs=1000):
    def rival(members):
        law = ensemble(members, inputs)
        name, truth = f"jaxeu, {members:,} members", on_a_fine_grid(*law)
        return Rival(name, lambda: ours(*law), inputs, lambda: ours(*law) - truth)

    title = "Normal `decompose`, 100 members, float64; an input"
    return Contest(title, [rival(1000), rival(100)], 0, 1e-8)
