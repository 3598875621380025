"""Plans, against what their runs really do. They share shapes, and so compilations."""

import numpy as np
import pandas as pd
import pytest

import jaxeu as eu
from jaxeu.diagnosis.result import curves

pytestmark = pytest.mark.slow


def measure(x, seed=0):
    truth = np.sin(9 * x.a) * np.cos(7 * x.b)
    return x[["a", "b"]].assign(y=np.random.default_rng(seed).normal(truth, 0.1))


def table(rows, seed, low=0, high=1):
    x = np.random.default_rng(seed).uniform(low, high, (rows, 2))
    return measure(pd.DataFrame(x, columns=["a", "b"]), seed)


DATA, TARGETS = table(60, 0), table(40, 1, 0.1, 0.9)
OFFER = table(40, 5).drop(columns="y").assign(id=[f"S{i}" for i in range(40)], price=[1, 9] * 20)


def test_with_no_targets_it_speaks_of_fresh_rows():
    fresh = eu.diagnose(DATA, "y", table(512, 2), tolerance=0.33)
    found = eu.diagnose(DATA, "y", tolerance=0.33)
    assert found.per_target.index.equals(DATA.index)
    assert found.to_tolerance.met_now == pytest.approx(fresh.to_tolerance.met_now, abs=0.15)
    assert found.forecast.now == pytest.approx(fresh.forecast.now, rel=0.25)
    fall, real = (1 - each.plan.after / each.plan.before for each in (found, fresh))
    assert fall == pytest.approx(real, abs=0.12)
    flattered = eu.diagnose(DATA, "y", DATA, tolerance=0.33)
    assert flattered.to_tolerance.answer == "met" != found.to_tolerance.answer
    assert "data's own rows" in flattered.failed_checks[0]


def test_a_budget_goes_on_value_for_money_and_the_plan_keeps_its_ids():
    found = eu.diagnose(
        DATA, "y", TARGETS, candidates=OFFER, cost="price", budget=18, repeats=False
    )
    assert found.plan.cost == found.next.price.sum() == 18
    assert found.next.id.is_unique
    assert len(found.next.merge(OFFER)) == len(found.next) > 9
    blind = eu.diagnose(DATA, "y", TARGETS, candidates=OFFER).next
    blind = blind[blind.price.cumsum() <= 18]

    def left(runs):
        return (
            found.belief.condition(runs[["a", "b"]], measure(runs).y)
            .uncertainty(TARGETS[["a", "b"]])
            .epistemic.mean()
        )

    assert left(found.next) < left(blind)


def test_runs_under_way_are_not_chosen_again():
    first = eu.diagnose(DATA, "y", TARGETS, candidates=OFFER, repeats=False)
    then = eu.diagnose(DATA, "y", TARGETS, candidates=OFFER, repeats=False, pending=first.next[:5])
    assert then.next.id[:5].tolist() == first.next.id[5:].tolist()
    assert first.plan.before > then.plan.before > first.plan.after


def test_the_runs_for_a_tolerance_do_meet_it_and_the_chart_agrees():
    found = eu.diagnose(DATA, "y", TARGETS, tolerance=0.22)
    need = found.to_tolerance
    assert (need.recommended, len(found.next), 10 < need.runs < need.rows) == ("runs", 10, True)
    for count, way in zip(
        (need.rows, need.runs), (curves(found).rows, curves(found).runs), strict=True
    ):
        assert way.levels[way.counts < count].min() > 0.22 >= way.levels[way.counts == count]
    runs = eu.diagnose(DATA, "y", TARGETS, probes=need.runs).next
    later = eu.diagnose(pd.concat([DATA, measure(runs, 9)]), "y", TARGETS)
    assert later.per_target.band_now.quantile(0.9) == pytest.approx(0.22, rel=0.2)


def test_several_responses_share_one_plan(tmp_path):
    data = DATA.assign(z=DATA.a + np.random.default_rng(3).normal(0, 0.1, 60))
    found = eu.diagnose(data, ["y", "z"], TARGETS)
    y, z = found.responses.values()
    assert (y.verdict, z.verdict, z.inputs) == ("more_data", "noise", ["a", "b"])
    assert y.next.equals(z.next)
    assert z.importance["a"] > 0.95
    eu.save_diagnosis(found, tmp_path)
    assert pd.read_csv(tmp_path / "per_target.csv").response.tolist() == ["y"] * 40 + ["z"] * 40


def test_gaps_are_named_in_the_users_terms():
    found = eu.diagnose(DATA, "y", TARGETS.assign(b=TARGETS.b + 2 * (TARGETS.index < 12)))
    assert found.gaps[0] == f"b over {DATA.b.max():.10g}, where the data end: 12 targets."


def test_a_tolerance_below_the_noise_does_not_hide_runs_that_help():
    found = eu.diagnose(DATA, "y", TARGETS + 2, tolerance=0.01)
    assert found.to_tolerance.answer == "below_noise"
    assert repr(found).splitlines()[1].startswith("Action: Make the 10 chosen runs")
