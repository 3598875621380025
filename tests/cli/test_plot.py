import errno
import os
import sys

import numpy as np
import pytest
from commands import jaxeu, sweep
from matplotlib.image import imread
from toys import draw

import jaxeu as eu
from jaxeu.report import sweep as pictures


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plot")
    sweep(folder, grid="slope = [2, 1, 4]\nnote = ['$\\a^$', '_b']")
    return folder / "out"


def test_every_output_is_drawn_whatever_its_labels_hold(store):
    assert jaxeu("plot", store).exit_code == 0
    assert {file.stem for file in store.glob("plots/*")} == {"y", "table", "high", "count", "log"}
    assert all(imread(file).std() > 0.02 for file in store.glob("plots/*"))


def test_curves_are_means_with_two_standard_errors(store):
    (axes,) = pictures.draw(eu.load(store).sel(x=10), "y", "slope", False).axes
    starts = [draw(seed) for seed in range(5)]
    line, _, (bars,) = axes.containers[0]
    np.testing.assert_allclose(
        line.get_xydata(), [[s, np.mean(starts) + 10 * s] for s in (1, 2, 4)]
    )
    np.testing.assert_allclose(np.ptp(bars.get_segments()[0][:, 1]), 4 * np.std(starts) / 2)
    assert [text.get_text() for text in axes.get_legend().texts] == ["$\\a^$", "_b"]


def test_a_heat_map_has_its_axes_the_right_way_round(store):
    axes, _ = pictures.draw(eu.load(store).sel(note="_b"), "y", "x", True).axes
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("x", "slope")
    values = axes.images[0].get_array()
    np.testing.assert_allclose(values - values[0, 0], np.outer([1, 2, 4], [0, 10, 20]), atol=1e-12)


def test_curves_can_be_chosen(store):
    figure = pictures.draw(eu.load(store).sel(note="_b"), "table", "x", False, "column")
    assert [axes.get_title() for axes in figure.axes] == [f"slope = {s}" for s in (1, 2, 4)]
    assert figure.axes[-1].get_legend().get_title().get_text() == "column"


def test_a_paired_parameter_may_stand_for_its_axis(tmp_path):
    sweep(tmp_path, **{"paired.case": "slope = [1, 3, 4]\nnote = ['a', 'b', 'a']"})
    for flags in ["--curves", "case"], ["--along", "slope"], ["--select", "slope=3"]:
        assert jaxeu("plot", tmp_path / "out", "--only", "y", *flags).exit_code == 0
    both = jaxeu("plot", tmp_path / "out", "--along", "case", "--curves", "slope")
    assert "both name case" in both.stderr
    by_slope = eu.load(tmp_path / "out").swap_dims(case="slope").drop_vars("case")
    assert (
        "note=[a, b, a] along slope" in pictures.draw(by_slope, "log", None, False).get_suptitle()
    )
    assert "name that axis" in jaxeu("plot", tmp_path / "out", "--along", "note").stderr


@pytest.mark.parametrize("plots", [{}, {"comparison": ("exact", "estimate")}])
def test_special_plots_are_declared_and_not_guessed(tmp_path, monkeypatch, plots):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / f"declares_{len(plots)}.py").write_text(
        "import jaxeu, typing\n"
        "class Two(jaxeu.Experiment):\n"
        "    outputs = {'exact': (), 'estimate': ()}\n"
        f"    plots: typing.ClassVar = {plots}\n"
        "    def simulate(self, key): return {'exact': 1.0, 'estimate': 2.0}\n"
    )
    sweep(tmp_path, experiment=f"declares_{len(plots)}:Two")
    assert ("estimate-against-exact" in jaxeu("plot", tmp_path / "out").stdout) == bool(plots)


def test_a_full_disk_leaves_no_picture(store, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert "No space left" in jaxeu("plot", store, "--out", tmp_path).stderr
    assert not list(tmp_path.iterdir())


def test_an_unfinished_sweep_is_drawn_with_a_warning(tmp_path):
    sweep(tmp_path, "--shard", "0/6", grid="slope = [1, 2]")
    result = jaxeu("plot", tmp_path / "out", "--only", "y", "--select", "x=10")
    assert (result.exit_code, "1 of 6 units done" in result.stderr) == (0, True)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--only", "tabel"], "Did you mean 'table'"),
        (["--along", "slop"], "Did you mean 'slope'"),
        (["--curves", "slop"], "Did you mean 'slope'"),
        (["--curves", "x", "--along", "x"], "different dimensions"),
        (["--select", "slope=3"], "slope has no value '3'"),
    ],
)
def test_bad_flags(store, flags, message):
    assert message in jaxeu("plot", store, *flags).stderr


def test_a_point_with_a_failed_seed_has_no_mean(tmp_path):
    sweep(tmp_path, grid="slope = [-0.5, 1, 2]")
    with pytest.warns(RuntimeWarning, match="NaN"):
        results = eu.load(tmp_path / "out")
    for survivors in False, True:
        figure = pictures.draw(results, "log", None, False, survivors=survivors)
        means = figure.axes[0].containers[0][0].get_ydata()
        assert np.isnan(np.array(means, float)).tolist() == [not survivors, False, False]
        assert figure.axes[0].lines[-1].get_xdata().tolist() == [-0.5]
        assert "× marks" in figure.get_suptitle()
    results["log"][1] = np.nan
    marks = pictures.draw(results, "log", None, False).axes[0].lines[-1]
    assert marks.get_xdata().tolist() == [-0.5, 1]
