"""The largest beliefs: a network of a million weights, and a head of 768 features × 100 classes.

Each runs in a fresh process, so compilation counts. Give names to run only those.
"""

import resource
import subprocess
import sys
import time

import flax.linen as nn
import jax
import numpy as np
import optax
from digits import LABELS, PIXELS

import jaxeu as eu

KEY, WIDTH = jax.random.key(0), 968


def timed(name, call):
    start = time.perf_counter()
    result = jax.block_until_ready(call())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"  {name}: {time.perf_counter() - start:.0f} s; {peak:.1f} GB so far", flush=True)
    return result


def plan(belief, pool, targets):
    timed("uncertainty at 100 targets", lambda: belief.uncertainty(targets))
    timed("choose 10 of 500", lambda: eu.choose(KEY, belief, pool[:500], targets, 10))
    ways = eu.Draws(pool[:500], 100), eu.Probes(targets, 10)
    timed("trichotomy, 100 draws and 10 probes", lambda: eu.trichotomy(KEY, belief, targets, *ways))


def trained(x, y, outputs, loss):
    network = nn.Sequential([nn.Dense(WIDTH), nn.relu, nn.Dense(WIDTH), nn.relu, nn.Dense(outputs)])
    params, adam = network.init(KEY, x), optax.adam(1e-3)

    def step(state, rows):
        gradient = jax.grad(lambda p: loss(network.apply(p, x[rows]), y[rows]).mean())(state[0])
        updates, memory = adam.update(gradient, state[1])
        return (optax.apply_updates(state[0], updates), memory), None

    x, y, batches = *jax.device_put((x, y)), jax.random.choice(KEY, len(x), (600, 64))
    return network, jax.lax.scan(step, (params, adam.init(params)), batches)[0][0]


def tangent_kernel(params, x):
    """Exact, in NumPy: a dense layer's gradient is the outer product of its input and its error."""
    layers = [jax.tree.map(np.float64, layer) for layer in params["params"].values()]
    inputs = [np.float64(x)]
    for layer in layers[:-1]:
        inputs.append(np.maximum(inputs[-1] @ layer["kernel"] + layer["bias"], 0))
    kernel, errors = 0, np.ones((len(x), 1))
    for layer, given in zip(layers[::-1], inputs[::-1], strict=True):
        kernel += (given @ given.T + 1) * (errors @ errors.T)
        errors = errors @ layer["kernel"].T * (given > 0)
    return kernel


def regression(rows=1000):
    rng = np.random.default_rng(0)
    x = np.float32(rng.normal(size=(rows + 600, 8)) @ rng.normal(size=(8, 64)) / 8)
    y = np.float32(np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] + rng.normal(0, 0.3, len(x)))
    targets = np.r_[x[-80:], 3 * x[-20:]]
    network, params = trained(x[:rows], y[:rows], 1, lambda f, y: (f[:, 0] - y) ** 2)
    given = network.apply, params, x[:rows], y[:rows], "normal"
    belief = timed("linearise", lambda: eu.linearise(*given))
    plan(belief, x[rows:], targets)
    kernel = belief.prior_variance * tangent_kernel(params, np.r_[x[:rows], targets])
    noisy, cross = kernel[:rows, :rows] + belief.noise_variance * np.eye(rows), kernel[:rows, rows:]
    variance = kernel.diagonal()[rows:] - (cross * np.linalg.solve(noisy, cross)).sum(0)
    ratios = belief.uncertainty(targets).epistemic / np.log1p(variance / belief.noise_variance) * 2
    print(f"  the term over dense NumPy's: {ratios.min():.3f} to {ratios.max():.3f}")
    low, high = belief.predict(x[rows:]).quantile([0.025, 0.975])
    held = np.mean((low < y[rows:]) & (y[rows:] < high))
    print(f"  noise variance {belief.noise_variance:.3f}, of 0.09; the 95% bands hold {held:.0%}")


def many_rows():
    regression(rows=8000)


def classes():
    order = np.random.default_rng(0).permutation(len(LABELS))
    x, y = np.float32(PIXELS[order]), LABELS[order]
    loss = optax.softmax_cross_entropy_with_integer_labels
    network, params = trained(x[:1000], y[:1000], 10, loss)
    given = network.apply, params, x[:1000], y[:1000], "categorical"
    belief = timed("linearise", lambda: eu.linearise(*given))
    plan(belief, x[1000:], x[-100:])


def head():
    rng = np.random.default_rng(0)
    y = rng.integers(100, size=3600)
    x = np.float32(rng.normal(size=(3600, 768)) + 0.2 * rng.normal(size=(100, 768))[y])
    belief = timed("fit", lambda: eu.GLM("categorical", classes=100).condition(x[:3000], y[:3000]))
    plan(belief, x[3000:], x[-100:])
    print(
        f"  {np.mean(belief.predict(x[3000:]).probs.argmax(1) == y[3000:]):.1%} of new rows right"
    )


PARTS = {part.__name__: part for part in (regression, many_rows, classes, head)}

if __name__ == "__main__" and len(sys.argv) == 2:
    print(sys.argv[1], flush=True)
    PARTS[sys.argv[1]]()
elif __name__ == "__main__":
    for name in sys.argv[1:] or PARTS:
        subprocess.run([sys.executable, __file__, name], check=True)
