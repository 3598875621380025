"""Several beliefs on the same inputs, as one for ``choose``.

Each belief is about its own response. A run measures them all, and its value is the mean of its
values to each.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxeu.core.base.control import control
from jaxeu.core.beliefs.protocol import Belief, Futures, Lookahead
from jaxeu.core.beliefs.simulation import lookahead
from jaxeu.core.measures.value import Value


def joint_lookahead(beliefs: Belief | list[Belief], candidates: Any, targets: Any) -> Lookahead:
    if not isinstance(beliefs, list):
        return lookahead(beliefs, candidates, targets)
    each = [lookahead(belief, candidates, targets) for belief in beliefs]
    if not each or any(ahead.shuffled() is not None for ahead in each):
        raise ValueError("a list of beliefs must hold one or more, and no Ensemble")
    return SeveralLookahead(each)


def _mean(parts: list[Any]) -> Any:
    return jax.tree.map(lambda *arrays: sum(arrays) / len(arrays), *parts)


class SeveralPrices(NamedTuple):
    each: list[Any]

    def value(self, candidates: Array, targets: Array) -> Value:
        return _mean([prices.value(candidates, targets) for prices in self.each])


class SeveralFutures(NamedTuple):
    each: list[Futures]

    def values(self, key: PRNGKeyArray, importance: Array) -> Array:
        return _mean([futures.values(key, importance) for futures in self.each])

    def observe(self, key: PRNGKeyArray, step: Array, candidate: Array) -> "SeveralFutures":
        return SeveralFutures([futures.observe(key, step, candidate) for futures in self.each])


class SeveralLookahead(Lookahead):
    each: list[Lookahead]

    def __init__(self, each: list[Lookahead]) -> None:
        self._set(each=each)

    @property
    def traceable(self) -> bool:
        return all(ahead.traceable for ahead in self.each)

    @property
    def repeats(self) -> bool:
        return all(ahead.repeats for ahead in self.each)

    @property
    def capacity(self) -> int | None:
        return min(filter(None, (ahead.capacity for ahead in self.each)), default=None)

    def rounding(self, eps: Any) -> Any:
        return _mean([ahead.rounding(eps) for ahead in self.each])

    def inputs(self, value: Any, name: str, like: Any = None, beside: Any = None) -> Any:
        """Every belief checks them, and the first one's types are kept."""
        checked = [ahead.inputs(value, name, like, beside) for ahead in self.each]
        return checked[0]

    def check_size(self, rows: int, candidates: int, targets: int) -> None:
        for ahead in self.each:
            ahead.check_size(rows, candidates, targets)

    def prices(self, belief: Any) -> SeveralPrices:
        pairs = zip(self.each, belief, strict=True)
        return SeveralPrices([ahead.prices(own) for ahead, own in pairs])

    def future_size(self, rows: int, targets: int) -> int:
        return sum(ahead.future_size(rows, targets) for ahead in self.each)

    def futures(
        self,
        key: PRNGKeyArray,
        draw: Callable[[PRNGKeyArray], Array],
        candidates: Array,
        targets: Array,
        count: int,
        room: int,
    ) -> SeveralFutures:
        return SeveralFutures(
            [ahead.futures(key, draw, candidates, targets, count, room) for ahead in self.each]
        )

    def batch_values(
        self, key: PRNGKeyArray, x: Array, targets: Array, importance: Array, count: int
    ) -> Array | None:
        values = [ahead.batch_values(key, x, targets, importance, count) for ahead in self.each]
        if all(each is None for each in values):
            return None
        return _mean([
            _by_futures(key, ahead, x, targets, importance, count) if each is None else each
            for ahead, each in zip(self.each, values, strict=True)
        ])  # fmt: skip


def _by_futures(
    key: PRNGKeyArray, ahead: Lookahead, x: Array, targets: Array, importance: Array, count: int
) -> Array:
    """What a label at each of ``x`` in turn is worth, for a belief whose futures' values hold."""

    def label(futures: Futures, step: Array) -> tuple[Futures, Array]:
        for_values, for_label = jax.random.split(jax.random.fold_in(key, step))
        value = futures.values(for_values, importance)[step]
        return futures.observe(for_label, step, step), value

    x, targets = jnp.asarray(x), jnp.asarray(targets)
    start = ahead.futures(key, lambda _: x[:0], x, targets, count, len(x))
    return control(ahead.traceable).scan(label, start, jnp.arange(len(x)))[1]
