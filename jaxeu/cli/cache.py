"""Keeps compiled programs from one command to the next."""

import platform
import warnings

import jax
from platformdirs import user_cache_path

MAX_BYTES = 2**29
WORTH_KEEPING = 0.05  # seconds of compilation


def keep_compilations() -> None:
    """Turn on JAX's persistent cache, unless the user has chosen a folder for it already."""
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    # Programs are built for one CPU's instructions, and a cluster's nodes may share a home.
    jax.config.update("jax_compilation_cache_dir", str(user_cache_path("jaxeu") / platform.node()))
    jax.config.update("jax_compilation_cache_max_size", MAX_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", WORTH_KEEPING)
    # A cache that is full, damaged or read-only costs time and nothing else.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
