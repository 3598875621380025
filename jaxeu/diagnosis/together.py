"""Several responses' beliefs as one, for ``choose``: a run measures them all, and its value is the
mean of its values to each. An input is the beliefs' own inputs, side by side."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxeu.core.base import checks
from jaxeu.core.beliefs.protocol import Lookahead
from jaxeu.core.measures.value import Value


class Together(NamedTuple):
    beliefs: Sequence[Any]
    cuts: tuple[int, ...]  # the columns at which a later belief's inputs start

    def value(self, candidates: Array, targets: Array) -> Value:
        parts = zip(self.beliefs, *_split(self.cuts, candidates, targets), strict=True)
        each = [belief.value(ours, theirs) for belief, ours, theirs in parts]
        return Value(*(jnp.stack(part).mean(0) for part in zip(*each, strict=True)))

    def __lookahead__(self, targets: Array) -> "TogetherLookahead":
        parts = zip(self.beliefs, *_split(self.cuts, targets), strict=True)
        return TogetherLookahead([belief.__lookahead__(own) for belief, own in parts], self.cuts)


def _split(cuts: tuple[int, ...], *inputs: Any) -> list[list[Any]]:
    return [[x[:, a:b] for a, b in zip((0, *cuts), (*cuts, None), strict=True)] for x in inputs]


class TogetherLookahead(Lookahead):
    _static = ("cuts",)
    each: list[Lookahead]
    cuts: tuple[int, ...]

    def __init__(self, each: list[Lookahead], cuts: tuple[int, ...]) -> None:
        self._set(each=each, cuts=cuts)

    def inputs(self, value: Any, name: str, like: Any = None, beside: Any = None) -> Any:
        return checks.finite(value, name)

    def check_size(self, rows: int, candidates: int, targets: int) -> None:
        for ahead in self.each:
            ahead.check_size(rows, candidates, targets)

    def prices(self, belief: Any) -> Together:
        pairs = zip(self.each, belief.beliefs, strict=True)
        return Together([ahead.prices(own) for ahead, own in pairs], self.cuts)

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
    ) -> "Futures":
        parts = zip(self.each, *_split(self.cuts, draw(key), candidates, targets), strict=True)
        each = [
            ahead.futures(key, partial(_given, drawn), ours, theirs, count, room)
            for ahead, drawn, ours, theirs in parts
        ]
        return Futures(each)


def _given(drawn: Array, key: PRNGKeyArray) -> Array:
    return drawn


class Futures(NamedTuple):
    each: list[Any]

    def values(self, key: PRNGKeyArray, importance: Array) -> Array:
        return jnp.stack([own.values(key, importance) for own in self.each]).mean(0)

    def observe(self, key: PRNGKeyArray, step: Array, candidate: Array) -> "Futures":
        return Futures([own.observe(key, step, candidate) for own in self.each])
