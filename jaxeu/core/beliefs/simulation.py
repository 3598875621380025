"""Looks ahead with any belief, by drawing a label from its prediction and conditioning on it.

By the chain rule, labels drawn one at a time in that way follow the belief's joint law. A belief
that is a pytree, and keeps its shapes under ``condition``, is compiled. Any other runs as plain
Python, so NumPy and SciPy will do.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxeu.core.base import block_size, checks, loops, precision
from jaxeu.core.base.batching import in_slices
from jaxeu.core.base.compilation import jit
from jaxeu.core.base.control import control
from jaxeu.core.base.numerics import with_score_gradient
from jaxeu.core.base.pytree import replaced
from jaxeu.core.beliefs.protocol import Belief, Lookahead
from jaxeu.core.measures.laws import BuiltIn, Table, check_law
from jaxeu.core.measures.mixture import Mixture
from jaxeu.core.measures.value import PAIRS

MAX_PAIRS = 2**24  # of candidates and targets, at once
METHODS = "condition", "predict", "uncertainty", "value"


def lookahead(belief: Belief, candidates: Any, targets: Any) -> Lookahead:
    if hasattr(belief, "__lookahead__"):
        return belief.__lookahead__(targets)
    if missing := [name for name in METHODS if not hasattr(belief, name)]:
        raise ValueError(
            "belief must be a GPMixture, a GLM or an Ensemble, or have the methods of "
            f"jaxeu.Belief, but a {type(belief).__name__} has no {', '.join(missing)}"
        )
    return Simulation(belief, candidates, targets)


class Simulation(Lookahead):
    _static = ("_traceable",)
    _traceable: bool
    belief: Any

    def __init__(self, belief: Belief, candidates: Any, targets: Any) -> None:
        given = {"candidates": candidates, "targets": targets}
        some = [checks.some(_rows(value, name), name)[:2] for name, value in given.items()]
        _check_answers(belief, *some)
        steady = _as_carry(belief, *some)
        self._set(belief=belief if steady is None else steady, _traceable=steady is not None)

    @property
    def traceable(self) -> bool:
        return self._traceable

    def inputs(self, value: Any, name: str, like: Any = None, beside: Any = None) -> Any:
        rows = _rows(value, name)
        if like is not None and rows.shape[1:] != like.shape[1:]:
            raise ValueError(f"{name} has shape {rows.shape}, but the targets have {like.shape}")
        precision.check_columns(rows, name, jax.dtypes.canonicalize_dtype(rows.dtype))
        return rows

    def rollout_size(self, rows: int, targets: int) -> int:
        return rows + 64 * targets + self.future_size(rows, targets)

    def future_size(self, rows: int, targets: int) -> int:
        return rows + sum(map(np.size, jax.tree.leaves(self.belief) if self.traceable else []))

    def rollout(self, key: PRNGKeyArray, x: Array, targets: Array, sizes: Array) -> Any:
        scan, cond, _ = control(self.traceable)
        xp: Any = jnp if self.traceable else np
        targets, sizes = xp.asarray(targets), xp.asarray(sizes)

        def step(state: tuple[Any, ...], row: tuple[Array, ...]) -> tuple[Any, None]:
            (belief, terms, log_chance), (size, x, level) = state, row
            belief, log_prob = _observe(belief, x, level, self.traceable)

            def recorded() -> Array:
                return xp.where(
                    sizes[:, None] == size, belief.uncertainty(targets).epistemic, terms
                )

            terms = cond((sizes == size).any(), recorded, lambda: terms)
            return (belief, terms, log_chance + log_prob), None

        now = xp.asarray(self.belief.uncertainty(targets).epistemic)
        start = self.belief, xp.broadcast_to(now, (len(sizes), len(now))), jnp.zeros(())
        rows = np.arange(1, len(x) + 1), x, _levels(key, len(x))
        (_, terms, log_chance), _ = scan(step, start, rows)
        terms = jnp.asarray(terms)
        return with_score_gradient(terms, log_chance), jnp.ones((), terms.dtype)

    def futures(
        self,
        key: PRNGKeyArray,
        draw: Callable[[PRNGKeyArray], Array],
        candidates: Array,
        targets: Array,
        count: int,
        room: int,
    ) -> "Futures":
        """Each sees labels at its own draws."""

        def after_draws(key: PRNGKeyArray) -> Any:
            for_inputs, for_labels = jax.random.split(key)
            x = draw(for_inputs)

            def step(belief: Any, row: tuple[Array, Array]) -> tuple[Any, None]:
                return _observe(belief, *row, self.traceable)[0], None

            return control(self.traceable).scan(
                step, self.belief, (x, _levels(for_labels, len(x)))
            )[0]

        keys = jax.random.split(key, count)
        beliefs = jax.vmap(after_draws)(keys) if self.traceable else list(map(after_draws, keys))
        return Futures(replaced(self, belief=beliefs), candidates, targets)


class Futures(NamedTuple):
    crowd: Simulation  # its belief is all the futures': stacked if traceable, and else a list
    candidates: Array
    targets: Array

    def values(self, key: PRNGKeyArray, importance: Array) -> Float[Array, " candidates"]:
        def of(belief: Any) -> Array:
            return weighted_values(belief, self.candidates, self.targets, importance).total

        if not self.crowd.traceable:
            return jnp.asarray(sum(map(of, self.crowd.belief)) / len(self.crowd.belief))
        most = block_size.entries(PAIRS) // (len(self.candidates) * len(self.targets))
        return in_slices(jax.vmap(of), self.crowd.belief, most).mean(0)

    def observe(self, key: PRNGKeyArray, step: Array, candidate: Array) -> "Futures":
        beliefs, traceable = self.crowd.belief, self.crowd.traceable

        def one(belief: Any, level: Array) -> Any:
            return _observe(belief, self.candidates[candidate], level, traceable)[0]

        # Evenly spaced quantiles, in a random order, leave less noise than random draws.
        count = len(jax.tree.leaves(beliefs)[0] if traceable else beliefs)
        levels = (jax.random.permutation(key, count) + 0.5) / count
        after = (
            jax.vmap(one)(beliefs, levels) if traceable else [*map(one, beliefs, np.array(levels))]
        )
        return self._replace(crowd=replaced(self.crowd, belief=after))


class WeightedValues(NamedTuple):
    total: Float[Array, " candidates"]  # each candidate's value to the weighted targets
    best: Float[Array, " targets"]  # each target's best value
    # If costs were given: which candidates are some target's best for their cost.
    favoured: Bool[Array, " candidates"] | None


def weighted_values(
    belief: Any, candidates: Any, targets: Any, importance: Any, costs: Any = None
) -> WeightedValues:
    """The table of pairs is made a block of candidates at a time, each with its own favourites."""

    def block(candidates: Any, costs: Any) -> WeightedValues:
        return _weighted(jnp.asarray(belief.value(candidates, targets).value), importance, costs)

    blocks = -(-len(candidates) // max(1, MAX_PAIRS // len(targets)))
    if blocks == 1:
        return block(candidates, costs)
    rows = np.resize(np.arange(len(candidates)), (blocks, -(-len(candidates) // blocks)))
    # Uncompiled, a belief can still raise, and say why.
    traced = checks.is_tracing() or checks.is_traced(candidates)
    each = jax.tree.map(lambda array: array[rows], (candidates, costs))
    _, found = control(traced).scan(lambda _, some: (None, block(*some)), None, each)
    total, favoured = jax.tree.map(
        lambda array: jnp.ravel(array)[: len(candidates)], (found.total, found.favoured)
    )
    return WeightedValues(total, jnp.max(found.best, 0), favoured)


@jit
def _weighted(
    worth: Float[Array, "candidates targets"], importance: Array, costs: Array | None
) -> WeightedValues:
    favoured = None
    if costs is not None:
        favoured = jnp.zeros(len(worth), bool).at[(worth / costs[:, None]).argmax(0)].set(True)
    return WeightedValues((worth * importance.astype(worth.dtype)).sum(1), worth.max(0), favoured)


def sample_labels(key: PRNGKeyArray, belief: Belief, x: Any) -> Array:
    """One draw of all their labels, as plain Python."""
    labels = []
    for row, level in zip(np.asarray(x), np.asarray(_levels(key, len(x))), strict=True):
        labels.append(_label_at(belief, row, level)[0])
        belief = belief.condition(row[None], np.asarray(labels[-1]))
    return jnp.asarray(np.concatenate(labels))


def _rows(value: Any, name: str) -> Any:
    rows = checks.array(value, name)
    return rows if rows.ndim else rows[None]


def _levels(key: PRNGKeyArray, count: int) -> Array:
    return jax.random.uniform(key, (count,), minval=jnp.finfo(float).eps)


def _label_at(belief: Any, x: Any, level: Any) -> tuple[Array, Array]:
    """The label at that quantile of the prediction at ``x``, and its log chance."""
    law = belief.predict(x[None])
    members = law.components if isinstance(law, Mixture) else law
    weights, outcomes = law.weights if isinstance(law, Mixture) else None, None
    if not isinstance(members, BuiltIn):
        members, outcomes, _ = Table.of(members)
    return _label(members, weights, outcomes, level)


def _observe(belief: Any, x: Any, level: Any, traceable: bool) -> tuple[Any, Any]:
    """After ``_label_at``'s label; and that label's log chance."""
    y, log_prob = _label_at(belief, x, level)
    if traceable:
        return belief.condition(x[None], y), log_prob
    return belief.condition(np.asarray(x)[None], np.asarray(y)), 0.0


@precision.in_labels_precision
@jit
def _label(members: Any, weights: Any, outcomes: Any, level: Array) -> tuple[Array, Array]:
    law = Mixture(jax.tree.map(lambda a: a[None], members) if weights is None else members, weights)
    y = jax.lax.stop_gradient(law.quantile(level))
    return y if outcomes is None else outcomes[y], law.log_prob(y).sum().astype(float)


def _check_answers(belief: Any, candidates: Any, targets: Any) -> None:
    """One call of each method, so that a wrong shape is named before it can broadcast."""
    law = belief.predict(candidates)
    if not isinstance(law, Mixture):
        check_law(law, "what predict returns")
    found = {
        "predict": law.components.batch_shape[1:] if isinstance(law, Mixture) else law.batch_shape,
        "uncertainty": np.shape(getattr(belief.uncertainty(targets), "epistemic", 0)),
        "value": np.shape(getattr(belief.value(candidates, targets), "value", 0)),
    }
    wanted = {
        "predict": ("a law, or a Mixture of members, over a batch", (len(candidates),)),
        "uncertainty": ("an Uncertainty with parts", (len(targets),)),
        "value": ("a Value with parts", (len(candidates), len(targets))),
    }
    for method, (what, shape) in wanted.items():
        if tuple(found[method]) != shape:
            raise ValueError(
                f"{type(belief).__name__}.{method} must return {what} of shape {shape} here, but "
                f"the shape was {tuple(found[method])}"
            )


def _as_carry(belief: Any, candidates: Any, targets: Any) -> Any:
    """The belief in the types that ``condition`` gives, if a compiled loop can carry it."""

    def step(belief: Any, candidates: Array, targets: Array) -> Any:
        belief.uncertainty(targets), belief.value(candidates, targets)
        return _observe(belief, candidates[0], 0.5, traceable=True)[0]

    try:
        after = jax.eval_shape(step, belief, candidates, targets)
        carry = jax.tree.map(lambda leaf, like: jnp.asarray(leaf, like.dtype), belief, after)
        jax.eval_shape(
            lambda *a: loops.fori_loop(0, 2, lambda _, b: step(b, *a), carry), candidates, targets
        )
        return carry if jax.tree.leaves(carry) else None
    except Exception:  # a real fault in the belief comes back below, with its own traceback
        after, _ = _observe(belief, candidates[0], 0.5, traceable=False)
    if after is belief or not all(hasattr(after, name) for name in METHODS):
        raise ValueError(
            f"{type(belief).__name__}.condition must return a new belief, and change nothing"
        )
    return None
