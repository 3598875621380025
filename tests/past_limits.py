"""One call just past each limit that the manual states. ``test_limits`` runs this in a process of
its own, under a cap on memory, and with an alarm for each call."""

import re
import resource
import signal
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import xarray as xr

import jaxeu as eu
from jaxeu import curiosity
from jaxeu.driver import sweep, sweep_file
from jaxeu.tables import files

BYTES, SECONDS = 5 * 2**30, 40
KEY, KERNEL = jax.random.key(0), eu.kernels.Matern32()
GP = eu.GPMixture([KERNEL], 0.1, latent="function")
TWO = eu.GPMixture([KERNEL, 2 * KERNEL], 0.1, latent="function")
FOLDER = tempfile.TemporaryDirectory()


def line(n):
    return np.linspace(0, 1, n)


def table(rows=20, inputs=1, **more):
    values = np.random.default_rng(0).normal(size=(rows, inputs + 1))
    return pd.DataFrame(values, columns=["y", *(f"x{i}" for i in range(inputs))]).assign(**more)


def diagnose(data=None, response="y", **options):
    return eu.diagnose(table() if data is None else data, response, **options)


def planned(text):
    (file := Path(FOLDER.name, "sweep.toml")).write_text(f'experiment = "strict_increase"\n{text}')
    return sweep.plan(sweep_file.read(file))


def large_file():
    with (file := Path(FOLDER.name, "large.csv")).open("wb") as stream:
        stream.truncate(2**27 + 1)
    return files.read(file, files.Dialect(), 10)


def results(levels, rows):
    return xr.Dataset({"y": (("a", "b", "seed"), np.zeros((levels, rows, 2)))})


class Wide:
    num_observations, num_actions = 4097, 2


# The limit as its message must state it, and a call that passes it.
CALLS = [
    ("11,?585", lambda: GP.condition(line(11_586), line(11_586))),
    ("11,?585", lambda: GP.sample_functions(KEY, line(11_586), 1)),
    ("128", lambda: eu.GLM("categorical", classes=129)),
    ("100,000", lambda: eu.Draws([0.0], 100_001)),
    ("256", lambda: eu.Probes([0.0], 257)),
    ("256", lambda: eu.choose(KEY, GP, [0.0], [0.0], 257)),
    ("4,096", lambda: eu.choose(KEY, GP, [0.0], [0.0], 1, pending=line(4097))),
    ("4,096", lambda: eu.trichotomy(KEY, GP, [0.0], eu.Draws([0.0], 4096), eu.Probes([0.0], 1))),
    (
        "32,768",
        lambda: eu.trichotomy(KEY, GP, [0.0], eu.Draws([0.0], 4095), eu.Probes(line(32_768), 1)),
    ),
    ("1,048,576", lambda: eu.choose(KEY, GP, [0.0], [0.0], 1, replicates=2**20 + 1)),
    ("335,544", lambda: eu.choose(KEY, TWO, [0.0], line(100), 1, replicates=335_545)),
    ("100", lambda: eu.fit_gp(KEY, table(20, 100).to_numpy(), line(20))),
    ("1024", lambda: eu.run("strict_increase", sizes=[1025])),
    ("20,?000", lambda: eu.run("exchange_rates", sizes=[20_001])),
    ("1,000,000", lambda: eu.run("strict_increase", 1_000_001)),
    ("1000000000", lambda: eu.run("strict_increase", contexts=10**9 + 1)),
    ("10,000,000", lambda: planned(f"seeds = 1_000_000\n[grid]\nquery = {[*range(11)]}")),
    ("100,000", lambda: planned("seeds = 100_001\nblock = 1")),
    ("1000", lambda: planned("[slurm]\nshards = 1001")),
    ("100", lambda: eu.compare(results(101, 1), "y", "a")),
    ("20,000", lambda: eu.compare(results(2, 20_001), "y", "a")),
    ("8,192", lambda: eu.AuditProblem("a", GP, line(9), line(2), [8193])),
    ("256", lambda: eu.AuditProblem("a", GP, line(9), line(257), [4])),
    ("16,777,216", lambda: curiosity.CountModel(2**24 + 1, 1)),
    ("4,096", lambda: curiosity.EnsembleModel(KEY, Wide())),
    ("256", lambda: curiosity.DynamicsModel(KEY, 257, 1)),
    ("256", lambda: curiosity.DynamicsModel(KEY, 1, 257)),
    ("1,048,576", lambda: curiosity.DynamicsModel(KEY, 1, 1, 2**20 + 1)),
    ("10", lambda: diagnose(table(9))),
    ("100,000", lambda: diagnose(table(100_001))),
    ("100,000", lambda: diagnose(pool=table(100_001))),
    ("10,000", lambda: diagnose(targets=table(10_001))),
    ("20,000", lambda: diagnose(candidates=table(20_001))),
    ("1,024", lambda: diagnose(pending=table(1025))),
    ("256", lambda: diagnose(probes=257)),
    ("50", lambda: diagnose(table(200, 51))),
    ("10", lambda: diagnose(table(40, 12), [f"x{i}" for i in range(11)])),
    ("12", lambda: diagnose(table(130, y=[f"c{i % 13}" for i in range(130)]))),
    ("128 MB", large_file),
    (
        "134,217,728|134 million",
        lambda: eu.diagnose(np.zeros((2**15 + 1, 4096), np.int8), line(2**15 + 1)),
    ),
    (
        "100",
        lambda: eu.save_comparison(
            eu.compare(results(1, 101), "y", "a"), Path(FOLDER.name, "a.png")
        ),
    ),
    ("4,096", lambda: eu.diagnose(table(20, 4096).to_numpy(), line(20))),
    ("100", lambda: eu.diagnose(table(1010, 60).to_numpy(), [f"c{i % 101}" for i in range(1010)])),
]


def fault(limit, call):
    signal.alarm(SECONDS)  # which ends the process, even inside compiled code
    try:
        call()
    except ValueError as error:
        return None if re.search(rf"\b{limit}\b", str(error)) else f"it says {error}"
    return "it was not refused"


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (BYTES, BYTES))
    faults = []
    for limit, call in CALLS:
        print(where := f"line {call.__code__.co_firstlineno}", flush=True)
        faults += [f"{where}: {cause}"] if (cause := fault(limit, call)) else []
    sys.exit("\n".join(faults) or None)
