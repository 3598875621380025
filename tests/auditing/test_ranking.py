import numpy as np
import pytest

from jaxeu.auditing.ranking import rank


def test_differences_are_paired_and_ranks_stay_open_where_they_must():
    rng = np.random.default_rng(0)
    shared = 5 * rng.normal(size=12)  # which would hide every gap from an unpaired test
    errors = [shared + gap + 0.1 * rng.normal(size=12) for gap in (0, 1, 1.01, 2)]
    ranking = rank(errors)
    assert ranking.ranks == [(1, 1), (2, 3), (2, 3), (4, 4)]
    for each in ranking.differences:
        gaps = errors[each.worse] - errors[each.better]
        reach = 2.200985 * gaps.std(ddof=1) / 12**0.5  # Student's t with 11 degrees of freedom
        assert each.interval == pytest.approx((gaps.mean() - reach, gaps.mean() + reach), abs=1e-6)


def test_equal_estimators_are_seldom_told_apart():
    draws = np.random.default_rng(0).normal(size=(200, 5, 10))
    false = [any(each.resolved for each in rank([*errors]).differences) for errors in draws]
    assert 0.005 < np.mean(false) < 0.09


def test_one_seed_or_no_difference_resolves_nothing():
    assert rank([np.zeros(1), np.ones(5)]).ranks == [(1, 2)] * 2
    assert rank([np.ones(5), np.ones(5)]).ranks == [(1, 2)] * 2


def test_a_constant_difference_is_resolved_unless_it_is_only_rounding():
    errors = np.linspace(0.1, 0.2, 5)
    assert rank([errors, errors + 0.1]).ranks == [(1, 1), (2, 2)]
    assert rank([errors, errors + 1e-16]).ranks == [(1, 2)] * 2
