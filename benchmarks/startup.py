"""What jaxeu costs before it computes, and what the compilation cache saves."""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from memory import measure

ROOT = Path(__file__).parents[1]
IMPORTS = """
from time import perf_counter as now
start = now()
import jax
middle = now()
from jaxeu import GPMixture, FiniteModel, choose, decompose, falsify, problems, trichotomy, value
print((now() - middle) / (middle - start))
"""


def main():
    share = statistics.median(
        float(subprocess.check_output([sys.executable, "-c", IMPORTS])) for _ in range(7)
    )
    print(f"Loading the core adds {share:.0%} to import jax; target 33%")
    print(f"jaxeu --help: {min(measure('-m', 'jaxeu', '--help')[0] for _ in range(3)):.2f} s")
    kiln, targets = (ROOT / "examples" / name for name in ("kiln.csv", "kiln_targets.csv"))
    commands = [
        ["sweep", ROOT / "sweeps" / "figure1.toml", "--seeds", "10"],
        ["diagnose", kiln, "--response", "strength", "--targets", targets],
        ["reproduce"],
    ]
    with tempfile.TemporaryDirectory() as scratch:
        for command in commands:
            os.environ["XDG_CACHE_HOME"] = tempfile.mkdtemp(dir=scratch)
            runs = (
                measure("-m", "jaxeu", *command, "--out", tempfile.mkdtemp(dir=scratch))
                for _ in range(2)
            )
            shown = ", and then ".join("{:.0f} s and {:,.0f} MB".format(*run) for run in runs)
            print(f"jaxeu {command[0]}: {shown}")


if __name__ == "__main__":
    main()
