"""The public calls work under ``jax.shard_map``. The cases are in ``sharded_calls``."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("check", "native"),
    [
        ("decompose", "0"),
        pytest.param("decompose", "1", marks=pytest.mark.slow),
        pytest.param("models", "1", marks=pytest.mark.slow),
        pytest.param("types", "0", marks=pytest.mark.slow),  # the path that GPUs take
    ],
)
def test_on_four_devices(check, native):
    settings = {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    finished = subprocess.run(
        [sys.executable, Path(__file__).with_name("sharded_calls.py"), check],
        env=os.environ | settings | {"JAXEU_NATIVE": native},
        capture_output=True,
        text=True,
        check=False,
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
