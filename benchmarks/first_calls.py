"""What a user waits for in a new process with no cache, and at ten times the size.

Usage: first_calls.py [EMBEDDINGS.npz]. The file has features ``x`` and labels ``y`` of 0 or 1.
"""

import json
import subprocess
import sys

import numpy as np
from memory import measure
from startup import LIBRARIES
from timing import row, seconds

import jaxeu as eu


def one_gp(scale):
    import jax
    from gp import NOISE, problem

    jax.config.update("jax_enable_x64", True)
    _, x, y, candidates, targets = problem([1.0], 80 * scale, 50, 20 * scale)
    model = eu.GPMixture([eu.kernels.SquaredExponential()], NOISE, latent="function")
    same, different = eu.Draws(np.linspace(-3, 3, 500), 200), eu.Probes(candidates, 10)
    return lambda: eu.trichotomy(jax.random.key(0), model.condition(x, y), targets, same, different)


def embeddings(path):
    stored = np.load(path)
    order = np.random.default_rng(0).permutation(len(stored["y"]))
    return np.float32(stored["x"])[order], stored["y"][order]


def head(scale, path):
    import jax

    (x, y), n = embeddings(path), 100 * scale
    targets, pool = x[n : 2 * n], x[2 * n :]
    same, different = eu.Draws(pool, 300), eu.Probes(pool[:500], 20)

    def work():
        belief = eu.GLM("bernoulli").condition(x[:n], y[:n])
        return eu.trichotomy(jax.random.key(0), belief, targets, same, different)

    return work


def fit(scale, path):
    (x, y), n = embeddings(path), 100 * scale
    return lambda: eu.GLM("bernoulli").condition(x[:n], y[:n]).intercept


def scikit_learn(scale, path):
    from sklearn.linear_model import LogisticRegressionCV

    (x, y), n = embeddings(path), 100 * scale
    return lambda: LogisticRegressionCV().fit(x[:n], y[:n]).intercept_


def alone(name, scale, *path):
    work = globals()[name](int(scale), *path)
    times = [seconds(work) for _ in range(3)]
    with open("/proc/self/status") as status:
        peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    print(json.dumps([times[0], min(times[1:]), peak / 1000]))


def main(*path):
    cases = [("one_gp", 1, ()), ("one_gp", 10, ())]
    if path:
        cases += [("head", 1, path), ("head", 10, path)]
        cases += [(name, scale, path) for scale in (1, 20) for name in ("fit", "scikit_learn")]
    row("Work", "Scale", "First call, s", "Over the imports", "Warm, s", "MB")
    for name, scale, given in cases:
        imports = measure("-c", LIBRARIES)[0]
        command = [sys.executable, "-W", "ignore", __file__, "--alone", name, str(scale), *given]
        first, warm, peak = json.loads(subprocess.check_output(command))
        row(
            name, str(scale), f"{first:.1f}", f"{first / imports:.1f}", f"{warm:.2f}", f"{peak:.0f}"
        )


if __name__ == "__main__":
    alone(*sys.argv[2:]) if sys.argv[1:2] == ["--alone"] else main(*sys.argv[1:])
