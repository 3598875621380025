import atexit
import os
import shutil
import tempfile

import jax
import pytest

# Tests, their workers and their subprocesses share compilations. They lean on none from an earlier
# run, and leave none in the user's cache, unless JAXEU_TEST_CACHE names a folder to keep.
if "JAXEU_TEST_CACHE" not in os.environ:
    os.environ["JAXEU_TEST_CACHE"] = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, os.environ["JAXEU_TEST_CACHE"], ignore_errors=True)
# OpenBLAS's threads spin while they wait, which beside other workers can double a test's time.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
for name, value in {
    "jax_compilation_cache_dir": os.environ["JAXEU_TEST_CACHE"],
    "jax_persistent_cache_min_compile_time_secs": 0.0,
}.items():
    os.environ[name.upper()] = str(value)
    jax.config.update(name, value)


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield
