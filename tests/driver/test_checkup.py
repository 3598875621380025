import json

import jax
import numpy as np
import pytest
from commands import jaxeu, jaxeu_process
from numpy.testing import assert_allclose
from oracles import (
    categorical_parts,
    gp_mixture,
    normal_epistemic,
    pair_value,
    squared_exponential,
)

from jaxeu.driver import checkup
from jaxeu.driver.program import key_for

X, Y = np.array(checkup.X), np.array(checkup.Y)
RIGHT = {name: right for name, (_, right) in checkup.CASES.items()}


def gram(a, b):
    return np.exp(-(np.subtract.outer(a, b) ** 2) / 2)


def test_the_stored_values_are_dense_numpys():
    members = categorical_parts([[0.9, 0.1], [0.1, 0.9]], [1, 1])
    assert_allclose(RIGHT["categorical members"], members, 0, 1e-10)
    spike = normal_epistemic([0.7, 0], [1e-4, 3], [0.3, 0.7])
    assert RIGHT["a narrow normal in a wide one"][2] == pytest.approx(spike, abs=1e-10)
    kernels = squared_exponential(1), squared_exponential(2)
    _, parts = gp_mixture(kernels, 0.04, 0.5, X, Y, [4.0], "component")
    assert_allclose(RIGHT["a GP mixture"], parts[:, 0], 0, 1e-10)

    pair = np.array([7.0, 4.0])
    solved = np.linalg.solve(gram(X, X) + 0.04 * np.eye(5), gram(X, pair))
    scales, covariance = (
        1 + np.outer([0, 0.25], pair - 3),
        gram(pair, pair) - gram(pair, X) @ solved,
    )
    covariances = [np.outer(each, each) * covariance + 0.04 * np.eye(2) for each in scales]
    _, value = pair_value([0.5, 0.5], scales * (Y @ solved), covariances)
    assert RIGHT["the value of three labels"][2] == pytest.approx(value, abs=1e-9)


@pytest.mark.parametrize("precision", checkup.FIGURE_1)
def test_the_stored_curves_are_dense_numpys(precision):
    def draw(replicate):
        for_inputs, for_labels = jax.random.split(key_for(0, replicate))
        x = 3 * jax.random.uniform(for_inputs, (32,), float, -1, 1)
        return x, jax.random.normal(for_labels, (32,))

    with jax.enable_x64(precision == "float64"):
        xs, whites = np.array(jax.vmap(draw)(np.arange(checkup.CONTEXTS)), float)
    scales, curves = np.array([1, 1.25]), np.zeros(5)
    for x, white in zip(xs, whites, strict=True):
        covariance, cross = gram(x, x) + 0.04 * np.eye(32), gram(x, 4.0)
        y = np.linalg.cholesky(covariance) @ white
        for i, n in enumerate([2, 4, 8, 16, 32]):
            solved = np.linalg.solve(covariance[:n, :n], cross[:n])
            std = np.sqrt(scales**2 * (1 - solved @ cross[:n]) + 0.04)
            curves[i] += normal_epistemic(scales * (solved @ y[:n]), std, [1, 1]) / len(xs)
    assert_allclose(checkup.FIGURE_1[precision], curves, 0, checkup.TOLERANCE[precision] / 100)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_this_machine_passes():
    result = jaxeu("doctor", "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["passed"], len(report["checks"])) == (0, True, 10)
    assert [rate["name"] for rate in report["rates"]] == ["Figure 1", "Figure 1", "Figure 3"]
    assert report["versions"]["jax"] == jax.__version__


def test_wrong_answers_and_crashes_fail_it(monkeypatch, tmp_path):
    cases = {
        "wrong": (lambda: [1.0], [1.001]),
        "spoiled": (lambda: [np.nan], [1.0]),
        "crashing": (lambda: 1 / 0, [1.0]),
        "right": (lambda: [1.0], [1.0]),
    }
    monkeypatch.setattr(checkup, "CASES", cases)
    monkeypatch.setattr(checkup, "_figure_1", lambda _: iter(()))
    monkeypatch.setattr(checkup, "_figure_3", lambda: iter(()))
    monkeypatch.setattr("jaxeu.cli.doctor.listed_cards", lambda: ["NVIDIA H100"])
    result = jaxeu("doctor")
    assert (result.exit_code, "6 of 8 checks failed" in result.stdout) == (1, True)
    assert "ZeroDivisionError" in result.stdout
    assert ("not using this machine's NVIDIA H100" in result.stdout) == (
        jax.default_backend() == "cpu"
    )
    assert json.loads(jaxeu("doctor", "--json").stdout)["passed"] is False


def test_a_platform_that_is_not_there_is_named(capfd):
    assert jaxeu_process("doctor", JAX_PLATFORMS="nowhere").wait() == 2
    assert "unset JAX_PLATFORMS" in capfd.readouterr().err
