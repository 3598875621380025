"""What a sweep costs beyond its compiled chunk, how it scales, and how fast it loads."""

import os
import statistics
import tempfile
from functools import partial
from pathlib import Path
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from memory import measure
from timing import Rival, fastest, seconds

import jaxeu as eu
from jaxeu.driver.chunks import Job, Line, in_order
from jaxeu.driver.program import key_for
from jaxeu.driver.storage.store import Store
from jaxeu.driver.storage.survey import survey
from jaxeu.driver.sweep import fill, plan
from jaxeu.driver.sweep_file import SweepFile
from jaxeu.experiments.paper.strict_increase import StrictIncrease

GRID = {"query": [3.5, 4.0, 4.5, 5.0, 6.0], "noise_variance": [0.01, 0.04, 0.1, 0.4]}
SEEDS, CONTEXTS = 25, 2000
TINY_REPLICATES = 200_000


def sweep(folder, **settings):
    store = Store(tempfile.mkdtemp(dir=folder))
    manifest = store.adopt(plan(SweepFile(experiment="strict_increase", **settings)))
    assert not fill(store, manifest, survey(store, manifest, manifest.units()), id).missing
    return store.folder


def bare(seeds):
    """The same contexts through the compiled chunk on the same threads; nothing is kept."""
    jobs = [
        Job(StrictIncrease(query=query, noise_variance=noise), range(seeds), CONTEXTS)
        for query in GRID["query"]
        for noise in GRID["noise_variance"]
    ]
    line = Line(jobs, GRID, True)
    chunk = line.width.compiled()

    def call(cut):
        with jax.enable_x64(True):
            jax.block_until_ready(chunk(line.shared, cut.pieces))

    for _ in in_order(call, line.cuts(0), line.threads):
        pass


class Tiny(eu.Experiment):
    outputs: ClassVar = {"value": ()}

    def replicates(self):
        return TINY_REPLICATES

    def simulate(self, key):
        return {"value": jax.random.uniform(key)}


def tiny(seeds):
    """Beside the best of several loops that do nothing but the same draws and their mean."""

    @partial(jax.jit, static_argnums=1)
    def loop(seed, size):
        def some(first):
            keys = jax.vmap(key_for, (None, 0))(seed, first + jnp.arange(size, dtype=jnp.uint32))
            return jax.vmap(jax.random.uniform)(keys).sum()

        return jax.lax.map(some, np.arange(0, TINY_REPLICATES, size, np.uint32)).sum()

    def looped(size):
        def work():
            with jax.enable_x64(True):
                return np.array([loop(seed, size) for seed in range(seeds)]) / TINY_REPLICATES

        return Rival("the bare compiled loop", work, seeds)

    best = fastest(looped, [1000, 10_000, TINY_REPLICATES]).work
    ours = partial(eu.run, Tiny, seeds)
    np.testing.assert_allclose(ours().value, best(), 1e-12)
    ratios = [seconds(ours) / seconds(best) for _ in range(9)]
    print(
        f"One uniform draw, {seeds} seeds × {TINY_REPLICATES:,} replicates, over the bare loop: "
        f"{statistics.median(ratios):.2f}× ({min(ratios):.2f}–{max(ratios):.2f})"
    )


def overhead(folder):
    bare(1), sweep(folder, seeds=1, grid=GRID)  # compile
    pairs = [
        (seconds(lambda: bare(SEEDS)), seconds(lambda: sweep(folder, seeds=SEEDS, grid=GRID)))
        for _ in range(3)
    ]
    ratio = statistics.median(whole / inner for inner, whole in pairs)
    shown = ", ".join(f"{whole:.1f} s / {inner:.1f} s" for inner, whole in pairs)
    print(f"20 points × {SEEDS} seeds, over the bare chunk: {ratio:.2f}× ({shown}); target 1.15×")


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
        tiny(1), tiny(10), tiny(100)
        loading(scratch)
