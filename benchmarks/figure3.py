"""Figure 3's training: jaxeu beside plain jit(vmap) of flax and optax, and beside PyTorch."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from limits import limit
from timing import Contest, Rival, installed

import jaxeu as eu
from jaxeu.experiments.paper.collapse import draw_tasks

SEEDS, MEMBERS, STEPS = 4, 8, 1000
WORK = SEEDS * MEMBERS * STEPS
NAMES = "hidden_0_weights", "hidden_0_bias", "output_weights", "output_bias"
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


def in_pytorch(sample, weights):
    """Trains ``weights``, each ``[members, outputs, inputs or 1]``, with the batch last."""
    import torch

    weights = [torch.tensor(np.asarray(each), requires_grad=True) for each in weights]
    optimizer = torch.optim.Adam(weights, fused=True)
    for step in range(STEPS):
        optimizer.param_groups[0]["lr"] = 3e-3 / (1 + step / 1500)
        x, y = map(torch.as_tensor, sample())
        logits = weights[3].baddbmm(weights[2], weights[1].baddbmm(weights[0], x).tanh_())
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, y, reduction="sum")
        optimizer.zero_grad()
        (loss / 256).backward()
        optimizer.step()
    return [each.detach().numpy() for each in weights]


def pytorch_rival(start, batch):
    import torch

    shifts = torch.arange(13, dtype=torch.int32)[:, None]
    weights = [start[name].reshape(1, len(start[name]), -1) for name in NAMES]

    def packed():
        words = torch.randint(2**31 - 1, (SEEDS * MEMBERS, 1, 256), dtype=torch.int32)
        bits = words >> shifts & 1
        return 2.0 * bits[:, :12] - 1, (bits[:, 12:] ^ (words >> 13 < 0.1 * 2**18)).float()

    def work():
        return in_pytorch(packed, [each.repeat(SEEDS * MEMBERS, 0) for each in weights])

    def answer():
        same = [np.array(each.T[None]) for each in batch]
        return np.concatenate(in_pytorch(lambda: same, weights), None)

    return Rival("PyTorch, with batched members and packed bits", work, WORK, answer)


def contest():
    """The answer is a member's weights, after training from one start on one batch."""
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
    start, end = ({name: np.asarray(history[name][i, 0]) for name in NAMES} for i in (0, 1))

    def plainly(dtype=np.float32):
        w, b, v, c = (start[name].T.astype(dtype) for name in NAMES)
        layers = {"hidden": {"kernel": w, "bias": b}, "output": {"kernel": v, "bias": c}}
        layers = train(lambda _: batch, key, {"params": layers})["params"]
        return np.concatenate(
            [a for x in layers.values() for a in (x["kernel"].T, x["bias"])], None
        )

    def ours():
        return eu.run("collapse", SEEDS, steps=STEPS, members=MEMBERS)

    rivals = [
        Rival("plain `jit(vmap)`", partial(plain, bernoulli_tasks), WORK, plainly),
        Rival("the same with packed bits", partial(plain, packed_tasks), WORK, plainly),
        *([pytorch_rival(start, batch)] if installed("torch") else []),
        Rival("jaxeu", ours, WORK, answer=lambda: np.concatenate([*end.values()], None)),
    ]
    with jax.enable_x64(True):
        truth = plainly(np.float64)
    least = limit(np.float32, 256 * (32 * (4 * 12 + 10) + 110), 256 * 33)
    return Contest("Figure 3, float32; a member's step", rivals, truth, 1e-3, least)
