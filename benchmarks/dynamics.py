"""How well each agent and reward learn a physical system. It needs gymnax.

The error is the root mean square error of the model's mean step, over states and actions that are
uniform on the whole space, in units of the true step's standard deviation there. The typical error
is the median over those states, which a few at a wall or a speed limit cannot dominate.
"""

import argparse
import math
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
from timing import row

from jaxeu import curiosity
from jaxeu.core.base.compilation import jit
from jaxeu.curiosity import rig

PROBES = 2048
STEPS = {"planner": 1200, "ppo": 100_000}
REWARDS = "random", "held", "epistemic", "progress", "entropy", "disagreement", "rnd"
# Each field of the state, with its range.
SPACES = {
    "Pendulum-v1": {"theta": (-math.pi, math.pi), "theta_dot": (-8, 8)},
    "MountainCarContinuous-v0": {"position": (-1.2, 0.6), "velocity": (-0.07, 0.07)},
    "Acrobot-v1": {
        "joint_angle1": (-math.pi, math.pi),
        "joint_angle2": (-math.pi, math.pi),
        "velocity_1": (-4 * math.pi, 4 * math.pi),
        "velocity_2": (-9 * math.pi, 9 * math.pi),
    },
}


def world_and_probes(name):
    """The probes are observations, actions, and the true means of the next observations."""
    if name == "Rig":
        states, actions = rig.everywhere(jax.random.key(0), PROBES)
        following = rig.stepped(states, actions, rig.Params(), 0.0)
        return curiosity.Rig(), (rig.observed(states), actions, rig.observed(following))
    (env, params), rng = gymnax.make(name), np.random.default_rng(0)

    def probe(key, fields):
        state = env.reset(key, params)[1].replace(**fields)
        action = env.action_space(params).sample(key)
        return env.get_obs(state), action, env.step_env(key, state, action, params)[0]

    fields = {field: rng.uniform(*ends, PROBES) for field, ends in SPACES[name].items()}
    return env, jax.jit(jax.vmap(probe))(jax.random.split(jax.random.key(0), PROBES), fields)


def outcomes(name, agent, seeds, reward):
    """Each seed's error and typical error, and its shares of time at the rig's vent and rotor."""
    world, (here, actions, truth) = world_and_probes(name)

    @jit
    def one(seed):
        key = jax.random.key(seed)
        found = curiosity.explore(key, world, reward, agent=agent, steps=STEPS[agent])
        missed = (found.model.predict(here, actions).mean - truth) / (truth - here).std(0)
        squares = (missed[:, : 3 if name == "Rig" else None] ** 2).mean(1)
        vent, rotor = rig.levers(found.visits.action) if name == "Rig" else jnp.zeros(2)
        return squares.mean() ** 0.5, jnp.median(squares) ** 0.5, vent.mean(), rotor.mean()

    start = time.perf_counter()
    return np.array([one(seed) for seed in seeds]).T, time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", nargs="+", default=["Rig", *SPACES])
    parser.add_argument("--agents", nargs="+", default=list(STEPS))
    parser.add_argument("--rewards", nargs="+", default=REWARDS, help="the first is the baseline")
    parser.add_argument("--seeds", nargs=2, type=int, default=(100, 110), help="first and end")
    options = parser.parse_args()
    row("World", "Agent", "Reward", "Error", "Ratio", "Typical", "Ratio", "Vent", "Rotor", "s")
    for agent in options.agents:
        for name in options.worlds:
            run, baseline = partial(outcomes, name, agent, range(*options.seeds)), None
            with ThreadPoolExecutor(2) as pool:
                each = zip(options.rewards, pool.map(run, options.rewards), strict=True)
                for reward, (figures, seconds) in each:
                    errors = np.median(figures[:2], 1)
                    baseline = errors if baseline is None else baseline
                    cells = [
                        f"{a:.3f} | {a / b:.2f}" for a, b in zip(errors, baseline, strict=True)
                    ]
                    shares = [f"{share:.2f}" for share in figures[2:].mean(1)]
                    row(name, agent, reward, *cells, *shares, f"{seconds:.0f}")


if __name__ == "__main__":
    main()
