"""Checks of what a network does, by running it on a few rows.

What they test does not depend on the numbers, so made-up arrays stand in for traced ones. Call them
under ``jax.core.eval_context``, where a caller's ``jit`` does not record them.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, jaxprs_in_params
from jaxtyping import Array

from jaxeu.core.base import checks

Leaves = list[Any]  # a network's arrays by place, with None for each of its other leaves

PROBE_ROWS = 8
SURVEYED_ROWS = 256  # from which they are picked
TOLERANCE = 0.05  # of the outputs' spread; it allows for a few roundings in bfloat16
# Each trial moves the last layer with probability 1/2, and then changes an output's sign with
# probability near 1/2. So true logits keep their sign through all of them once in 100 million.
RANGE_TRIALS = 64


class Forward(Protocol):
    def __call__(self, arrays: Leaves, changed: dict[int, Array], x: Array) -> Array:
        """A network's outputs ``[n, outputs]``, with some of its arrays changed."""


def some_rows(x: Any, dtype: np.dtype) -> Any:
    """A few rows of ``x`` that lie far apart, or made-up ones if it is traced."""
    rng = np.random.default_rng(0)
    if checks.is_traced(x):
        shape = (PROBE_ROWS, *x.shape[1:])
        whole = not jnp.issubdtype(dtype, jnp.floating)
        return (rng.integers(2, size=shape) if whole else rng.uniform(0.1, 1, shape)).astype(dtype)
    rows = np.asarray(x[:: -(-len(x) // SURVEYED_ROWS)])
    flat = rows.reshape(len(rows), -1).astype(np.float32)
    order = np.argsort(flat @ rng.standard_normal(flat.shape[1], np.float32))
    return rows[order[np.linspace(0, len(rows) - 1, PROBE_ROWS).astype(int)]].astype(dtype)


def concrete(arrays: Leaves) -> Leaves:
    """With made-up arrays for the traced ones. They are positive, as a stored variance must be."""
    rng = np.random.default_rng(0)

    def made_up(like: Array) -> Array:
        if not jnp.issubdtype(like.dtype, jnp.floating):
            return jnp.zeros(like.shape, like.dtype)
        numbers = rng.uniform(0.1, 1, like.shape) / max(like.shape, default=1)
        return jnp.asarray(numbers.astype(like.dtype))

    return [made_up(array) if checks.is_traced(array) else array for array in arrays]


def perturbed(
    arrays: Leaves, places: Iterable[int], scale: float | Array, rng: np.random.Generator
) -> dict[int, Array]:
    """Those arrays, each with noise of ``scale`` times its largest entry, or times 0.1."""
    changed = {}
    for place in places:
        old = arrays[place]
        noise = rng.standard_normal(old.shape, np.float32).astype(old.dtype)
        changed[place] = (old + scale * abs(old).max(initial=0.1) * noise).astype(old.dtype)
    return changed


def in_training_mode(cause: str) -> ValueError:
    return ValueError(
        f"the network is in training mode: {cause}; have apply run it in inference mode (linen: "
        "use_running_average=True and deterministic=True; nnx: model.eval() before nnx.split; "
        "equinox: eqx.nn.inference_mode)"
    )


class Probe(NamedTuple):
    """A network, with concrete arrays and rows to run it on."""

    network: Forward
    arrays: Leaves
    weights: tuple[int, ...]
    x: Array
    outputs: np.ndarray

    @classmethod
    def of(cls, network: Forward, arrays: Leaves, weights: tuple[int, ...], x: Any) -> "Probe":
        arrays, x = concrete(arrays), jnp.asarray(x)
        return cls(network, arrays, weights, x, np.asarray(network(arrays, {}, x)))

    def check_inference_mode(self, program: Jaxpr) -> None:
        """Refuse a network that is not a fixed function of one row."""
        dropout = "its outputs depend on a random mask, as with dropout"
        if _draws_a_mask(program):
            # The other setting gives other numbers from the same key, wherever that key is held.
            with jax.threefry_partitionable(not jax.threefry_partitionable.value):
                if self._differ(self._run({}, self.x), self.outputs):
                    raise in_training_mode(dropout)
        for row in (0, -1):
            copies = self._run({}, jnp.broadcast_to(self.x[row], self.x.shape))
            if self._differ(copies, copies[row]):
                raise in_training_mode("equal rows get different outputs, as with dropout")
            if self._differ(copies[row], self.outputs[row]):
                raise in_training_mode(
                    "a row's output depends on the other rows, as with batch norm"
                )

    def check_range(self, likelihood: str) -> None:
        """Refuse outputs that no weights can take out of the range of an inverse link function."""
        if likelihood == "normal":
            return
        rng, seen = np.random.default_rng(0), self.outputs.astype(np.float64)
        for trial in range(RANGE_TRIALS):
            if np.isnan(seen).all() or not _inverse_link(seen, likelihood, near_zero=np.inf):
                return
            # Some arrays stay as they are, since a large change to all of them may give only NaN.
            places = [place for place in self.weights if rng.random() < 0.5]
            changed = perturbed(self.arrays, places, 10.0 ** (1 + trial % 3), rng)
            seen = np.r_[seen, self._run(changed, self.x)]
        if message := _inverse_link(seen, likelihood, near_zero=1):
            raise ValueError(message)

    def agrees_with(self, other: Forward, dtype: np.dtype) -> bool:
        """Whether ``other``, the network with inputs of a wider dtype, means the same by them."""
        if jnp.issubdtype(self.x.dtype, jnp.floating):
            return True
        x = self.x.astype(dtype)
        outputs = np.asarray(other(self.arrays, {}, x), np.float64)
        if (
            self._differ(outputs, self.outputs)
            or (np.isnan(outputs) > np.isnan(self.outputs)).any()
        ):
            return False
        if not jnp.issubdtype(dtype, jnp.floating):
            return True
        # A network that casts its inputs to ids, or makes them one-hot, has no slope in them.
        rng = np.random.default_rng(0)
        changed = perturbed(self.arrays, self.weights, 0.1, rng)
        mix = rng.standard_normal(outputs.shape, np.float32)
        return bool(jax.grad(lambda a: (mix * other(self.arrays, changed, a)).sum())(x).any())

    def _run(self, changed: dict[int, Array], x: Array) -> np.ndarray:
        return np.asarray(self.network(self.arrays, changed, x), np.float64)

    def _differ(self, first: np.ndarray, second: np.ndarray) -> bool:
        outputs = self.outputs.astype(np.float64)
        eps = max(float(jnp.finfo(self.outputs.dtype).eps), float(np.finfo(np.float32).eps))
        allowed = TOLERANCE * np.ptp(outputs, axis=0).max() + 8 * eps * abs(outputs).max()
        return bool((abs(first - second.astype(np.float64)) > allowed).any())


def _draws_a_mask(program: Jaxpr) -> bool:
    """Whether it calls ``jax.random.bernoulli``. Other draws may be fixed random features."""
    return any(
        "bernoulli" in str(equation.params.get("name"))
        or any(map(_draws_a_mask, jaxprs_in_params(equation.params)))
        for equation in program.eqns
    )


def _inverse_link(outputs: np.ndarray, likelihood: str, near_zero: float) -> str | None:
    """The error for outputs that keep to one side of zero, and come within ``near_zero`` of it.

    A bound further off, as in ``5 + tanh(z)``, is a limit that the user has set on purpose.
    """
    lowest, highest = np.nanmin(outputs), np.nanmax(outputs)
    if likelihood != "poisson" and lowest >= 0 and highest <= 1:
        last = "softmax or sigmoid" if likelihood == "categorical" else "sigmoid or softmax"
        return (
            "apply returns probabilities: no weights take its outputs out of [0, 1]; "
            f"give the logits, from before the {last}"
        )
    if likelihood == "poisson" and 0 <= lowest < near_zero:
        return (
            "apply returns rates: no weights make its outputs negative; give the log rates, "
            "from before the exp, or as the log of a softplus"
        )
    if likelihood == "bernoulli" and 0 <= lowest < near_zero:
        return (
            "apply does not return logits: no weights make its outputs negative; "
            "give the logits, from before the exp, softplus or relu"
        )
    if likelihood == "bernoulli" and -near_zero < highest <= 0:
        return (
            "apply returns log probabilities: no weights make its outputs positive; "
            "give the logits, from before the log_sigmoid"
        )
    return None
