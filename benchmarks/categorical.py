"""Categorical members: the decomposition, and EPIG. Each peer is handed the layout it prefers."""

import gc
import os

import jax
import jax.numpy as jnp
import numpy as np
from limits import limit
from scipy.special import entr
from timing import Contest, Rival, fastest, installed

import jaxeu as eu

CLASSES = 10
os.environ["TQDM_DISABLE"] = "1"  # batchbald_redux draws progress bars


def draw(members, inputs, seed):
    """Probabilities ``[members, inputs, classes]`` in float32, made without a second copy."""
    shape = members, inputs, CLASSES
    probs = np.random.default_rng(seed).standard_exponential(shape, np.float32)
    probs /= probs.sum(-1, keepdims=True)
    return probs


def in_batches(function, inputs, size):
    return np.concatenate([function(inputs[i : i + size]) for i in range(0, len(inputs), size)])


@jax.jit
def plain(probs):
    def entropy(p):
        return -(p * jnp.log(jnp.where(p > 0, p, 1))).sum(-1)

    return entropy(probs.mean(0)) - entropy(probs).mean(0)


def decomposition(members=32, inputs=100_000):
    probs = draw(members, inputs, 0)
    on_device, rivals = jax.device_put(probs), []
    if installed("baal"):
        from baal.active.heuristics import BALD

        last = probs.transpose(1, 2, 0).copy()

        def baal(size):
            return Rival("baal", lambda: in_batches(BALD().compute_score, last, size), inputs)

        rivals.append(fastest(baal, [100, 1000, 10_000, inputs]))
    if installed("batchbald_redux"):
        import torch
        from batchbald_redux import batchbald

        logs = torch.tensor(probs.swapaxes(0, 1).copy()).clamp_min(1e-30).log()  # or 0 gives NaN

        gc.freeze()  # it collects garbage after every chunk, which a large heap would make slow

        def bald(logs):
            return batchbald.compute_entropy(logs) - batchbald.compute_conditional_entropy(logs)

        def redux(size):
            name = "batchbald_redux, given logarithms"
            return Rival(name, lambda: in_batches(bald, logs, size), inputs)

        rivals.append(fastest(redux, [1000, 10_000, inputs]))

    def formula(size):
        parts = jax.device_put(np.split(probs, inputs // size, 1))
        name = "a plain `jit` formula, on device arrays"
        return Rival(name, lambda: np.concatenate([*map(plain, parts)]), inputs)

    def ours(probs):
        return eu.decompose(eu.Categorical(probs=probs))

    def batched(size):
        parts = [part.copy() for part in np.split(probs, inputs // size, 1)]
        name = "jaxeu, in batches as the others are"
        return Rival(name, lambda: np.concatenate([ours(part).epistemic for part in parts]), inputs)

    compiled = jax.jit(ours)
    rivals += [
        fastest(formula, [1000, 10_000, inputs]),
        Rival("jaxeu under `jit`, on device arrays", lambda: compiled(on_device).epistemic, inputs),
        fastest(batched, [1000, 10_000]),
        Rival("jaxeu", lambda: ours(probs).epistemic, inputs),
    ]
    exact = probs.astype(float)
    truth = entr(exact.mean(0)).sum(-1) - entr(exact).sum(-1).mean(0)
    entries = members * CLASSES
    least = limit(np.float32, 3 * entries, entries + CLASSES, 4 * entries)
    title = "Categorical `decompose`, 100,000 × 32 members × 10 classes, float32; an input"
    return Contest(title, rivals, truth, 1e-5, least)


def epig(members=100, candidates=10_000, targets=100):
    pool, at_targets = draw(members, candidates, 0), draw(members, targets, 1)
    rivals = []
    if installed("baal"):
        from baal.active.heuristics import EPIG

        last = [probs.transpose(1, 2, 0).copy() for probs in (pool, at_targets)]

        def baal(size):
            def work():
                return in_batches(lambda some: EPIG().compute_score(some, last[1]), last[0], size)

            return Rival("baal", work, candidates)

        rivals.append(fastest(baal, [100, 1000, candidates]))
    if installed("torch"):
        rivals.append(
            fastest(lambda size: _by_products(pool, at_targets, size), [25, 100, 400, 1600])
        )

    def ours(pool, at_targets):
        return eu.value(eu.Categorical(probs=pool), eu.Categorical(probs=at_targets)).value.mean(1)

    rivals.append(Rival("jaxeu", lambda: ours(pool, at_targets), candidates))

    def exact(some):
        z, y = np.float64(some).swapaxes(0, 1), np.float64(at_targets)
        joint = np.tensordot(z, y, (0, 0)) / members
        return (
            entr(z.mean(0)).sum(1) + (entr(y.mean(0)).sum() - entr(joint).sum((1, 2, 3))) / targets
        )

    cells = targets * CLASSES**2
    least = limit(np.float32, cells * (2 * members + 2), cells, 4 * members * CLASSES)
    title = "EPIG, 10,000 × 100 targets × 100 members × 10 classes, float32; a candidate"
    return Contest(title, rivals, in_batches(exact, pool.swapaxes(0, 1), 100), 1e-5, least)


def _by_products(pool, at_targets, size):
    import torch

    members, targets, _ = at_targets.shape
    z, y = torch.tensor(pool.transpose(1, 2, 0).copy()), torch.tensor(at_targets).flatten(1)

    def entropy(p):
        return -p.clamp_min(1e-30).log_().mul_(p).sum(-1)

    def some(z):
        joint = (z.flatten(0, 1) @ (y / members)).view(len(z), -1)
        return entropy(z.mean(-1)) + (entropy(y.mean(0)) - entropy(joint)) / targets

    return Rival("matrix products in PyTorch", lambda: in_batches(some, z, size), len(z))
