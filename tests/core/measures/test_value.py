import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import finite_differences, pair_value, shannon

import jaxeu as eu
from jaxeu.core.base import block_size
from jaxeu.core.measures import value as members
from jaxeu.kernels import Matern32, Ramp, Scaled, SquaredExponential

X, Y = [-2.5, -1.0, 0.3, 1.7, 2.8], [0.4, -0.9, 0.2, 1.3, 0.8]
# By dense quadrature. For each probe: gain and value under "component", then under "function".
REFERENCE = {
    ("amplitude", 4.0): {
        2.9: (0.0, -0.000421814356322, 0.384112396965, 0.039775302565),
        4.0: (0.0112112061744, 0.0107385282948, 1.59086448157, 1.25480009264),
        7.0: (0.089555543083, 0.00159189872803, 2.05785979216, 0.00167050714358),
    },
    ("output_scale", 4.0): {
        2.9: (0.000722535205156, 0.000170149388193, 0.393407879885, 0.0435245413676),
        4.0: (0.0417374323532, 0.0406156044315, 1.57894406159, 1.24361257449),
        7.0: (0.0435631133749, 0.00647194642914, 1.7385080159, 0.00654935087828),
    },
    ("lengthscale", 4.0): {
        2.9: (0.00782556236926, -0.00602666651344, 0.385900152104, 0.0424554061233),
        4.0: (0.0231887574051, 0.0212525761583, 1.42710537138, 1.09524059122),
        7.0: (0.00098458071812, -0.00907916735209, 1.62833963399, 0.00163713111485),
    },
    ("two_sided", 5.0): {
        -8.0: (0.498275194385, 0.0, 3.50385170568, 0.0),
        2.9: (0.0, -0.000204987397215, 0.384112396965, 0.00282268642728),
        5.0: (0.0895409964333, 0.0879590254807, 2.05277768585, 1.71077940249),
    },
}


@pytest.mark.parametrize("latent", ["component", "function"])
@pytest.mark.parametrize(("problem", "query"), REFERENCE)
@pytest.mark.usefixtures("either_path")
def test_gp_reference_values(x64, problem, query, latent):
    probes = REFERENCE[problem, query]
    belief = getattr(eu.problems, problem)(latent=latent).condition(X, Y)
    gain, value = np.split(np.array([*probes.values()]).T, 2)[latent == "function"]
    assert_allclose(belief.value([*probes], query), [gain, gain - value, value], atol=1e-7)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-7), (np.float32, 2e-4)])
@pytest.mark.usefixtures("either_path")
def test_crossing_means(x64, dtype, tolerance):
    model = eu.problems.amplitude([0, 3], lengthscale=20, noise_variance=0.001)
    worth = model.value(np.array([3], dtype), np.array([4], dtype))
    assert worth.value.dtype == dtype
    assert_allclose(np.ravel(worth), [0, 0.391610373795, -0.391610373795], atol=tolerance)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_random_mixtures_against_a_dense_grid(x64, seed):
    random = np.random.default_rng(seed)
    kernels = [
        Scaled(Matern32(random.uniform(1, 9), random.uniform(0.5, 2)), Ramp(random.normal(), 0.0))
        for _ in range(3)
    ]
    noises, ends = random.uniform(0.02, 0.2, 3), random.uniform(1, 3, 2)
    belief = eu.GPMixture(kernels, noises, latent="component").condition([0.3], [1.0])
    points = [0.3, *ends]
    joint = np.array([[[k(a, b) for a in points] for b in points] for k in kernels])
    joint += noises[:, None, None] * np.eye(3)
    means = joint[:, 1:, 0] / joint[:, :1, 0]
    covariances = joint[:, 1:, 1:] - means[..., None] * joint[:, :1, 1:]
    assert_allclose(
        belief.value(*ends)[::2], pair_value(belief.weights, means, covariances), 0, 2e-7
    )


def test_one_gp_is_worth_its_correlation(x64):
    model = eu.GPMixture([SquaredExponential()], 0.5, latent="function")
    correlation = np.exp(-(np.subtract.outer([0, 1, 9], [0, 2]) ** 2) / 2) / 1.5
    assert_allclose(model.value([0, 1, 9], [0, 2]).value, -np.log1p(-(correlation**2)) / 2)


@pytest.mark.parametrize("latent", ["component", "function"])
@pytest.mark.slow
def test_gradients_in_the_candidates_place_and_the_labels(x64, latent):
    @jax.jit
    def worth(point):
        belief = eu.problems.output_scale(latent=latent).condition(X, point[2] * jnp.array(Y))
        return belief.value(point[0], point[1]).value

    point = np.array([3.4, 4.0, 1.2])
    assert_allclose(jax.grad(worth)(point), finite_differences(worth, point, 1e-4), 1e-4, 1e-6)


@pytest.mark.slow
def test_value_under_vmap_and_in_slices(x64, monkeypatch):
    belief, pool = eu.problems.amplitude().condition(X, Y), np.linspace(2, 6, 7)
    whole = belief.value(pool, [4.0, 5.0])
    assert_allclose(jax.vmap(lambda x: belief.value(x, [4.0, 5.0]))(pool), whole, atol=1e-14)
    law = eu.Categorical(logits=np.random.default_rng(0).normal(size=(3, 11, 4)))
    whole = eu.value(law, law)
    monkeypatch.setattr(block_size, "entries", lambda _: 4 * 44 * 3)
    members.members_value.clear_cache()
    assert_allclose(eu.value(law, law), whole, atol=1e-14)


def entropies(joint):
    """Gain, redundancy and value of ``joint[latent, observation, target]``."""

    def h(*summed):
        return shannon(joint.sum(summed).ravel())

    gain = h(1, 2) + h(0, 2) - h(2)
    redundancy = h(1) + h(0) - h() - h(0, 1)
    return gain, redundancy, gain - redundancy


def test_joint_tables(x64):
    joints = np.random.default_rng(0).dirichlet(np.ones(24), 5).reshape(5, 2, 3, 4)
    joints[0, ..., 1] = 0
    joints[0] /= joints[0].sum()
    assert_allclose(np.transpose(eu.value_of_joint(joints)), [*map(entropies, joints)], atol=1e-14)
    xor = np.fromfunction(lambda j, z, y: (z == j ^ y) / 4, (2, 2, 2), dtype=int)
    assert_allclose(eu.value_of_joint(xor), np.log(2) * np.array([0, 1, -1]))


def test_categorical_members_and_finite_models(x64):
    random = np.random.default_rng(1)
    probs, weights = random.dirichlet(np.ones(3), (4, 5)), random.dirichlet(np.ones(4))
    probs[0, 0] = 0, 0, 1
    joints = np.einsum("m,mca,mtb->ctmab", weights, probs[:, :3], probs[:, 3:])
    expected = np.moveaxis([[entropies(joint) for joint in row] for row in joints], -1, 0)
    laws = [eu.Categorical(probs=part) for part in np.split(probs, [3], 1)]
    assert_allclose(eu.value(*laws, weights), expected, atol=1e-14)
    swapped = [eu.Categorical(logits=law.logits.swapaxes(0, 1)) for law in laws]
    assert_allclose(eu.value(*swapped, 2 * weights, axis=1), expected, atol=1e-14)
    assert_allclose(eu.FiniteModel(probs, weights).value([0, 1, 2], [3, 4]), expected, atol=1e-14)


def test_the_pairing_of_members_decides_the_value():
    law = eu.Categorical(probs=np.array([[[0.9, 0.1]], [[0.1, 0.9]]])[[0, 0, 1, 1]])
    shuffled = eu.Categorical(probs=law.probs[np.array([0, 2, 1, 3])])
    assert_allclose(np.ravel(eu.value(law, law)), [0.368064207, 0.146310513, 0.221753694], 1e-5)
    assert_allclose(np.ravel(eu.value(law, shuffled)), [0.368064207, 0.368064207, 0], atol=1e-6)


def test_normal_members(x64):
    random = np.random.default_rng(2)
    means, stds = 2 * random.normal(size=(4, 2)), random.uniform(0.3, 2, (4, 2))
    weights = random.dirichlet(np.ones(4))
    worth = eu.value(*(eu.Normal(means[:, [i]], stds[:, [i]]) for i in range(2)), weights)
    expected = pair_value(weights, means, stds[..., None] ** 2 * np.eye(2))
    assert_allclose(np.ravel(worth[::2]), expected, atol=2e-7)


@pytest.mark.slow
def test_gradients_through_normal_members(x64):
    @jax.jit
    def worth(point):
        laws = (eu.Normal(point[i][:, None], 1 + point[i + 1][:, None] ** 2) for i in (0, 2))
        return eu.value(*laws, jnp.exp(point[4])).value[0, 0]

    point = np.random.default_rng(0).normal(size=(5, 3))
    assert_allclose(jax.grad(worth)(point), finite_differences(worth, point, 1e-4), 1e-4, 1e-6)


def test_members_far_apart_in_float32():
    law = eu.Normal(np.float32([[0], [1e4], [2e4]]), np.float32([[1e-3], [1], [1e2]]))
    assert_allclose(np.ravel(eu.value(law, law)), np.log([3, 1, 3]), atol=1e-5)


LAW = eu.Normal(np.zeros((3, 2)), 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: eu.value(eu.Mixture(LAW), LAW), "lost the covariance"),
        (lambda: eu.value(np.ones((3, 2)), LAW), "must be a law"),
        (lambda: eu.value(LAW, eu.Normal(np.zeros((4, 2)), 1)), "3 members.*4"),
        (lambda: eu.value(LAW, eu.Normal(np.zeros(3), 1)), r"\[members, inputs\]"),
        (lambda: eu.value(LAW, eu.Categorical(logits=np.zeros((3, 2, 2)))), "both"),
        (lambda: eu.value_of_joint(np.ones((2, 2, 2))), "sum to 1"),
        (lambda: eu.problems.two_region().value([2], [1]), "candidates must hold integers"),
        (lambda: eu.problems.amplitude().value([np.nan], [1]), "candidates must be finite"),
        (lambda: eu.problems.amplitude().value([[0, 1]], [1]), "candidates has shape"),
        (lambda: eu.problems.amplitude(noise_variance=1e-7).value(1, 1), "ill-conditioned"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("model", [eu.problems.amplitude(), eu.problems.two_region()])
def test_a_wrong_traced_candidate_gives_nan(model):
    worth = jax.jit(lambda x: model.value(x, 1))(jnp.array([1, np.nan]))
    assert np.isnan(worth).tolist() == [[False, True]] * 3
