"""Times rivals in turn, so that a machine's changing load falls on them alike."""

import os
import platform
import statistics
import time

import jax

ROUNDS = 9


def seconds(work):
    start = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - start


def compare(rivals, unit, targets):
    """Print a table for ``rivals``, a dict of name: (work, units of it). The last is jaxeu.

    A ratio is the median over rounds of a rival's time over the last one's in that round.
    """
    first = {name: seconds(work) for name, (work, _) in rivals.items()}
    times = {name: [] for name in rivals}
    for _ in range(ROUNDS):
        for name, (work, units) in rivals.items():
            times[name].append(seconds(work) / units)
    *_, ours = times.values()

    device = jax.local_devices()[0].device_kind
    print(f"jax {jax.__version__}, Python {platform.python_version()}, {device}, {cores()} cores")
    print(f"{'':44}{'µs a ' + unit:>18}{'compile s':>11}{'ratio (range)':>22}  target")
    for name, each in times.items():
        typical = statistics.median(each)
        compiling = max(0, first[name] - typical * rivals[name][1])
        ratios = [theirs / own for theirs, own in zip(each, ours, strict=True)]
        ratio = statistics.median(ratios)
        shown = f"{ratio:.1f} ({min(ratios):.1f}–{max(ratios):.1f})"
        verdict = ""
        if name in targets:
            verdict = f"{targets[name]}× {'met' if ratio >= targets[name] else 'MISSED'}"
        print(f"{name:44}{typical * 1e6:18.1f}{compiling:11.1f}{shown:>22}  {verdict}")


def cores():
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
