"""The time and memory of jaxeu diagnose as the rows grow, and what its low rank costs."""

import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from memory import measure

import jaxeu as eu
from jaxeu.fitting import normal_gp

TARGETS = 100


def table(rows, used):
    """Ten inputs, of which the response depends on the first ``used``."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (TARGETS + rows, 10))
    signal = np.sin(2 * x[:, :used] + np.roll(x[:, :used], 1, 1)).sum(1) / used**0.5
    frame = pd.DataFrame(x.round(4)).add_prefix("x").assign(y=rng.normal(signal, 0.1))
    return frame[TARGETS:], frame[:TARGETS]


def scale():
    seconds = {}
    with tempfile.TemporaryDirectory() as out:
        data, targets = Path(out, "rows.csv"), Path(out, "targets.csv")
        for rows in 100, 1000, 5000, 50_000:
            for frame, path in zip(table(rows, 4), (data, targets), strict=True):
                frame.to_csv(path, index=False)
            flags = "--response", "y", "--targets", targets, "--out", out
            seconds[rows], megabytes = measure("-m", "jaxeu", "diagnose", data, *flags)
            print(f"{rows:,} rows: {seconds[rows]:.0f} s, {megabytes:,.0f} MB", flush=True)
    print(f"50,000 rows take {seconds[50_000] / seconds[5000]:.1f}× the time of 5,000")


def forest():
    """The whole command, for a default random forest on 1,000 rows."""
    with tempfile.TemporaryDirectory() as out:
        data, targets = Path(out, "rows.csv"), Path(out, "targets.csv")
        for frame, path in zip(table(1000, 4), (data, targets), strict=True):
            frame.to_csv(path, index=False)
        flags = "diagnose", data, "--response", "y", "--targets", targets, "--out", out
        alone, _ = measure("-m", "jaxeu", *flags)
        seconds, _ = measure(
            "-m", "jaxeu", *flags, "--model", "sklearn.ensemble:RandomForestRegressor"
        )
    print(f"A forest: {seconds:.0f} s, {seconds / alone:.1f}× the time with no model", flush=True)


def low_rank(rows=3000):
    for used in 2, 4, 10:
        data, targets = table(rows, used)
        found = {"low rank": eu.diagnose(data, "y", targets)}
        with mock.patch.object(normal_gp, "EXACT_ROWS", rows):
            found["exact"] = eu.diagnose(data, "y", targets)
        print(f"{rows:,} rows, with {used} inputs that matter")
        for name, each in found.items():
            group = each.on_support
            print(
                f"  {name}: {each.verdict}, {group.epistemic:.3f} nats, "
                f"of which rows remove {group.sample_reducible:.3f}, "
                f"band {group.band.now:.3f}, coverage {each.coverage:.2f}, {each.warnings}"
            )


if __name__ == "__main__":
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # every command pays for its own
    for name in sys.argv[1:] or ("scale", "forest", "low_rank"):
        globals()[name]()
