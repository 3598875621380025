"""Claims hold on the paper's runs, and fail on results that are wrong."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import jaxeu as eu
from jaxeu.experiments import registry
from jaxeu.experiments.paper import claims


def results(name, precision="float64", seeds=10):
    runs = registry.module(name).RUNS
    return {label: eu.run(name, seeds, precision, **dict(run)) for label, run in runs.items()}


def failing(name, runs):
    return [claim.claim for claim in registry.module(name).claims(runs) if claim.holds is False]


def changed(runs, label, **variables):
    return runs | {label: runs[label].assign(variables)}


@pytest.mark.slow
def test_figure_1():
    runs = results("strict_increase")
    assert all(claim.holds for claim in registry.module("strict_increase").claims(runs))
    biased = changed(runs, "near", epistemic=runs["near"].epistemic * 1.03)
    assert len(failing("strict_increase", biased)) == 2
    backwards = changed(
        runs, "far", epistemic=(("seed", "n"), runs["far"].epistemic.values[:, ::-1])
    )
    assert len(failing("strict_increase", backwards)) == 4


@pytest.mark.slow
def test_float32_skips_only_the_far_rise():
    verdicts = registry.module("strict_increase").claims(results("strict_increase", "float32"))
    rest = [claim for claim in verdicts if not claim.holds]
    assert [(claim.holds, claim.skipped) for claim in rest] == [(None, "needs float64")] * 4
    assert all(claim.claim.startswith("Query 8: rise") for claim in rest)


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_exchange_rates(precision):
    runs = results("exchange_rates", precision, 2)
    assert failing("exchange_rates", runs) == []
    outside = changed(runs, "overlap_0.01", epistemic=runs["overlap_0.01"].upper * 1.01)
    assert [claim[:11] for claim in failing("exchange_rates", outside)] == ["Corollary 2"]


def test_figure_4():
    runs = results("inflation")
    assert failing("inflation", runs) == []
    for factor in 1.2, np.nan:
        wrong = changed(runs, "linear", variance=runs["linear"].variance * factor)
        assert len(failing("inflation", wrong)) == 2


@pytest.mark.slow
def test_remark_3():
    runs = results("anchoring")
    run = runs["linear"]
    assert failing("anchoring", runs) == []
    assert len(failing("anchoring", changed(runs, "linear", anchored=run.anchored * 1.2))) == 1
    for name in "plain", "self_anchored":
        assert len(failing("anchoring", changed(runs, "linear", **{name: run.anchored}))) == 1
        assert len(failing("anchoring", changed(runs, "linear", anchored=run[name]))) == 1


def test_figure_3_needs_its_ends_and_a_steady_fall():
    jitter = np.random.default_rng(0).normal(1, 0.02, (10, 16))
    estimate = np.geomspace(0.231, 0.00035, 16) * jitter

    def failures(estimate):
        variables = {"estimate": (("seed", "step"), estimate), "truth": ("seed", [0.36806] * 10)}
        return len(failing("collapse", {"mlp": xr.Dataset(variables)}))

    assert failures(estimate) == 0
    assert failures(estimate * 2) == 2
    assert failures(estimate * np.where(np.arange(16) == 8, 2, 1)) == 1


def test_p_values_match_scipy():
    draws = np.random.default_rng(0).normal(0.5, 1, (10, 4))
    expected = stats.ttest_1samp(draws, 0, alternative="greater").pvalue
    np.testing.assert_allclose(claims.p_value(draws), expected)


def test_a_noisy_result_cannot_widen_its_tolerance():
    assert not claims.agrees("", 1.0, 0.01, 0.001, [1.2 - 50, 1.2 + 50] * 5).holds


def test_nan_never_holds():
    assert not claims.within("", 0.0, [0.0, np.nan], 1.0).holds
    assert not claims.positive("", "", [1.0, 1.1, 0.9, 1.0, np.nan]).holds
