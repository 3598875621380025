import re

import jax
import numpy as np
import pytest
from scipy import stats

import jaxeu as eu
from jaxeu.experiments import registry
from jaxeu.experiments.paper import collapse


@pytest.mark.slow
def test_the_papers_grid_gives_the_same_figure_1():
    default = eu.run("strict_increase", 2, contexts=100)
    grid = eu.run("strict_increase", 2, contexts=100, quadrature=eu.Grid(4001, 9))
    np.testing.assert_allclose(default.epistemic, grid.epistemic, rtol=0, atol=1e-11)


@pytest.mark.slow
def test_the_experiments_test_is_falsify():
    run = eu.run("falsification", 2, prior="output_scale", sizes=[0, 4], contexts=4000, alpha=0.2)
    for seed in run.seed:
        row = run.sel(seed=seed)
        test = eu.falsify(*(np.full(4000, mean) for mean in row.epistemic.values), alpha=0.2)
        np.testing.assert_allclose(
            [row.statistic, row.threshold], [test.statistic, test.threshold], 1e-4
        )
        assert row.reject == test.reject
    assert run.reject.dtype == bool
    assert run.reject.all()


def test_packed_tasks_have_independent_fair_bits():
    x, y = collapse.draw_tasks(jax.random.key(0), 100_000, 0.1)
    columns = np.hstack([x, 2 * y - 1, np.ones_like(y)])
    assert set(np.unique(columns)) == {-1, 1}
    np.testing.assert_allclose(columns.T @ columns / len(x), np.eye(14), atol=0.014)


@pytest.mark.slow
def test_disagreement_collapses_and_starts_at_the_initial_scale():
    run = eu.run("collapse", 2, steps=300, members=4)
    timid = eu.run("collapse", 2, steps=300, members=4, init_scale=0.1)
    assert run.step[[0, -1]].values.tolist() == [10, 300]
    assert (run.estimate[:, -1] < run.estimate[:, 0] / 4).all()
    assert (timid.estimate[:, 0] < run.estimate[:, 0] / 100).all()
    np.testing.assert_allclose(run.truth, np.log(2) - stats.bernoulli(0.1).entropy())


def test_an_ensembles_variance_is_chi_squared_about_the_closed_form():
    run = eu.run("inflation", 300, members=5, scales=[0.1, 3])
    ratios = (run.variance / run.closed_form).values.ravel()
    assert stats.kstest(4 * ratios, stats.chi2(4).cdf).pvalue > 0.001


@pytest.mark.parametrize("name", [*registry.NAMES, "curiosity", "rig", "misfit"])
@pytest.mark.slow
def test_lowers_for_accelerators_in_full_float32(name):
    if name in registry.NAMES:
        *_, experiment = registry.module(name).RUNS.values()
    else:
        experiment = registry.find(name)(**{"model": "ensemble"} if name == "curiosity" else {})
    keys = jax.random.split(jax.random.key(0), 2)
    export = jax.export.export(jax.jit(jax.vmap(experiment.simulate)), platforms=["cuda", "tpu"])
    text = export(keys).mlir_module()
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert products
    assert all("HIGHEST" in product for product in products)
    assert "f64" not in text


@pytest.mark.slow
def test_the_first_acquisition_is_worth_what_the_theory_says():
    run = eu.run("acquisition", seeds=20, steps=1, contexts=10, latent="function")
    for output in run.epistemic, run.log_loss:  # under this latent, both fall by the value
        falls = -output.diff("step").squeeze("step")
        gap = falls.mean("seed") - [1.71077940249, 0, 0, 0]
        assert (abs(gap) <= 4 * falls.std("seed") / 20**0.5 + 0.003).all()
