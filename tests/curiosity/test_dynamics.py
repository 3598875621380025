import math
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.stats import norm

import jaxeu as eu
from jaxeu import curiosity
from jaxeu.curiosity import DynamicsModel, Transitions, rig
from jaxeu.curiosity.dynamics import gaussian_head
from jaxeu.curiosity.environment import Environment
from jaxeu.experiments import rig as experiment

KEY = jax.random.key(0)
ROWS = 400


def transitions(seed=0):
    """The second coordinate is noisy only where the action is positive."""
    rng = np.random.default_rng(seed)
    here, action = rng.uniform(-2, 2, (ROWS, 2)), rng.uniform(-1, 1, (ROWS, 1))
    mean = here + np.c_[np.sin(2 * here[:, 1]), action[:, 0] - here[:, 0]]
    noise = np.c_[np.full(ROWS, 0.05), np.where(action[:, 0] > 0, 0.5, 0.05)]
    return Transitions(here, action, mean + noise * rng.normal(size=(ROWS, 2))), mean, noise


def blank(capacity=ROWS, **bounds):
    return DynamicsModel(KEY, 2, 1, capacity, **bounds)


@pytest.fixture(scope="module")
def model():
    return blank().update(transitions()[0])


def test_it_learns_the_mean_and_where_the_noise_is(model):
    (here, action, following, _), mean, noise = transitions(1)
    law = model.predict(here, action)
    assert np.sqrt(np.mean((law.mean - mean) ** 2)) < 0.06
    clear = abs(action[:, 0]) > 0.4
    assert abs(np.median(np.log(law.std / noise)[clear], 0)).max() < 0.3
    assert 0.91 < np.mean(abs(following - law.mean) < 1.96 * law.std) < 0.99
    right = -norm.logpdf(following, law.mean, law.std).sum(1)
    assert_allclose(model.surprisal(here, action, following), right, atol=1e-3)


def test_the_head_is_a_bayesian_linear_regression_in_nats(model):
    """Against dense NumPy, with the model's own features, noise and prior."""
    (here, action, *_), head = transitions(1)[0], model.network.head
    x, queries = (
        np.float64(model.network.layer(model.input_scaling.standardised(np.float32(each))))
        for each in (model.replay.inputs, np.c_[1.5 * here, action])
    )
    epistemic = 0
    for prior, weights in zip(head.prior_variance, head.noise_weights, strict=True):
        noise, there = (np.float64(gaussian_head.noise_variance(a, weights)) for a in (x, queries))
        ridge = 1 / float(prior) + gaussian_head.ROUNDING * (1 / noise).sum()
        precision = x.T @ (x / noise[:, None]) + ridge * np.eye(x.shape[1])
        variance = np.sum(queries * np.linalg.solve(precision, queries.T).T, 1)
        epistemic += np.log1p(variance / there) / 2
    found = model.uncertainty(1.5 * here, action)
    assert_allclose(found.epistemic, epistemic, 0.02, 2e-3)
    assert_allclose(found.total, eu.entropy(model.predict(1.5 * here, action)).sum(1), atol=1e-4)


def test_units_and_origins_do_not_matter(model):
    (here, action, following, _), scale = transitions()[0], np.array([1e-4, 1e3])
    other = blank().update(Transitions((here + 9) * scale, 50 * action, (following + 9) * scale))
    found = other.predict((here + 9) * scale, 50 * action).mean / scale - 9
    assert_allclose(
        found, model.predict(here, action).mean, atol=0.05
    )  # training magnifies rounding


def test_done_rows_are_ignored_and_progress_pays_for_earlier_falls_nearby(model):
    (here, action, following, _), later = transitions(1)[0], transitions(2)[0]
    junk = Transitions(here, action, np.nan * following, np.ones(ROWS, bool))
    assert model.update(junk).seen == ROWS
    far = later._replace(observation=later.observation + 6, next_observation=following + 6)
    after = model.update(far)
    first, memory = curiosity.progress(model, model, after, far)
    second, _ = curiosity.progress(memory, after, after, far._replace(action=action))
    assert not first.any()
    assert np.median(second) > 0.3


def test_a_coordinate_that_has_never_moved_is_sure_only_near_the_data():
    here, action, following, _ = transitions()[0]
    model = blank().update((here * [1, 0], action, following * [1, 0]))
    near, far = model.predict([[0, 0], [0, 3]], [0, 0]).std[:, 1]
    assert near < 0.05 < 1 < far


@pytest.mark.parametrize("size", [100, 9999, 1e30])
def test_a_faulty_reading_is_set_aside(model, size):
    faulty, (here, action, *_) = transitions()[0], transitions(1)[0]
    faulty.next_observation[7, 0] = faulty.observation[8, 0] = size
    after = blank().update(faulty)
    assert (model.wild, after.wild) == (0, 2)
    assert_allclose(after.predict(here, action).mean, model.predict(here, action).mean, atol=0.05)


def test_large_steps_that_recur_are_kept_and_widen_the_band():
    here, action, following, _ = transitions()[0]
    jumps = np.where(here[:, :1] > 1.8, [200, 0], 0)
    after = blank().update(Transitions(here, action, following + jumps))
    assert after.wild == 0
    law = after.predict([1.95, 0], 0)
    assert abs(201.95 - law.mean[0]) < 2 * law.std[0]


def test_steps_that_a_bound_cuts_short_are_learned():
    def limited(seed):
        here, action, *_ = transitions(seed)[0]
        return Transitions(here, action, np.clip(here + action, -2, 2))

    def error(model):
        here, action, following, _ = limited(1)
        return np.sqrt(
            np.mean((model.update(limited(0)).predict(here, action).mean - following) ** 2)
        )

    assert error(blank(low=-2, high=[2, 2])) < min(0.02, error(blank()) / 2)


def test_a_bound_that_many_observations_pass_is_dropped(model):
    (batch, *_), (here, action, *_) = transitions(), transitions(1)[0]
    after = blank(low=-1, high=1).update(batch)
    assert_allclose(after.predict(here, action).mean, model.predict(here, action).mean, atol=1e-5)


def test_one_faulty_reading_drops_no_bound():
    here, action, *_ = transitions()[0]
    following = np.clip(here + action, -2, 2)
    following[0] = 2.001
    assert blank(low=-2, high=2).update(Transitions(here, action, following)).high.tolist() == [
        2,
        2,
    ]


def test_a_coordinate_that_rests_on_its_bound_leaves_nothing_to_learn():
    here, action, *_ = transitions()[0]
    lit = np.float32(np.c_[here[:, 0], here[:, 0] > 1.5])
    batch = Transitions(here * [1, 0], action, lit)
    after = blank(low=[-np.inf, 0], high=[np.inf, 1]).update(batch).update(batch)
    assert np.median(after.uncertainty(*batch[:2]).epistemic) < 0.05


def test_a_full_model_keeps_the_rare_rows(model):
    batch = transitions(1)[0]
    rare = np.arange(ROWS)[:, None] < 10
    after = model.update(batch._replace(observation=batch.observation + 9 * rare))
    assert (after.replay.inputs[:, 0] > 5).sum() >= 9


def test_discrete_actions_are_integers_or_one_hot():
    model, here = DynamicsModel(KEY, 2, 3, 8), np.ones((3, 2))
    assert_allclose(model.inputs(here, [2, 0, 1]), model.inputs(here, np.eye(3)[[2, 0, 1]]))
    with pytest.raises(ValueError, match="action"):
        model.predict(here, [0, 1, 3])


class Drift:
    """gymnax's older interface. An episode drifts right for five steps, and jumps back."""

    def observation_space(self, params):
        return SimpleNamespace(low=-math.inf, high=math.inf, shape=(1,))

    def action_space(self, params):
        return SimpleNamespace(n=2)

    def reset(self, key, params):
        return jnp.zeros(1), (jnp.zeros(1), 0)

    def step(self, key, state, action, params):
        place, done = state[0] + params * (1 + action), state[1] == 4
        place = jnp.where(done, 0, place)
        return place, (place, jnp.where(done, 0, state[1] + 1)), 0.0, done, {}


def test_the_jump_of_a_reset_is_never_learned_and_every_step_counts():
    found = curiosity.explore(KEY, Drift(), "held", agent="planner", steps=100, params=3.0)
    assert (len(found.visits.done), found.steps[-1], found.model.seen) == (100, 100, 80)
    assert_allclose(found.model.predict([[12.0], [12.0]], [0, 1]).mean[:, 0], [15, 18], atol=0.2)


def test_default_params_are_passed_even_if_they_are_none():
    world = Drift()
    world.default_params = None
    assert Environment(world).reset(KEY).observation.tolist() == [0]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: curiosity.explore(KEY, Drift(), agent="greedy"), "planner"),
        (lambda: curiosity.explore(KEY, Drift(), params=1.0, model=blank()), r"\(key, 1, 2\)"),
        (lambda: curiosity.explore(KEY, curiosity.Rooms(), "held"), "for this world"),
        (lambda: curiosity.explore(KEY, curiosity.Rooms(), agent="planner"), "limit is 256"),
        (lambda: blank(low=[0, 0, 0]), "one number, or 2"),
        (lambda: blank(low=1, high=0), "low is 1"),
        (lambda: blank().predict(np.ones((4, 3)), np.ones(4)), r"takes \[..., 2\]"),
        (lambda: blank().predict(np.ones((4, 2)), np.ones(5)), "one action for each"),
        (lambda: blank().update(Transitions([0, 1], 0, [0, np.inf])), "next_observation"),
        (
            lambda: curiosity.explore(
                KEY, Drift(), "held", agent="planner", steps=100, params=3e38
            ),
            "not finite, at step",
        ),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_the_rig_is_noisy_only_at_the_vent_and_keeps_an_episodes_last_observation():
    world, state = curiosity.Rig(), rig.State(*jnp.float32([1, 2, 0.5]), jnp.int32(199))
    step = jax.jit(jax.vmap(world.step, (0, None, None)))
    for vent in 0, 1:
        first, *_, truncated, info = step(
            jax.random.split(KEY, 2000), state, jnp.array([1.0, vent, 0])
        )
        speeds = np.float64(info["final_observation"][:, 2])
        assert speeds.mean() == pytest.approx(2 + 0.05 * (3 - 15 * math.sin(1) - 0.6), abs=0.02)
        assert speeds.std() == pytest.approx(0.25 * vent, abs=0.02)
    assert truncated.all()
    assert abs(first[:, 2]).max() <= 0.1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "agent", "reward"),
    [
        ("Pendulum-v1", "ppo", "progress"),
        ("CartPole-v1", "planner", "rnd"),
        ("FrozenLake-misc", "planner", "disagreement"),
    ],
)
def test_gymnax(name, agent, reward, optimised):
    env, params = pytest.importorskip("gymnax").make(name)
    params = params.replace(max_steps_in_episode=20)
    found = curiosity.explore(KEY, env, reward, agent=agent, steps=240, params=params)
    here, action, following, done = found.visits
    missed = found.model.predict(here, action).mean - following
    assert not done.any()  # since each episode's last observation is in its info
    most = 0.9 if name == "FrozenLake-misc" else 0.1  # most steps on the ice are slips
    assert np.std(missed) < most * np.std(following - here)


@pytest.mark.slow
def test_a_world_keeps_its_own_precision():
    pendulum = pytest.importorskip("gymnax").make("Pendulum-v1")[0]
    with jax.enable_x64():
        for world in pendulum, curiosity.Rig():
            found = curiosity.explore(KEY, world, "held", agent="planner", steps=24)
            assert found.model.seen == 24


@pytest.mark.slow
def test_the_planner_learns_the_rig_and_shuns_its_vent(optimised):
    curious, drawn = (eu.run("rig", 2, reward=each, steps=720) for each in ("epistemic", "entropy"))
    assert curious.model_error[:, -1].max() < 0.35  # random actions leave about 1
    assert curious.vent_share.mean() < drawn.vent_share.mean() / 2
    assert_allclose(curious.visits.sum(["speed", "angle"]), 1, 1e-4)


def test_the_rigs_claims_can_fail():
    def run(error, vent, rotor=1.0):
        luck = 1 + np.linspace(-0.05, 0.05, 10)
        curves = {"model_error": error, "rotor_error": rotor}
        curves = {name: (("seed", "step"), a * luck[:, None]) for name, a in curves.items()}
        return xr.Dataset(curves | {"vent_share": ("seed", vent * luck)})

    baselines = {"random": run(1, 0.33), "held": run(0.8, 0.33), "entropy": run(0.2, 0.9)}
    for ours, holds in (run(0.1, 0.2), True), (run(0.6, 0.5, 0.1), False):
        claims = experiment.claims(baselines | {"epistemic": ours, "progress": ours})
        assert [claim.holds for claim in claims] == [holds] * 5
