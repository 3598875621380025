"""Ways to run the command line, and small sweeps to give it."""

import os
import subprocess
import sys
import time
from pathlib import Path

from typer.testing import CliRunner

from jaxeu.cli.main import app

TESTS = Path(__file__).parent


def jaxeu(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert "Traceback" not in result.output
    return result


def jaxeu_process(*arguments, **variables):
    command = [sys.executable, "-m", "jaxeu", *map(str, arguments)]
    return subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(TESTS)} | variables)


def sweep_file(folder, experiment="toys:Line", top="seeds = 5\nblock = 2", **tables):
    text = f'experiment = "{experiment}"\n{top}\n'
    text += "".join(f"[{name}]\n{body}\n" for name, body in tables.items())
    (folder / "sweep.toml").write_text(text, encoding="utf-8")
    return folder / "sweep.toml"


def sweep(folder, *flags, out="out", **settings):
    return jaxeu("sweep", sweep_file(folder, **settings), "--out", folder / out, *flags)


def unit_files(store):
    """Enough about each finished file to tell if it was touched."""
    return {f.name: (f.stat().st_ino, f.stat().st_mtime_ns) for f in store.glob("units/*.parquet")}


def wait_for(condition, seconds=120):
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.02)
