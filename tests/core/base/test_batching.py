"""Programs that would deadlock jax 0.10 on a CPU, and their lowering for accelerators."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxeu as eu
from jaxeu.core.base.batching import in_slices
from jaxeu.kernels import Matern32, SquaredExponential


def independent_factorisations(x, y):
    """Two Cholesky factors, a third under ``grad``, and an SVD; none waits for another."""

    def epistemic(kernel, x):
        model = eu.GPMixture([kernel(1.0), kernel(2.0)], 0.1, latent="component")
        return model.condition(x, y).uncertainty(4.0).epistemic

    return (
        epistemic(Matern32, x),
        jax.grad(lambda x: epistemic(SquaredExponential, x))(x).sum(),
        eu.schur(SquaredExponential(), 0.1, x, 2.0, 4.0, [1.0]).r,
        eu.gradient_flow(np.ones(3) + x[:, None] ** np.arange(3), y, np.zeros(3), 1.0)[0],
    )


def data(batch, rows):
    return np.random.default_rng(0).uniform(-3, 3, (2, batch, rows)).astype(np.float32)


@pytest.mark.timeout(300)
@pytest.mark.slow
def test_batched_paths_finish_again_and_again():
    program, (x, y) = jax.jit(jax.vmap(independent_factorisations)), data(200, 50)
    first = np.array(program(x, y))
    assert np.isfinite(first).all()
    for _ in range(20):
        np.testing.assert_array_equal(program(x, y), first)


@jax.jit  # so that it is traced once for all three platforms
@jax.vmap
def everything(x, y):
    key, model = jax.random.key(0), eu.problems.output_scale(latent="function").condition(x, y)
    coins = eu.FiniteModel(jax.nn.softmax(y[:6].reshape(3, 1, 2)))
    members = eu.Normal(x[:, None], 1.0)
    results = (
        independent_factorisations(x, y),
        eu.trichotomy(key, model, 4.0, eu.Draws(x, 60), eu.Probes(y, 2)),
        eu.trichotomy(key, coins, 0, eu.Draws([0], 3), eu.Probes([0], 2)),
        eu.value(members, members),
    )
    return jax.tree.leaves(results)


def lowered(platform):
    return jax.export.export(everything, platforms=[platform])(*data(5, 7)).mlir_module()


def test_no_lapack_call_has_a_batch():
    operands = re.findall(r"@lapack_.*? : \(tensor<([\dx]+)xf32>", lowered("cpu"))
    assert operands
    assert all(shape.count("x") == 1 for shape in operands)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_accelerators_get_whole_batches_in_full_float32(platform):
    text = lowered(platform)
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert products
    assert all("HIGHEST" in product for product in products)
    assert "f64" not in text
    assert "@lapack" not in text


def test_a_users_kernel_multiplies_in_full_precision():
    def epistemic(x):
        model = eu.GPMixture([lambda a, b: a @ b], 0.1, latent="function")
        return model.condition(x, x[:, 0]).uncertainty(x).epistemic

    text = jax.export.export(jax.jit(epistemic), platforms=["cuda"])(np.eye(3)).mlir_module()
    assert all("HIGHEST" in product for product in re.findall(r"stablehlo\.dot_general.*", text))


def sliced(scale, rows):
    return in_slices(lambda some: jnp.sort(scale * some[:, None] * np.arange(500))[:, -2], rows, 20)


def test_lanes_of_a_vmap_share_one_allowance():
    def memory(lanes):
        program = jax.jit(jax.vmap(sliced)).lower(np.ones(lanes), np.ones((lanes, 100))).compile()
        return program.memory_analysis().temp_size_in_bytes

    assert memory(64) < 4 * memory(1)


def test_slices_keep_values_and_gradients_under_vmap():
    scales, rows = np.arange(1.0, 8), np.random.default_rng(0).uniform(size=(7, 45))
    each = jax.vmap(sliced)
    np.testing.assert_allclose(each(scales, rows), 498 * scales[:, None] * rows, 1e-6)
    gradient = jax.grad(lambda scales: each(scales, rows).sum())(scales)
    np.testing.assert_allclose(gradient, 498 * rows.sum(1), 1e-5)
