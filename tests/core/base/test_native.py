"""The native kernels against their twins in pure JAX. Other tests hold both to the truth."""

import os
import platform
import shutil
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxeu as eu
from jaxeu.core.base.cholesky import whiten
from jaxeu.core.base.native import build, calls
from jaxeu.core.measures.pair_quadrature import Pairs, fall
from jaxeu.core.measures.quadrature import information
from jaxeu.core.measures.value import shared_information

pytestmark = pytest.mark.usefixtures("x64")
PRECISIONS = pytest.mark.parametrize("dtype", [np.float64, np.float32])


@pytest.fixture(autouse=True)
def built():
    if "JAXEU_TEST_NATIVE" not in os.environ and not calls.status().in_use:
        pytest.skip(calls.status().description)


def both(function, *arrays):
    """An exported program holds the twin."""
    program = jax.jit(function)
    exported = jax.export.export(program)(*arrays)
    assert "@jaxeu_" in program.lower(*arrays).as_text()
    assert "@jaxeu_" not in exported.mlir_module()
    return program(*arrays), jax.jit(exported.call)(*arrays)


def pairs(dtype, count=420):
    """From members that nearly agree to narrow ones far apart, with one NaN in each field."""
    rng = np.random.default_rng(0)
    kinds = [(1.01, 0.01, 0.5), (1.2, 0.5, 0.95), (2, 3, 0.7), (4, 8, 0.99), (30, 10, 0.999)]
    ratio, distance, most = np.resize(kinds, (count, 3)).T
    a, b, c, d, e = rng.uniform(size=(5, 3, count)) * rng.uniform(size=(5, 1, count))
    rho, weights = most * (1 - 2 * e), rng.dirichlet(np.full(3, 0.4), count).T
    weights[:, 6:9] = [[1, 0.5, 1], [0, 0.5, 1e-20], [0, 0, 0]]
    target = ratio**d
    fields = np.array(
        [distance * a, ratio**b, distance * c, rho * target, target * np.sqrt(1 - rho**2), weights]
    )
    fields[range(6), 1, range(6)] = np.nan
    return Pairs(*fields.astype(dtype))


def value(each):
    std = jnp.hypot(each.loading, each.conditional_std)
    return fall(True, information(None, each.target_mean, std, each.weights), each)


@PRECISIONS
def test_mixtures(dtype):
    each = pairs(dtype)
    ours, twin = both(lambda *a: information(None, *a), each.mean, each.std, each.weights)
    assert (ours.dtype, np.isnan(ours).nonzero()[0].tolist()) == (dtype, [0, 1, 5])
    assert_allclose(ours, twin, 0, 2e-9 if dtype == np.float64 else 1e-6)


@PRECISIONS
def test_pairs(dtype):
    ours, twin = both(lambda *fields: value(Pairs(*fields)), *pairs(dtype))
    assert (ours.dtype, np.isnan(ours).nonzero()[0].tolist()) == (dtype, [*range(6)])
    assert_allclose(ours, twin, 0, 2e-7 if dtype == np.float64 else 5e-6)


def test_a_result_does_not_depend_on_its_neighbours():
    each, order = pairs(np.float64), np.random.default_rng(1).permutation(420)
    for function in value, lambda p: information(None, p.mean, p.std, p.weights):
        program = jax.jit(function)
        assert_array_equal(program(Pairs(*(a[:, order] for a in each))), program(each)[order])


@PRECISIONS
@pytest.mark.parametrize(("a", "b"), [(2, 2), (7, 33)])
def test_joint_tables(dtype, a, b):
    rng = np.random.default_rng(0)
    ours, theirs = (rng.dirichlet(np.full(k, 0.3), (9, n)) for k, n in ((a, 50), (b, 11)))
    ours[:, 0], ours[2, 1, 0], theirs[3, 1, 0] = np.eye(a)[0], np.nan, np.nan
    ours[:, 2] = 1 / a + 1e-4 * (ours[:, 2] - 1 / a)
    arrays = (each.astype(dtype) for each in (ours, theirs, rng.dirichlet(np.ones(9))))
    found, twin = both(shared_information, *arrays)
    assert np.isnan(found).sum() == 50 + 11 - 1
    assert_allclose(found, twin, *((1e-9, 1e-25) if dtype == np.float64 else (2e-2, 1e-12)))


@PRECISIONS
@pytest.mark.parametrize(("inputs", "classes"), [(1, 2), (301, 7), (3, 200)])
def test_split_tables(dtype, inputs, classes):
    rng = np.random.default_rng(0)
    probs = rng.dirichlet(np.full(classes, 0.1), (9, inputs + 3))
    probs[:, 0], probs[2, 1, 0] = np.eye(classes)[0], np.nan
    probs[:, 2] = 1 / classes + 1e-3 * (probs[:, 2] - 1 / classes)
    arrays = probs.astype(dtype), rng.dirichlet(np.ones(9)).astype(dtype)
    found, twin = both(lambda p, w: eu.decompose(eu.Categorical(probs=p), w), *arrays)
    assert np.isnan(found).sum(0).nonzero()[0].tolist() == [1]
    assert_allclose(found, twin, *((1e-9, 1e-25) if dtype == np.float64 else (1e-3, 1e-12)))


@PRECISIONS
def test_factors(dtype):
    roots = np.random.default_rng(0).normal(size=(11, 37, 60)).astype(dtype)
    grams, columns = roots @ roots.swapaxes(1, 2), roots[..., :5].copy()
    grams[0, 0, 0], grams[1, 0, 0], columns[2, 0, 3] = -1, np.nan, np.nan
    (factors, solved), twins = both(jax.vmap(whiten), grams, columns)
    assert np.isnan(solved).any((1, 2)).nonzero()[0].tolist() == [0, 1, 2]
    for ours, twin in zip((factors, solved), twins, strict=True):
        assert_allclose(ours[2:], twin[2:], 0, 300 * np.finfo(dtype).eps)


def test_eager_calls_and_no_inputs():
    mean, std, weights = np.array([[[0.0], [50.0]], [[1.0], [1.0]], [[0.5], [0.5]]])
    with jax.disable_jit():
        assert_allclose(information(None, mean, std, weights), np.log(2))
    assert eu.decompose(eu.Normal(np.zeros((2, 0)), 1.0)).epistemic.shape == (0,)


def test_sharded_calls():
    mesh = jax.sharding.Mesh(jax.devices()[:1], ("inputs",))
    split = jax.sharding.PartitionSpec("inputs")

    def epistemic(mean):
        return eu.decompose(eu.Normal(mean, 1.0), axis=1).epistemic + mean[:, 0]

    program = jax.jit(jax.shard_map(epistemic, mesh=mesh, in_specs=split, out_specs=split))
    assert_allclose(program(np.array([[0.0, 50.0]] * 4)), np.log(2))


@pytest.mark.parametrize(("setting", "said"), [("0", "pure JAX, since"), ("off", "set it to 0")])
def test_the_switch(setting, said):
    code = "from jaxeu.core.base.native.calls import status; print(status())"
    settings = os.environ | {calls.SWITCH: setting}
    done = subprocess.run([sys.executable, "-c", code], env=settings, capture_output=True)
    assert said in (done.stdout + done.stderr).decode()


@pytest.mark.slow
@pytest.mark.parametrize("width", [16, 64])
def test_other_widths_of_vector(width, tmp_path):
    """With this machine's plainest instructions, so that any CPU runs them."""
    build.compile_to(library := tmp_path / "kernels.so", width)
    chosen = "(pairs or mixtures or tables or factors) and 64"
    code = (
        "import sys, pytest, pathlib; from jaxeu.core.base.native import calls\n"
        "calls.library = lambda _: pathlib.Path(sys.argv[1]); sys.exit(pytest.main(sys.argv[2:]))"
    )
    subprocess.run([sys.executable, "-c", code, library, __file__, "-qk", chosen], check=True)


@pytest.mark.slow
def test_it_builds_for_arm(tmp_path, monkeypatch):
    compiler = "c++" if platform.machine() == "aarch64" else "aarch64-linux-gnu-g++"
    if not shutil.which(compiler):
        pytest.skip(f"it needs {compiler}")
    monkeypatch.setenv("CXX", compiler)
    build.compile_to(tmp_path / "kernels.so", build.NARROWEST)
    assert (tmp_path / "kernels.so").read_bytes()[18] == 183  # ELF's number for AArch64
