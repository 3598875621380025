"""The handwritten digits that scikit-learn ships, and the two models that the benchmarks fit.

The images are Alpaydin and Kaynak's (1998), from the UCI repository, under CC BY 4.0.
"""

import flax.linen as nn
import jax
import numpy as np
import optax
from sklearn.datasets import load_digits

import jaxeu as eu

PIXELS, LABELS = load_digits(return_X_y=True)
PIXELS = PIXELS / 16
_centred = PIXELS - PIXELS.mean(0)
_axes = np.linalg.svd(_centred, full_matrices=False)[2]
FEATURES = _centred @ _axes[:24].T
NETWORK = nn.Sequential([nn.Dense(16), nn.tanh, nn.Dense(10)])


def linear_head(seed, rows):
    return eu.GLM("categorical", classes=10).condition(FEATURES[rows], LABELS[rows])


@jax.jit
def _trained(key, x, y):
    """To the mode under a unit prior."""

    def loss(params):
        fit = optax.softmax_cross_entropy_with_integer_labels(NETWORK.apply(params, x), y).sum()
        return fit + optax.tree.norm(params, squared=True) / 2

    def step(state, _):
        updates, memory = adam.update(jax.grad(loss)(state[0]), state[1])
        return (optax.apply_updates(state[0], updates), memory), None

    adam, params = optax.adam(0.01), NETWORK.init(key, x)
    return jax.lax.scan(step, (params, adam.init(params)), length=1500)[0][0]


def network(over, seed, rows):
    x, y = PIXELS[rows], LABELS[rows]
    params = _trained(jax.random.key(seed), x, y)
    return eu.linearise(NETWORK.apply, params, x, y, "categorical", over=over)
