import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="it sets Linux's limit on memory")
def test_every_stated_limit_is_refused_at_once():
    command = [sys.executable, Path(__file__).with_name("past_limits.py")]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stdout[-20:] + finished.stderr
