"""Holds a GLM's answer to "more data, or different data?" against what really happens.

It needs scikit-learn. Give the names of the parts to run only those.
"""

import resource
import sys
import time
from functools import partial

import jax
import numpy as np
from digits import FEATURES, LABELS, PIXELS, linear_head, network
from scipy import special
from timing import row

import jaxeu as eu

KEY = jax.random.key(0)
MODELS = {
    "linear head": (linear_head, FEATURES),
    "network, last layer": (partial(network, "last"), PIXELS),
    "network, all weights": (partial(network, "all"), PIXELS),
}


def head(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def logistic(draws=100_000, futures=400):
    """Eleven weights, of which the pool never touches the last; 30 rows, 100 draws, 5 probes."""
    rng = np.random.default_rng(0)
    pool = np.c_[rng.normal(size=(1000, 10)), np.zeros(1000)]
    x, truth = pool[:30], rng.normal(size=11)
    y = x @ truth + rng.logistic(size=30) > 0
    targets = np.stack([3 * np.eye(11)[10], pool[-1], (3 * np.eye(11)[10] + pool[-1]) / 2])

    def log_likelihood(weights, x, signs):
        return special.log_expit(weights @ x.T * signs).sum(1)

    # Elliptical slice sampling (Murray et al., 2010) from the prior, in many chains.
    w = rng.normal(size=(draws, 11))
    height = log_likelihood(w, x, 2 * y - 1)
    for _ in range(150):
        level, other = height - rng.exponential(size=draws), rng.normal(size=w.shape)
        high = rng.uniform(0, 2 * np.pi, draws)
        low, angle, left = high - 2 * np.pi, high.copy(), np.arange(draws)
        while left.size:
            trial = w[left] * np.cos(angle[left, None]) + other[left] * np.sin(angle[left, None])
            its = log_likelihood(trial, x, 2 * y - 1)
            done = its > level[left]
            w[left[done]], height[left[done]], left = trial[done], its[done], left[~done]
            low[left] = np.where(angle[left] < 0, angle[left], low[left])
            high[left] = np.where(angle[left] < 0, high[left], angle[left])
            angle[left] = rng.uniform(low[left], high[left])

    def entropy(p):
        return special.entr(p) + special.entr(1 - p)

    chances = special.expit(w @ targets.T)
    own = entropy(chances)

    def term(logs):
        weights = special.softmax(logs)
        return entropy(weights @ chances) - weights @ own

    beliefs = {
        "`GLM`": eu.GLM("bernoulli", 1.0).condition(x, y),
        "`GLM.from_draws`, 2,000 draws": eu.GLM.from_draws(w[:2000], "bernoulli"),
    }
    ways = eu.Draws(pool, 100), eu.Probes(targets, 5)
    splits = {name: eu.trichotomy(KEY, each, targets, *ways) for name, each in beliefs.items()}
    head("Target", "Method", "Aleatoric", "Sample", "Mechanism", "Remaining", "Worst gap")
    for name, split in splits.items():
        after = []
        for truth in w[:futures]:
            new = np.r_[pool[rng.choice(1000, 100)], targets[np.array(split.probes)]]
            signs = np.sign(new @ truth + rng.logistic(size=105))
            drawn, probed = (
                log_likelihood(w[futures:], new[s], signs[s]) for s in np.s_[:100, 100:]
            )
            after.append([term(np.r_[[-np.inf] * futures, a]) for a in (drawn, drawn + probed)])
        now, (left, last) = term(np.zeros(draws)), np.mean(after, 0)
        true = np.stack([own.mean(0), now - left, left - last, last], 1)
        parts = split.aleatoric, split.sample_reducible, split.mechanism_reducible, split.remaining
        each = zip(
            ("untouched", "in the pool", "half and half"), true, np.transpose(parts), strict=True
        )
        for target, right, found in each:
            row(target, "importance sampling", *(f"{a:.3f}" for a in right), "")
            row("", name, *(f"{a:.3f}" for a in found), f"{abs(found - right).max():.3f}")


def digits(seeds=3):
    """The mean term at 100 targets after 200 further rows; ratios are for each seed."""
    head("Model", "Rows", "Now", "Forecast", "Real", "Forecast / real", "Seconds")
    for name, (fit, x) in MODELS.items():
        for rows in 50, 200:
            found = []
            for seed in range(seeds):
                order = np.random.default_rng(seed).permutation(len(x))
                pool, targets, belief = order[rows:-100], x[order[-100:]], fit(seed, order[:rows])
                start = time.perf_counter()
                ways = eu.Draws(x[pool], 200), eu.Probes(targets, 0)
                curve = np.array(eu.trichotomy(KEY, belief, targets, *ways).same.epistemic.mean(1))
                seconds = time.perf_counter() - start
                real = fit(seed, order[: rows + 200]).uncertainty(targets).epistemic.mean()
                found.append([curve[0], curve[-1], real, seconds])
            found = np.array(found)
            ratios = ", ".join(f"{a:.2f}" for a in found[:, 1] / found[:, 2])
            row(name, str(rows), *(f"{a:.3f}" for a in found.mean(0)[:3]), ratios, f"{seconds:.0f}")


def held_out(seeds=3):
    """Two classes are in neither the 200 rows nor the pool. Shares of the term that 200 remove."""
    head(
        "Model", "Ordinary targets", "Held-out ones", "Ratio", "The same three, after a real refit"
    )
    for name, (fit, x) in MODELS.items():
        found = []
        for seed in range(seeds):
            rng = np.random.default_rng(seed)
            order = rng.permutation(len(x))
            out = np.isin(LABELS[order], rng.choice(10, 2, replace=False))
            seen, targets = order[~out], x[np.r_[order[~out][-50:], order[out][:50]]]
            ways = eu.Draws(x[seen[200:-50]], 200), eu.Probes(targets, 0)
            curve = eu.trichotomy(KEY, fit(seed, seen[:200]), targets, *ways).same.epistemic
            real = fit(seed, seen[:400]).uncertainty(targets).epistemic
            now, *after = np.reshape([curve[0], curve[-1], real], (3, 2, 50)).sum(2)
            found.append(1 - np.array(after) / now)
        forecast, real = ([f"{a:.2f}" for a in (*b, b[1] / b[0])] for b in np.mean(found, 0))
        row(name, *forecast, ", ".join(real))


def large():
    """100,000 rows × 512 features × 10 classes. Run it alone, for the peak of memory."""
    rng = np.random.default_rng(0)
    y = rng.integers(10, size=100_000)
    x = rng.standard_normal((100_000, 512), np.float32)
    x += 0.2 * rng.standard_normal((10, 512), np.float32)[y]
    np.maximum(x, 0, out=x)
    start = time.perf_counter()
    belief = eu.GLM("categorical", classes=10).condition(x, y)
    seconds = time.perf_counter() - start
    right = np.mean(belief.predict(x[:1000]).probs.argmax(1) == y[:1000])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"\n{seconds:.0f} s, {peak:.1f} GB; {right:.1%} of its own rows right")


if __name__ == "__main__":
    for part in large, logistic, digits, held_out:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
