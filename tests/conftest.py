import atexit
import gc
import math
import os
import shutil
import tempfile
from itertools import groupby
from pathlib import Path

import jax
import pytest

from jaxeu.cli.cache import folder_in
from jaxeu.core.base.native import calls
from jaxeu.driver.program import forget_compilations

# Tests, their workers and their subprocesses share compilations. They lean on none from an earlier
# run, and leave none in the user's cache, unless JAXEU_TEST_CACHE names a folder to keep.
if "JAXEU_TEST_CACHE" not in os.environ:
    os.environ["JAXEU_TEST_CACHE"] = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, os.environ["JAXEU_TEST_CACHE"], ignore_errors=True)
# OpenBLAS's threads spin while they wait, which beside other workers can double a test's time.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Most tests compile for far longer than they compute, so their machine code is left unoptimised.
# JAX_DISABLE_MOST_OPTIMIZATIONS=0 compiles them as a user's programs are compiled.
UNOPTIMISED = os.environ.get("JAX_DISABLE_MOST_OPTIMIZATIONS") != "0"
if UNOPTIMISED and jax.__version_info__ < (0, 11):
    # XLA's older code generator halves that time again. Later releases do not have it.
    flags = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
    os.environ["XLA_FLAGS"] = f"{flags} {os.environ.get('XLA_FLAGS', '')}"
for name, value in {
    "jax_compilation_cache_dir": str(folder_in(Path(os.environ["JAXEU_TEST_CACHE"]))),
    "jax_compilation_cache_max_size": -1,
    "jax_persistent_cache_min_compile_time_secs": 0.0,
    "jax_disable_most_optimizations": UNOPTIMISED,
    "jax_traceback_in_locations_limit": 0,
}.items():
    os.environ[name.upper()] = str(value)
    jax.config.update(name, value)
# Tracing makes millions of objects, and by default Python looks for garbage after every 700.
gc.set_threshold(100_000)


def pytest_addoption(parser):
    parser.addoption("--share", type=float, default=1, help="of each file's tests, the first")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Neighbouring tests share their compiled programs, so a share is taken in one piece."""
    files = [list(tests) for _, tests in groupby(items, lambda item: item.path)]
    share = config.getoption("share")
    items[:] = [item for tests in files for item in tests[: math.ceil(share * len(tests))]]


@pytest.fixture(autouse=True)
def few_memory_maps():
    """Each compiled program holds hundreds, and at Linux's limit of 65,530 XLA aborts."""
    yield
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 20_000:
        forget_compilations()


@pytest.fixture
def optimised(monkeypatch):
    """For a test that computes for long, or whose rounding the optimiser could change."""
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "0")
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", UNOPTIMISED)


@pytest.fixture(scope="module", params=["native", "pure JAX"])
def either_path(request):
    """Runs a module's tests on the native kernels, and then without them."""
    if request.param == "native":
        if not calls.status().in_use:
            pytest.skip(calls.status().description)
        yield
        return
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(calls, "status", lambda: calls.Status(False, "pure JAX"))
        forget_compilations()
        yield
    forget_compilations()


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield
