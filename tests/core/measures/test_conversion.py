"""Other libraries' distributions. Those of torch and distrax also have stand-ins here."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxeu as eu

RNG = np.random.default_rng(0)
REAL, POSITIVE = RNG.normal(size=(3, 2, 4)), RNG.uniform(0.5, 2, (3, 2, 4))
PROBS, WEIGHTS = POSITIVE / POSITIVE.sum(-1, keepdims=True), np.array([0.1, 0.2, 0.3, 0.4])
ROOT = np.tril(RNG.uniform(0.5, 1, (4, 4)))
LIBRARIES = "numpyro", "torch", "distrax"


@pytest.fixture(params=LIBRARIES)
def make(request):
    """``make(name, ...)`` builds that library's distribution from NumPy arrays."""
    library = request.param
    module = pytest.importorskip(library + ".distributions" * (library != "distrax"))

    def tensor(value):
        if not isinstance(value, np.ndarray):
            return value
        if library == "torch":
            return pytest.importorskip("torch").tensor(np.float32(value), requires_grad=True)
        return jax.numpy.asarray(value)

    def build(name, *arguments, **options):
        return getattr(module, name)(*map(tensor, arguments), **jax.tree.map(tensor, options))

    build.tensor, build.library, build.module = tensor, library, module
    return build


def assert_same(found, right):
    assert jax.tree.structure(found) == jax.tree.structure(right)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(right), strict=True):
        assert ours.shape == theirs.shape
        assert_allclose(ours, theirs, 1e-5, 1e-6)


# By the libraries that have them: each distribution's name, its arguments and an outcome.
DISTRIBUTIONS = {
    LIBRARIES: [
        ("Normal", {"loc": REAL, "scale": POSITIVE[0]}, REAL[0]),
        ("Categorical", {"probs": PROBS}, np.ones(2)),
        ("Categorical", {"logits": REAL}, np.ones(2)),
        ("Bernoulli", {"probs": PROBS}, np.ones(4)),
        ("Bernoulli", {"logits": 40 * REAL}, np.zeros(4)),
    ],
    ("numpyro", "torch"): [
        ("Poisson", {"rate": POSITIVE}, np.arange(4.0)),
        ("MultivariateNormal", {"loc": REAL, "scale_tril": ROOT}, REAL[0]),
        ("MultivariateNormal", {"loc": REAL, "precision_matrix": ROOT @ ROOT.T}, REAL[0]),
        ("LowRankMultivariateNormal", {"loc": REAL, "cov_factor": ROOT, "cov_diag": WEIGHTS}, REAL),
    ],
    ("distrax",): [
        ("MultivariateNormalDiag", {"loc": REAL, "scale_diag": POSITIVE}, REAL[0]),
        ("MultivariateNormalTri", {"loc": REAL, "scale_tri": ROOT}, REAL[0]),
        ("MultivariateNormalFullCovariance", {"loc": REAL}, REAL[0]),
        ("MultivariateNormalDiagPlusLowRank", {"loc": REAL, "scale_u_matrix": ROOT}, REAL[0]),
    ],
}


@pytest.mark.parametrize(
    ("make", "name", "options", "outcome"),
    [
        (library, *case)
        for libraries, cases in DISTRIBUTIONS.items()
        for library in libraries
        for case in cases
    ],
    indirect=["make"],
)
def test_a_law_has_the_librarys_own_density(make, name, options, outcome):
    given = make(name, **options)
    label = outcome.astype(int) if name == "Categorical" else outcome
    right = np.array(given.log_prob(make.tensor(label)).tolist())
    assert eu.as_law(given).batch_shape == tuple(given.batch_shape)
    assert_allclose(eu.surprisal(given, outcome), -right, 1e-4, 1e-6)


def test_every_call_takes_one_directly(make):
    given, law = make("Categorical", probs=PROBS), eu.Categorical(probs=PROBS)
    for call in eu.decompose, eu.entropy, eu.Mixture, lambda law: eu.value(law, law):
        assert_same(call(given), call(law))


def test_laws_over_probabilities(make):
    assert_same(eu.as_law(make("Dirichlet", POSITIVE)), eu.Dirichlet(POSITIVE))
    assert_allclose(eu.as_law(make("Beta", np.ones(2), np.array(3.0))).probs, [[0.75, 0.25]] * 2)


@pytest.mark.parametrize("make", ["torch", "distrax"], indirect=True)
def test_one_hot_laws(make):
    given = make("OneHotCategorical", probs=PROBS)
    assert_same(eu.as_law(given), eu.Categorical(probs=PROBS))
    with pytest.raises(ValueError, match="argmax"):
        eu.surprisal(given, [0, 1])


def test_independent_normals_are_one_vector(make):
    given = make("Independent", make("Normal", REAL, POSITIVE), 1)
    assert_same(eu.as_law(given), eu.MultivariateNormal(REAL, POSITIVE[..., None] ** 2 * np.eye(4)))
    with pytest.raises(ValueError, match="Independent Bernoulli"):
        eu.as_law(make("Independent", make("Bernoulli", probs=PROBS), 1))


@pytest.mark.parametrize("make", ["numpyro", "torch"], indirect=True)
def test_expanded_laws(make):
    given = make("Categorical", probs=PROBS[:, :1])
    right = eu.Categorical(probs=np.broadcast_to(PROBS[:, :1], (5, 3, 2, 4)))
    assert_same(eu.as_law(given.expand((5, 3, 2))), right)


def test_mixtures(make):
    def mixed(weights):
        return make("MixtureSameFamily", make("Categorical", probs=weights), members)

    members = make("Normal", REAL, POSITIVE)
    right = eu.decompose(eu.Normal(REAL, POSITIVE), WEIGHTS, axis=-1)
    assert_same(eu.decompose(mixed(np.tile(WEIGHTS, (3, 2, 1)))), right)
    with pytest.raises(ValueError, match="differ between inputs"):
        eu.as_law(mixed(PROBS))
    with pytest.raises(ValueError, match="already a mixture"):
        eu.Mixture(mixed(PROBS))


def test_any_other_is_refused_by_name(make):
    with pytest.raises(ValueError, match=f"no law for {make.library}'s Laplace"):
        eu.decompose(make("Laplace", REAL, POSITIVE))


@pytest.mark.parametrize("member", ["log_prob", "sample"])
def test_a_subclass_that_redefines_the_distribution_is_refused_by_name(make, member):
    normal, coin = make("Normal", REAL, POSITIVE), make("Bernoulli", probs=PROBS)
    mixture = make("MixtureSameFamily", make("Categorical", probs=PROBS), normal)
    nested = make("Independent", normal, 1)
    mixin = type("Mixin", (), {member: lambda self, value: 0.0})
    for given in mixture, coin, normal:
        given.__class__ = type("Tempered", (mixin, type(given)), {})
        with pytest.raises(ValueError, match=f"Tempered overrides {member} of {make.library}'s"):
            eu.decompose(given)
    with pytest.raises(ValueError, match="Tempered overrides"):
        eu.as_law(nested)


def test_a_subclass_that_keeps_the_distribution_is_read(make):
    class ByVariance(make.module.Normal):
        def __init__(self, mean, variance):
            super().__init__(mean, variance**0.5)

        def mode(self):
            return self.loc

        def describe(self):
            return "a normal"

    given = ByVariance(make.tensor(REAL), make.tensor(POSITIVE**2))
    assert_same(eu.as_law(given), eu.Normal(REAL, POSITIVE))


def test_a_subclass_of_jaxeus_own_is_held_to_the_same_rule():
    class Laplace(eu.Normal):
        def log_prob(self, outcome):
            return -abs(outcome - self.mean) - np.log(2)

    with pytest.raises(ValueError, match="Laplace overrides log_prob of jaxeu's Normal"):
        eu.entropy(Laplace(0.0, 1.0))


def test_numpyro_under_jit_and_grad():
    normal = pytest.importorskip("numpyro.distributions").Normal
    assert jax.jit(jax.grad(lambda std: eu.entropy(normal(0.0, std))))(2.0) == 0.5


def stand_in(library, name, **attributes):
    instance = type(name, (), {"__module__": f"{library}.distributions", "log_prob": None})()
    vars(instance).update(attributes)
    return instance


def test_stand_ins():
    inner = stand_in("torch", "Categorical", probs=PROBS, logits=0 * PROBS)
    one_hot = stand_in("torch", "OneHotCategorical", _categorical=inner, probs=PROBS)
    assert_same(eu.as_law(one_hot), eu.Categorical(probs=PROBS))
    coin = stand_in("distrax", "Bernoulli", _probs=None, _logits=REAL, logits=REAL)
    assert_same(eu.as_law(coin), eu.Bernoulli(logits=REAL))
    beta = stand_in("distrax", "Beta", alpha=1.0, beta=3.0)
    assert_same(eu.as_law(beta), eu.Dirichlet([3.0, 1.0]))
    vector = stand_in("distrax", "MultivariateNormalDiag", loc=REAL, covariance=lambda: np.eye(4))
    assert_same(eu.as_law(vector), eu.MultivariateNormal(REAL, np.eye(4)))


def test_laws_pass_through():
    for law in eu.Poisson(1), eu.Mixture(eu.Poisson([1])):
        assert eu.as_law(law) is law
    with pytest.raises(ValueError, match=r"must be a law, but is a numpy\.ndarray"):
        eu.as_law(PROBS)
