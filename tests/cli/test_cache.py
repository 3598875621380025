import os
import subprocess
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


def test_other_hosts_folders_are_bounded_together(tmp_path):
    new, recent, old, own = (tmp_path / f"cpu-{number:012x}" for number in range(4))
    for age, folder in enumerate([new, recent, old, own, tmp_path / "theirs"]):
        folder.mkdir()
        (folder / "program").write_bytes(bytes(100))
        os.utime(folder, (100 - age, 100 - age))
    cache.trim_beside(own, 250)
    assert set(tmp_path.iterdir()) == {new, recent, own, tmp_path / "theirs"}


def test_damaged_entries_go_and_then_the_least_recently_used(tmp_path):
    whole = cache._codec().compress(os.urandom(80))
    for age, name in enumerate(["cut", "new", "recent", "old"]):
        (entry := tmp_path / f"{name}-cache").write_bytes(whole[: -9 if name == "cut" else None])
        os.utime(entry, (100 - age, 100 - age))
    cache.tidy(tmp_path, 2 * len(whole))
    assert {each.name for each in tmp_path.glob("*-cache")} == {"new-cache", "recent-cache"}


@pytest.mark.parametrize(("limit", "left"), [(None, 1), ("5", 0)])
def test_a_users_folder_and_limit_hold_and_no_lock_is_taken(tmp_path, limit, left):
    (own := cache.folder_in(tmp_path)).mkdir(parents=True)
    for folder in own, tmp_path:
        (folder / "a-cache").write_bytes(cache._codec().compress(bytes(99)))
    variables = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    variables |= {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
    variables |= {"JAX_COMPILATION_CACHE_MAX_SIZE": limit} if limit else {}
    code = (
        "import jax; from jaxeu.cli.cache import keep_compilations; keep_compilations()\n"
        "assert jax.config.jax_persistent_cache_enable_xla_caches == 'none'\n"
        "assert jax.config.jax_compilation_cache_max_size == -1"
    )
    subprocess.run([sys.executable, "-c", code], env=variables, check=True)
    assert len(list(own.glob("*-cache"))) == left
    assert (tmp_path / "a-cache").exists()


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
    assert min(entry.stat().st_size for entry in tmp_path.glob("jaxeu/*/*-cache")) > 100
    assert sweep(tmp_path, "unwritable", tmp_path / "sweep.toml") == first
    assert "UserWarning" not in capfd.readouterr().err
