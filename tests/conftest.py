import os

import jax
import pytest

# No test may lean on an earlier run's compilations, or leave its own in the user's cache.
os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
jax.config.update("jax_enable_compilation_cache", False)


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield
