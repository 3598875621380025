"""What can be learned, against what is noisy or intractable."""

import jax
import numpy as np
import pytest
from commands import jaxeu, sweep

import jaxeu as eu
from jaxeu.experiments import box


@pytest.mark.slow
def test_each_reward_goes_where_it_should():
    rewards = "surprisal", "epistemic", "progress", "random"
    surprisal, epistemic, progress, random = (eu.run("curiosity", 4, reward=r) for r in rewards)
    for run in epistemic, progress:
        assert run.tv_share.mean() < surprisal.tv_share.mean() / 3
        assert run.model_error[:, -1].max() < min(
            r.model_error[:, -1].min() for r in (surprisal, random)
        )
    assert 0 < progress.intractable_share.mean() < epistemic.intractable_share.mean() / 3
    assert (epistemic.intractable_epistemic > 0.9 * (np.log(2**16) - 1)).all()
    np.testing.assert_allclose(progress.visits.sum(["row", "column"]), 1)


@pytest.mark.slow
def test_a_sweep_draws_curves_a_map_and_the_ensemble_against_the_counts(tmp_path):
    parameters = 'steps = 2048\nmodel = "ensemble"'
    sweep(
        tmp_path,
        experiment="curiosity",
        top="seeds = 2",
        parameters=parameters,
        grid='reward = ["rnd"]',
    )
    assert jaxeu("plot", tmp_path / "out").exit_code == 0
    drawn = {file.stem for file in (tmp_path / "out" / "plots").iterdir()}
    assert {"model_error", "visits", "estimate-against-exact"} <= drawn


@pytest.mark.slow
def test_a_line_grows_certain_and_stays_wrong():
    line = eu.run("misfit", 10)
    assert eu.plateau(line.n, line.epistemic).interval[1] < 0.002
    low, high = eu.plateau(line.n, line.excess_log_loss).interval
    assert 1 < low < (4 / 45) / (2 * 0.04) < high < 1.2  # the variance of x², over twice the noise
    assert eu.run("misfit", 10, curvature=0.0).excess_log_loss[:, -1].mean() < 0.01


def test_a_step_permutes_the_states():
    def canonical(states):
        codes = np.einsum("p,pbs->sb", [1, 8, 64, 512], np.asarray(states, int) + 1)
        return set(map(frozenset, codes))

    states = box.every_state(4, 3)
    assert len(canonical(states)) == round(2 ** box.state_bits(4, 3)) == 35_840
    assert canonical(box.step(4, states)) == canonical(states)


def test_one_ball_crosses_every_side_steps():
    seen = box.counts(16, box.draw(jax.random.key(0), 16, 1), 100)
    assert set(np.diff(np.flatnonzero(np.diff(seen)))) == {16}


@pytest.mark.slow
def test_counts_alone_leave_a_plateau(optimised):
    run = eu.run("balls", 4)
    assert not run.aleatoric.any()
    split = eu.plateau(run.n, run.log_loss)
    assert split.conclusive
    assert 1 < split.interval[0] < split.interval[1] < run.epistemic.min()


@pytest.mark.slow
def test_the_exact_filter_learns_what_the_learner_cannot(optimised):
    run = eu.run("small_box", 8, sizes=[0, 16, 128])
    assert not run.filter_log_loss.sel(n=128).any()
    assert run.log_loss.sel(n=128).mean() > 0.3
    # The chain rule: the log loss paid is the information gained.
    gained = (run.filter_bits.sel(n=0) - run.filter_bits.sel(n=16)) * np.log(2)
    np.testing.assert_allclose(16 * run.filter_log_loss.sel(n=0), gained)


@pytest.mark.parametrize(
    "probs", [[[0.9, 0.1], [0.2, 0.8], [0.5, 0.5]], [[1, 0], [0, 1]], [[0.5, 0.5]] * 2]
)
def test_the_venn_diagrams_areas_are_the_entropies(probs):
    law = eu.Categorical(probs=probs)
    left, right, _ = eu.plot_venn(law).axes[0].patches
    points = np.mgrid[-1:2:1500j, -1:1:1000j].reshape(2, -1).T
    a, b = (np.linalg.norm(points - c.center, axis=1) < c.radius for c in (left, right))
    total, _, epistemic = eu.decompose(law)
    areas = 6 * np.mean([a, b, a & b], axis=1)
    np.testing.assert_allclose(areas, [total, np.log(len(probs)), epistemic], atol=0.003)
