"""Figure 1's contexts a second on this machine's devices, by precision and by size of block.

On a GPU or a TPU, run this first, and set JAXEU_BLOCK_SCALE to the best scale that it finds.
"""

import os
from functools import partial

import jax
import numpy as np
from timing import seconds

import jaxeu as eu

SCALES = 1 / 16, 1 / 4, 1, 4
PAPER = [0.01154, 0.01446]  # at the first and last sizes


def rate(precision):
    """The contexts grow until a run takes a second."""
    contexts, taken = 2**12, 0
    while taken < 1:
        contexts *= 4
        work = partial(eu.run, "strict_increase", 4, precision, contexts=contexts)
        np.testing.assert_allclose(work().epistemic[:, [0, -1]].mean("seed"), PAPER, 0.01)
        taken = seconds(work)
    return 4 * contexts / min(taken, seconds(work))


def main():
    devices = jax.local_devices()
    print(f"jax {jax.__version__} on {len(devices)} × {devices[0].device_kind}")
    for precision in ["float32"] + ["float64"] * (devices[0].platform != "tpu"):
        for scale in SCALES:
            os.environ["JAXEU_BLOCK_SCALE"] = str(scale)
            jax.clear_caches()
            print(f"{precision}, scale {scale:g}: {rate(precision):,.0f} contexts a second")


if __name__ == "__main__":
    main()
