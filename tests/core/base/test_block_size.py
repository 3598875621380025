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
