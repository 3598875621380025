"""What a sweep costs beyond its compiled kernel, how it scales, and how fast it loads."""

import os
import statistics
import tempfile
from pathlib import Path

import jax
import numpy as np
from memory import measure
from timing import seconds

import jaxeu as eu
from jaxeu.driver.chunks import Job, in_order, kernel
from jaxeu.driver.store import Store
from jaxeu.driver.survey import survey
from jaxeu.driver.sweep import fill, plan
from jaxeu.driver.sweep_file import SweepFile
from jaxeu.experiments.strict_increase import StrictIncrease

GRID = {"query": [3.5, 4.0, 4.5, 5.0, 6.0], "noise_variance": [0.01, 0.04, 0.1, 0.4]}
CONTEXTS = 2000


def sweep(folder, **settings):
    store = Store(tempfile.mkdtemp(dir=folder))
    manifest = store.adopt(plan(SweepFile(experiment="strict_increase", **settings)))
    assert not fill(store, manifest, survey(store, manifest, manifest.units()), id).missing
    return store.folder


def bare(seeds):
    """The same contexts through the compiled kernel on the same threads; nothing is kept."""
    for query in GRID["query"]:
        for noise in GRID["noise_variance"]:
            job = Job(StrictIncrease(query=query, noise_variance=noise), range(seeds), CONTEXTS)
            bare_point(job)


def bare_point(job):
    call, width, threads = kernel([job], (), True)
    lanes = np.arange(-(-job.size // width) * width, dtype=np.uint32).reshape(-1, width)
    seeds, replicates = np.divmod(lanes, CONTEXTS)

    def chunk(i):
        with jax.enable_x64(True):
            jax.block_until_ready(call(None, seeds[i], replicates[i]))

    for _ in in_order(chunk, range(len(lanes)), threads):
        pass


def overhead(folder):
    bare(1), sweep(folder, seeds=1, grid=GRID)  # compile
    pairs = [
        (seconds(lambda: bare(200)), seconds(lambda: sweep(folder, seeds=200, grid=GRID)))
        for _ in range(3)
    ]
    ratio = statistics.median(whole / inner for inner, whole in pairs)
    shown = ", ".join(f"{whole:.1f} s / {inner:.1f} s" for inner, whole in pairs)
    print(f"20 points × 200 seeds, over the bare kernel: {ratio:.2f}× ({shown}); target 1.15×")


def scaling(folder):
    file = Path(folder, "sweep.toml")
    file.write_text('experiment = "strict_increase"')
    (start_up, _), (few, low), (many, high) = (
        measure("-m", "jaxeu", "sweep", file, "--seeds", str(n), "--out", f"{folder}/{n}")
        for n in (1, 500, 5000)
    )
    print(
        f"500 → 5,000 seeds: {few:.1f} → {many:.1f} s, of which start-up {start_up:.1f} s: "
        f"{(many - start_up) / (few - start_up):.1f}× the time (target 11×); "
        f"{low:.0f} → {high:.0f} MB: {high / low:.2f}× (target 1.2×)"
    )


def loading(folder):
    grid = {"query": np.linspace(3, 8, 100).tolist()}
    store = sweep(folder, seeds=10_000, grid=grid, parameters={"contexts": 1})
    print(f"A million rows in 10,000 files load in {seconds(lambda: eu.load(store)):.1f} s")


if __name__ == "__main__":
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # every command pays for its own
    with tempfile.TemporaryDirectory() as scratch:
        scaling(scratch)  # first, since a child's peak memory starts at its parent's
        overhead(scratch)
        loading(scratch)
