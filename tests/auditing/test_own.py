from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxeu as eu
from jaxeu.auditing.settings import check_settings
from jaxeu.auditing.tuned import ON_LABELS
from jaxeu.kernels import Linear

POOL, QUERIES = np.random.default_rng(0).normal(size=(2, 5, 2))
MODEL = eu.GPMixture([Linear()], 0.5, latent="function")


def ridge(key, task):
    precision = task.x.T @ task.x / task.noise_variance + np.eye(2)
    variance = (task.queries * np.linalg.solve(precision, task.queries.T).T).sum(1)
    return np.log1p(variance / task.noise_variance) / 2


def test_problems_of_other_shapes_count_alike_beside_a_built_in_one(tmp_path):
    own = eu.AuditProblem("line", MODEL, inputs=POOL, queries=QUERIES, sizes=(5, 20))
    assert eu.audit(ridge, 2, problems=[own]).error < 1e-10
    found = eu.audit("constant", 2, problems=[own, "two_region"], vary={"nats": [1.5]})
    each = found.problems.values()
    for score in "error", "regret":
        assert getattr(found, score) == pytest.approx(np.mean([s[score] for s in each]))
    assert found.problems["line"]["error"] == eu.audit("constant", 2, problems=own).error
    assert list(found.suites) == ["own", "basic v1"]
    starts = ON_LABELS["constant"]["nats"], 0.5
    assert found.movement["nats"] == pytest.approx(1.5 - np.mean(starts))
    eu.save_audit(found, tmp_path)
    assert "Your own problems" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning")
def test_a_glm_tells_its_noise_or_its_classes():
    model = eu.GLM("normal", noise_variance=0.5)
    assert eu.AuditProblem("a", model, POOL, QUERIES, [5]).noise_variance == 0.5
    assert eu.AuditProblem("b", eu.GLM("bernoulli"), POOL, QUERIES, [5]).classes == 2


@dataclass
class Level:
    """One unknown level under unit noise, in plain NumPy."""

    mean: float = 0.0
    variance: float = 9.0

    def condition(self, x, y):
        variance = 1 / (1 / self.variance + len(y))
        return Level(variance * (self.mean / self.variance + np.sum(y)), variance)

    def predict(self, x):
        return eu.Normal(np.full(len(x), self.mean), (1 + self.variance) ** 0.5)

    def uncertainty(self, x):
        return eu.Uncertainty(None, None, np.full(len(x), np.log1p(self.variance) / 2))

    def value(self, candidates, targets):
        fall = self.uncertainty(targets)[2] - self.condition([0], [0]).uncertainty(targets)[2]
        return eu.Value(None, None, np.tile(fall, (len(candidates), 1)))


def test_any_belief_makes_a_problem_whose_labels_share_a_latent():
    labels = []

    def counting(key, task):
        labels.append(task.y)
        return np.full(2, np.log1p(1 / (1 / 9 + len(task.y))) / 2)

    problem = eu.AuditProblem("level", Level(), [0.0], [0.0, 1.0], [4])
    assert eu.audit(counting, 40, problems=problem).error < 1e-12
    assert stats.kstest(np.mean(labels, 1), stats.norm(0, 9.25**0.5).cdf).pvalue > 0.01
    assert np.var(labels, 1, ddof=1).mean() == pytest.approx(1, 0.35)
    assert eu.audit("posterior", 1, problems=problem).error == 0


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"name": MODEL}, "comes first"),
        ({"model": Linear()}, "jaxeu.Belief"),
        ({"sizes": (20, 5)}, "must rise"),
        ({"sizes": (10**6,)}, "at most 8,192"),
        ({"inputs": [[1, np.nan]]}, "inputs must be finite"),
        ({"inputs": lambda key, rows: POOL}, "must give 2 rows"),
        ({"queries": QUERIES[:, :1]}, "give both the same"),
        ({"inputs": pd.DataFrame(POOL), "queries": pd.DataFrame(POOL)[[1, 0]]}, "same order"),
        ({"queries": np.ones((999, 2))}, "from 2 to 256"),
    ],
)
def test_bad_arguments(change, cause):
    given = {"name": "a", "model": MODEL, "inputs": POOL, "queries": QUERIES, "sizes": [5]}
    with pytest.raises(ValueError, match=cause):
        eu.AuditProblem(**given | change)


@pytest.mark.parametrize(("setting", "cure"), [("scale", "a number"), ("flag", "true or false")])
def test_text_is_refused_for_a_number_or_a_flag(setting, cure):
    with pytest.raises(ValueError, match=f"give {cure}"):
        check_settings("own", lambda key, task, scale=1.0, flag=False: 0, {setting: "no"})
