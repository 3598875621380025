import numpy as np
import pytest
from scipy import stats

import jaxeu as eu

SIZES = 2.0 ** np.arange(13)
FALLS = {
    "power": lambda n: 2 * n**-0.7,
    "late": lambda n: 1 / (1 + n / 30),
    "exponential": lambda n: np.exp(-n / 100),
    "logarithm": lambda n: np.log1p(20 / n) / 2,
}


@pytest.mark.parametrize("fall", FALLS)
@pytest.mark.parametrize("level", [0, 0.4])
def test_a_clean_curve_is_split(fall, level):
    split = eu.plateau(SIZES, level + FALLS[fall](SIZES))
    assert split.conclusive
    assert split.interval[0] <= level <= split.interval[1] + 1e-3
    assert split.learnable == pytest.approx(FALLS[fall](1), abs=0.02)


@pytest.mark.parametrize("runs", [1, 10])
@pytest.mark.slow
def test_the_interval_holds_the_plateau_under_noise(runs):
    rng, held = np.random.default_rng(0), []
    for fall in [*FALLS.values()] * 25:
        noise = 0.02 * rng.normal(size=(runs, 13)) + 0.05 * (runs > 1) * rng.normal(size=(runs, 1))
        low, high = eu.plateau(SIZES, (0.4 + fall(SIZES)) * (1 + noise)).interval
        held.append(low <= 0.4 <= high)
    assert np.mean(held) >= 0.9


@pytest.mark.parametrize("points", [1, 4, 7])
def test_a_curve_still_falling_is_too_short(points):
    sizes = SIZES[:points]
    split = eu.plateau(sizes, 0.4 + 1 / (1 + sizes / 300))
    assert not split.conclusive
    assert split.interval[0] <= 0.4 <= split.interval[1]
    assert "too short to tell" in str(split)


@pytest.mark.parametrize("level", [0, 0.69])
def test_a_flat_curve_is_all_plateau(level):
    split = eu.plateau(np.arange(500), np.full(500, level))
    assert (split.learnable, split.intractable, split.conclusive) == pytest.approx((0, level, True))


@pytest.mark.parametrize(
    "sizes", [2.0 ** np.arange(1, 9), SIZES[1:], 2.0 ** np.arange(1, 21), np.arange(2, 999)]
)
@pytest.mark.parametrize("slow", [lambda n: n**-0.15, lambda n: n**-0.03, lambda n: 1 / np.log(n)])
def test_a_slow_fall_to_zero_is_no_plateau(sizes, slow):
    assert eu.plateau(sizes, slow(sizes)).interval[0] == 0


def test_runs_that_end_far_apart_are_not_conclusive():
    split = eu.plateau(SIZES, np.array([[0.1], [0.4], [0.7]]) + 2 / SIZES)
    assert np.ptp(split.interval) > 0.5
    assert not split.conclusive


@pytest.mark.parametrize("curve", [1 - 1 / SIZES, 0.0145 - 0.003 / SIZES, 1 / SIZES + SIZES / 1e4])
def test_a_rising_curve_is_said_to_rise(curve):
    split = eu.plateau(SIZES, curve)
    assert ("rises" in str(split), split.conclusive) == (True, False)


def test_runs_at_different_levels_widen_the_interval_by_students_t():
    levels = np.array([0.9, 1.0, 1.1])
    flat = np.ones_like(SIZES)
    spread = eu.plateau(SIZES, levels[:, None] * flat).interval
    alike = eu.plateau(SIZES, [flat] * 3).interval
    low, high = stats.ttest_1samp(levels, 0).confidence_interval()
    assert np.ptp(spread) - np.ptp(alike) == pytest.approx(high - low, rel=1e-9)


@pytest.mark.parametrize(
    ("sizes", "curve", "cause"),
    [([2, 1], [1, 1], "must rise"), ([1, 2], [1], "shapes"), ([1], [np.nan], "finite")],
)
def test_bad_curves(sizes, curve, cause):
    with pytest.raises(ValueError, match=cause):
        eu.plateau(sizes, curve)


@pytest.mark.parametrize("curve", [1 / SIZES - 1, 1.2 / SIZES - 0.18])
def test_a_curve_below_zero_is_not_conclusive(curve):
    split = eu.plateau(SIZES, curve)
    assert ("below zero" in str(split), split.conclusive) == (True, False)
