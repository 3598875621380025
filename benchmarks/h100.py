"""What each built-in experiment would cost on an 80 GB H100. Compiled, and not run.

XLA's own GPU compiler is given a description of the card, and the driver chooses a chunk as it
would there. The scheduled program is then counted; nothing here is a time. It needs Python 3.12
and the ``h100`` extra, and no card. It exits 1 if a target is missed.
"""

import argparse
import math
import os
import re
import sys
from collections import Counter
from functools import cache
from unittest.mock import patch

os.environ |= {"JAX_PLATFORMS": "cpu", "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1"}

import jax
import numpy as np
from jax.experimental.topologies import get_topology_desc
from timing import row

from jaxeu.core.base import block_size
from jaxeu.driver import width
from jaxeu.driver.chunks import Line
from jaxeu.driver.compute import job_for
from jaxeu.driver.program import COMPILER_OPTIONS, forget_compilations
from jaxeu.experiments.registry import NAMES, OTHERS, find

MEMORY = 84_978_434_048
USABLE = MEMORY * 3 // 4  # what JAX takes of a card, by default
CARD = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 1024,
    "shared_memory_per_block_optin": 227 * 1024,
    "shared_memory_per_core": 228 * 1024,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "l2_cache_size": 50 * 2**20,
    "memory_bandwidth": 3_352_320_000_000,
    "device_memory_size": MEMORY,
    "cuda_compute_capability": "{ major: 9 }",
}
SEEDS = 1024
OPEN_TURNS = 5  # counted for a loop of unknown length
HEADINGS = (
    "Experiment",
    "Lanes",
    "Launches",
    "Bytes a lane",
    "Open loops",
    "MB",
    "Room",
    "Compile s",
)
UNOPTIMISED = {"xla_backend_optimization_level": 0, "xla_gpu_disable_gpuasm_optimizations": True}
LAUNCHING = {"fusion", "custom-call", "copy", "sort"}

RUNS = {name: (name, {}) for name in (*NAMES, *OTHERS)}
RUNS["curiosity, ensemble"] = "curiosity", {"model": "ensemble", "reward": "epistemic"}
MOST = {
    ("strict_increase", "bytes"): 35_000,
    ("strict_increase", "open loops"): 0,
    ("collapse", "open loops"): 0,
}
LEAST = {("collapse", "room"): 1000, ("curiosity", "room"): 1000}


def card():
    jax.devices()  # registers the plugin
    fields = " ".join(f"{name}: {value}" for name, value in CARD.items())
    description = (
        f'gpu_device_info {{ {fields} }} platform_name: "CUDA" '
        'dnn_version_info { major: 9 minor: 7 } device_description_str: "NVIDIA H100 80GB HBM3"'
    )
    return get_topology_desc(platform="cuda", topology="1x1x1", target_config=description).devices


def size_of(types):
    """The bytes of the arrays in a text such as ``(f64[8,2]{1,0}, pred[])``."""
    return sum(
        max(1, int(bits or 8) // 8) * math.prod(int(n) for n in shape.split(",") if n)
        for bits, shape in re.findall(r"\b[a-z]+(\d*)\[([\d,]*)\]", types)
    )


def count(program):
    """Launches, the bytes of their whole operands and results, and loops of unknown length."""
    computations = {}
    for line in program.splitlines():
        if header := re.match(r"(ENTRY )?%(\S+) \(.*\{$", line):
            computations["ENTRY" if header[1] else header[2]] = instructions = {}
        elif found := re.match(r" +(?:ROOT )?%(\S+) = (.+?) ([a-z-]+)\((.*?)\)(?:, |$)(.*)", line):
            instructions[found[1]] = found.groups()[1:]

    @cache
    def within(name):
        total, instructions = Counter(), computations[name]
        for types, operation, operands, attributes in instructions.values():
            if operation in LAUNCHING:
                inputs = (instructions[each][0] for each in re.findall(r"%([^\s,]+)", operands))
                total.update(launches=1, bytes=size_of(types) + sum(map(size_of, inputs)))
            elif operation in ("call", "conditional"):  # of branches, the dearest
                parts = [within(each) for each in re.findall(r"%([^\s,}]+)", attributes)
                         if each in computations]  # fmt: skip
                total += max(parts, key=lambda part: part["bytes"])
            elif operation == "while":
                body = within(re.search(r"body=%([^\s,]+)", attributes)[1])
                known = re.search(r'"known_trip_count":\{"n":"(\d+)"', attributes)
                turns = int(known[1]) if known else OPEN_TURNS
                total.update({what: turns * body[what] for what in ("launches", "bytes")})
                total["open loops"] += body["open loops"] + (not known)
        return total

    return within("ENTRY")


def measure(name, parameters, devices):
    """For a chunk of 1,024 seeds, at the widest that the driver would make it."""
    experiment = find(name)(**parameters)
    with (
        patch.object(block_size, "accelerator_memory", lambda: USABLE),
        patch.object(width, "PROBE_LANES", width.DEVICE_LANES),  # which saves a compilation
    ):
        line = Line([job_for(experiment, np.arange(SEEDS))], (), True, devices=devices)
        chunk = line.width.compiled()
    lanes, memory = line.width.lanes, width.bytes_needed(chunk)
    found = count(chunk.as_text())
    return {
        "lanes": lanes,
        "launches": found["launches"],
        "bytes": found["bytes"] // lanes,
        "open loops": found["open loops"],
        "memory": memory // 10**6,
        "room": int(USABLE * width.DEVICE_SHARE * lanes / memory),
        "compile seconds": round(line.width.compile_seconds),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=RUNS, help="may be repeated")
    quick = "each experiment's defaults alone, with the machine code left unoptimised"
    parser.add_argument("--quick", action="store_true", help=quick)
    options = parser.parse_args()
    chosen = options.only or [name for name in RUNS if not (options.quick and RUNS[name][1])]
    if options.quick:  # what is counted is settled before these passes
        COMPILER_OPTIONS["gpu"] |= UNOPTIMISED
    devices, missed = card(), []
    print(f"Compiled for an H100 by jax {jax.__version__}, in float64, and not run.\n")
    row(*HEADINGS)
    row(*["---"] * len(HEADINGS))
    for title in chosen:
        found = measure(*RUNS[title], devices)
        row(f"`{title}`", *(f"{value:,}" for value in found.values()))
        for what, value in found.items():
            if not LEAST.get((title, what), 0) <= value <= MOST.get((title, what), math.inf):
                missed.append(f"{title}: {what} is {value:,}, which misses its target")
        forget_compilations()
    sys.exit("\n".join(missed) or None)


if __name__ == "__main__":
    main()
