import errno
import json
import os
import re
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from commands import jaxeu, jaxeu_process, sweep, sweep_file, unit_files, wait_for
from numpy.testing import assert_allclose
from toys import draw

import jaxeu as eu
from jaxeu.driver import estimate
from jaxeu.driver import sweep_file as files
from jaxeu.driver.storage.store import Store
from jaxeu.driver.sweep import plan

SLOPES = "slope = [1, 2.5]"


def assert_lines(store, slopes, seeds):
    results = eu.load(store)
    assert results.y.dims == ("slope", "seed", "x")
    starts = np.array([draw(seed) for seed in range(seeds)])
    assert_allclose(results.y, starts[:, None] + np.multiply.outer(slopes, [[0, 10, 20]]), 1e-14)
    frame = pd.read_parquet(store / "units")
    pairs = sorted(zip(frame.slope, frame.seed, strict=True))
    assert pairs == sorted((slope, seed) for slope in slopes for seed in range(seeds))


def test_a_sweep_is_one_labelled_dataset(tmp_path):
    assert sweep(tmp_path, grid=SLOPES).exit_code == 0
    assert_lines(tmp_path / "out", [1, 2.5], 5)
    results = eu.load(tmp_path / "out")
    xr.testing.assert_allclose(results.sel(slope=2.5, drop=True), eu.run("toys:Line", 5, slope=2.5))
    assert_allclose(results.table.sel(column=1), results.y + 1)
    assert (results.high.dtype, results["count"].dtype) == (bool, np.int64)
    manifest = json.loads((tmp_path / "out" / "manifest.json").read_text())
    assert list(manifest["definition"]["source"]) == ["toys.py"]
    assert manifest["environments"][0]["device"] == results.attrs["device"]


def test_axes_that_change_shapes_are_joined(tmp_path):
    sweep(tmp_path, grid='points = [3, 1]\noffsets = [[5.0], [0.0, 7.0]]\nnote = ["a", "b"]')
    table = eu.load(tmp_path / "out").table.sel(seed=4, note="b") - draw(4)
    assert_allclose(table.sel(points=3, offsets="[5.0]"), [[5, np.nan], [15, np.nan], [25, np.nan]])
    assert_allclose(table.sel(points=1, offsets="[0.0, 7.0]"), [[0, 7], *[[np.nan] * 2] * 2])


def test_paired_parameters_move_together_and_extend(tmp_path):
    pairs = "slope = [1, 3, 1]\npoints = [2, 2, 3]"
    assert "9 of 9 units" in sweep(tmp_path, **{"paired.case": pairs}).stdout
    more = "points = [2, 2, 3, 2]\nslope = [1, 3, 1, 5]"
    assert "Computing 3 units" in sweep(tmp_path, **{"paired.case": more}).stdout
    y = eu.load(tmp_path / "out").y
    assert y.dims == ("case", "seed", "x")
    assert (y.slope.values.tolist(), y.points.values.tolist()) == ([1, 3, 1, 5], [2, 2, 3, 2])
    assert_allclose(y.sel(seed=1, x=10) - draw(1), 10 * y.slope)
    assert y.sel(seed=1, x=20).notnull().values.tolist() == [False, False, True, False]
    assert set(pd.read_parquet(tmp_path / "out/units").slope) == {1, 3, 5}
    assert "case no longer holds" in sweep(tmp_path, **{"paired.case": pairs}).stderr


def test_nothing_cached_at_one_point_reaches_another(tmp_path):
    sweep(tmp_path, experiment="toys:Awkward", parameters="double = 1", grid="side = [1, 2, 3]")
    assert eu.load(tmp_path / "out").value.sel(seed=0).values.tolist() == [1, 4, 9]
    with pytest.raises(ValueError, match="whole is too large"):
        eu.run("toys:Awkward", precision="float32", whole=10**10)


def test_files_that_the_manifest_does_not_list_are_reported(tmp_path):
    sweep(tmp_path, grid="slope = [1]")
    sweep(tmp_path, out="other", grid="slope = [2]")
    shutil.copytree(tmp_path / "other", tmp_path / "out", dirs_exist_ok=True)
    with pytest.warns(UserWarning, match="Not in the manifest"):
        eu.load(tmp_path / "out")
    assert "Computing" not in sweep(tmp_path, grid="slope = [1, 2]").stdout
    assert_lines(tmp_path / "out", [1, 2], 5)


def test_more_seeds_and_values_compute_only_what_is_new(tmp_path):
    sweep(tmp_path, grid=SLOPES)
    before = unit_files(tmp_path / "out")
    assert "Computing" not in sweep(tmp_path, grid="slope = [2.5, 1.0]").stdout
    assert unit_files(tmp_path / "out") == before
    assert "Computing 8 units" in sweep(tmp_path, "--seeds", 7, grid="slope = [1, 2, 2.5]").stdout
    replaced = dict(before.items() - unit_files(tmp_path / "out").items())
    assert [name[-15:] for name in replaced] == ["0000004.parquet"] * 2
    assert_lines(tmp_path / "out", [1, 2, 2.5], 7)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"parameters": "points = 4"}, "points was 3 and is now 4"),
        ({"top": 'seeds = 5\nblock = 2\nprecision = "float32"'}, 'precision was "float64"'),
        ({"top": "seeds = 4\nblock = 2"}, "seeds was 5 and is now 4"),
        ({"top": "seeds = 5"}, "block was 2 and is now 100"),
        ({"grid": "slope = [1, 3]"}, "slope no longer holds [2.5]"),
        ({"grid": SLOPES + "\npoints = [3]"}, 'is now ["points", "slope"]'),
        ({"experiment": "toys:Plain", "grid": ""}, 'experiment was "toys:Line"'),
    ],
)
def test_any_other_change_is_refused_by_name(tmp_path, change, message):
    sweep(tmp_path, grid=SLOPES)
    before = unit_files(tmp_path / "out"), (tmp_path / "out" / "manifest.json").read_bytes()
    result = sweep(tmp_path, **{"grid": SLOPES} | change)
    assert result.exit_code == 2
    assert message in result.stderr
    assert (unit_files(tmp_path / "out"), (tmp_path / "out/manifest.json").read_bytes()) == before


def test_a_change_deep_in_a_long_list_is_found(tmp_path):
    sweep(tmp_path, parameters=f"offsets = {[0.5] * 2000}")
    changed = sweep(tmp_path, parameters=f"offsets = {[0.5] * 1000 + [1.5] + [0.5] * 999}")
    assert "offsets[1000] was 0.5 and is now 1.5" in changed.stderr


def test_edited_code_is_refused_until_the_user_insists(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "work/my_level").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "work")
    Path("my_level/__init__.py").write_text("LEVEL = 1.0\n")
    Path("my_level/more.py").touch()
    (tmp_path / "my_flat.py").write_text(
        "import jaxeu, my_level.more\n"
        "class Flat(jaxeu.Experiment):\n"
        "    outputs = {'y': ()}\n"
        "    def simulate(self, key): return {'y': my_level.LEVEL}\n"
    )
    sweep(tmp_path, "--seeds", 3, experiment="my_flat:Flat")
    Path("my_level/__init__.py").write_text("LEVEL = 20.0\n")
    del sys.modules["my_flat"], sys.modules["my_level"], sys.modules["my_level.more"]
    assert "source of my_level/__init__.py" in sweep(tmp_path, experiment="my_flat:Flat").stderr
    assert sweep(tmp_path, "--force", experiment="my_flat:Flat").exit_code == 0
    with pytest.warns(UserWarning, match="mixes rows.*my_level"):
        assert eu.load(tmp_path / "out").y.values.tolist() == [1, 1, 1, 20, 20]


@pytest.mark.slow
def test_shards_merge_by_copying_and_agree_with_four_devices(tmp_path):
    settings = {
        "experiment": "strict_increase",
        "parameters": "sizes = [2, 6]",
        "grid": "query = [3.5, 5]\ncontexts = [1, 700]",
    }
    file = sweep_file(tmp_path, **settings)
    four = jaxeu_process("sweep", file, "--out", tmp_path / "four", JAX_NUM_CPU_DEVICES="4")
    assert four.wait() == 0
    sweep(tmp_path, **settings)
    for i in range(3):
        assert "4 of 4" in sweep(tmp_path, "--shard", f"{i}/3", out=f"{i}", **settings).stdout
        shutil.copytree(tmp_path / f"{i}", tmp_path / "merged", dirs_exist_ok=True)
    whole = eu.load(tmp_path / "out").epistemic
    for other in "four", "merged":
        assert_allclose(eu.load(tmp_path / other).epistemic, whole, 1e-12)
    alone = eu.run("strict_increase", [3], query=5, contexts=700, sizes=[2, 6])
    assert_allclose(whole.sel(query=5, contexts=700, seed=[3]), alone.epistemic, 1e-12)


def test_a_shard_of_another_sweep_cannot_be_copied_in(tmp_path):
    sweep(tmp_path, "--shard", "0/2")
    sweep(tmp_path, "--shard", "1/2", out="other", parameters="slope = 2")
    shutil.copytree(tmp_path / "other", tmp_path / "out", dirs_exist_ok=True)
    with pytest.raises(ValueError, match=r"0000000.parquet was computed with other settings"):
        eu.load(tmp_path / "out")


def test_an_unfinished_sweep_says_what_is_missing(tmp_path):
    sweep(tmp_path, "--shard", "0/2", grid="slope = [1]")
    with pytest.warns(UserWarning, match="2 of 3 units done.*slope=1.0, seeds 2-3"):
        results = eu.load(tmp_path / "out")
    assert results.high.isnull().values.tolist() == [[False, False, True, True, False]]
    assert "Missing:\n  slope=1.0, seeds 2-3\n" in jaxeu("status", tmp_path / "out").stdout


@pytest.mark.parametrize("harm", ["truncate", "empty", "flip", "stamp"])
def test_a_damaged_file_is_named_and_computed_again(tmp_path, harm):
    sweep(tmp_path, grid=SLOPES)
    file = min(tmp_path.glob("out/units/*"))
    content = file.read_bytes()
    flipped = content.replace(np.float64(draw(0)).tobytes()[1:5], b"oops")
    harmed = {"truncate": content[:-20], "empty": b"", "flip": flipped}
    file.write_bytes(harmed.get(harm, content.replace(b"environment", b"envirOnment")))
    with pytest.warns(UserWarning, match=file.name):
        eu.load(tmp_path / "out")
    assert file.name in jaxeu("status", tmp_path / "out").stdout
    assert re.search(f"{file.name}\nComputing 1 unit", sweep(tmp_path, grid=SLOPES).stdout)
    assert_lines(tmp_path / "out", [1, 2.5], 5)


def test_a_failure_is_named_and_the_rest_go_on(tmp_path, monkeypatch):
    settings = {"experiment": "toys:Plain", "top": "seeds = 2", "grid": "divisor = [1, 2, 0, 4]"}
    monkeypatch.setenv("FLAKY", "2")
    result = sweep(tmp_path, **settings)
    assert result.exit_code == 1
    for text in result.stdout, jaxeu("status", tmp_path / "out").stdout:
        assert "divisor=2, seeds 0-1: RuntimeError: the disk hiccuped" in text
        assert "divisor=0, seeds 0-1: ZeroDivisionError" in text
        assert "2 of 4 units done, 2 failed, 0 missing" in text
    monkeypatch.delenv("FLAKY")
    assert "3 of 4 units done, 1 failed" in sweep(tmp_path, **settings).stdout
    (log,) = tmp_path.glob("out/logs/*")
    assert "toys.py" in log.read_text()


@pytest.mark.parametrize(
    ("settings", "culprit"),
    [
        ({"grid": 'note = ["a", "broken", "b"]'}, "note=broken, seeds 0-1: OSError: the [bold]"),
        ({"experiment": "toys:Fussy", "grid": "level = [1, 2, 3]"}, "level=2, seeds 0-1"),
        (
            {
                "experiment": "strict_increase",
                "parameters": "sizes = [2]\ncontexts = 2",
                "grid": "noise_variance = [0.1, 1e-20, 1]",
            },
            "noise_variance=1e-20, seeds 0-1: ValueError: the Gram matrix",
        ),
    ],
)
def test_compiled_failures_blame_only_their_own_unit(tmp_path, settings, culprit):
    result = sweep(tmp_path, top="seeds = 2", **settings)
    assert culprit in result.stdout
    assert "2 of 3 units done, 1 failed" in result.stdout


def test_nan_rows_are_kept_and_counted(tmp_path):
    count = 5 + sum(draw(seed) < 0.5 for seed in range(5))
    result = sweep(tmp_path, grid="slope = [-2, -0.5, 1]")
    assert result.exit_code == 0
    for text in result.stdout, jaxeu("status", tmp_path / "out").stdout:
        assert f"NaN or infinity in {count} rows" in text
    assert f"in {count} rows" in jaxeu("plot", tmp_path / "out", "--only", "log").stderr


def test_a_full_disk_loses_nothing(tmp_path, monkeypatch):
    sweep(tmp_path, "--seeds", 1, grid=SLOPES)
    before, sync = unit_files(tmp_path / "out"), os.fsync

    def full(descriptor):
        if os.pread(os.open(f"/dev/fd/{descriptor}", os.O_RDONLY), 4, 0) == b"PAR1":
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        result = sweep(tmp_path, grid=SLOPES)
    assert (result.exit_code, "No space left" in result.stderr) == (2, True)
    assert unit_files(tmp_path / "out") == before
    assert len(list(tmp_path.glob("out/units/*"))) == 2
    sweep(tmp_path, grid=SLOPES)
    assert_lines(tmp_path / "out", [1, 2.5], 5)


def test_a_kill_and_then_two_writers_lose_and_repeat_nothing(tmp_path):
    settings = {"top": "seeds = 101\nblock = 2", "parameters": "pause = 0.02"}
    command = "sweep", sweep_file(tmp_path, "toys:Plain", **settings), "--out", tmp_path / "out"
    victim = jaxeu_process(*command)
    wait_for(lambda: len(unit_files(tmp_path / "out")) >= 3)
    victim.kill()
    victim.wait()
    survivors = unit_files(tmp_path / "out")
    assert len(survivors) < 51
    (tmp_path / "out/units" / f".{min(survivors)[:-8]}.0.draft").write_text("half a file")

    writers = [jaxeu_process(*command) for _ in range(2)]
    assert [writer.wait() for writer in writers] == [0, 0]
    assert survivors.items() <= unit_files(tmp_path / "out").items()
    assert len(list(tmp_path.glob("out/units/*"))) == 51
    frame = pd.read_parquet(tmp_path / "out/units").sort_values("seed")
    assert frame.value.tolist() == [draw(seed) for seed in range(101)]


def test_a_dry_run_estimates_and_writes_nothing(tmp_path):
    settings = {"top": "seeds = 1000", "grid": SLOPES}
    text = sweep(tmp_path, "--dry-run", "--slurm", **settings).stdout
    assert "slope=1.0, seeds 0-99" in text
    assert not (tmp_path / "out").exists()
    sweep(tmp_path, **settings)
    size = sum(file.stat().st_size for file in tmp_path.glob("out/units/*"))
    assert 0.6 < 1000 * float(re.search(r"([\d.]+) kB", text)[1]) / size < 1.6


def test_a_dry_run_counts_the_cost_of_each_file(tmp_path, monkeypatch):
    clock, write = [0.0], Store.write

    def slow_write(*arguments):
        clock[0] += 0.01
        write(*arguments)

    monkeypatch.setattr(Store, "write", slow_write)
    monkeypatch.setattr(estimate, "time", SimpleNamespace(perf_counter=lambda: clock[0]))
    assert "About 0:01:00" in sweep(tmp_path, "--dry-run", top="seeds = 6000\nblock = 1").stdout


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"top": "seed = 5"}, "Did you mean 'seeds'"),
        ({"top": 'seeds = "5"'}, "seeds='5'"),
        ({"top": "seeds = 0"}, "seeds=0"),
        ({"top": "seeds = 5\nseeds = 6"}, "line 3"),
        ({"grids": SLOPES}, "Did you mean 'grid'"),
        ({"grid": "slop = [1]"}, "Did you mean 'slope'"),
        ({"grid": "slope = []"}, "grid.slope=[]"),
        ({"grid": "slope = 1"}, "grid.slope=1"),
        ({"grid": "slope = [1, 1.0]"}, "slope holds a value twice"),
        ({"grid": "slope = [0.0, -0.0]"}, "slope holds a value twice"),
        ({"top": f"seeds = {10**30}"}, "seeds=1000"),
        ({"paired": SLOPES}, "[paired.NAME]"),
        ({"paired.p": SLOPES + "\npoints = [2]"}, "lists of one length"),
        ({"paired.p": "slope = [1, 1.0]\npoints = [2, 2]"}, "p holds a value twice"),
        ({"paired.p": SLOPES, "grid": SLOPES}, "slope is under both [grid] and [paired.p]"),
        ({"paired.p": SLOPES + "\nseeds = 5"}, "paired.p.seeds=5"),
        ({"paired.slope": "points = [2]"}, "rename it"),
        ({"paired.p": "slop = [2]"}, "Did you mean 'slope'"),
        ({"grid": 'slope = [1, "2"]'}, "slope='2'"),
        ({"grid": "slope = [1, nan]"}, "slope=nan"),
        ({"grid": SLOPES, "parameters": "slope = 1"}, "slope is under both"),
        ({"parameters": "offsets = [true]"}, "offsets=[True]"),
        ({"experiment": "collapse", "grid": "noise = [0.1, 0.9]"}, "noise=0.9"),
        ({"experiment": "toy:Line"}, "No module named 'toy'"),
        ({"experiment": "toys:Lime"}, "Did you mean 'Line'"),
        ({"experiment": "toys:draw"}, "not a subclass"),
        ({"parameters": "seeds = 4"}, "move it above"),
        ({"experiment": "toys:Awkward", "grid": "side = [1, 2]"}, "double=4.0 would not be"),
        ({"experiment": "toys:Awkward", "parameters": "percent = 50"}, "percent=0.5 would not be"),
        ({"experiment": "toys:Awkward", "grid": "side = [0]"}, "ZeroDivisionError"),
        ({"slurm": "partion = 'a'"}, "Did you mean 'partition'"),
        ({"slurm": "time = '1:30'"}, "HH:MM:SS"),
        ({"slurm": "shards = 5000"}, "shards=5000"),
        ({"top": "seeds = 1_000_000\nblock = 1"}, "100,000"),
        ({"top": "seeds = 1_000_000", "grid": f"slope = {list(range(11))}"}, "10,000,000 rows"),
    ],
)
def test_a_bad_file_is_refused_before_any_work(tmp_path, settings, message):
    result = sweep(tmp_path, **settings)
    assert result.exit_code == 2
    assert message in result.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("shard", ["3/3", "1", "-1/2", "0/0"])
def test_a_bad_shard_is_refused(tmp_path, shard):
    assert "I from 0" in sweep(tmp_path, f"--shard={shard}").stderr


def test_files_as_windows_saves_them(tmp_path):
    file = sweep_file(tmp_path, grid=SLOPES)
    clean, text = files.read(file), file.read_text()
    file.write_text(text, "utf-8-sig", newline="\r\n")
    assert files.read(file) == clean
    file.write_text(text, "utf-16")
    assert "save it as UTF-8" in jaxeu("sweep", file, "--out", tmp_path / "out").stderr


def test_the_ready_sweeps_are_valid():
    plans = [plan(files.read(file)) for file in (Path(__file__).parents[2] / "sweeps").iterdir()]
    assert len(plans) >= 8
    assert all(each.units() for each in plans)
