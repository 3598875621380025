"""Every traceable public call, under ``jax.shard_map``. ``test_shard_map`` runs this in a
process of its own, since the number of devices is fixed when JAX starts.

Each case takes two numbers that vary over different axes of the mesh, so its arguments are a mix
of sharded and replicated arrays.
"""

import sys
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import PartitionSpec

import jaxeu as eu
from jaxeu import curiosity, kernels, problems

RNG = np.random.default_rng(0)
MEANS = RNG.normal(size=(3, 4)).astype(np.float32)
X = RNG.normal(size=(6, 2)).astype(np.float32)
CLASSES, INDICES = np.array([0, 1, 1, 0, 1, 0]), np.arange(4)
A, B = np.float32([0.5, 1.0]), np.float32([1.5, 2.0])


def key_of(b):
    return jax.random.key((2 * b).astype(jnp.int32))


def weights_of(b):
    return jnp.stack([b, 1.0, 2.0])


LAWS = {
    "Normal": lambda a: eu.Normal(a * MEANS, 1.0),
    "Categorical": lambda a: eu.Categorical(logits=a * MEANS[..., None] * np.arange(3)),
    "Bernoulli": lambda a: eu.Bernoulli(logits=a * MEANS),
    "Poisson": lambda a: eu.Poisson(jnp.exp(a * MEANS)),
    "MultivariateNormal": lambda a: eu.MultivariateNormal(a * X.reshape(3, 2, 2), a * np.eye(2)),
    "Dirichlet": lambda a: eu.Dirichlet(jnp.exp(a * MEANS[..., None] * np.arange(2))),
}


class Coins(NamedTuple):
    """A user's own belief: the chance of each of two hypotheses."""

    weights: jax.Array

    def members(self, x):
        return eu.Bernoulli(probs=jnp.asarray([[0.1, 0.3, 0.5, 0.7], [0.9, 0.5, 0.5, 0.2]])[:, x])

    def condition(self, x, y):
        return Coins(self.weights * jnp.exp(self.members(x).log_prob(y).sum(1)))

    def predict(self, x):
        return eu.Mixture(self.members(x), self.weights)

    def uncertainty(self, x):
        return eu.decompose(self.predict(x))

    def value(self, candidates, targets):
        return eu.value(self.members(candidates), self.members(targets), self.weights)


def gp(a, **options):
    each = [kernels.Matern52(a), kernels.SquaredExponential()]
    return eu.GPMixture(each, 0.1, latent="function", **options).condition(X, X[:, 0])


def linearised(a):
    network = nn.Sequential([nn.Dense(3), nn.tanh, nn.Dense(1)])
    params = jax.tree.map(lambda leaf: a * leaf, network.init(jax.random.key(0), X))
    return eu.linearise(network.apply, params, X, CLASSES, "bernoulli")


BELIEFS = {  # each with the inputs to ask it about
    "GPMixture": (gp, X),
    "FiniteModel": (lambda a: eu.FiniteModel(LAWS["Categorical"](a).probs), INDICES),
    "Ensemble of normals": (lambda a: eu.Ensemble(LAWS["Normal"](a)), INDICES),
    "Ensemble of classes": (lambda a: eu.Ensemble(LAWS["Categorical"](a)), INDICES),
    "own belief": (lambda a: Coins(jnp.stack([a, 1.0])), INDICES),
    "normal GLM": (lambda a: eu.GLM("normal").condition(a * X, X[:, 0] + CLASSES), X),
    "bernoulli GLM": (lambda a: eu.GLM("bernoulli").condition(a * X, CLASSES), X),
    "categorical GLM": (lambda a: eu.GLM("categorical", classes=3).condition(a * X, CLASSES), X),
    "poisson GLM": (lambda a: eu.GLM("poisson").condition(a * X, CLASSES), X),
    "linearise": (linearised, X),
}


def measures(name):
    def case(a, b):
        law = LAWS[name](a)
        mixture = eu.Mixture(law, weights_of(b))
        found = [eu.decompose(mixture), eu.entropy(law), eu.surprisal(mixture, np.ones(2)[:, None])]
        return [*found, mixture.mean, mixture.variance, mixture.quantile(b / 4)]

    def of_vectors(a, b):
        mixture = eu.Mixture(LAWS[name](a), weights_of(b))
        return eu.decompose(mixture), mixture.log_prob(b * np.ones(2)), mixture.quantile(b / 4)

    return of_vectors if name == "MultivariateNormal" else case


def value(name):
    return lambda a, b: eu.value(LAWS[name](a), LAWS[name](b))


def gradient(case):
    def total(a, b):
        return sum(leaf.sum() for leaf in jax.tree.leaves(case(a, b)))

    return lambda a, b: jax.grad(total, (0, 1))(a + 0 * b, b + 0 * a)


def answers(name):
    def case(a, b):
        make, x = BELIEFS[name]
        belief, x = make(a), b * x if x is X else (x + b.astype(int)) % 4
        return belief.predict(x).mean, belief.uncertainty(x), belief.value(x, x[:2])

    return case


def plans(name):
    def case(a, b):
        make, x = BELIEFS[name]
        same, different = eu.Draws(x, 3), eu.Probes(x, 2)
        return eu.trichotomy(key_of(b), make(a), x[:2], same, different, replicates=4)

    return case


def batch(a, b):
    """One belief serves, since ``trichotomy`` picks its probes by the same code."""
    belief, costs = eu.Ensemble(LAWS["Categorical"](a)), b + INDICES
    return eu.choose(key_of(b), belief, INDICES, INDICES[:2], 2, costs=costs, replicates=4)


def gp_calls(a, b):
    belief, model = gp(a), eu.GPMixture([kernels.Matern32()], 0.1, latent="component")
    return (
        belief.log_evidence,
        belief.sample_functions(key_of(b), X, 2),
        eu.expected_epistemic(key_of(b), belief.given_component(), b * X, X[:2], replicates=2),
        model.learning_curve(a * X, X[:, 0], b * X, [0, 3]),
        eu.GPMixture.from_draws([kernels.Matern32(a)], 0.1, X, b * X[:, 0]).predict(X).mean,
        eu.schur(kernels.Matern32(a), 0.1, X[:, 0], b, 3.0, [1.0, 2.0]),
    )


def tables(a, b):
    joint = jax.nn.softmax(a * b * MEANS.ravel()).reshape(3, 2, 2)
    pair = joint.sum(0)
    found = eu.mutual_information(pair), eu.conditional_entropy(pair), eu.to_bits(a)
    return found, eu.value_of_joint(joint)


def paper(a, b):
    two, terms = problems.two_region(a / 10, b / 10), jax.nn.sigmoid(X)
    return (
        two.expected_curve([0, 4]),
        two.learning_curve(*two.sample(key_of(b), 4), [1], [0, 4]),
        problems.amplitude().sample_curve(key_of(b), 8 * a, [2, 4]),
        problems.lengthscale().sample_curve(key_of(b), 8 * a, [2, 4]),
        problems.output_scale().sample(key_of(b), 4),
        eu.falsify(a * terms[:, 0] / 2, b * terms[:, 1] / 4),
        eu.falsify(a * terms[:, 0] / 2, b * terms[:, 1] / 4, method="betting"),
    )


def training(a, b):
    x, y, start = a * X, b * X[:, 0], np.zeros(2)
    return (
        eu.gradient_flow(x, y, start, 1.0),
        eu.gradient_descent(x, y, start, 0.1, 3),
        eu.gradient_descent(x, y, start, 0.1, 3, literal=True),
        eu.train_ensemble(
            key_of(b),
            eu.MLP(hidden=[2]),
            optax.adam(0.01),
            sample=lambda key: (x, y[:, None]),
            loss=optax.l2_loss,
            members=2,
            checkpoints=[0, 2],
        ),
    )


def rewards(a, b):
    seen = curiosity.Transitions(a.astype(int), 0, b.astype(int))
    model = curiosity.CountModel(3, 2)
    after = model.update(seen)
    each = curiosity.epistemic, curiosity.entropy, curiosity.surprisal
    progress = curiosity.progress(jnp.zeros((3, 2)), model, after, seen)
    return progress, [reward(after, seen) for reward in each]


def exploration(a, b):
    world = curiosity.Rooms(layout="none")
    model = curiosity.EnsembleModel(key_of(a), world, members=2, capacity=8)
    return curiosity.explore(key_of(b), world, "epistemic", steps=4096, model=model).visits


def dynamics(a, b):
    world = curiosity.Rig()
    model = curiosity.DynamicsModel(key_of(a), 4, 3, capacity=24)
    found = curiosity.explore(key_of(b), world, steps=24, agent="planner", model=model)
    return found.model.seen, curiosity.explore(key_of(b), world, "rnd", steps=1).model.seen


def decompositions(a, b):
    """With a derivative in weights that are equal along the first axis of the mesh."""

    def epistemic(weights, name):
        return eu.decompose(LAWS[name](a), weights).epistemic.sum()

    weights, names = weights_of(b), ("Normal", "Poisson", "Categorical")
    slope = jax.jvp(lambda weights: epistemic(weights, "Poisson"), [weights], [MEANS[:, 0]])[1]
    return slope, [epistemic(weights, name) for name in names]


def replicated_model(a, b):
    """The usual way to use several devices: one model, and a share of the inputs on each."""
    return gp(1.0).uncertainty(a * X), linearised(1.0).uncertainty(b * X)


PLANNED = [name for name in BELIEFS if name not in ("categorical GLM", "linearise")]
TRACED = (
    {f"measures of {name}": measures(name) for name in LAWS}
    | {f"value of {name}": value(name) for name in LAWS if name != "Dirichlet"}
    | {f"answers of {name}": answers(name) for name in BELIEFS}
    | {f"plans of {name}": plans(name) for name in PLANNED}
    | {"dynamics": dynamics}
    | {"gradient of a value": gradient(value("Normal"))}
    | {case.__name__: case for case in (batch, gp_calls, tables, paper, rewards, exploration)}
)


def sharded(case):
    def on_device(a, b):
        return jax.tree.map(lambda leaf: jnp.asarray(leaf)[None, None], case(a[0], b[0]))

    mesh = jax.make_mesh((2, 2), ("a", "b"), (jax.sharding.AxisType.Auto,) * 2)
    specs = PartitionSpec("a"), PartitionSpec("b")
    return jax.jit(
        jax.shard_map(on_device, mesh=mesh, in_specs=specs, out_specs=PartitionSpec("a", "b"))
    )


def compare(case):
    """Each device's results are those of a plain call on its own numbers."""
    found, plain = jax.tree.leaves(sharded(case)(A, B)), jax.jit(case)
    for row, column in np.ndindex(2, 2):
        for ours, right in zip(found, jax.tree.leaves(plain(A[row], B[column])), strict=True):
            np.testing.assert_allclose(np.asarray(ours)[row, column], right, 1e-3, 1e-5)


def check_decompose():
    compare(decompositions)


def check_models():
    compare(replicated_model)
    compare(training)


def check_types():
    for name, case in TRACED.items():
        print(name, flush=True)
        sharded(case).trace(A, B)


if __name__ == "__main__":
    {"decompose": check_decompose, "models": check_models, "types": check_types}[sys.argv[1]]()
