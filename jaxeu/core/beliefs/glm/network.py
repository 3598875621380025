"""``linearise``: a trained network as a ``GLM``, by its first-order expansion in the weights.

This is the model of the linearised Laplace approximation (MacKay, 1992; Immer et al., 2021). The
mean stays at the trained weights, and the covariance is the variational one: a trained network is
so sure of its own rows that the curvature at its weights alone would learn little from them.
"""

import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxeu.core.base import checks, precision
from jaxeu.core.base.batching import in_slices
from jaxeu.core.base.checks import Numbers
from jaxeu.core.base.numerics import einsum, full_precision
from jaxeu.core.base.pytree import replaced, unchecked
from jaxeu.core.beliefs.glm.design import Basis, Design, Features, Jacobian, check_weights, widest
from jaxeu.core.beliefs.glm.fitting import checked_rows, fitted
from jaxeu.core.beliefs.glm.likelihoods.names import check_name, likelihood_of, variance
from jaxeu.core.beliefs.glm.likelihoods.protocol import Likelihood
from jaxeu.core.beliefs.glm.model import GLM, glm_of
from jaxeu.core.beliefs.glm.posterior import Posterior

ROWS = 256  # that go through the network at once
PROBE_ROWS = 8


class Network(NamedTuple):
    """A network with its floating arrays taken out. It is hashable, so that it can be static."""

    apply: Callable[[Any, Any], Any]
    structure: Any
    others: tuple[Any, ...]  # the leaves that are no arrays; None in an array's place
    shape: tuple[int, ...]  # of one input
    dtype: Any

    def __call__(self, arrays: list[Any], changed: dict[int, Array], x: Array) -> Array:
        """The outputs ``[n, outputs]``, with some of the arrays changed."""
        leaves = [changed.get(i, array) for i, array in enumerate(arrays)]
        leaves = [other if a is None else a for a, other in zip(leaves, self.others, strict=True)]
        with full_precision():
            outputs = self.apply(self.structure.unflatten(leaves), x.astype(self.dtype))
        if not hasattr(outputs, "shape") or outputs.shape[:1] != x.shape[:1] or outputs.ndim > 2:
            raise ValueError(
                f"apply(params, x) must return one array [n] or [n, outputs], but for {len(x)} "
                f"inputs it returned {jax.tree.map(jnp.shape, outputs)}"
            )
        return outputs.reshape(len(x), -1)


class Head(NamedTuple):
    """Where the last layer's arrays are among the leaves."""

    kernel: int
    axis: int  # of the outputs: 1 in flax, and 0 in equinox
    bias: int | None


class NetworkBasis(Basis):
    _static = ("outputs", "network", "free")
    network: Network
    free: Head | tuple[int, ...]  # the last layer; or the leaves that hold all the weights
    arrays: list[Any]
    likelihood: Likelihood

    def entries(self, x: Array) -> int:
        if isinstance(head := self.free, Head):
            return self.arrays[head.kernel].shape[1 - head.axis] + (head.bias is not None)
        return self.outputs * sum(self.arrays[i].size for i in head)

    def weights(self, x: Array) -> int:
        entries = self.entries(x)
        return entries * self.outputs if isinstance(self.free, Head) else entries // self.outputs

    def inputs(self, value: Any, name: str, like: Any = None) -> Any:
        given, shape = checks.array(value, name), self.network.shape
        if not given.ndim or given.shape[1:] != shape:
            raise ValueError(
                f"{name} has shape {given.shape}, but the network was given inputs of shape "
                f"[{', '.join(map(str, ('n', *shape)))}]"
            )
        precision.check_columns(
            given.reshape(len(given), math.prod(shape)), name, self.network.dtype
        )
        return (
            checks.finite(given, name, self.network.dtype)
            if given.dtype.kind not in "iub"
            else given
        )

    def adapted(self, x: Array, counts: Array) -> Basis:
        return self

    def trained(self) -> Array:
        if not isinstance(head := self.free, Head):
            return jnp.concatenate([jnp.ravel(self.arrays[i]) for i in head]).astype(widest())
        kernel = jnp.moveaxis(self.arrays[head.kernel], head.axis, 1)
        if head.bias is not None:
            kernel = jnp.vstack([kernel, jnp.ravel(self.arrays[head.bias])])
        return self.likelihood.contrast(kernel.astype(widest())).ravel()

    def _outputs(self, changed: dict[int, Array], x: Array) -> Array:
        return self.likelihood.contrast(self.network(self.arrays, changed, x).astype(widest()))

    def _features(self, head: Head, x: Array) -> Array:
        """What the first output's weights multiply. The second output is taken from the first, so
        that log probabilities serve as logits."""

        def first(kernel: Array) -> Array:
            outputs = self.network(self.arrays, {head.kernel: kernel}, x[None])[0]
            return outputs[0] - outputs[1:2].sum()

        features = jax.grad(first)(self.arrays[head.kernel]).take(0, head.axis).astype(widest())
        return features if head.bias is None else jnp.append(features, 1)

    def _jacobian(self, free: tuple[int, ...], x: Array) -> Array:
        weights = {i: self.arrays[i] for i in free}
        parts = jax.jacrev(lambda changed: self._outputs(changed, x[None])[0])(weights)
        return jnp.hstack([parts[i].reshape(self.outputs, -1) for i in free]).astype(widest())

    def design(self, x: Array) -> Design:
        def block(x: Array) -> Design:
            outputs = self._outputs({}, x)
            if isinstance(free := self.free, Head):
                design: Design = Features(outputs, jax.vmap(lambda a: self._features(free, a))(x))
            else:
                design = Jacobian(outputs, jax.vmap(lambda a: self._jacobian(free, a))(x))
            return replaced(design, offset=outputs - design.times(self.trained()))

        return in_slices(block, x, ROWS)

    @jax.jit
    def misfit(self, x: Array) -> Array:
        """How far a change to the head's weights moves the outputs otherwise than as a last layer's
        would, as a share of the move."""
        head: Any = self.free
        rng, arrays = np.random.default_rng(0), list(self.arrays)
        for place in {head.kernel, head.bias} - {None}:
            old = arrays[place]
            scale = 10 * jnp.maximum(abs(old).max(), 0.1)  # enough to show any curvature
            arrays[place] = old + scale * rng.normal(size=old.shape).astype(old.dtype)
        moved, design = replaced(self, arrays=arrays), self.design(x)
        change = moved._outputs({}, x) - self._outputs({}, x)
        expected = design.times(moved.trained() - self.trained())
        return jnp.sqrt(einsum("nk,nk->", *[change - expected] * 2) / (change * change).sum())


def linearise(
    apply: Callable[[Any, Any], Any],
    params: Any,
    x: Numbers,
    y: Numbers,
    likelihood: str,
    *,
    over: Literal["last", "all"] = "last",
    prior_variance: Numbers | str = "evidence",
    noise_variance: Numbers | str | None = None,
) -> GLM:
    """The ``GLM`` of a trained JAX network, about its weights. Its inputs are the network's own.

    Args:
        apply: ``apply(params, x)`` gives the means, logits or log rates of a batch of inputs. For
            flax it is ``network.apply``; for equinox, ``lambda model, x: jax.vmap(model)(x)``.
        params: any pytree. Of flax's variables, only the ``"params"`` are weights.
        x: the inputs that it was trained on, and ``y`` their labels.
        likelihood: as for ``GLM``; so are ``prior_variance`` and ``noise_variance``.
        over: the weights that count as unknown: the ``"last"`` dense layer's, or ``"all"``.
    """
    check_name(likelihood)
    if over not in ("last", "all"):
        raise ValueError(f'over must be "last" or "all", but is {over!r}')
    inputs = checks.some(checks.array(x, "x"), "x")
    network, arrays, paths = _taken_apart(apply, params, inputs)
    outputs = network(arrays, {}, jnp.asarray(inputs[:PROBE_ROWS]))
    _check_outputs(outputs, likelihood)
    classes = outputs.shape[1] if likelihood == "categorical" else None
    labels = likelihood_of(likelihood, classes, noise_variance)
    plain = likelihood_of(likelihood, classes, None)
    basis = unchecked(
        NetworkBasis, outputs=labels.outputs, network=network, arrays=arrays, likelihood=plain
    )
    traced = checks.is_tracing() or any(map(checks.is_traced, jax.tree.leaves((arrays, x, y))))
    with nullcontext() if traced or jax.enable_x64.value else precision.float64():
        rows = checked_rows(basis, labels, inputs, y)
        if over == "all":
            basis = replaced(basis, free=tuple(paths))
            check_weights(basis.weights(inputs), 'use over="last"')
        else:
            basis = _with_head(basis, paths, outputs.shape[1], rows[0][:PROBE_ROWS])
            check_weights(basis.weights(inputs), "end the network in a narrower layer")
        prior = Posterior(basis, labels, variance(prior_variance, "prior_variance"))
        belief = glm_of(fitted(prior, *rows, basis.trained()))
        return belief if traced else jax.device_get(belief)


def _taken_apart(apply: Any, params: Any, x: Any) -> tuple[Network, list[Any], dict[int, Any]]:
    """The network, its arrays, and the path to each array of weights by its place."""
    if not callable(apply):
        raise ValueError(f"apply must be a function apply(params, x), but is {apply!r:.60}")
    found, structure = jax.tree.flatten_with_path(params)
    arrays = [jnp.asarray(a) if isinstance(a, jax.Array | np.ndarray) else None for _, a in found]
    others = tuple(leaf if a is None else None for (_, leaf), a in zip(found, arrays, strict=True))
    paths = {
        place: path
        for place, ((path, _), array) in enumerate(zip(found, arrays, strict=True))
        if array is not None and jnp.issubdtype(array.dtype, jnp.floating)
    }
    named = {i: path for i, path in paths.items() if path[:1] == (jax.tree_util.DictKey("params"),)}
    if not paths:
        raise ValueError("params holds no arrays of floats; give the network's weights")
    dtype = jax.dtypes.canonicalize_dtype(x.dtype)
    return Network(apply, structure, others, x.shape[1:], dtype), arrays, named or paths


def _check_outputs(outputs: Array, likelihood: str) -> None:
    count = outputs.shape[1]
    if (count > 1) != (likelihood == "categorical"):
        wanted = "a logit for each class" if count == 1 else "one"
        other = '; for a single logit, use "bernoulli"' if count == 1 else ""
        raise ValueError(
            f"the network gives {count} for each input, but a {likelihood} likelihood needs "
            f"{wanted}{other}"
        )
    if checks.is_traced(outputs):
        return
    values = checks.finite(outputs, "what apply returns")
    if count > 1 and values.min() >= 0 and abs(values.sum(1) - 1).max() < checks.SUM_TOLERANCE:
        raise ValueError("apply returns probabilities; give the logits, from before the softmax")


def _with_head(basis: NetworkBasis, paths: dict[int, Any], outputs: int, x: Array) -> NetworkBasis:
    """The last layer is found by what it does, since the order of leaves is that of their names."""

    def biases(kernel: int) -> list[int | None]:
        beside = (i for i, path in paths.items() if path[:-1] == paths[kernel][:-1] and i != kernel)
        return [*(i for i in beside if basis.arrays[i].shape in shapes), None]

    shapes = [(outputs,), (1, outputs)] + [()] * (outputs == 1)
    bases = [
        replaced(basis, free=Head(kernel, axis, bias))
        for kernel in reversed(paths)
        for axis in (1, 0)
        if basis.arrays[kernel].ndim == 2 and basis.arrays[kernel].shape[axis] == outputs
        for bias in biases(kernel)
    ]
    traced = checks.is_tracing() or any(map(checks.is_traced, [x, *basis.arrays]))
    with jax.core.eval_context():  # which layer is last does not depend on the numbers
        arrays, x = jax.tree.map(_made_up, (basis.arrays, x)) if traced else (basis.arrays, x)
        for each in bases:
            if replaced(each, arrays=arrays).misfit(x) < 0.05:  # which allows for bfloat16
                return each
    raise ValueError(
        "the outputs do not come straight from a dense layer; have apply return that layer's own "
        'outputs, or use over="all"'
    )


def _made_up(like: Array) -> Array:
    """A concrete array in place of a traced one. It is positive, as a stored variance must be."""
    numbers = np.random.default_rng(0).uniform(0.1, 1, like.shape)
    return jnp.asarray(numbers / max(like.shape, default=1) ** 0.5).astype(like.dtype)
