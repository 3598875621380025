"""How much to work on at once: by a CPU's cache, or by an accelerator's memory."""

import math
import os
from functools import cache
from pathlib import Path

import jax

SCALE = "JAXEU_BLOCK_SCALE"
# A block may live as a few dozen float64 copies, and should leave most of a card to its user.
BYTES_AN_ENTRY = 1024
USUAL_CACHE, USUAL_MEMORY = 2**20, 2**34


def entries(per_cache_byte: float) -> int:
    """The numbers in one block. Results do not depend on it, but for rounding.

    On a CPU it is a multiple of one core's cache, which each caller has measured for its own
    work. An accelerator gains from any block that fills it, so there it follows the memory.
    """
    memory = accelerator_memory()
    size = per_cache_byte * cache_bytes() if memory is None else memory / BYTES_AN_ENTRY
    return max(1, int(size * scale()))


def accelerator_memory() -> int | None:
    """The bytes that JAX may use on one device; None on a CPU."""
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        return None
    return (device.memory_stats() or {}).get("bytes_limit", USUAL_MEMORY)


@cache
def cache_bytes() -> int:
    """One core's level-2 cache, where Linux reports it."""
    try:
        text = Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text()
        # Below this range Python's cost a chunk tells; above it, the cache is shared.
        return min(max(1024 * int(text.rstrip("K\n")), 2**19), 2**21)
    except (OSError, ValueError):
        return USUAL_CACHE


def scale() -> float:
    text = os.environ.get(SCALE) or "1"
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise ValueError(f"{SCALE} is {text!r}; set it to a positive number, or unset it")
