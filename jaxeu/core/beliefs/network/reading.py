"""Reading a user's network: which of its arrays are weights, and what type its inputs have."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr
from jaxtyping import Array, PyTree

from jaxeu.core.base import checks, precision
from jaxeu.core.base.numerics import full_precision
from jaxeu.core.beliefs.network import frameworks, probes
from jaxeu.core.beliefs.network.probes import Leaves, Probe


class Network(NamedTuple):
    """A network with its arrays taken out. It is hashable, so that it can be static."""

    apply: Callable[[PyTree, Array], Array]
    structure: Any
    others: tuple[object, ...]  # the leaves that are no arrays; None in an array's place
    weights: tuple[int, ...]  # the places of the leaves that are weights
    shape: tuple[int, ...]  # of one input
    dtype: np.dtype  # in which inputs reach ``apply``

    def __call__(self, arrays: Leaves, changed: dict[int, Array], x: Array) -> Array:
        """The outputs ``[n, outputs]``, with some of the arrays changed."""
        leaves = [changed.get(i, array) for i, array in enumerate(arrays)]
        leaves = [other if a is None else a for a, other in zip(leaves, self.others, strict=True)]
        params = frameworks.merged(self.structure.unflatten(leaves))
        with full_precision():
            outputs = self.apply(params, x.astype(self.dtype))
        if not hasattr(outputs, "shape") or outputs.shape[:1] != x.shape[:1] or outputs.ndim > 2:
            cure = "; use inference mode, and leave out any state" * isinstance(outputs, tuple)
            raise ValueError(
                f"apply(params, x) must return one array [n] or [n, outputs], but for {len(x)} "
                f"inputs it returned {jax.tree.map(jnp.shape, outputs)}{cure}"
            )
        outputs = outputs.reshape(len(x), -1)
        if _is_float(x) and not _is_float(self):  # the cast would hide a refused input's NaN
            outputs *= jnp.where(jnp.isnan(x).reshape(len(x), -1).any(1)[:, None], jnp.nan, 1)
        return outputs

    def inputs(self, given: Any, name: str) -> Any:
        """``given`` in the network's dtype, unless that would change what it says."""
        if _is_float(self):
            precision.check_columns(
                given.reshape(len(given), math.prod(self.shape)), name, self.dtype
            )
            return checks.finite(given, name, self.dtype)
        if checks.is_traced(given) and not _is_float(given):
            return given
        message = (
            f"the network takes whole numbers ({self.dtype}), such as token ids, but {name} "
            "holds {}; if they are measurements, give linearise its x as floats"
        )
        with np.errstate(invalid="ignore"):
            whole = given.astype(self.dtype)
        checked = checks.require(given, whole == given, message)
        return checked if checks.is_traced(given) else whole


def read(
    apply: Callable[[PyTree, Array], Array], params: PyTree, x: Any, likelihood: str
) -> tuple[Network, Leaves, int]:
    """The checked network in inference mode, its arrays by place, and its number of outputs."""
    if not callable(apply):
        raise ValueError(f"apply must be a function apply(params, x), but is {apply!r:.60}")
    params = frameworks.in_inference_mode(params)
    leaves, structure = jax.tree.flatten(params)
    arrays = [jnp.asarray(a) if isinstance(a, jax.Array | np.ndarray) else None for a in leaves]
    others = tuple(leaf if a is None else None for leaf, a in zip(leaves, arrays, strict=True))
    dtype = jax.dtypes.canonicalize_dtype(x.dtype)
    network = Network(apply, structure, others, (), x.shape[1:], dtype)
    rows = probes.some_rows(x, dtype)
    checks.finite(rows, "x")

    # The first call is traced, so that flax stops any update to state that ``apply`` closes over.
    try:
        program = jax.make_jaxpr(lambda a, inputs: network(a, {}, inputs))(arrays, rows)
    except Exception as error:
        if cause := frameworks.training_mode(error):
            raise probes.in_training_mode(cause) from error
        raise
    outputs = program.out_avals[0].shape[1]
    _check_count(outputs, likelihood)

    weights = frameworks.parameters(params, _used(network, arrays, rows))
    if not weights:
        raise ValueError(
            "params holds no arrays of floats that apply uses as weights; give the network's "
            "weights, and have apply take them from its first argument"
        )
    network = network._replace(weights=tuple(weights))
    if any(map(checks.is_traced, program.consts)):  # ``apply`` closes over values yet unknown
        accepted = (wider for wider in _widened(network, arrays, x) if _runs(wider, arrays, rows))
        return next(accepted, network), arrays, outputs

    known = not any(map(checks.is_traced, [x, *arrays]))
    with jax.core.eval_context():
        probe = Probe.of(network, arrays, network.weights, rows)
        if known:
            checks.finite(probe.outputs, "what apply returns")
        probe.check_inference_mode(program.jaxpr)
        probe.check_range(likelihood)
        for wider in _widened(network, arrays, x):
            if _runs(wider, probe.arrays, rows) and probe.agrees_with(wider, wider.dtype):
                return wider, arrays, outputs
    return network, arrays, outputs


def _is_float(typed: Array | Network) -> bool:
    return jnp.issubdtype(typed.dtype, jnp.floating)


def _check_count(outputs: int, likelihood: str) -> None:
    if (outputs > 1) != (likelihood == "categorical"):
        wanted = "a logit for each class" if outputs == 1 else "one"
        other = '; for a single logit, use "bernoulli"' if outputs == 1 else ""
        raise ValueError(
            f"the network gives {outputs} for each input, but a {likelihood} likelihood needs "
            f"{wanted}{other}"
        )


def _used(network: Network, arrays: Leaves, x: Array) -> set[int]:
    """The places of the arrays from which a derivative reaches the outputs.

    That leaves out an optimiser's moments, and a buffer behind ``stop_gradient``.
    """
    floats = {i: a for i, a in enumerate(arrays) if a is not None and _is_float(a)}

    def derivative(tangents: dict[int, Array]) -> Array:
        return jax.jvp(lambda changed: network(arrays, changed, x), (floats,), (tangents,))[1]

    needed = dce_jaxpr(jax.make_jaxpr(derivative)(floats).jaxpr, [True])[1]
    return {place for place, is_needed in zip(floats, needed, strict=True) if is_needed}


def _widened(network: Network, arrays: Leaves, x: Any) -> list[Network]:
    """The network with each dtype that could hold more queries than that of ``x``, widest first."""
    dtypes: list[np.dtype]
    if _is_float(network):
        dtypes = [np.dtype(np.float32)] if network.dtype.itemsize < 4 else []
    else:
        real = checks.float_dtype(*(arrays[place] for place in network.weights))
        dtypes = [real] if precision.rounding(x, real) is None else []
        if network.dtype.itemsize < 4:
            dtypes.append(np.dtype(np.int32))
    return [network._replace(dtype=dtype) for dtype in dtypes]


def _runs(network: Network, arrays: Leaves, x: Array) -> bool:
    try:
        jax.eval_shape(lambda a, inputs: network(a, {}, inputs), arrays, x)
    except Exception:  # each library has an error of its own for a wrong dtype
        return False
    return True
