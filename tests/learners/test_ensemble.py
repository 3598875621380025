import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import jaxeu as eu

X, Y = np.random.default_rng(0).normal(size=(2, 6, 4)).astype(np.float32)


def train(key, checkpoints=(0, 3, 40), members=3):
    return eu.train_ensemble(
        key,
        nn.Dense(1, use_bias=False),
        optax.sgd(0.1),
        sample=lambda _: (X, Y[:, :1]),
        loss=optax.l2_loss,
        members=members,
        checkpoints=checkpoints,
    )["params"]["kernel"][..., 0]


@pytest.mark.slow
def test_each_member_of_each_seed_descends_from_its_own_start():
    history = jax.vmap(train)(jax.random.split(jax.random.key(0), 2))
    start = history[:, 0]
    assert len(np.unique(start)) == 2 * 3 * 4
    for place, steps in (1, 3), (2, 40):
        assert_allclose(history[:, place], eu.gradient_descent(X, Y[:, 0], start, 0.1, steps), 1e-4)


def test_checkpoints_must_rise():
    with pytest.raises(ValueError, match="rising"):
        train(jax.random.key(0), checkpoints=[5, 5])


def test_the_mlp_is_a_tanh_network_with_the_stated_start():
    network = eu.MLP(hidden=[2000], outputs=2, init_scale=3.0)
    variables = network.init(jax.random.key(0), X)
    hidden, output = (variables["params"][f"{name}_weights"] for name in ("hidden_0", "output"))
    assert_allclose([hidden.std(), output.std()], [3 / 2, 3], 0.04)
    expected = np.tanh(X.astype(float) @ np.asarray(hidden).T) @ np.asarray(output).T
    outputs = network.apply(variables, X.reshape(2, 3, 4))
    assert_allclose(outputs, expected.reshape(2, 3, 2), atol=1e-3)


class Regularised(nn.Module):
    @nn.compact
    def __call__(self, x, train=False):
        x = nn.BatchNorm(use_running_average=not train, momentum=0.9)(x)
        self.sow("notes", "mean", x.mean())
        return nn.Dense(1)(nn.Dropout(0.5, deterministic=not train)(x))


@pytest.mark.slow
def test_dropout_and_batch_statistics_train():
    def sample(key):
        z = jax.random.normal(key, (256, 1))
        return 5 + 2 * z, z

    rate = optax.linear_schedule(0.05, 0, 400)
    arguments = {"sample": sample, "loss": optax.l2_loss, "members": 2, "checkpoints": [400]}
    history = eu.train_ensemble(jax.random.key(0), Regularised(), optax.adam(rate), **arguments)
    statistics = history["batch_stats"]["BatchNorm_0"]
    np.testing.assert_allclose([statistics["mean"] / 5, statistics["var"] / 4], 1, 0.1)
    # Dropping half of the inputs is a ridge penalty, which halves the slope.
    member = jax.tree.map(lambda leaf: leaf[0, 0], history)
    assert Regularised().apply(member, np.array([[7.0]])).item() == pytest.approx(0.5, abs=0.07)
