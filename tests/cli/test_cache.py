import os
import sys

import pytest
from commands import jaxeu_process, sweep_file

import jaxeu as eu
from jaxeu.cli import cache

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it moves Linux's cache folder")


def sweep(folder, out, home):
    file = sweep_file(
        folder, "strict_increase", "seeds = 1", parameters="contexts = 4\nsizes = [2]"
    )
    variables = {
        "XDG_CACHE_HOME": str(home),
    }
    process = jaxeu_process("sweep", file, "--out", folder / out, JAX_LOG_COMPILES="1", **variables)
    assert process.wait() == 0
    return eu.load(folder / out).epistemic.item()


def test_other_hosts_folders_are_bounded_together(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 250)
    for age, name in enumerate(["new", "recent", "old", "own"]):
        (tmp_path / name).mkdir()
        (tmp_path / name / "program").write_bytes(bytes(100))
        os.utime(tmp_path / name, (100 - age, 100 - age))
    cache.trim_beside(tmp_path / "own")
    assert {each.name for each in tmp_path.iterdir()} == {"new", "recent", "own"}


@pytest.mark.slow
def test_a_second_command_reuses_the_first_ones_work_and_survives_its_loss(
    tmp_path, capfd, monkeypatch
):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    first = sweep(tmp_path, "first", tmp_path)
    assert "cache hit for 'jit_chunk'" not in capfd.readouterr().err
    assert sweep(tmp_path, "second", tmp_path) == first
    assert "cache hit for 'jit_chunk'" in capfd.readouterr().err

    for entry in tmp_path.glob("jaxeu/*/*-cache"):
        entry.write_bytes(entry.read_bytes()[:100])
    assert sweep(tmp_path, "damaged", tmp_path) == first
    assert sweep(tmp_path, "unwritable", tmp_path / "sweep.toml") == first
    assert "UserWarning" not in capfd.readouterr().err
