"""Figure 3's training: jaxeu beside plain jit(vmap) of flax and optax on Bernoulli draws."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from timing import compare

import jaxeu as eu
from jaxeu.experiments.collapse import draw_tasks

SEEDS, MEMBERS, STEPS = 4, 8, 1000
OPTIMIZER = optax.adam(lambda step: 3e-3 / (1 + step / 1500))


class Network(nn.Module):
    @nn.compact
    def __call__(self, x):
        hidden = nn.Dense(32, kernel_init=nn.initializers.normal(12**-0.5), name="hidden")
        output = nn.Dense(1, kernel_init=nn.initializers.normal(1.0), name="output")
        return output(jnp.tanh(hidden(x)))


def bernoulli_tasks(key):
    for_context, for_latent, for_flip = jax.random.split(key, 3)
    x = 2.0 * jax.random.bernoulli(for_context, 0.5, (256, 12)) - 1
    latent = jax.random.bernoulli(for_latent, 0.5, (256, 1))
    return x, (latent ^ jax.random.bernoulli(for_flip, 0.1, (256, 1))).astype(jnp.float32)


def train(sample, key, variables):
    def loss(variables, x, y):
        return optax.sigmoid_binary_cross_entropy(Network().apply(variables, x), y).mean()

    def step(state, key):
        variables, moments = state
        updates, moments = OPTIMIZER.update(jax.grad(loss)(variables, *sample(key)), moments)
        return (optax.apply_updates(variables, updates), moments), None

    start = variables, OPTIMIZER.init(variables)
    return jax.lax.scan(step, start, jax.random.split(key, STEPS))[0][0]


@partial(jax.jit, static_argnums=0)
def plain(sample):
    """Each seed's final estimate."""

    def logits(key):
        for_start, for_batches = jax.random.split(key)
        variables = train(sample, for_batches, Network().init(for_start, jnp.zeros(12)))
        x = 2.0 * jax.random.bernoulli(jax.random.key(1), 0.5, (512, 12)) - 1
        return Network().apply(variables, x) * jnp.array([0.0, 1.0])

    each = jax.vmap(jax.vmap(logits))(jax.random.split(jax.random.key(0), (SEEDS, MEMBERS)))
    return eu.decompose(eu.Categorical(logits=each), axis=1).epistemic.mean(1)


def packed_tasks(key):
    return draw_tasks(key, 256, 0.1)


def difference_on_the_same_data():
    """The largest gap in any weight, after training from one start on one batch."""
    key = jax.random.key(2)
    batch = bernoulli_tasks(key)
    history = eu.train_ensemble(
        key,
        eu.MLP(),
        OPTIMIZER,
        sample=lambda _: batch,
        loss=optax.sigmoid_binary_cross_entropy,
        members=1,
        checkpoints=[0, STEPS],
    )["params"]

    def as_dense(checkpoint):
        own = {name: value[checkpoint, 0] for name, value in history.items()}
        layers = "hidden_0", "output"
        dense = ({"kernel": own[f"{n}_weights"].T, "bias": own[f"{n}_bias"]} for n in layers)
        return {"params": dict(zip(("hidden", "output"), dense, strict=True))}

    theirs = train(lambda _: batch, key, as_dense(0))
    return max(jax.tree.leaves(jax.tree.map(lambda a, b: abs(a - b).max(), theirs, as_dense(1))))


def main():
    def ours():
        return eu.run("collapse", SEEDS, steps=STEPS, members=MEMBERS).estimate.values[:, -1]

    work = SEEDS * MEMBERS * STEPS
    compare(
        {
            "plain jit(vmap), Bernoulli draws": (partial(plain, bernoulli_tasks), work),
            "plain jit(vmap), jaxeu's packed draws": (partial(plain, packed_tasks), work),
            "jaxeu": (ours, work),
        },
        "member step",
        {"plain jit(vmap), Bernoulli draws": 2},
    )
    difference = difference_on_the_same_data()
    print(f"On the same data, the weights differ by at most {difference:.1e}.")
    estimates = np.array([plain(bernoulli_tasks), ours()])
    means, errors = estimates.mean(1), estimates.std(1, ddof=1) / SEEDS**0.5
    print("On their own draws, the estimates are", *map("{:.5f} ± {:.5f}".format, means, errors))
    assert difference < 1e-3
    assert abs(means[0] - means[1]) < 5 * np.hypot(*errors)


if __name__ == "__main__":
    main()
