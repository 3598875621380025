"""jaxeu beside its peers, as one Markdown table. Install them with the ``peers`` extra."""

import argparse
import os
from functools import partial
from pathlib import Path

import categorical
import figure1
import figure3
import gp
import jax
import normal
import stan
from timing import hold, start_table

# Each with whether it needs float64.
CONTESTS = {
    "value": (gp.contest, True),
    "figure1": (figure1.contest, True),
    "figure3": (figure3.contest, False),
    "categorical": (categorical.decomposition, False),
    "epig": (categorical.epig, False),
    "normal": (normal.beside_monte_carlo, True),
    "members": (normal.scaling, True),
    "stan": (stan.contest, True),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=CONTESTS, help="may be repeated")
    parser.add_argument("--stan", type=Path, help=f"a folder with {' and '.join(stan.FILES)}")
    options = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")  # as the PyTorch peers are
    # jaxeu's driver asks XLA for 512-bit vectors, so every rival in JAX gets them too.
    os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " --xla_cpu_prefer_vector_width=512"
    start_table()
    for name in options.only or CONTESTS:
        contest, x64 = CONTESTS[name]
        if name == "stan":
            if not options.stan:
                print("<!-- the Stan draws are left out: give their folder with --stan -->")
                continue
            contest = partial(contest, options.stan)
        jax.config.update("jax_enable_x64", x64)
        alone = [__file__, "--only", name, *["--stan", str(options.stan)] * (name == "stan")]
        hold(contest(), None if name == "figure3" else alone)  # it uses no kernel


if __name__ == "__main__":
    main()
