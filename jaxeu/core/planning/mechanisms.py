"""The two ways to get more data, each with a budget: ordinary draws, and chosen probes.

Young (2026) calls them mechanisms. ``trichotomy`` takes one of each.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxeu.core.base import checks
from jaxeu.core.base.checks import Numbers
from jaxeu.core.base.pytree import Pytree, as_pytree
from jaxeu.core.beliefs.protocol import Lookahead
from jaxeu.core.planning.rules import checked_repeats

MAX_DRAWS = 100_000
MAX_PROBES = 256


def checked_budget(value: Any, most: int) -> int:
    if checks.count(value, "budget") > most:
        raise ValueError(f"budget is {value:,}, but the limit is {most:,}")
    return int(value)


class Draws(Pytree):
    """More of the same data, for ``trichotomy``: inputs that are drawn at random, then labelled.

    Args:
        pool: inputs ``[n, ...]``, which are drawn independently and with replacement; or a
            function ``sampler(key, k)`` that returns ``k`` inputs.
        budget: the number of draws, at most 100,000.
        weights: the pool's sampling probabilities, ``[n]``, equal by default. They are normalised.

    Raises:
        ValueError: if the pool is empty, the budget is out of range, or a sampler has weights.

    Example::

        same = eu.Draws(unlabelled, budget=200)
        same = eu.Draws(lambda key, k: jax.random.normal(key, (k, 3)), budget=200)
    """

    _static = ("budget",)
    pool: Any
    budget: int
    weights: Any

    def __init__(
        self,
        pool: Numbers | Callable[[PRNGKeyArray, int], Any],
        budget: int,
        *,
        weights: Numbers | None = None,
    ) -> None:
        if callable(pool):
            if weights is not None:
                raise ValueError("weights are for a list of inputs; a sampler needs none")
            self._set(pool=as_pytree(pool, "pool"), weights=None)
        else:
            inputs = checks.some(checks.array(pool, "pool"), "pool")
            inputs = inputs if inputs.ndim else inputs[None]
            self._set(pool=inputs, weights=checks.weights(weights, len(inputs)))
        self._set(budget=checked_budget(budget, MAX_DRAWS))


def draw_inputs(key: PRNGKeyArray, same: Draws, ahead: Lookahead, like: Array) -> tuple[Array, Any]:
    """One budget of inputs, checked, and the log of their chance under ``same.weights``."""
    if same.weights is not None:
        weights = jnp.asarray(same.weights)
        rows = jax.random.choice(key, len(weights), (same.budget,), p=weights)
        return jnp.asarray(same.pool)[rows], jnp.log(weights[rows]).sum()
    inputs = checks.array(same.pool(key, same.budget), "the sampler's result")
    if inputs.shape[:1] != (same.budget,):
        raise ValueError(
            f"sampler(key, {same.budget}) must return that many inputs, "
            f"but returned shape {inputs.shape}"
        )
    return ahead.inputs(inputs, "the sampler's result", like=like), 0.0


class Probes(Pytree):
    """Different data, for ``trichotomy``: labels at inputs that are chosen for their value.

    Args:
        candidates: the inputs that could be labelled, ``[n, ...]``.
        budget: the number of labels, at most 256.
        repeats: as in ``choose``. By default a ``GLM`` or an ``Ensemble`` labels each candidate
            once, if the budget allows, and any other belief may repeat one.

    Raises:
        ValueError: if there are no candidates, or the budget is out of range.

    Example::

        different = eu.Probes(targets, budget=5)  # if the targets themselves can be labelled
    """

    _static = ("budget", "repeats")
    candidates: Any
    budget: int
    repeats: bool | None

    def __init__(self, candidates: Numbers, budget: int, repeats: bool | None = None) -> None:
        self._set(
            candidates=checks.some(checks.array(candidates, "candidates"), "candidates"),
            budget=checked_budget(budget, MAX_PROBES),
            repeats=checked_repeats(repeats),
        )
