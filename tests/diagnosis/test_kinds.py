"""Awkward tables, against the truth that made them. They share shapes, and so compilations."""

import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import jaxeu as eu
from jaxeu.fitting import normal_gp


def inputs(rows, seed):
    rng = np.random.default_rng(seed)
    return rng, pd.DataFrame(rng.uniform(0, 1, (rows, 2)), columns=["a", "b"])


def truth(table):
    return 20 + 5 * np.sin(4 * table.a) + 3 * table.b


def table(rows=60, seed=0, noise=lambda x: 0.5):
    rng, x = inputs(rows, seed)
    return x.assign(y=rng.normal(truth(x), noise(x)))


TARGETS = table(40, 1)


def rmse(found, expected):
    return np.sqrt(np.mean((found.per_target.prediction - expected) ** 2))


def test_slips_are_named_first_and_hardly_move_the_fit():
    data = table().set_axis(range(100, 160))
    clean = eu.diagnose(data, "y", TARGETS)
    assert (clean.suspect_rows, clean.failed_checks) == ([], [])
    for slips in {103: 10, 140: 10}, {110: 0.1}, {120: -999 / data.y[120]}:
        found = eu.diagnose(data.assign(y=data.y.mul(pd.Series(slips), fill_value=1)), "y", TARGETS)
        assert (found.suspect_rows, found.verdict, found.rows) == ([*slips], clean.verdict, 60)
        assert rmse(found, TARGETS.y) < 1.1 * rmse(clean, TARGETS.y)
        assert f"{min(slips)}" in repr(found).split("\n\n")[1]


def test_fit_gp_warns_of_the_rows_that_it_discounts():
    data = pd.concat([table(), table()[:2]]).to_numpy(copy=True)
    data[7, 2] = -999
    with pytest.warns(UserWarning, match="rows at") as caught:
        eu.fit_gp(jax.random.key(0), data[:, :2], data[:, 2])
    assert ["at 60, 61 repeat" in str(caught[0].message), "at 7 are" in str(caught[1].message)] == [
        1,
        1,
    ]


@pytest.mark.slow
def test_an_outlier_beyond_the_rows_that_were_tried_is_found(monkeypatch):
    monkeypatch.setattr(normal_gp, "FIT_ROWS", 60)
    data = table(300)
    data.loc[[5, 150, 299], "y"] = 60
    assert eu.diagnose(data, "y", TARGETS).suspect_rows == [5, 150, 299]


def test_uneven_noise_is_found_and_handed_over():
    def noise(x):
        return np.where(x.a < 0.5, 0.05, 1.5)

    found = eu.diagnose(table(noise=noise), "y", TARGETS)
    each, quiet, noisy = found.per_target, TARGETS.a < 0.3, TARGETS.a > 0.7
    assert each.band_noise[quiet].median() < 0.3
    assert each.band_noise[noisy].median() == pytest.approx(1.96 * 1.5, rel=0.35)
    law = found.belief.predict(found.encode(TARGETS))
    np.testing.assert_allclose(law.quantile(0.975), each.high, 1e-5)
    assert "uneven" in repr(found)


def test_stated_errors_weigh_the_rows():
    errors = np.resize([0.02, 3.0], 60)
    data = table(noise=lambda x: errors)
    found = eu.diagnose(data.assign(se=errors), "y", TARGETS, error="se")
    assert found.inputs == ["a", "b"]
    assert (
        rmse(found, truth(TARGETS))
        < 0.1
        < 0.4
        < rmse(eu.diagnose(data, "y", TARGETS), truth(TARGETS))
    )
    assert found.on_support.band.noise == pytest.approx(1.96 * np.mean(errors**2) ** 0.5, rel=0.3)


def test_bands_keep_to_the_responses_range():
    data = table().assign(y=lambda t: (30 * (t.y - 22)).clip(0, 100))
    found, free = (
        eu.diagnose(data, "y", TARGETS, likelihood=k).per_target for k in (None, "normal")
    )
    assert free.low.min() < 0 == found.low.min()
    assert free.high.max() > 100 == found.high.max()
    assert (found.band_noise > 0).all()


@pytest.mark.slow
def test_overdispersed_counts():
    rng, x = inputs(700, 2)
    mean = np.exp(3 * x.a)
    rows = x.assign(y=rng.negative_binomial(2, 2 / (2 + mean)))
    found = eu.diagnose(rows[:300], "y", rows[300:340])
    assert (found.likelihood, found.per_target.low.min()) == ("count", 0)
    assert np.median(abs(np.log(found.per_target.prediction / mean[300:340]))) < 0.2
    law = found.belief.predict(x[300:])
    np.testing.assert_allclose(law.mean[:40], found.per_target.prediction, 1e-3)
    assert 0.95 < np.mean(rows.y[300:].to_numpy() <= law.quantile(0.975)) < 0.998
    later = found.belief.condition(x[300:600], 3 * rows.y[300:600])
    assert np.mean(later.predict(x[300:]).mean / law.mean) == pytest.approx(2, abs=0.3)


@pytest.mark.slow
def test_yes_or_no_gives_chances_with_intervals():
    rng, x = inputs(190, 3)
    chance = expit(8 * (x.a - x.b))
    rows = x.assign(y=np.where(rng.random(190) < chance, "yes", "no"))
    found, chance = eu.diagnose(rows[:150], "y", x[150:], tolerance=0.1), chance[150:]
    each = found.per_target
    assert (found.likelihood, rmse(found, chance) < 0.1) == ("binary", True)
    assert chance.between(each.low, each.high).mean() > 0.8
    assert (each.band_after_rows < each.band_now).all()
    real = -(chance * np.log(each.prediction) + (1 - chance) * np.log1p(-each.prediction)).mean()
    assert found.forecast.now == pytest.approx(real, rel=0.25)
    np.testing.assert_allclose(found.belief.predict(x[150:]).mean, each.prediction, 1e-4)


@pytest.mark.slow
def test_classes_with_a_pool_and_a_report(tmp_path):
    rng, x = inputs(300, 4)
    chances = softmax(8 * np.c_[x.a, x.b, 1 - x.a], 1)
    rows = x.assign(y=[rng.choice(["ash", "elm", "oak"], p=each) for each in chances])
    found = eu.diagnose(rows[:150], "y", x[150:190], pool=x[190:])
    each = found.per_target
    assert abs(each.filter(like="chance_").to_numpy() - chances[150:190]).mean() < 0.1
    assert (each.filter(like="chance_").idxmax(axis=1) == "chance_" + each.prediction).all()
    eu.save_diagnosis(found, tmp_path)
    assert "log loss" in (tmp_path / "report.html").read_text("utf-8")


def batches(labels, seed):
    """Only a batch's own rows can show its level."""
    levels = np.random.default_rng(0).normal(0, 2, 100)
    levels[:5] = -3, -1.5, 0, 1.5, 3
    return table(len(labels), seed).assign(run=labels, y=lambda t: t.y + levels[labels])


@pytest.mark.slow
def test_new_groups_help_new_groups_and_the_same_ones_help_themselves():
    data = batches(np.repeat(range(5), 12), 0)
    new = eu.diagnose(data, "y", TARGETS, group="run", tolerance=3)
    assert new.to_tolerance.rows is None  # the batches' own spread makes ±4
    assert 3.5 < new.on_support.band.now < 7  # 1.96 × 2.4 × √1.2 by a mixed model
    assert new.forecast.new_groups < 0.97 * new.forecast.same_groups
    known = eu.diagnose(data, "y", batches(np.resize(range(5), 40), 1), group="run")
    assert known.on_support.band.now < 1.6
    assert known.forecast.same_groups < known.forecast.new_groups
    assert known.belief.predict(known.encode(data)).mean.shape == (60,)


def test_rows_that_come_in_unnamed_batches_fail_a_check():
    data = batches(np.repeat(range(5), 12), 0).drop(columns="run")
    assert "err alike" in eu.diagnose(data, "y", TARGETS).failed_checks[0]
    assert not eu.diagnose(data.sample(frac=1, random_state=0), "y", TARGETS).failed_checks
    tight = table().assign(
        a=lambda t: t.a[t.index // 6].array + t.b / 1e3, b=lambda t: t.b[t.index // 6].array
    )
    assert "tight clusters" in eu.diagnose(tight, "y", TARGETS).failed_checks[0]


@pytest.mark.slow
def test_replicates_cannot_reach_between_a_designs_points():
    data = pd.DataFrame([*itertools.product([0, 0.5, 1], [0, 1])] * 10, columns=["a", "b"])
    data["y"] = np.random.default_rng(0).normal(truth(data), 0.5)
    centre = eu.diagnose(data, "y", TARGETS.assign(a=0.25, b=0.5))
    assert (centre.verdict, centre.forecast.after > 0.9 * centre.forecast.now) == (
        "different_data",
        True,
    )
    assert eu.diagnose(data, "y", data[:40]).verdict == "noise"
