import errno
import json
import shutil

import numpy as np
import pytest
from commands import TESTS, jaxeu, sweep, unit_files
from filelock import FileLock
from toys import draw

import jaxeu as eu
from jaxeu.driver.storage.manifest import FORMAT
from jaxeu.driver.storage.store import Store


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_store_of_every_format_opens_whole(version):
    """These folders were written by the release that brought each format. Never remake one."""
    folder = TESTS / "stores" / f"format-{version}"
    assert json.loads((folder / "manifest.json").read_text())["format"] == version
    results = eu.load(folder)
    if version == 2:
        assert (results.points.item(), results.note.item()) == (3, "paired")
        results = results.squeeze("setting")
    assert results.table.dims == ("slope", "offsets", "seed", "x", "column")
    y = results.y.sel(slope=2.5, offsets="[0.0, 7.0]", seed=2)
    np.testing.assert_allclose(y - y[0], [0, 25, 50])
    np.testing.assert_allclose(results.table.sel(column=1) - results.y, 7)
    assert (results.high == (results.y.sel(x=0) > 0.5)).all()
    assert "4 of 4 units done" in jaxeu("status", folder).stdout


def test_a_store_of_the_first_release_extends(tmp_path):
    """Its rows are kept, and are what today's code gives too."""
    shutil.copytree(TESTS / "stores" / "format-1-built-in", tmp_path / "out")
    old, before = eu.load(tmp_path / "out"), unit_files(tmp_path / "out")
    settings = {"parameters": "contexts = 40\nsizes = [2, 6]", "grid": "query = [4, 5]"}
    assert "Computing 5 units" in sweep(tmp_path, experiment="strict_increase", **settings).stdout
    assert len(before.items() & unit_files(tmp_path / "out").items()) == 1
    now = eu.load(tmp_path / "out").epistemic.sel(query=[4], seed=[0, 1, 2])
    np.testing.assert_allclose(now, old.epistemic, 1e-12)
    assert json.loads((tmp_path / "out/manifest.json").read_text())["format"] == 1


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "manifest.json").write_text(json.dumps({"format": FORMAT + 1}))
    with pytest.raises(ValueError, match="upgrade jaxeu"):
        eu.load(tmp_path)


def test_a_lost_manifest_costs_no_unit(tmp_path):
    sweep(tmp_path)
    before = unit_files(tmp_path / "out")
    (tmp_path / "out/manifest.json").write_text("{")
    assert "delete that file" in sweep(tmp_path).stderr
    (tmp_path / "out/manifest.json").unlink()
    assert "3 of 3 units done" in sweep(tmp_path).stdout
    assert unit_files(tmp_path / "out") == before


def test_the_advice_for_a_damaged_manifest_holds_after_force(tmp_path):
    sweep(tmp_path, "--seeds", 2)
    sweep(tmp_path, "--force", parameters="slope = 2")
    before = unit_files(tmp_path / "out")
    (tmp_path / "out/manifest.json").write_text("{")
    assert "with --force if it ever had that" in sweep(tmp_path, parameters="slope = 2").stderr
    (tmp_path / "out/manifest.json").unlink()
    assert "--force" in sweep(tmp_path, parameters="slope = 2").stderr
    assert not (tmp_path / "out/manifest.json").exists()
    assert "3 of 3 units done" in sweep(tmp_path, "--force", parameters="slope = 2").stdout
    assert unit_files(tmp_path / "out") == before
    with pytest.warns(UserWarning, match="record was lost"):
        y = eu.load(tmp_path / "out").y
    np.testing.assert_allclose(y.sel(x=10) - y.sel(x=0), [10, 10, 20, 20, 20])


def locks_fail(monkeypatch, number):
    def refuse(*_, **__):
        raise OSError(number, "refused")

    monkeypatch.setattr(FileLock, "acquire", refuse)


@pytest.mark.parametrize("number", [errno.EROFS, errno.EACCES])
def test_a_finished_read_only_store_resumes_and_cannot_grow(tmp_path, monkeypatch, number):
    sweep(tmp_path, grid="slope = [1, 2]")
    locks_fail(monkeypatch, number)
    result = sweep(tmp_path, grid="slope = [2, 1]")
    assert (result.exit_code, "6 of 6 units done" in result.stdout) == (0, True)
    assert "permissions" in sweep(tmp_path, "--seeds", 6, grid="slope = [1, 2]").stderr


@pytest.mark.parametrize("number", [errno.ENOLCK, 524])
def test_a_file_system_without_locks_is_named(tmp_path, monkeypatch, number):
    locks_fail(monkeypatch, number)
    assert "has no flock" in sweep(tmp_path).stderr


def test_a_slower_writer_with_fewer_seeds_replaces_nothing(tmp_path):
    sweep(tmp_path, "--seeds", 1)
    store = Store(tmp_path / "out")
    old = store.manifest()
    (unit,) = old.units()
    found = store.read(old, unit)
    sweep(tmp_path, "--seeds", 2)
    store.write(old, unit, found.rows, found.environment)
    assert eu.load(store.folder).y.sel(x=0).values.tolist() == [draw(0), draw(1)]


def test_a_file_under_another_units_name_is_not_believed(tmp_path):
    sweep(tmp_path)
    first, second, _ = sorted(tmp_path.glob("out/units/*"))
    shutil.copy(first, second)
    with pytest.warns(UserWarning, match=f"Damaged: .*{second.name}"):
        eu.load(tmp_path / "out")


def test_a_folder_of_stores_points_to_one(tmp_path):
    sweep(tmp_path)
    with pytest.raises(ValueError, match=r"one inside it is .*out"):
        eu.load(tmp_path)
