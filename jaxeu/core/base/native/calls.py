"""Loads the widest kernels that this CPU runs, and puts them in place of their pure JAX twins.

``with_kernel`` makes that choice as a program is lowered, so one trace serves every platform, and
a CPU never traces the twin.
"""

import ctypes
import os
from collections.abc import Callable, Sequence
from functools import cache, partial
from threading import Lock
from typing import Any, NamedTuple

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array

from jaxeu.core.base.native.build import NARROWEST, library
from jaxeu.core.base.sharding import varying, varying_axes

SWITCH = "JAXEU_NATIVE"
KERNELS = "information", "fall", "whiten", "whiten_inputs", "shared", "split"
_loading = Lock()


class Status(NamedTuple):
    in_use: bool
    description: str


def status() -> Status:
    """The first call loads the kernels."""
    with _loading:
        return _load()


@cache
def _load() -> Status:
    if (setting := os.environ.get(SWITCH) or "1") not in ("0", "1"):
        raise ValueError(f"{SWITCH} is {setting!r}; set it to 0 for pure JAX, or unset it")
    if setting == "0":
        return Status(False, f"pure JAX, since {SWITCH} is 0")
    if not library(NARROWEST).exists():
        return Status(False, "pure JAX; for faster ones, reinstall jaxeu with a C++17 compiler")
    try:
        width = ctypes.CDLL(str(library(NARROWEST))).jaxeu_widest_bytes()
        loaded = ctypes.CDLL(str(library(width)))
        for name in (f"jaxeu_{kernel}" for kernel in KERNELS):
            jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(loaded[name]), platform="cpu")
    except (OSError, jax.errors.JaxRuntimeError) as error:
        return Status(False, f"pure JAX, since the native ones did not load: {error}")
    return Status(True, f"native, with {8 * width}-bit vectors")


def call(
    kernel: str, shapes: Sequence[tuple[int, ...]], *arrays: Array, any_batch: bool = False
) -> Sequence[Array]:
    """Its results have these shapes. They, and all the arrays, have the first array's dtype."""
    dtype = arrays[0].dtype
    results = [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]
    method = "broadcast_all" if any_batch else "sequential"
    function = jax.ffi.ffi_call(f"jaxeu_{kernel}", results, vmap_method=method)
    # Under ``shard_map``, JAX would take a foreign call's results to be equal on every device.
    return varying(function(*(array.astype(dtype) for array in arrays)), varying_axes(arrays))


def with_kernel(native: Callable[..., Any], twin: Callable[..., Any]) -> Callable[..., Any]:
    """``native`` on a CPU, and ``twin`` elsewhere, under a derivative, and in an exported program.

    Neither may close over a traced value.
    """

    def either(*arguments: Any) -> Any:
        if not status().in_use:
            return twin(*arguments)
        leaves, given = jax.tree.flatten(arguments)

        def flat(function: Callable[..., Any]) -> Callable[..., Any]:
            return lambda *leaves: jax.tree.leaves(function(*jax.tree.unflatten(given, leaves)))

        results = _either.bind(*leaves, native=flat(native), twin=flat(twin))
        return jax.tree.unflatten(jax.tree.structure(jax.eval_shape(native, *arguments)), results)

    return either


_either = Primitive("jaxeu_either")
_either.multiple_results = True


@_either.def_impl
def _eagerly(*leaves: Array, **functions: Any) -> Any:
    with jax.disable_jit(False):
        return jax.jit(partial(_either.bind, **functions))(*leaves)


@_either.def_abstract_eval
def _types(*leaves: Any, native: Any, twin: Any) -> Any:
    return jax.make_jaxpr(native)(*leaves).out_avals


def _lowered(on_cpu: bool, context: Any, *leaves: Any, native: Any, twin: Any) -> Any:
    # An exported program must run where jaxeu is not installed.
    here = on_cpu and not context.module_context.lowering_parameters.for_export
    return mlir.lower_fun(native if here else twin)(context, *leaves)


def _batched(leaves: Any, axes: Any, **functions: Any) -> Any:
    mapped = {name: jax.vmap(function, tuple(axes)) for name, function in functions.items()}
    results = _either.bind(*leaves, **mapped)
    return results, [0] * len(results)


def _derivative(primals: Any, tangents: Any, native: Any, twin: Any) -> Any:
    return jax.jvp(twin, list(primals), list(map(ad.instantiate_zeros, tangents)))


mlir.register_lowering(_either, partial(_lowered, False))
mlir.register_lowering(_either, partial(_lowered, True), platform="cpu")
batching.primitive_batchers[_either] = _batched
ad.primitive_jvps[_either] = _derivative
