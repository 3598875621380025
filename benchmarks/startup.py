"""What jaxeu costs before it computes, and what the compilation cache saves."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from memory import measure

ROOT = Path(__file__).parents[1]
LIBRARIES = "import jax, pandas, scipy.stats, matplotlib.pyplot"
IMPORTS = """
from time import perf_counter as now
start = now()
import jax
middle = now()
from jaxeu import GPMixture, FiniteModel, choose, decompose, falsify, problems, trichotomy, value
print((now() - middle) / (middle - start))
"""


def jaxeu(scratch, *command):
    return measure("-m", "jaxeu", *command, "--out", tempfile.mkdtemp(dir=scratch))


def with_empty_cache(scratch):
    os.environ["XDG_CACHE_HOME"] = tempfile.mkdtemp(dir=scratch)


def diagnose(scratch):
    """A later run has three rows fewer, as after an edit to the table."""
    kiln, targets = (ROOT / "examples" / name for name in ("kiln.csv", "kiln_targets.csv"))
    (edited := Path(scratch, "kiln.csv")).write_text("\n".join(kiln.read_text().splitlines()[:-3]))
    flags, rounds = ("--response", "strength", "--targets", targets), []
    for _ in range(5):
        with_empty_cache(scratch)
        runs = [jaxeu(scratch, "diagnose", table, *flags) for table in (kiln, edited)]
        rounds.append([*runs, measure("-c", LIBRARIES)])
    first, later, imports = np.median(rounds, 0)
    for name, (seconds, megabytes) in ("first", first), ("later", later):
        print(
            f"jaxeu diagnose, {name}: {seconds:.1f} s and {megabytes:,.0f} MB; "
            f"{seconds / imports[0]:.1f} times the {imports[0]:.1f} s of its libraries' imports"
        )


def main():
    share = np.median(
        [float(subprocess.check_output([sys.executable, "-c", IMPORTS])) for _ in range(7)]
    )
    print(f"Loading the core adds {share:.0%} to import jax")
    print(f"jaxeu --help: {min(measure('-m', 'jaxeu', '--help')[0] for _ in range(3)):.2f} s")
    with tempfile.TemporaryDirectory() as scratch:
        diagnose(scratch)
        for command in ["sweep", ROOT / "sweeps" / "figure1.toml", "--seeds", "10"], ["reproduce"]:
            with_empty_cache(scratch)
            runs = (jaxeu(scratch, *command) for _ in range(2))
            shown = ", and then ".join("{:.0f} s and {:,.0f} MB".format(*run) for run in runs)
            print(f"jaxeu {command[0]}: {shown}")


if __name__ == "__main__":
    main()
