"""Keeps compiled programs from one command, or cluster job, to the next.

JAX's own limit on the cache's size takes one lock for the whole folder, and fails on an entry that
a killed process left unfinished. So that limit is off, and each command tidies the folder first.
"""

import hashlib
import os
import platform
import re
import shutil
import warnings
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import jax
from platformdirs import user_cache_path

MAX_BYTES = 2**29  # for this kind of CPU, and as much again for all other kinds together
WORTH_KEEPING = 0.05  # seconds of compilation


@cache
def keep_compilations() -> None:
    """Turn on JAX's persistent cache. What the user has set in JAX's own variables holds."""
    chosen, settings = jax.config.values["jax_compilation_cache_dir"], jax.config.values
    limit = settings["jax_compilation_cache_max_size"]
    limit = limit if "JAX_COMPILATION_CACHE_MAX_SIZE" in os.environ else MAX_BYTES
    defaults = {
        "jax_persistent_cache_min_compile_time_secs": WORTH_KEEPING,
        # XLA would keep its autotuning there too, with no bound, and a failed write of it is fatal.
        "jax_persistent_cache_enable_xla_caches": "none",
    }
    for name, value in defaults.items():
        if name.upper() not in os.environ:
            jax.config.update(name, value)
    # A cache that is full, damaged or read-only costs time and nothing else.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    if limit == 0 or not settings["jax_enable_compilation_cache"] or "://" in (chosen or ""):
        return
    folder = folder_in(Path(chosen)) if chosen else user_cache_path("jaxeu") / _kind_of_cpu()
    with suppress(OSError):  # it may not exist yet, or another host may be tidying too
        tidy(folder, limit)
    with suppress(OSError):
        trim_beside(folder, limit)
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_compilation_cache_max_size", -1)


def folder_in(parent: Path) -> Path:
    """A folder of jaxeu's own, so that tidying it removes no other project's programs."""
    own = Path("jaxeu", _kind_of_cpu())
    return parent if parent.parts[-2:] == own.parts else parent / own


def _kind_of_cpu() -> str:
    """Programs are built for one CPU's instructions. A cluster's like nodes share theirs."""
    try:
        text = Path("/proc/cpuinfo").read_text()
    except OSError:
        text = ""
    features = re.findall(r"^(?:flags|Features)\s*:.*", text, re.M)[:1] or [platform.node()]
    return f"{platform.machine()}-{hashlib.sha256(features[0].encode()).hexdigest()[:12]}"


def tidy(folder: Path, limit: int) -> None:
    """Remove damaged entries, which JAX would never replace, and the least recently used ones past
    the ``limit``, unless that is negative. Only those written since the last time are read."""
    mark = folder / ".tidied"
    since = mark.stat().st_mtime if mark.exists() else 0
    mark.touch()
    entries, kept = {entry: entry.stat() for entry in folder.glob("*-cache")}, 0
    for entry in sorted(entries, key=lambda a: -max(entries[a].st_atime, entries[a].st_mtime)):
        kept += entries[entry].st_size
        if 0 <= limit < kept or (entries[entry].st_mtime >= since and not _is_whole(entry)):
            entry.unlink(missing_ok=True)
            kept -= entries[entry].st_size


def _is_whole(entry: Path) -> bool:
    try:
        return bool(_codec().decompress(entry.read_bytes()))
    except Exception:  # each codec has errors of its own
        return False


@cache
def _codec() -> Any:
    """The one that JAX picks."""
    for name in "compression.zstd", "zstandard":
        with suppress(ImportError):
            return import_module(name)
    return import_module("zlib")


def trim_beside(own: Path, limit: int) -> None:
    """Remove the other CPUs' folders that were written longest ago, until the rest fit."""
    others = [each for each in own.parent.iterdir() if each != own and each.is_dir()]
    others = [each for each in others if re.fullmatch(r"\w*-[0-9a-f]{12}", each.name)]
    kept = 0
    for folder in sorted(others, key=lambda each: -each.stat().st_mtime):
        kept += sum(file.stat().st_size for file in folder.rglob("*"))
        if 0 <= limit < kept:
            shutil.rmtree(folder, ignore_errors=True)
