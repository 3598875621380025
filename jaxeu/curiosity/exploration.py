"""An agent with no task gathers the data for a world model.

``explore`` checks its arguments, and runs the rounds of ``table_explorer`` or ``vector_explorer``.
Each round takes some steps for a reward from ``rewards``, and then updates the model.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int, PRNGKeyArray

from jaxeu.core.base import checks
from jaxeu.core.base.printing import labelled_fields
from jaxeu.curiosity import planner, ppo
from jaxeu.curiosity.count_model import CountModel
from jaxeu.curiosity.dynamics.model import CAPACITY, DynamicsModel
from jaxeu.curiosity.environment import Environment
from jaxeu.curiosity.table_explorer import TableExplorer
from jaxeu.curiosity.vector_explorer import VectorExplorer
from jaxeu.learners.checkpoints import with_checkpoints

Reward = Literal["surprisal", "entropy", "epistemic", "progress", "rnd", "random"]
VectorReward = Literal[Reward, "disagreement", "held"]
Agent = Literal["ppo", "planner"]

ROUNDS = {"ppo": ppo.ROUND, "planner": planner.ROUND}  # the steps in one
STEPS = {"ppo": 204_800, "planner": 1200}  # by default
CHECKPOINTS = 20


class Exploration(NamedTuple):
    model: Any
    visits: Any
    steps: Int[np.ndarray, " checkpoints"]
    history: Any  # what ``measure`` gave after each of ``steps``

    def __repr__(self) -> str:
        return labelled_fields(self)


def checkpoints(steps: int | None, agent: Agent = "ppo") -> Int[np.ndarray, " checkpoints"]:
    """The numbers of steps after which ``explore`` calls ``measure``."""
    steps, each = checks.count(STEPS[agent] if steps is None else steps, "steps", 1), ROUNDS[agent]
    rounds = np.ceil(np.arange(1, CHECKPOINTS + 1) * -(-steps // each) / CHECKPOINTS)
    marks = each * np.unique(rounds).astype(int)
    return np.minimum(marks, steps) if agent == "planner" else marks


def explore(
    key: PRNGKeyArray,
    world: Any,
    reward: VectorReward = "progress",
    *,
    steps: int | None = None,
    agent: Agent = "ppo",
    params: Any = None,
    model: Any = None,
    measure: Callable[[Any, Any], Any] | None = None,
) -> Exploration:
    """Explore an environment by curiosity alone, and learn a model of it from the steps taken.

    The agent ``"ppo"`` is for a cheap simulator. It runs 16 copies of the world, and trains a
    policy by proximal policy optimisation (Schulman et al., 2017). The agent ``"planner"`` is for a
    world in which every step counts. It runs one copy, and plans each few steps through the model,
    by the cross-entropy method. The result is a pure function of ``key``, so the call works under
    ``jit``, and under ``vmap`` over seeds.

    Args:
        key: a JAX random key.
        world: a gymnax environment whose spaces are each a ``Box`` or ``Discrete``. Its own rewards
            are ignored. In the place of spaces it may have ``num_observations`` and
            ``num_actions``, as ``Rooms`` has, if each observation is one integer from 0.
        reward: ``"surprisal"``, ``"entropy"``, ``"epistemic"`` or ``"progress"``, for the function
            of that name. The others are baselines: ``"rnd"`` is random network distillation
            (Burda et al., 2019), and ``"random"`` takes uniformly random actions. With a
            ``DynamicsModel`` there are also ``"disagreement"``, the variance among five networks,
            and ``"held"``, which keeps each random action for eight steps.
        steps: the total number of steps. For ``"ppo"`` it is rounded up to a multiple of 1,024, and
            is 204,800 by default. For ``"planner"`` it is 1,200 by default.
        agent: ``"ppo"`` or ``"planner"``.
        params: the environment's parameters; by default its ``default_params``.
        model: the initial world model. For ``"ppo"`` with integer observations and actions, it is
            any object with ``update``, ``uncertainty`` and ``surprisal``, and by default a
            ``CountModel``. Otherwise it is a ``DynamicsModel``, which sees an observation
            flattened, or one-hot if it is an integer.
        measure: a traceable function of the model and the visits so far. It is called at up to 20
            evenly spaced checkpoints, the last of which is the end. ``Transitions`` have their full
            length at each, and the steps still to come are ``done``.

    Returns:
        A named tuple. ``model`` is the trained world model. With a ``DynamicsModel``, ``visits``
        holds every step taken, as ``Transitions`` of batch shape ``[steps]``; otherwise it counts
        the steps from each pair, ``[observations, actions]``. PPO's 16 copies take turns in those
        transitions. An episode's last step is ``done`` only if its next observation is lost to the
        reset. ``steps`` is the number of steps at
        each checkpoint. ``history`` stacks the results of ``measure``, or is ``None`` without it.

    Raises:
        ValueError: if an option is unknown, the world is not of those kinds, its observations are
            too large for the model, or one of them is not finite. Under ``jit``, that last gives a
            model whose results are NaN.

    Example::

        env, params = gymnax.make("Pendulum-v1")
        result = curiosity.explore(key, env, "epistemic", agent="planner", params=params)
        result.model.predict(observations, actions).mean  # the next observations
    """
    if agent not in get_args(Agent):
        raise ValueError(f'agent is {agent!r}; choose "ppo" or "planner"')
    vectors = agent == "planner" or isinstance(model, DynamicsModel)
    key, environment = checks.key(key), Environment(world, params, vectors)
    if reward not in (known := get_args(Reward if environment.tabular else VectorReward)):
        raise ValueError(f"reward is {reward!r}; for this world, choose from {', '.join(known)}")
    marks = checkpoints(steps, agent)
    total, sizes = int(marks[-1]), (environment.size, environment.actions.size)
    explorer: Any  # the two kinds differ in their states
    if environment.tabular:
        model = CountModel(*sizes, capacity=total) if model is None else model
        explorer = TableExplorer(key, environment, reward)
    else:
        for_model, key = jax.random.split(key)
        if model is None:
            low, high = environment.bounds
            model = DynamicsModel(for_model, *sizes, min(total, CAPACITY), low=low, high=high)
        _check_model(model, *sizes)
        explorer = VectorExplorer(key, environment, reward, agent == "planner", total)

    def record(state: Any) -> Any:
        return measure and measure(state.model, state.visits)

    rounds, start = -(-marks // explorer.round), explorer.start(model)
    last, history = with_checkpoints(explorer.advance, start, rounds, record, costly=True)
    if environment.tabular:
        return Exploration(last.model, last.visits, marks, history)
    visits = jax.tree.map(lambda field: field[:total], last.visits)
    if not checks.is_traced(visits.done) and jnp.isnan(last.model.seen):
        both = np.hstack([visits.observation, visits.next_observation])
        first = np.argmax(~np.isfinite(both).all(1) & ~np.asarray(visits.done)) + 1
        raise ValueError(
            f"the world gave an observation that is not finite, at step {first:,}; "
            "bound its state, or end an episode before it diverges"
        )
    return Exploration(last.model, visits, marks, history)


def _check_model(model: Any, observation_size: int, action_size: int) -> None:
    sizes = getattr(model, "observation_size", None), getattr(model, "action_size", None)
    if not isinstance(model, DynamicsModel) or sizes != (observation_size, action_size):
        raise ValueError(
            f"for this world and agent, model must be a DynamicsModel(key, {observation_size}, "
            f"{action_size}); or leave it out"
        )
