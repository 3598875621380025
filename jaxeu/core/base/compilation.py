"""``jit`` for the large programs that a user's first call waits for.

On a CPU, most of their compilation is machine code for hundreds of small kernels. A lower level of
optimisation, and on jax 0.10 XLA's older code generator, make that code three times sooner, and it
runs as fast. Inside a caller's transformation, the caller's options apply.
"""

import os
from collections.abc import Callable
from functools import wraps
from typing import Any

import jax

from jaxeu.core.base import checks

OLDER_GENERATOR = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
QUICK = {"xla_backend_optimization_level": 1, **OLDER_GENERATOR}


def jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """It takes the options of ``jax.jit``."""
    usual = jax.jit(function, **options)
    quick = jax.jit(function, compiler_options=QUICK, **options)

    @wraps(function)
    def compiled(*arguments: Any, **named: Any) -> Any:
        optimising = not jax.config.values["jax_disable_most_optimizations"]
        if optimising and jax.default_backend() == "cpu" and _at_top_level(arguments, named):
            return quick(*arguments, **named)
        return usual(*arguments, **named)

    return compiled


def compile_unoptimised() -> None:
    """For a whole process whose work is so light that compilation is most of it. It must come
    before JAX's first calculation."""
    flags = [f"--{name}={str(value).lower()}" for name, value in OLDER_GENERATOR.items()]
    os.environ["XLA_FLAGS"] = " ".join([*flags, os.environ.get("XLA_FLAGS", "")])
    jax.config.update("jax_disable_most_optimizations", True)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)


def _at_top_level(*trees: Any) -> bool:
    return not checks.is_tracing() and not any(map(checks.is_traced, jax.tree.leaves(trees)))
