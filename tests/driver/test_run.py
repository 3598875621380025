import json
import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import jaxeu as eu
from jaxeu.driver.program import key_for

SMALL = {"contexts": 300, "sizes": [1, 4]}


def small(seeds=3, **changes):
    return eu.run("strict_increase", seeds, **SMALL | changes)


def test_a_row_is_the_mean_of_the_public_core_over_its_contexts(x64):
    problem = eu.problems.amplitude()

    @jax.jit
    def one(replicate):
        x, y = problem.sample(key_for(2, replicate), 4)
        return problem.learning_curve(x, y, 4.0, [1, 4]).epistemic

    results = small()
    assert results.epistemic.dims == ("seed", "n")
    assert results.seed.values.tolist() == [0, 1, 2]
    np.testing.assert_allclose(results.epistemic[2], np.mean([*map(one, range(300))], 0), 1e-10)


def test_a_seed_does_not_depend_on_its_company_or_the_chunks(monkeypatch):
    together = small(8).epistemic.sel(seed=[7, 2])
    np.testing.assert_allclose(small([7, 2]).epistemic, together, 1e-13)
    monkeypatch.setenv("JAXEU_BLOCK_SCALE", "0.002")
    np.testing.assert_allclose(small([7, 2]).epistemic, together, 1e-12)


def test_new_values_seeds_and_contexts_compile_nothing():
    compilations = []

    def listen(event, seconds, **_):
        compilations.extend([event] * ("backend_compile" in event))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        first = eu.run("strict_increase", 2, contexts=10, sizes=[3])
        assert compilations
        compilations.clear()
        other = eu.run("strict_increase", 5, contexts=70, sizes=[3], query=5, noise_variance=0.1)
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert compilations == []
    assert other.epistemic.mean() > 2 * first.epistemic.mean()


@pytest.mark.slow
def test_four_devices_give_the_same_numbers():
    code = (
        "import jax, jaxeu as eu; assert jax.local_device_count() == 4\n"
        "for _ in range(5):\n"
        "    run = eu.run('falsification', 3, prior='lengthscale', contexts=2000, sizes=[1, 4])\n"
        "print(run.epistemic.values.tolist())"
    )
    flags = {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=os.environ | flags)
    here = eu.run("falsification", 3, prior="lengthscale", contexts=2000, sizes=[1, 4])
    np.testing.assert_allclose(json.loads(printed), here.epistemic, 1e-12)


def test_precision_is_the_runs_own():
    single, double = small(precision="float32"), small()
    assert (single.epistemic.dtype, double.epistemic.dtype) == (np.float32, np.float64)
    np.testing.assert_allclose(single.epistemic, double.epistemic, 0.05)  # their draws differ
    assert not jax.config.jax_enable_x64


def test_ill_conditioning_is_explained_not_averaged():
    with pytest.raises(ValueError, match="ill-conditioned for float32"):
        small(precision="float32", noise_variance=1e-7)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("strict_increse", {}, "Did you mean 'strict_increase'"),
        ("strict_increase", {"context": 5}, "Did you mean 'contexts'"),
        ("strict_increase", {"contexts": 0}, "contexts=0"),
        ("strict_increase", {"contexts": True}, "contexts=True"),
        ("strict_increase", {"query": float("nan")}, "query=nan"),
        ("strict_increase", {"sizes": [4, 2]}, "rising"),
        ("strict_increase", {"sizes": [10**6]}, "1024"),
        ("strict_increase", {"noise_variance": -1}, "greater than 0"),
        ("falsification", {"prior": "flat"}, "output_scale"),
        ("collapse", {"noise": 0.7}, "0.5"),
        ("inflation", {"seeds": 0}, "seeds must be"),
        ("inflation", {"seeds": 10**12}, "seeds must be"),
        ("inflation", {"seeds": 10**30}, "seeds must be"),
        ("inflation", {"seeds": [1, 1]}, "different"),
        ("inflation", {"seeds": 2.5}, "seeds must be"),
        ("inflation", {"precision": "float16"}, "precision"),
    ],
)
def test_bad_arguments_are_named(name, arguments, message):
    with pytest.raises(ValueError, match=message):
        eu.run(name, **arguments)
