"""The curious agent's speed beside itself in a Python loop; and how steady its progress is."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from timing import Contest, Rival, hold, start_table

import jaxeu as eu
from jaxeu import curiosity
from jaxeu.curiosity import ppo
from jaxeu.curiosity.environment import Environment
from jaxeu.curiosity.table_explorer import TableExplorer
from jaxeu.driver.program import key_for

WORLD, STEPS, SEEDS = curiosity.Rooms(), 204_800, 10
ROUNDS = 8  # for the loops, whose cost a step does not fall with more

KEY = jax.random.split(key_for(0, 0), 3)[0]  # seed 0's, for its agent
EXPLORER = TableExplorer(KEY, Environment(WORLD), "progress")
ACT = jax.jit(partial(ppo.act, EXPLORER.policy))
ACT_TOGETHER = jax.jit(jax.vmap(partial(ppo.act, EXPLORER.policy), (None, 0, 0)))
LEARN = jax.jit(EXPLORER.learn, donate_argnums=0)


@jax.jit
def draws(key, number):
    """As raw words, which Python indexes and passes far faster than keys."""
    keys, noise = ppo.draws(jax.random.fold_in(key, number), EXPLORER.policy)
    return jax.random.key_data(keys), noise


def looped(together):
    """Seed 0's visits. All is compiled but the loop over steps, or over steps and worlds."""
    state = EXPLORER.start(curiosity.CountModel(WORLD.num_observations, WORLD.num_actions))
    lanes = [slice(None)] if together else range(ppo.WORLDS)
    nows = [jax.tree.map(lambda a, lane=lane: a[lane], jax.device_get(state.now)) for lane in lanes]
    for number in range(ROUNDS):
        (keys, noise), seen = jax.device_get(draws(EXPLORER.for_rounds, number)), []
        for step in range(ppo.HORIZON):
            for i, lane in enumerate(lanes):
                drawn = keys[step, lane], noise[step, lane]
                act = ACT_TOGETHER if together else ACT
                nows[i], taken = act(state.agent.weights, nows[i], drawn)
                seen.append(taken)
        steps = jax.tree.map(lambda *each: np.reshape(each, (ppo.HORIZON, ppo.WORLDS)), *seen)
        state = LEARN(state, steps)
    return np.asarray(state.visits)


def speed():
    """The answer is the share of the first steps that seed 0 spends at the television."""
    work = ROUNDS * ppo.ROUND

    def run(seeds, steps):
        return eu.run("curiosity", seeds, precision="float32", steps=steps).tv_share.values[0]

    def loop(name, together):
        return Rival(name, lambda: looped(together)[84:88].sum() / work, work)

    rivals = [
        loop("a Python loop over steps and worlds", False),
        loop("a Python loop over steps, with 16 worlds a call", True),
        Rival("jaxeu", lambda: run(SEEDS, STEPS), SEEDS * STEPS, answer=lambda: run(1, work)),
    ]
    start_table()
    hold(Contest("The progress agent; a step", rivals, rivals[0].work(), 0))


def steadiness(kind, seeds=20, rounds=40):
    """The variance across seeds of each signal at one pair, with the same actions in every seed."""
    cells, actions, outcomes, chances = WORLD._learnable()

    def run(key):
        def one_round(state, key):
            model, memory = state
            which = jax.random.choice(key, 5, cells.shape, p=chances)
            batch = curiosity.Transitions(
                cells, actions, jnp.choose(which, outcomes.T, mode="clip")
            )
            after = model.update(batch)
            raw = curiosity.epistemic(model, batch) - curiosity.epistemic(after, batch)
            steady, memory = curiosity.progress(memory, model, after, batch)
            return (after, memory), jnp.stack([raw, steady])

        model = curiosity.CountModel(WORLD.num_observations, 4, capacity=2**12)
        model = curiosity.EnsembleModel(key, WORLD) if kind == "ensemble" else model
        memory = jnp.zeros((WORLD.num_observations, 4))
        return jax.lax.scan(one_round, (model, memory), jax.random.split(key, rounds))[1]

    signals = np.array(jax.lax.map(run, jax.random.split(jax.random.key(0), seeds)))[:, 10:]
    variance, mean = signals.var(0, ddof=1).mean((0, 2)), signals.mean((0, 1, 3))
    for name, v, m in zip(["raw fall", "progress"], variance, mean, strict=True):
        print(
            f"{kind}, {name}: mean {m:.2g}, variance {v:.2g}, over the squared mean {v / m**2:.2g}"
        )


if __name__ == "__main__":
    speed()
    steadiness("count")
    steadiness("ensemble")
