"""Times rivals in turn, so that a machine's changing load falls on them alike."""

import json
import os
import platform
import subprocess
import sys
import time
from collections.abc import Callable
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxeu.core.base.native.calls import SWITCH, status
from jaxeu.driver.chunks import cores

ROUNDS = int(os.environ.get("ROUNDS", 9))
HEADINGS = "Work", "First call, s", "Warm, µs", "Cores", "Error", "Over jaxeu (range)"
ALONE = "BENCHMARK_ALONE"  # set in the process that times jaxeu in pure JAX, with no peers


class Rival(NamedTuple):
    name: str
    work: Callable[[], Any]
    units: int  # in one call of ``work``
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
    if ALONE in os.environ:
        return False
    if not (found := find_spec(package)):
        print(f"<!-- {package} is not installed, so it is left out -->")
    return bool(found)


def fastest(make, options):
    """The rival ``make(option)`` that does best, such as a peer at its best size of batch."""

    def cost(rival):
        return min(seconds(rival.work) for _ in range(3)) / rival.units

    if ALONE in os.environ:
        return make(options[0])
    best = min(options, key=lambda option: cost(make(option)))
    jax.clear_caches()  # so that its compilation is timed too
    return make(best)


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def start_table():
    packages = "jax", "torch", "tinygp", "gpytorch", "baal", "batchbald_redux"
    print(*(f"{name} {version(name)}" for name in packages if find_spec(name)), sep=", ")
    print(f"Python {platform.python_version()}, {jax.devices()[0].device_kind}, {cores()} cores")
    print(f"Kernels: {status().description}\n")
    row(*HEADINGS)
    row(*["---"] * len(HEADINGS))


class Timing(NamedTuple):
    name: str
    first: float
    times: Any  # seconds a unit, in each round
    busy: float
    error: float


def timings(contest, rivals):
    first = [seconds(rival.work) for rival in rivals]
    rounds = np.array([[_wall_and_busy(rival.work) for rival in rivals] for _ in range(ROUNDS)])
    for rival, cold, walls, busy in zip(rivals, first, *rounds.T, strict=True):
        error = float(abs(np.asarray((rival.answer or rival.work)()) - contest.truth).max())
        assert error <= (rival.tolerance or contest.tolerance), f"{rival.name} is off by {error}"
        yield Timing(rival.name, cold, list(walls / rival.units), np.median(busy), error)


def in_pure_jax(arguments):
    """From another process, since the choice of kernels is made once."""
    settings = os.environ | {SWITCH: "0", ALONE: "1"}
    printed = subprocess.check_output([sys.executable, *arguments], env=settings, text=True)
    return Timing("jaxeu in pure JAX", *json.loads(printed.splitlines()[-1])[1:])


def hold(contest, arguments=None):
    """Print its rows. A ratio is the median over rounds of a rival's time over jaxeu's.

    With ``arguments``, which run this contest alone, pure JAX gets a row too.
    """
    jax.clear_caches()
    if ALONE in os.environ:
        return print(json.dumps(next(timings(contest, contest.rivals[-1:]))))
    *others, ours = timings(contest, contest.rivals)
    others += [in_pure_jax(arguments)] if arguments else []
    row(f"**{contest.title}**", *[""] * (len(HEADINGS) - 1))
    for each in *others, ours:
        low, ratio, high = np.percentile(np.divide(each.times, ours.times), [0, 50, 100])
        row(
            each.name,
            f"{each.first:.1f}",
            _short(np.median(each.times) * 1e6),
            f"{each.busy:.1f}",
            f"{each.error:.0e}",
            "" if each is ours else f"{_short(ratio)} ({_short(low)}–{_short(high)})",
        )
    if contest.limit:
        least, cause = contest.limit
        share = least / np.median(ours.times)
        row(f"*the limit: {cause}*", "", _short(least * 1e6), "", "", _short(share))


def _wall_and_busy(work):
    time.sleep(0.05)  # until the last rival's threads stop spinning
    start = time.process_time()
    wall = seconds(work)
    return wall, (time.process_time() - start) / wall


def _short(number):
    return f"{number:,.0f}" if number >= 10 else f"{number:#.2g}"
