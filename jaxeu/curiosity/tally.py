"""Exact counts of pairs of integers, in memory for the pairs seen, not for all those possible.

``count_model`` keeps its transitions here. Every operation has a fixed shape, so it can be
compiled.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Bool, Int

from jaxeu.core.base import loops

EMPTY = -1


def scramble(word: Array) -> Array:
    """A one-to-one mix of a uint32, in which every bit moves every other."""
    for multiplier in 0x85EBCA6B, 0xC2B2AE35:
        word = (word ^ word >> 15) * np.uint32(multiplier)
    return word ^ word >> 16


@custom_vmap
def _anywhere(flags: Array) -> Array:
    """``any``, across ``vmap`` too. A loop whose lanes end apart copies its table each round."""
    return flags.any()


_anywhere.def_vmap(lambda _, __, flags: (_anywhere(flags), False))


class Tally(NamedTuple):
    """A hash table with open addressing. A search ends after one lap, so a full table
    drops new pairs, whose counts stay zero."""

    firsts: Int[Array, " slots"]
    seconds: Int[Array, " slots"]
    counts: Int[Array, " slots"]

    @classmethod
    def empty(cls, capacity: int) -> "Tally":
        slots = 1 << (2 * capacity - 1).bit_length()
        return cls(*(jnp.full(slots, fill, jnp.int32) for fill in (EMPTY, EMPTY, 0)))

    def look_up(self, a: Int[Array, " n"], b: Int[Array, " n"]) -> Int[Array, " n"]:
        def occupied(slot: Array) -> Array:
            return (self.firsts[slot] != EMPTY) & ~self._holds(slot, a, b)

        def onwards(state: Any) -> Any:
            slot = self._next(*state[:2])
            return slot, occupied(slot), state[2] + 1

        home = self._home(a, b)
        slot, *_ = loops.while_loop(self._searching, onwards, (home, occupied(home), 0))
        return self.counts[slot]

    def add(self, a: Array, b: Array, keep: Bool[Array, " n"]) -> tuple["Tally", Array, Array]:
        """The table with the kept pairs counted, and each one's count before and after."""

        def claim(state: Any) -> Any:
            table, slot, waiting, turns = state
            # Of the pairs that want one free slot, the greatest gets it.
            free = waiting & (table.firsts[slot] == EMPTY)
            firsts = table.firsts.at[slot].max(jnp.where(free, a, EMPTY))
            seconds = table.seconds.at[slot].max(jnp.where(free & (firsts[slot] == a), b, EMPTY))
            table = Tally(firsts, seconds, table.counts)
            waiting &= ~table._holds(slot, a, b)
            return table, self._next(slot, waiting), waiting, turns + 1

        start = self, self._home(a, b), keep, 0
        table, slot, dropped, _ = loops.while_loop(self._searching, claim, start)
        # The barrier orders the read first, so that the write needs no copy.
        before, counts = jax.lax.optimization_barrier((table.counts[slot], table.counts))
        counts = counts.at[slot].add((keep & ~dropped).astype(counts.dtype))
        return table._replace(counts=counts), before * ~dropped, counts[slot] * ~dropped

    def _searching(self, state: tuple) -> Array:
        *_, unfinished, turns = state
        return _anywhere(unfinished) & (turns < len(self.counts))

    def _home(self, a: Array, b: Array) -> Array:
        mixed = scramble(scramble(a.astype(jnp.uint32)) + b.astype(jnp.uint32))
        return (mixed % len(self.counts)).astype(jnp.int32)

    def _next(self, slot: Array, moving: Array) -> Array:
        return (slot + moving) & (len(self.counts) - 1)

    def _holds(self, slot: Array, a: Array, b: Array) -> Array:
        return (self.firsts[slot] == a) & (self.seconds[slot] == b)
