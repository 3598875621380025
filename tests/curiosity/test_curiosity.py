from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxeu import curiosity
from jaxeu.curiosity import CountModel, EnsembleModel, Rooms, Transitions, ppo
from jaxeu.curiosity.environment import Environment
from jaxeu.curiosity.rooms import State

KEY = jax.random.key(0)


class Corridor:
    """Going left ends an episode, and pays 0.3; going right to the end pays 1."""

    num_observations, num_actions = 6, 2

    def reset(self, key):
        return jnp.int32(0), jnp.int32(0)

    def step(self, key, state, action):
        done = (action == 0) | (state == 5)
        following = jnp.where(done, 0, state + 1)
        return following, following, jnp.where(action == 0, 0.3, 1.0 * done), done, {}


@pytest.mark.slow
def test_ppo_finds_the_optimum_past_a_nearer_reward():
    environment = Environment(Corridor())
    policy = ppo.Policy.for_integers(environment)

    def one_round(state, key):
        now, steps = ppo.gather(key, policy, *state)
        return (ppo.improve(policy, state[0], steps, steps.reward), now), None

    start = ppo.Agent.uniform(policy), ppo.start(KEY, environment)
    (agent, _), _ = jax.lax.scan(one_round, start, jax.random.split(KEY, 300))
    logits, values = policy.heads(agent.weights, jnp.arange(6))
    assert (jax.nn.softmax(logits)[:, 1] > 0.9).all()
    np.testing.assert_allclose(values / 0.03, 0.97 ** np.arange(5, -1, -1), atol=0.2)


@pytest.mark.slow
def test_the_jump_of_a_reset_is_never_learned():
    found = curiosity.explore(KEY, Corridor(), "random", steps=2048)
    assert found.visits[0, 0] > 100
    assert found.visits.sum() == found.steps[-1] == 2048
    np.testing.assert_allclose(found.model.surprisal(0, 0, 0), np.log(6), rtol=1e-6)
    assert found.model.surprisal(0, 1, 1) < 0.01


def steps_from(world, cell, action, register=7, time=0, count=4000):
    state = State(jnp.int32(cell), jnp.uint32(register), jnp.int32(time))
    return jax.vmap(world.step, (0, None, None))(jax.random.split(KEY, count), state, action)


def test_the_rooms_follow_the_law_that_models_are_held_to():
    world = Rooms()
    cells, actions, outcomes, chances = world._learnable()
    assert len(cells) == 84 * 4 - 2
    seen = np.array(jax.vmap(lambda *pair: steps_from(world, *pair)[0])(cells, actions))
    for own, ends in zip(seen, outcomes, strict=True):
        shares = np.bincount(own, minlength=84) / len(own)
        np.testing.assert_allclose(shares, np.bincount(ends, chances, 84), atol=0.02)


@pytest.mark.slow
def test_the_television_is_noise_and_the_hash_is_not():
    world = Rooms(channels=3)
    np.testing.assert_allclose(np.bincount(steps_from(world, 84, 0)[0])[84:], 4000 / 3, rtol=0.1)
    ends = jax.vmap(lambda register: steps_from(world, 85, 0, register, count=5)[0])(
        jnp.arange(500)
    )
    assert (ends == ends[:, :1]).all()
    assert len(np.unique(ends)) > 490
    observation, state, _, done, _ = steps_from(world, 85, 0, time=63)
    assert done.all()
    assert not observation.any()
    assert len(np.unique(state.register)) > 3800


@pytest.mark.parametrize(("layout", "entrances"), [("far", 1), ("near", 1), ("none", 0)])
def test_the_hash_has_one_way_in(layout, entrances):
    assert (Rooms(layout=layout)._moves[:85] == 85).sum() == entrances


def test_rewards_have_closed_forms_and_skip_resets():
    model, batch = CountModel(2, 1, 2), Transitions(0, 0, np.array([1, 1]), np.array([False, True]))
    rewards = curiosity.surprisal, curiosity.entropy, curiosity.epistemic
    for reward, nats in zip(rewards, np.log(2) - [0, 0, 0.5], strict=True):
        np.testing.assert_allclose(reward(model, batch), [nats, 0], rtol=1e-5)


@pytest.mark.slow
def test_progress_pays_for_earlier_falls_alone():
    model, memory, visit = CountModel(9, 1), np.zeros((9, 1)), Transitions(0, 0, 1)
    average = 0
    for _ in range(4):
        before, model = model, model.update(visit)
        reward, memory = curiosity.progress(memory, before, model, visit)
        assert reward == pytest.approx(average)
        fall = before.uncertainty(0, 0).epistemic - model.uncertainty(0, 0).epistemic
        average += 0.3 * (float(fall) - average)
    fresh = Transitions(np.array([2, 2, 3]), 0, 1)
    reward, memory = curiosity.progress(memory, model, after := model.update(fresh), fresh)
    assert not reward.any()
    fall = model.uncertainty(2, 0).epistemic - after.uncertainty(2, 0).epistemic
    assert memory[2, 0] == pytest.approx((1 - 0.7**2) * float(fall) / 2)


@pytest.mark.slow
def test_an_ensemble_learns_a_users_world():
    explore = partial(curiosity.explore, world=Corridor(), reward="epistemic", steps=20_000)
    model = jax.jit(explore)(KEY, model=EnsembleModel(KEY, Corridor())).model
    assert model.surprisal(0, 1, 1) < 0.05
    assert np.exp(-model.surprisal(5, 0, np.arange(6))).sum() == pytest.approx(1, 1e-5)
    assert model.uncertainty(0, 1).epistemic < model.uncertainty(5, 0).epistemic


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: curiosity.explore(KEY, Corridor(), "novelty"), "choose from"),
        (lambda: curiosity.explore(KEY, object()), "num_observations"),
        (lambda: Rooms(layout="wide"), "layout"),
        (lambda: CountModel(10**6, 100), "limit"),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
