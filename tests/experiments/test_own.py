import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxeu as eu


def experiment(simulate, **declarations):
    fields = {"__annotations__": {"size": int}, "size": 2, "__module__": __name__}
    return type("Mine", (eu.Experiment,), fields | {"simulate": simulate} | declarations)


@pytest.mark.parametrize("compiled", [True, False])
def test_replicates_are_averaged_and_then_summarised(compiled):
    kind = experiment(
        lambda self, key: {"hit": jax.random.uniform(key) < 0.25},
        outputs={"odds": ()},
        compiled=compiled,
        replicates=lambda self: 600,
        summarise=lambda self, means: {"odds": means["hit"] / (1 - means["hit"])},
    )
    np.testing.assert_allclose(eu.run(kind, 2).odds, 1 / 3, atol=0.1)


@pytest.mark.parametrize(
    ("result", "declarations", "message"),
    [
        ({"y": 1.0}, {}, "must declare its outputs"),
        ({"y": 1.0}, {"outputs": {"y": "n"}}, "must declare its outputs"),
        ({"seed": 1.0}, {"outputs": {"seed": ()}}, "'seed', which is taken"),
        ({"y": 1.0}, {"outputs": {"y": ()}, "static": {"sise"}}, "Did you mean 'size'"),
        ({"z": 1.0}, {"outputs": {"y": ()}}, r"results are \['z'\]"),
        ({"y": 1.0}, {"outputs": {"y": ()}, "coordinates": lambda self: {"m": [1]}}, "labels 'm'"),
        (1.0, {"outputs": {"y": ()}}, "must return a dict"),
        ({"y": np.ones(2)}, {"outputs": {"y": ()}}, r"shape \(2,\)"),
        ({"y": 1.0}, {"outputs": {"y": ("n",)}}, r"shape \(\)"),
        ({"y": "a"}, {"outputs": {"y": ()}, "compiled": False}, "real numbers"),
        (
            {"y": np.ones(2)},
            {"outputs": {"y": ("n",)}, "coordinates": lambda self: {"n": [1, 2, 3]}},
            "'n': 3",
        ),
    ],
)
def test_mistakes_are_named(result, declarations, message):
    with pytest.raises(ValueError, match=message):
        eu.run(experiment(lambda self, key: result, **declarations))


def test_a_traced_shape_suggests_static():
    kind = experiment(lambda self, key: {"y": jnp.ones(self.size)}, outputs={"y": ("n",)})
    with pytest.raises(TypeError, match="must be named in static"):
        eu.run(kind)


def plain(*results):
    answers = iter(results)
    return experiment(lambda self, key: next(answers)(), outputs={"y": ("n",)}, compiled=False)


def test_plain_python_may_change_its_type_but_not_its_shape():
    assert eu.run(plain(lambda: {"y": [0]}, lambda: {"y": [0.5]}), 2).y.values.tolist() == [
        [0],
        [0.5],
    ]
    with pytest.raises(ValueError, match="keep them fixed"):
        eu.run(plain(lambda: {"y": [1, 2]}, lambda: {"y": [9]}), 2)
    with pytest.raises(RuntimeError, match=r"sys\.exit"):
        eu.run(plain(sys.exit))
