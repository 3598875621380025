import io
import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from commands import jaxeu, sweep
from matplotlib.image import imread
from scipy import stats

import jaxeu as eu
from jaxeu.comparing.estimates import Sample, difference
from jaxeu.report.comparison import as_text

METHODS = ["sgd", "adam", "=a_b|$c$ & <i>\n50%"]


@pytest.fixture
def results():
    rng = np.random.default_rng(0)
    loss = 5 * rng.normal(size=12) + 0.1 * rng.normal(size=(3, 2, 12)) + [[[1]], [[0]], [[0.01]]]
    coordinates = {"optimiser": METHODS, "task": [1, 2]}
    return xr.Dataset({"loss": (("optimiser", "task", "seed"), loss)}, coordinates)


@pytest.mark.parametrize(
    ("statistic", "function"),
    [("iqm", lambda a: stats.trim_mean(a, 0.25)), ("mean", np.mean), ("median", np.median)],
)
def test_estimates_and_paired_differences(results, statistic, function):
    table = eu.compare(results, "loss", "optimiser", "sgd", statistic, pool="task")
    right = np.array([function(each.ravel()) for each in results.loss.values])
    np.testing.assert_allclose(table[["estimate", "difference"]].T, [right, right - right[0]])
    adam = table.loc["adam"]
    assert adam.high - adam.low > 4  # so only pairing shows the gap
    assert -1.3 < adam.difference_low < adam.difference < adam.difference_high < -0.7
    assert table["rank"].tolist() == [3, 1, 1]
    assert table.more_seeds.notna().sum() == 1


def test_other_axes_are_rows_unless_selected_and_a_score_turns_all_round(results):
    table = eu.compare(results, "loss", "optimiser", "sgd")
    one = eu.compare(results, "loss", "optimiser", "sgd", select={"task": 2})
    pd.testing.assert_frame_equal(table.xs(2, level="task"), one)
    score = eu.compare(-results.sel(task=2), "loss", "optimiser", "sgd", higher_is_better=True)
    np.testing.assert_allclose(
        score[["estimate", "low", "rank"]], one[["estimate", "high", "rank"]] * [-1, -1, 1]
    )


@pytest.mark.parametrize("statistic", ["iqm", "mean", "median"])
def test_intervals_hold_at_ten_seeds(statistic):
    """On gamma draws, which are skewed. ``benchmarks/intervals.py`` has more cases and draws."""
    rng, held = np.random.default_rng(0), []
    truth = Sample(stats.gamma.ppf((np.arange(10**5) + 0.5) / 10**5, 2), statistic).estimate
    for shared, ours, theirs in rng.gamma(1, size=(400, 3, 10)):
        sample, baseline = Sample(shared + ours, statistic), Sample(shared + theirs, statistic)
        (low, high), (_, below, above) = sample.interval(), difference(sample, baseline)
        held.append([low < truth < high, below < 0 < above])
    assert (abs(np.mean(held, 0) - 0.96) < 0.035).all()


@pytest.mark.parametrize("higher", [False, True])
def test_success_at_every_seed_leaves_room_for_a_failure(higher):
    """Ten in ten is no surprise at a rate of 0.7; nor is a clean sweep of two seeds at a tie."""
    solved = xr.Dataset({"solved": (("agent", "seed"), [[True] * 10, [False] * 10])})
    options = {"statistic": "mean", "higher_is_better": higher}
    table, edge = eu.compare(solved, "solved", "agent", **options), 0.025**0.1
    np.testing.assert_allclose(table[["low", "high"]], [[edge, 1], [0, 1 - edge]], atol=0.02)
    assert table["rank"].tolist() == ([1, 2] if higher else [2, 1])
    for options["statistic"] in "iqm", "mean", "median":
        assert set(eu.compare(solved.isel(seed=[0, 1]), "solved", "agent", **options)["rank"]) == {
            1
        }


def test_a_capped_score_leaves_room_for_a_miss_but_a_fixed_one_does_not():
    def table(*scores):
        results = xr.Dataset({"score": (("agent", "seed"), list(scores))})
        return eu.compare(results, "score", "agent", statistic="mean", higher_is_better=True)

    capped = table([500] * 5, [500] * 4 + [100])
    assert capped.low[0] == pytest.approx(100 + 400 * 0.025**0.2, rel=0.05)
    assert (capped.low[1] >= 100, capped.high.tolist()) == (True, [500, pytest.approx(500)])
    assert capped["rank"].tolist() == table([0] * 3, [100] * 3)["rank"].tolist() == [1, 1]
    assert table([1] * 5, [2] * 5, [3] * 5)["rank"].tolist() == [3, 2, 1]


def test_of_two_methods_that_fail_one_is_worse_only_if_it_fails_clearly_more():
    loss = np.where(np.arange(10) < [[2], [3], [10]], np.nan, np.linspace(0.1, 0.9, 10))
    table = eu.compare(xr.Dataset({"loss": (("method", "seed"), loss)}), "loss", "method")
    two = eu.compare(xr.Dataset({"loss": (("method", "seed"), loss[:2])}), "loss", "method")
    assert (two["rank"].tolist(), table["rank"][2]) == ([1, 1], 2)


def test_failures_are_counted_and_rank_last(results):
    results.loss[1, 0, :4] = [np.nan, np.inf, -np.inf, np.nan]
    for higher in False, True:
        options = {"select": {"task": 1}, "higher_is_better": higher}
        adam = eu.compare(results, "loss", "optimiser", "sgd", **options).loc["adam"]
        worst = -np.inf if higher else np.inf
        assert adam[["estimate", "difference", "failed", "rank"]].tolist() == [worst, worst, 4, 3]


def test_labels_stay_text_in_every_form(results, tmp_path):
    results.loss[0, 0, 0] = np.nan
    table = eu.compare(results, "loss", "optimiser", "sgd", "mean", pool=["task"])
    read = pd.read_csv(io.StringIO(as_text(table, "csv")))
    assert read.optimiser[2] == f"'{METHODS[2]}"
    np.testing.assert_allclose(read.estimate, table.estimate, 1e-9)
    assert r"=a\_b\|\$c\$ \& \<i\> 50% |" in as_text(table, "markdown")
    assert r"=a\_b\textbar{}\$c\$ \& \textless{}i\textgreater{} 50\% &" in as_text(table, "latex")
    assert r"sgd & $\infty" in as_text(table, "latex")
    eu.save_comparison(table, tmp_path / "new/figure.pdf")
    assert (tmp_path / "new/figure.pdf").read_bytes().startswith(b"%PDF")


def test_the_command_leaves_out_seeds_that_are_not_finished(tmp_path):
    for shard in "0/6", "3/6", "1/6":
        sweep(tmp_path, "--shard", shard, grid="slope = [1, 2]")
    flags = "--over", "slope", "--baseline", "1", "--select", "x=10", "--out", tmp_path / "a.png"
    result = jaxeu("compare", tmp_path / "out", "y", *flags)
    assert result.stdout.startswith("Interquartile mean of y over 2 seeds, at x = 10,")
    assert re.search(r"10\.0+ \(10\.0+ to 10\.0+\)", result.stdout)
    assert "Failed" not in result.stdout
    assert imread(tmp_path / "a.png").std() > 0.02


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"output": "los"}, "Did you mean 'loss'"),
        ({"over": "optimizer"}, "Did you mean 'optimiser'"),
        ({"over": "seed"}, "no dimension 'seed'"),
        ({"baseline": "sdg"}, "has no value 'sdg'"),
        ({"statistic": "mode"}, "iqm"),
        ({"pool": "optimiser"}, "named twice"),
    ],
)
def test_bad_input(results, options, cause):
    with pytest.raises(ValueError, match=cause):
        eu.compare(results, **{"output": "loss", "over": "optimiser"} | options)


def test_a_number_is_found_however_it_is_typed(results):
    results = results.assign_coords(task=[1e-5, 0.1])
    for text, label in ("1e-5", 1e-5), ("0.10", 0.1):
        assert eu.compare(results, "loss", "task", text).attrs["baseline"] == label
