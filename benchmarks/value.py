"""The value of observations: memory on a large pool, the cost of a pair, and the betting test."""

import statistics
import sys

import jax
import numpy as np
from categorical import draw
from memory import measure
from timing import seconds

import jaxeu as eu


def large_pool():
    probs = draw(100, 100_000, 0)  # held to the end, as a user would
    worth = eu.value(eu.Categorical(probs=probs), eu.Categorical(probs=draw(100, 100, 1)))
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


if __name__ == "__main__" and sys.argv[1:] == ["pool"]:
    large_pool()
elif __name__ == "__main__":
    print("100,000 × 100 × 100 × 10: {:.0f} s, {:.0f} MB".format(*measure(__file__, "pool")))
    jax.config.update("jax_enable_x64", True)
    cost_of_a_pair()
    contexts_to_reject()
