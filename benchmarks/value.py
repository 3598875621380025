"""The value of observations: memory on a large pool, cost a pair, and agreement with baal."""

import importlib.util
import statistics
import sys

import jax
import numpy as np
from memory import measure
from timing import seconds

import jaxeu as eu


def members(inputs, seed):
    """Probabilities ``[100, inputs, 10]`` in float32, made without a second copy."""
    probs = np.random.default_rng(seed).standard_exponential((100, inputs, 10), np.float32)
    probs /= probs.sum(-1, keepdims=True)
    return probs


def large_pool():
    probs = members(100_000, 0)  # held to the end, as a user would
    worth = eu.value(eu.Categorical(probs=probs), eu.Categorical(probs=members(100, 1)))
    assert np.isfinite(worth.value).all()


def cost_of_a_pair():
    line, random = np.linspace(-8, 8, 100), np.random.default_rng(0)
    belief = eu.problems.output_scale().condition([0.0, 2.0], [0.5, -1.0])
    law = eu.Normal(random.normal(size=(10, 100)), random.uniform(0.7, 1.4, (10, 100)))
    works = {"two GPs": lambda: belief.value(line, line), "ten normals": lambda: eu.value(law, law)}
    for name, work in works.items():
        first, *later = (seconds(work) for _ in range(4))
        typical = statistics.median(later)
        print(f"{name}: {typical * 100:.0f} µs a pair; compiling {first - typical:.1f} s")


def contexts_to_reject():
    def used(key):
        curve = jax.vmap(lambda key: problem.sample_curve(key, 8.0, [2, 24]).epistemic)
        return eu.falsify(*curve(jax.random.split(key, 400)).T, method="betting").contexts_used

    problem = eu.problems.output_scale()
    counts = jax.lax.map(used, jax.random.split(jax.random.key(0), 1000))
    print(
        "Betting rejects after {:.0f} contexts; 5% to 95%: {:.0f} to {:.0f}".format(
            *np.percentile(counts, [50, 5, 95])
        )
    )


def beside_baal():
    from baal.active.heuristics import BALD, EPIG

    pool, targets = members(2000, 0), members(100, 1)
    ours = eu.value(eu.Categorical(probs=pool), eu.Categorical(probs=targets))
    pool, targets = pool.transpose(1, 2, 0), targets.transpose(1, 2, 0)
    gaps = [
        abs(ours.gain[:, 0] - BALD().compute_score(pool)).max(),
        abs(ours.value.mean(1) - np.asarray(EPIG().compute_score(pool, targets))).max(),
    ]
    print("BALD and EPIG differ from baal's by at most {:.0e} and {:.0e} nats".format(*gaps))
    assert max(gaps) < 1e-5


if __name__ == "__main__" and sys.argv[1:] == ["pool"]:
    large_pool()
elif __name__ == "__main__":
    print("100,000 × 100 × 100 × 10: {:.0f} s, {:.0f} MB".format(*measure(__file__, "pool")))
    if importlib.util.find_spec("baal"):
        beside_baal()
    else:
        print("baal is not installed, so that comparison is skipped")
    jax.config.update("jax_enable_x64", True)
    cost_of_a_pair()
    contexts_to_reject()
