from types import SimpleNamespace

import jax
import pytest

from jaxeu.core.base import block_size


def pretend(monkeypatch, platform, stats=None):
    device = SimpleNamespace(platform=platform, memory_stats=lambda: stats)
    monkeypatch.setattr(jax, "local_devices", lambda: [device])


def test_a_cpus_block_follows_its_cache(monkeypatch):
    pretend(monkeypatch, "cpu")
    monkeypatch.setattr(block_size, "cache_bytes", lambda: 2**21)
    assert block_size.entries(1 / 4) == 2**19


@pytest.mark.parametrize(("stats", "size"), [({"bytes_limit": 2**36}, 2**26), (None, 2**24)])
def test_an_accelerators_block_follows_its_memory(monkeypatch, stats, size):
    pretend(monkeypatch, "gpu", stats)
    assert block_size.entries(1 / 4) == block_size.entries(4) == size
    monkeypatch.setenv("JAXEU_BLOCK_SCALE", "0.5")
    assert block_size.entries(1) == size // 2


@pytest.mark.parametrize("text", ["0", "-1", "nan", "inf", "half"])
def test_a_wrong_scale_is_named(monkeypatch, text):
    monkeypatch.setenv("JAXEU_BLOCK_SCALE", text)
    with pytest.raises(ValueError, match=f"JAXEU_BLOCK_SCALE is '{text}'"):
        block_size.entries(1)


def test_a_guess_at_a_cards_memory_refuses_nothing_that_a_card_could_hold(monkeypatch):
    pretend(monkeypatch, "gpu")
    block_size.check_fits(15 * 10**9, "60 GB", "")
    pretend(monkeypatch, "gpu", {"bytes_limit": 2**34})
    with pytest.raises(ValueError, match=r"there are 17\.2"):
        block_size.check_fits(15 * 10**9, "60 GB", "")


@pytest.mark.parametrize(
    ("own", "limit"),
    [
        ("0::/slurm/job_7/step_0/task_0", "slurm/job_7/memory.max"),
        ("3:cpu:/\n4:memory:/slurm/job_7/step_0", "memory/slurm/job_7/memory.limit_in_bytes"),
    ],
)
def test_a_jobs_limit_is_found_in_a_nested_cgroup(tmp_path, monkeypatch, own, limit):
    (tmp_path / limit).parent.mkdir(parents=True)
    for name, text in {limit: "123456789\n", "memory.max": "max\n", "own": own}.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(block_size, "CGROUPS", tmp_path)
    monkeypatch.setattr(block_size, "OWN_CGROUPS", tmp_path / "own")
    assert block_size.host_memory() == 123456789
