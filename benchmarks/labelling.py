"""Accuracy on digits after going from 20 labels to 70, ten at a time, by each way of choosing.

Every way sees the same linear head. Those that need members get draws from its belief. The sizes
are small enough for ``choose`` on a ``FiniteModel``. It needs scikit-learn.
"""

import time
import warnings
from functools import partial

import jax
import numpy as np
from digits import FEATURES, LABELS, linear_head
from scipy import special
from timing import installed, row

import jaxeu as eu
from jaxeu.core.beliefs.glm.likelihoods.classes import helmert

POOL, TARGETS, MEMBERS, SEEDS, BATCH = 400, 30, 50, 10, 10
warnings.filterwarnings("ignore", "from pick")


def members(rng, belief, rows):
    """Chances ``[members, inputs, classes]``."""
    mean, covariance = belief._posterior.gaussian
    weights = rng.multivariate_normal(mean, covariance, MEMBERS, method="cholesky")
    features = np.asarray(belief._posterior.basis.design(FEATURES[rows]).matrix)
    logits = features @ weights.reshape(MEMBERS, -1, 9) @ helmert(10)
    return special.softmax(logits, -1).astype(np.float32)


def at_random(rng, belief, pool, targets):
    return rng.choice(len(pool), BATCH, replace=False)


def best_alone(part, rng, belief, pool, targets):
    probs = np.split(members(rng, belief, np.r_[pool, targets]), [len(pool)], 1)
    worth = eu.value(*(eu.Categorical(probs=each) for each in probs))
    return np.argsort(getattr(worth, part).mean(1))[-BATCH:]


def batchbald(rng, belief, pool, targets):
    import torch
    from batchbald_redux.batchbald import get_batchbald_batch

    torch.manual_seed(int(rng.integers(2**31)))
    logs = torch.tensor(members(rng, belief, pool).swapaxes(0, 1)).double().clamp(1e-30).log()
    return get_batchbald_batch(logs, BATCH, 1000, dtype=torch.double).indices


def chosen(rng, belief, pool, targets):
    key = jax.random.key(rng.integers(2**31))
    return eu.choose(key, belief, pool, targets, BATCH, repeats=False).indices


def by_members(kind, rng, belief, pool, targets):
    inputs = np.split(np.arange(len(pool) + len(targets)), [len(pool)])
    return chosen(rng, kind(members(rng, belief, np.r_[pool, targets])), *inputs)


def by_glm(rng, belief, pool, targets):
    return chosen(rng, belief, FEATURES[pool], FEATURES[targets])


def by_glm_for_all(rng, belief, pool, targets):
    return by_glm(rng, belief, pool, np.r_[pool, targets])


def loop(way, seed):
    """The accuracy on the rows outside the pool and the targets; and each batch's seconds."""
    rng, seconds = np.random.default_rng(seed), []
    labelled, pool, targets, test = np.split(
        rng.permutation(len(LABELS)), np.cumsum([20, POOL, TARGETS])
    )
    while len(labelled) < 70:
        belief, start = linear_head(seed, labelled), time.perf_counter()
        picks = np.array(way(rng, belief, pool, targets))
        seconds.append(time.perf_counter() - start)
        assert len(set(picks)) == BATCH
        labelled, pool = np.r_[labelled, pool[picks]], np.delete(pool, picks)
    predicted = linear_head(seed, labelled).predict(FEATURES[test]).probs.argmax(1)
    return np.mean(predicted == LABELS[test]), np.median(seconds)


def main():
    ways = {
        "`choose` on the `GLM`, with the whole pool as targets": by_glm_for_all,
        "`choose` on the `GLM`": by_glm,
        "`choose` on an `Ensemble`": partial(
            by_members, lambda p: eu.Ensemble(eu.Categorical(probs=p))
        ),
        "at random": at_random,
        "the ten best by BALD": partial(best_alone, "gain"),
        "the ten best by EPIG": partial(best_alone, "value"),
    }
    if installed("batchbald_redux"):
        ways["batchbald_redux"] = batchbald
    ways["`choose` on a `FiniteModel`"] = partial(by_members, eu.FiniteModel)
    row("Way", "Accuracy ± standard error", "Seconds a batch")
    row(*["---"] * 3)
    for name, way in ways.items():
        accuracy, seconds = np.transpose([loop(way, seed) for seed in range(SEEDS)])
        error = accuracy.std(ddof=1) / SEEDS**0.5
        row(name, f"{accuracy.mean():.3f} ± {error:.3f}", f"{np.median(seconds):.2f}")


if __name__ == "__main__":
    main()
