"""How many lanes a chunk has on each device: as many as its memory, and its time, allow.

A CPU does best with a chunk that stays in one core's cache, and an accelerator with one that fills
it. Either way the compiled program says how much memory it really needs. ``chunks`` reports back
how long each call took, and when one ran out of memory.
"""

import math
import os
import time
from collections.abc import Callable, Hashable
from typing import NamedTuple
from weakref import WeakKeyDictionary

import jax

from jaxeu.core.base import block_size
from jaxeu.experiments.base import Experiment

FIXED_WIDTH = "JAXEU_CHUNK_WIDTH"

CPU_NUMBERS = 1 / 4  # of a declared footprint, for each byte of a core's cache
CPU_BYTES = 2**28
CPU_LANES = 1024
CPU_CALLS = 32  # a CPU widens a chunk only if the work still makes this many, to share out
DEVICE_SHARE = 0.4  # of an accelerator's memory; two chunks are under way at once
# These fill an H100. Twice as many make XLA 0.12.1 fuse Figure 1 into 211 launches, and not 79.
DEVICE_LANES = 2**16
MOST_FIXED = 2**20
PROBE_LANES = 256  # an accelerator's first compilation, which measures a lane

# For each program that has run out of memory, the width that it may not pass again.
_ceilings: dict[Hashable, int] = {}
_bytes: WeakKeyDictionary[jax.stages.Compiled, int] = WeakKeyDictionary()


class Work(NamedTuple):
    """In lanes for one device."""

    total: int
    unit: int  # the most that must finish before anything can be stored


def bytes_needed(compiled: jax.stages.Compiled) -> int:
    if compiled not in _bytes:  # the analysis takes longer than a small run
        sizes = compiled.memory_analysis()
        _bytes[compiled] = sizes.temp_size_in_bytes + sizes.output_size_in_bytes if sizes else 1
    return max(1, _bytes[compiled])


def out_of_memory(error: Exception) -> bool:
    """Once a compiled call has succeeded, JAX raises its later failures as a ``ValueError``."""
    signs = "resource_exhausted", "out of memory"
    exhausted = isinstance(error, ValueError) and str(error).startswith("RESOURCE_EXHAUSTED")
    if isinstance(error, jax.errors.JaxRuntimeError):
        exhausted = any(sign in str(error).lower() for sign in signs)
    return exhausted or isinstance(error, MemoryError)


class Width:
    """With a finite ``seconds``, it starts no wider than a unit, and grows while calls stay that
    short. Otherwise it is as wide as memory allows from the start, and no timing changes it."""

    def __init__(
        self,
        compile_at: Callable[[int], jax.stages.Compiled],
        name: Hashable,
        experiment: Experiment,
        work: Work,
        seconds: float,
    ) -> None:
        self._compile_at, self._name, self._seconds = compile_at, name, seconds
        self.compile_seconds = 0.0
        memory, self._fixed = block_size.accelerator_memory(), _fixed_width()
        if memory is None:
            first = min(
                CPU_LANES, max(1, block_size.entries(CPU_NUMBERS) // experiment.footprint())
            )
            declared = type(experiment).footprint is not Experiment.footprint
            plenty = min(CPU_LANES, _power_below(work.total / CPU_CALLS))
            self._most = first if declared else max(first, plenty)
            self._room, self._aim = float(CPU_BYTES), float(block_size.entries(1))
        else:
            self._most = min(DEVICE_LANES, _power_above(work.total))
            self._room = self._aim = memory * DEVICE_SHARE * min(1, block_size.scale())
            guess = _power_below(self._room / (8 * experiment.footprint()))
            first = min(self._most, PROBE_LANES, guess)
        self._most = min(self._most, _ceilings.get(name, DEVICE_LANES))
        self._usual = min(first, self._most)
        self._unit = _power_above(work.unit)
        self.lanes = self._usual if seconds == math.inf else min(self._usual, self._unit)
        self.lanes = self._fixed or self.lanes

    def compiled(self) -> jax.stages.Compiled:
        """The chunk, at a width that fits. ``lanes`` is that width afterwards."""
        while True:
            start = time.perf_counter()
            try:
                chunk = self._compile_at(self.lanes)
            except Exception as error:
                self.halve_after(error)
                continue
            self.compile_seconds = time.perf_counter() - start
            if self._fixed:
                return chunk
            each = bytes_needed(chunk) / self.lanes
            if each * self.lanes > self._room and self.lanes > 1:
                self.lanes = self._most = _power_below(self._room / each)
                continue
            usual = min(self._usual, _power_below(self._room / each))
            self.widest = min(self._most, max(self.lanes, usual, _power_below(self._aim / each)))
            if self._seconds < math.inf or self.widest == self.lanes:
                return chunk
            self.lanes = self.widest

    def halve_after(self, error: Exception) -> None:
        """Raises ``error`` unless a narrower chunk could cure it."""
        if not out_of_memory(error) or self._fixed:
            raise error
        if self.lanes == 1:
            error.add_note("One call of simulate does not fit in the device's memory.")
            raise error
        self.lanes = self._most = _ceilings[self._name] = _power_below(self.lanes / 2)

    def adapt(self, seconds: float, calls_left: float) -> None:
        """After a call that took ``seconds``. At worst, time grows in step with the width."""
        if self._fixed or self._seconds == math.inf:
            return
        timely = _power_below(self.lanes * self._seconds / max(seconds, 1e-9))
        wider = min(self.widest, timely)
        worth_compiling = seconds * calls_left > 2 * self.compile_seconds
        if seconds > 2 * self._seconds and self.lanes > self._unit:
            self.lanes = self._most = max(timely, self._unit)
        elif wider >= min(self.widest, 4 * self.lanes) and worth_compiling:
            self.lanes = max(self.lanes, wider)


def _power_below(number: float) -> int:
    return 1 << max(0, int(number).bit_length() - 1)


def _power_above(number: int) -> int:
    return 1 << (number - 1).bit_length()


def _fixed_width() -> int | None:
    text = os.environ.get(FIXED_WIDTH)
    if text and not (text.isdecimal() and 1 <= int(text) <= MOST_FIXED):
        raise ValueError(
            f"{FIXED_WIDTH} is {text!r}; set it to a count from 1 to {MOST_FIXED:,}, or unset it"
        )
    return int(text) if text else None
