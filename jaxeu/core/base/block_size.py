"""How much to work on at once: by a CPU's cache, or by an accelerator's memory.

Whatever loops over inputs asks ``entries`` for its block, and cuts it with ``batching.in_slices``.
An array that cannot be cut, such as a result, goes through ``check_fits`` before it is made.
"""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import jax

SCALE = "JAXEU_BLOCK_SCALE"
# A block may live as a few dozen float64 copies, and should leave most of a card to its user.
BYTES_AN_ENTRY = 1024
SURELY_FITS = 2**28  # bytes
USUAL_CACHE, USUAL_MEMORY = 2**20, 2**34
LARGEST_MEMORY = 2**39  # more than any card has; the limit for one that does not report its own
CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def entries(per_cache_byte: float) -> int:
    """The numbers in one block. Results do not depend on it, but for rounding.

    On a CPU it is a multiple of one core's cache, which each caller has measured for its own
    work. An accelerator gains from any block that fills it, so there it follows the memory.
    """
    memory = accelerator_memory()
    size = per_cache_byte * cache_bytes() if memory is None else memory / BYTES_AN_ENTRY
    return max(1, int(size * scale()))


def accelerator_memory() -> int | None:
    """The bytes that JAX may use on one device, or a guess at them; None on a CPU."""
    if jax.local_devices()[0].platform == "cpu":
        return None
    return _reported_memory() or USUAL_MEMORY


def _reported_memory() -> int | None:
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")


def check_fits(numbers: int, what: str, cure: str) -> None:
    """Refuse at once what would run out of memory."""
    needed = numbers * jax.dtypes.canonicalize_dtype(float).itemsize
    if needed <= SURELY_FITS:
        return
    limit = host_memory() if accelerator_memory() is None else _reported_memory() or LARGEST_MEMORY
    if needed > limit:
        raise ValueError(
            f"{what} would take {needed / 1e9:,.1f} GB, and there are {limit / 1e9:.1f}; {cure}"
        )


def host_memory() -> float:
    """The least of the machine's, a job's and this process's limit, where they are told."""
    limits = [math.inf]
    with suppress(AttributeError, ImportError):  # Windows has neither
        import resource

        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
        limits += (
            resource.getrlimit(each)[0] for each in (resource.RLIMIT_AS, resource.RLIMIT_DATA)
        )
    for file in _cgroup_limits():
        with suppress(OSError, ValueError):  # it is absent, or reads "max"
            limits.append(int(file.read_text()))
    return min(limit for limit in limits if limit > 0)


def _cgroup_limits() -> Iterator[Path]:
    """A process is bound by its own control group and by each above it. Slurm limits the job's, and
    runs a task a few levels below. Version 2 lists no controllers, and version 1 has a tree for
    each."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else []:
        _, controllers, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        for each in group, *group.parents:
            if not controllers:
                yield CGROUPS / each / "memory.max"
            elif "memory" in controllers.split(","):
                yield CGROUPS / "memory" / each / "memory.limit_in_bytes"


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
