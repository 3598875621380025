"""Keeps compiled programs from one command, or cluster job, to the next."""

import hashlib
import platform
import re
import shutil
import warnings
from contextlib import suppress
from pathlib import Path

import jax
from platformdirs import user_cache_path

MAX_BYTES = 2**29  # for this kind of CPU, and as much again for all other kinds together
WORTH_KEEPING = 0.05  # seconds of compilation


def keep_compilations() -> None:
    """Turn on JAX's persistent cache, unless the user has chosen a folder for it already."""
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    folder = user_cache_path("jaxeu") / _kind_of_cpu()
    with suppress(OSError):  # another host may be trimming too
        trim_beside(folder)
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_compilation_cache_max_size", MAX_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", WORTH_KEEPING)
    # XLA would keep its autotuning there too, with no bound, and a failed write of that is fatal.
    jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
    # A cache that is full, damaged or read-only costs time and nothing else.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def _kind_of_cpu() -> str:
    """Programs are built for one CPU's instructions. A cluster's like nodes share theirs."""
    try:
        text = Path("/proc/cpuinfo").read_text()
    except OSError:
        text = ""
    features = re.findall(r"^(?:flags|Features)\s*:.*", text, re.M)[:1] or [platform.node()]
    return f"{platform.machine()}-{hashlib.sha256(features[0].encode()).hexdigest()[:12]}"


def trim_beside(own: Path) -> None:
    """Remove the other folders that were written longest ago, until the rest fit."""
    others = [each for each in own.parent.iterdir() if each != own and each.is_dir()]
    kept = 0
    for folder in sorted(others, key=lambda each: -each.stat().st_mtime):
        kept += sum(file.stat().st_size for file in folder.rglob("*"))
        if kept > MAX_BYTES:
            shutil.rmtree(folder, ignore_errors=True)
