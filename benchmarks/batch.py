"""A batch of 10 from 1,500 candidates × 100 targets × 100 members, in calls of ``value``."""

import sys
import warnings

import jax
import numpy as np
from memory import measure
from scipy.special import entr, softmax
from timing import ROUNDS, row, seconds

import jaxeu as eu

MEMBERS, CLASSES, BUDGET = 100, 10, 10
POOL, TARGETS = np.arange(1500), np.arange(1500, 1600)
MOST_CALLS, MOST_MEGABYTES = 30, 2000
warnings.filterwarnings("ignore", "from pick")


def outputs():
    """Linear members' outputs ``[members, inputs, classes]``."""
    random = np.random.default_rng(0)
    weights = random.normal(size=(8, CLASSES)) + 0.4 * random.normal(size=(MEMBERS, 8, CLASSES))
    return (random.normal(size=(1600, 8)) @ weights).astype(np.float32)


def choose(law):
    return eu.choose(jax.random.key(0), eu.Ensemble(law), POOL, TARGETS, BUDGET, repeats=False)


def joint_value(probs, picks, futures=20_000):
    """I(the picks' labels; a target's label), over the targets, by Monte Carlo in NumPy."""
    random = np.random.default_rng(1)
    truth, weights = random.integers(MEMBERS, size=futures), np.ones((futures, MEMBERS))
    for pick in np.asarray(picks):
        labels = (probs[truth, pick].cumsum(1)[:, :-1] < random.random((futures, 1))).sum(1)
        weights *= probs[:, pick, labels].T
    at_targets = probs[:, TARGETS].reshape(MEMBERS, -1)
    after = weights / weights.sum(1, keepdims=True) @ at_targets
    return (entr(at_targets.mean(0)).sum() - entr(after).sum(1).mean()) / len(TARGETS)


def compare(name, make, values, rounds, most=None):
    """Print the times, and return the batch and each candidate's value alone."""
    law, pool, targets = (make(values[:, which]) for which in (slice(None), POOL, TARGETS))
    works = (lambda: eu.value(pool, targets)), (lambda: choose(law))
    first, *later = ([seconds(work) for work in works] for _ in range(1 + rounds))
    (one, batch), calls = np.median(later, 0), np.median([b / a for a, b in later])
    verdict = f"{most}: {'met' if calls <= most else '**missed**'}" if most else ""
    row(name, f"{one:.3f}", f"{batch:.2f}", f"{first[1] - batch:.0f}", f"{calls:.1f}", verdict)
    batch, alone = works[1](), np.asarray(works[0]().value.mean(1))
    assert len(set(batch.indices.tolist())) == BUDGET
    assert batch.indices[0] == alone.argmax()
    return batch, alone


def main():
    megabytes = measure(__file__, "once")[1]
    row("Members", "value, s", "choose, s", "Compile s", "Calls of value", "Target")
    row(*["---"] * 6)
    probs = softmax(outputs(), -1)
    batch, alone = compare(
        "10 classes", lambda p: eu.Categorical(probs=p), probs, ROUNDS, MOST_CALLS
    )
    compare("normal", lambda mean: eu.Normal(mean, 2.0), outputs()[..., 0], 1)

    claimed, best_alone = batch.values.sum(), alone.argsort()[-BUDGET:]
    found, naive = (joint_value(probs, picks) for picks in (batch.indices, best_alone))
    print(f"\nWorth {found:.4f} nats, and says {claimed:.4f}; the best ten alone, {naive:.4f}")
    assert abs(claimed / found - 1) < 0.1
    assert found > naive
    print(f"{megabytes:.0f} MB:", "met" if megabytes < MOST_MEGABYTES else "**missed**")


if __name__ == "__main__" and sys.argv[1:] == ["once"]:
    jax.block_until_ready(choose(eu.Categorical(logits=outputs())))
elif __name__ == "__main__":
    main()
