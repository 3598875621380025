"""Times rivals in turn, so that a machine's changing load falls on them alike."""

import os
import platform
import time
from collections.abc import Callable
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxeu.driver.chunks import cores

ROUNDS = int(os.environ.get("ROUNDS", 9))
HEADINGS = "Work", "µs", "Compile s", "Cores", "Error", "Over jaxeu (range)", "Target"


class Rival(NamedTuple):
    name: str
    work: Callable[[], Any]
    units: int  # in one call of ``work``
    target: float | None = None  # for its time over jaxeu's
    answer: Callable[[], Any] | None = None  # to hold to the truth, if not what ``work`` returns
    tolerance: float | None = None  # if not the contest's


class Contest(NamedTuple):
    title: str
    rivals: list[Rival]  # the last is jaxeu
    truth: Any
    tolerance: float
    limit: Any = None  # the least seconds a unit, and what sets them


def seconds(work):
    start = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - start


def installed(package):
    if not (found := find_spec(package)):
        print(f"<!-- {package} is not installed, so it is left out -->")
    return bool(found)


def fastest(make, options):
    """The rival ``make(option)`` that does best, such as a peer at its best size of batch."""

    def cost(rival):
        return min(seconds(rival.work) for _ in range(3)) / rival.units

    best = min(options, key=lambda option: cost(make(option)))
    jax.clear_caches()  # so that its compilation is timed too
    return make(best)


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def start_table():
    packages = "jax", "torch", "tinygp", "gpytorch", "baal", "batchbald_redux"
    print(*(f"{name} {version(name)}" for name in packages if find_spec(name)), sep=", ")
    print(f"Python {platform.python_version()}, {jax.devices()[0].device_kind}, {cores()} cores\n")
    row(*HEADINGS)
    row(*["---"] * len(HEADINGS))


def hold(contest):
    """Print its rows. A ratio is the median over rounds of a rival's time over jaxeu's."""
    rivals = contest.rivals
    first = [seconds(rival.work) for rival in rivals]
    rounds = np.array([[_wall_and_busy(rival.work) for rival in rivals] for _ in range(ROUNDS)])
    walls, busy = rounds.T
    times = walls / [[rival.units] for rival in rivals]
    row(f"**{contest.title}**", *[""] * (len(HEADINGS) - 1))
    for i, rival in enumerate(rivals):
        error = abs(np.asarray((rival.answer or rival.work)()) - contest.truth).max()
        assert error <= (rival.tolerance or contest.tolerance), f"{rival.name} is off by {error}"
        low, ratio, high = np.percentile(times[i] / times[-1], [0, 50, 100])
        verdict = "met" if ratio >= (rival.target or 0) else "**missed**"
        row(
            rival.name,
            _short(np.median(times[i]) * 1e6),
            f"{max(0, first[i] - np.median(walls[i])):.1f}",
            f"{np.median(busy[i]):.1f}",
            f"{error:.0e}",
            f"{_short(ratio)} ({_short(low)}–{_short(high)})" if i < len(rivals) - 1 else "",
            f"{rival.target:.3g}: {verdict}" if rival.target else "",
        )
    if contest.limit:
        least, cause = contest.limit
        share = least / np.median(times[-1])
        row(f"*the limit: {cause}*", _short(least * 1e6), "", "", "", _short(share), "")


def _wall_and_busy(work):
    time.sleep(0.05)  # until the last rival's threads stop spinning
    start = time.process_time()
    wall = seconds(work)
    return wall, (time.process_time() - start) / wall


def _short(number):
    return f"{number:,.0f}" if number >= 10 else f"{number:#.2g}"
