import json
import math
import pickle
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from toys import shrinking

import jaxeu as eu
from jaxeu.auditing.suites import SUITES

BIT = math.log(2) - stats.bernoulli(0.1).entropy()


def ridge(key, task, scale=1.0):
    """The linear problem's posterior variance, in weight space."""
    precision = task.x.T @ task.x / task.noise_variance + 32 * jnp.eye(32)
    variance = (task.queries * jnp.linalg.solve(precision, task.queries.T).T).sum(1)
    return scale * jnp.log1p(variance / task.noise_variance) / 2


def test_an_independent_derivation_has_no_error():
    found = eu.audit(ridge, 3, problems="linear", vary={"scale": [0.5, 3]})
    assert found.error < 1e-10
    assert found.rank_correlation > 0.999
    assert found.movement["scale"] == pytest.approx(2.5 * float(found.results.truth.mean()))
    assert found.log_loss is found.calibration is found.cap is None


@pytest.mark.slow
def test_compiling_changes_no_number():
    calls = []

    def noisy(key, task):
        calls.append(task.seed)
        return jax.random.uniform(key, (12,)) + task.y.mean() + task.seed % 7

    plain = eu.audit(noisy, 4, problems=["two_region"])
    assert [type(seed) for seed in calls] == [int] * 12
    assert len(set(calls)) == 4
    noisy.compiled = True
    compiled = eu.audit(noisy, 4, problems=["two_region"])
    assert len(calls) == 15  # traced once for each size
    np.testing.assert_allclose(compiled.results.estimate, plain.results.estimate)


def test_a_task_holds_its_own_arrays_and_no_truth():
    tasks = []

    def vandal(key, task):
        tasks.append((task.x.copy(), task))
        task.x[:] = task.queries[:] = 0
        return np.zeros(12)

    eu.audit(vandal, 1, problems=["two_region"])
    (small, task), _, (large, _) = tasks
    assert set(vars(task)) == {"x", "y", "queries", "classes", "noise_variance", "seed", "_offer"}
    assert pickle.loads(pickle.dumps(task)).seed == task.seed
    assert (task.classes, task.noise_variance, task.y.dtype.kind) == (2, None, "i")
    assert (small < 0).all()
    np.testing.assert_array_equal(small, large[:16])


def test_shrinking_with_data_is_false_decay():
    found = eu.audit(shrinking, 2, problems=["two_region"], settings={"power": 0.5})
    assert found.false_decay == pytest.approx(1 / 4 - 1 / 16)
    mean = (1 / 4 + 1 / 8 + 1 / 16) / 3
    assert found.error == pytest.approx(mean / 3 + (BIT - mean) * 2 / 3)
    assert found.rank_correlation == pytest.approx(0)


def test_scores_match_scipy():
    with pytest.warns(RuntimeWarning, match="87 negative estimates of 180"):
        found = eu.audit(
            lambda key, task: np.sin(task.queries[:, 0]) / len(task.y), 5, problems="linear"
        )
    runs = [found.results.isel(seed=seed) for seed in range(5)]
    ranks = [stats.spearmanr(r.estimate.data, r.truth.data.round(3), axis=None)[0] for r in runs]
    assert found.rank_correlation == pytest.approx(np.mean(ranks))
    assert found.standard_errors["rank_correlation"] == pytest.approx(stats.sem(ranks))


def test_a_calibrated_law_can_miss_the_whole_term():
    def coin(key, task):
        return eu.Categorical(probs=np.full((1, 12, 2), 0.5))

    found = eu.audit(coin, 2, problems=["two_region"])
    assert (found.calibration, found.excess_log_loss, found.cap) == pytest.approx((0, 0, 0))
    assert found.error == found.error_from_cap == pytest.approx(BIT * 2 / 3)
    assert found.rank_correlation is None


def test_rounding_errors_have_no_rank():
    found = eu.audit(lambda key, task: 1e-30 * task.queries[:, 0], 1, problems="two_region")
    assert found.rank_correlation is None


def test_a_normal_laws_scores_have_closed_forms():
    def wide(key, task):
        precision = task.x.T @ task.x / task.noise_variance + 32 * np.eye(32)
        solved = np.linalg.solve(precision, task.queries.T).T
        variance = (task.queries * solved).sum(1) + task.noise_variance
        return eu.Normal([solved @ task.x.T @ task.y / task.noise_variance], 2 * variance**0.5)

    found, bands = eu.audit(wide, 2, problems="linear"), np.array([0.5, 0.8, 0.95])
    assert found.excess_log_loss == pytest.approx(math.log(2) + 1 / 8 - 1 / 2, abs=0.003)
    held = 2 * stats.norm.cdf(2 * stats.norm.ppf(0.5 + bands / 2)) - 1
    assert found.calibration == pytest.approx((held - bands).mean(), abs=0.005)


@pytest.mark.slow
def test_the_controls_reach_the_ceiling_and_fail():
    best, flat = (eu.audit(name, 3, suite="basic") for name in ("posterior", "constant"))
    assert list(best.problems) == [each.name for each in SUITES["basic"]]
    for name, scores in best.problems.items():
        assert scores["error"] < 0.02 < 0.2 < flat.problems[name]["error"]
        assert scores["rank_correlation"] > 0.85
    assert abs(best.false_decay) < 0.01
    assert flat.rank_correlation is None


def test_a_gp_reports_both_its_law_and_its_term():
    def both(key, task):
        precision = task.x.T @ task.x / task.noise_variance + 32 * np.eye(32)
        solved = np.linalg.solve(precision, task.queries.T).T
        std = np.sqrt((task.queries * solved).sum(1) + task.noise_variance)
        law = eu.Normal(solved @ task.x.T @ task.y / task.noise_variance, std)
        return eu.Estimate(law, ridge(key, task))

    found = eu.audit(both, 2, problems="linear")
    assert (found.error, found.excess_log_loss) == pytest.approx((0, 0), abs=1e-9)
    assert found.cap is found.error_from_cap is None


def test_regret_is_what_the_picked_label_fails_to_remove():
    """Against the linear problem's posterior, found again after each label."""
    falls = []

    def first_query(key, task):
        def after(query):
            return ridge(key, replace(task, x=np.vstack([task.x, query]))).mean()

        falls.append([ridge(key, task).mean() - after(query) for query in task.queries])
        return np.eye(12)[0]

    found, falls = eu.audit(first_query, 2, problems="linear"), np.array(falls)
    assert found.fall == pytest.approx(falls[:, 0].mean())
    assert found.regret == pytest.approx((falls.max(1) - falls[:, 0]).mean())
    assert eu.audit("constant", 2, problems="linear").fall == pytest.approx(falls.mean())


def test_asking_for_the_prior_changes_the_track(tmp_path):
    sets = []

    def told(key, task):
        sets.append((task, task.sample_prior(key), task.sample_prior(key, rows=5, repeats=2)))
        return ridge(key, task)

    audits = [eu.audit(each, 2, problems="linear") for each in (told, ridge, "constant")]
    assert [each.told_prior for each in audits] == [True, False, False]
    task, (x, y), repeated = sets[-1]
    assert (x.shape, y.shape, repeated.x.shape) == ((24, 32), (24,), (29, 32))
    assert not np.isin(y, task.y).any()
    np.testing.assert_array_equal(repeated.x[5::2], repeated.x[6::2])
    assert hash(task.sample_prior) == hash(sets[0][0].sample_prior)
    eu.save_audit(audits, tmp_path)
    alone, given = json.loads((tmp_path / "ranks.json").read_text())
    assert (alone["estimators"], given["estimators"]) == (["ridge", "constant"], ["told"])
    assert alone["differences"][0]["mean"] == pytest.approx(audits[2].error)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (lambda task: 1 / 0, "ZeroDivisionError"),
        (lambda task: np.full(12, np.nan), "NaN"),
        (lambda task: np.zeros((12, 1)), r"shape \(12, 1\); return \(12,\)"),
        (lambda task: None, "returned None"),
        (lambda task: "high", "real numbers"),
        (lambda task: eu.Normal(np.zeros((3, 12)), 1), "return a Categorical"),
        (lambda task: eu.Categorical(logits=np.zeros((12, 2))), "members, queries, classes"),
    ],
)
def test_a_failure_is_named_and_the_rest_go_on(answer, cause):
    def flawed(key, task):
        return answer(task) if task.classes else ridge(key, task)

    with pytest.warns(RuntimeWarning, match=f"flawed failed on two_region: .*{cause}"):
        found = eu.audit(flawed, 2, problems=["two_region", "linear"])
    assert list(found.problems) == ["linear"]
    assert found.error < 1e-10


def test_failing_everywhere_still_gives_a_report(tmp_path):
    with pytest.warns(RuntimeWarning):
        found = eu.audit(lambda key, task: 1 / 0, 1, problems=["two_region"])
    eu.save_audit(found, tmp_path)
    assert json.loads((tmp_path / "audit.json").read_text())[0]["error"] is None
    assert "&lt;lambda&gt; failed on two_region" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"estimator": "laplase"}, "Did you mean 'laplace'"),
        ({"estimator": lambda task: 0}, "cannot be called as"),
        ({"problems": ["liner"]}, "Did you mean 'linear'"),
        ({"settings": {"powr": 1}}, "powr.*Did you mean 'power'"),
        ({"vary": {"power": 2}}, "give a list"),
        ({"seeds": 0}, "seeds"),
        ({"suite": "label"}, "Did you mean 'labels'"),
        ({"problems": ["toys:shrinking"]}, "not a jaxeu.AuditProblem"),
    ],
)
def test_bad_arguments(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        eu.audit(**{"estimator": shrinking} | arguments)
