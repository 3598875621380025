import numpy as np
import pytest
from scipy import stats

from jaxeu.comparing import ranking
from jaxeu.comparing.estimates import Sample


def rank(errors, statistic="mean"):
    return ranking.rank([Sample(each, statistic) for each in errors])


def test_differences_are_paired_and_ranks_stay_open_where_they_must():
    rng = np.random.default_rng(0)
    shared = 5 * rng.normal(size=12)  # which would hide every gap from an unpaired test
    errors = [shared + gap + 0.1 * rng.normal(size=12) for gap in (0, 1, 1.01, 2)]
    found = rank(errors)
    assert found.ranks == [(1, 1), (2, 3), (2, 3), (4, 4)]
    for each in found.differences:
        gaps = errors[each.worse] - errors[each.better]
        reach = 2.200985 * gaps.std(ddof=1) / 12**0.5  # Student's t with 11 degrees of freedom
        assert each.interval == pytest.approx((gaps.mean() - reach, gaps.mean() + reach), abs=1e-6)


@pytest.mark.parametrize("statistic", ["mean", "iqm"])
def test_equal_methods_are_seldom_told_apart(statistic):
    draws = np.random.default_rng(0).normal(size=(200, 3, 10))
    false = [any(each.resolved for each in rank(errors, statistic).differences) for errors in draws]
    assert 0.004 < np.mean(false) < 0.09


def test_one_seed_or_no_difference_resolves_nothing():
    assert rank([np.zeros(1), np.ones(5)]).ranks == [(1, 2)] * 2
    assert rank([np.ones(5), np.ones(5)]).ranks == [(1, 2)] * 2


def test_a_constant_difference_is_resolved_unless_it_is_only_rounding():
    errors = np.linspace(0.1, 0.2, 5)
    assert rank([errors, errors + 0.1]).ranks == [(1, 1), (2, 2)]
    assert rank([errors, errors + 1e-16]).ranks == [(1, 2)] * 2


def test_the_seeds_that_it_asks_for_settle_a_tie_four_times_in_five():
    rng = np.random.default_rng(0)
    gaps = 0.4 + stats.zscore(rng.normal(size=10), ddof=1)
    total = 10 + int(rank([np.zeros(10), gaps]).more_seeds[1])
    settled = stats.ttest_1samp(0.4 + rng.normal(size=(total, 4000)), 0).pvalue < 0.05
    assert settled.mean() == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize("statistic", ["mean", "iqm", "median"])
def test_a_failure_never_improves_an_estimate_or_a_rank(statistic):
    rng = np.random.default_rng(0)
    for count in 1, 2, 3, 6, 10:
        values = rng.normal(size=10) + np.array([[0], [3], [6]]) + 0.3 * rng.normal(size=(3, 10))
        spoiled = values.copy()
        spoiled[1, values[1].argsort()[-count:]] = rng.choice([np.nan, np.inf, -np.inf], count)
        before, after = (Sample(each[1], statistic) for each in (values, spoiled))
        assert after.estimate >= before.estimate
        assert rank(spoiled, statistic).ranks[1][0] >= rank(values, statistic).ranks[1][0] == 2


@pytest.mark.parametrize("wild", [1e3, 1e200, np.inf])
def test_one_wild_seed_opens_only_its_own_end_of_an_interval(wild):
    values = np.random.default_rng(0).normal(size=(3, 10)) / 10 + [[1], [5], [10]]
    values[1, 0] = wild
    low, high = Sample(values[1], "iqm").interval()
    assert 4.8 < low < 5 < 100 < high
    found = rank(values, "iqm")
    assert (found.ranks[1][0], found.more_seeds[2]) == (2, 10)
    assert all(each.resolved == (each.interval[0] > 0) for each in found.differences)
    assert rank(values, "mean").ranks[0][0] == 1
