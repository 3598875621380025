"""The mathematics of a finite model: a table of likelihoods, and weights on its rows.

``model`` is its public face, and ``futures`` and ``enumeration`` look ahead with it. Inputs and
labels are checked here, as they are looked up.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxeu.core.base import block_size, checks, sharding
from jaxeu.core.base.batching import in_slices
from jaxeu.core.base.checks import Numbers
from jaxeu.core.base.numerics import einsum, log_or
from jaxeu.core.measures.decomposition import Uncertainty, split_categorical

WHOLE = 2**22  # numbers that are worked on at once
MAX_INPUTS = 2**24  # float32 holds no larger index exactly


class Hypotheses(NamedTuple):
    likelihood: Float[Array, "latents inputs labels"]
    log_weights: Float[Array, " latents"]  # logarithms, so that no hypothesis underflows for good

    @property
    def weights(self) -> Float[Array, " latents"]:
        return jax.nn.softmax(self.log_weights)

    @property
    def width(self) -> int:
        """How many numbers a hypothesis has for each input."""
        return self.likelihood.shape[2]

    def inputs(self, value: Numbers, name: str) -> Any:
        return listed_inputs(value, name, self.likelihood.shape[1])

    def at(self, x: Numbers, name: str) -> Float[Array, "latents *inputs labels"]:
        latents, count, labels = self.likelihood.shape
        inputs, factor = checks.indices(x, name, count, self.likelihood.dtype)
        what = f"latents × {name} × labels"
        block_size.check_fits(3 * latents * inputs.size * labels, what, "give fewer at a time")
        return self.likelihood[:, inputs] * factor[..., None]

    def after(self, x: Numbers, y: Numbers, mask: Numbers | None = None) -> "Hypotheses":
        rows = self._rows(x, y, mask)
        total = self._by_counts(*rows) if self._many(rows) else self._by_row(*rows).sum(1)
        return self._replace(log_weights=normalised(self.log_weights + total))

    def labels(self, key: PRNGKeyArray, x: Array, truth: Array) -> tuple[Array, Array]:
        """Labels at ``x`` from one hypothesis, and their log chance."""
        alone = self._replace(likelihood=self.likelihood[truth, None])
        logits = log_or(alone.at(x, "x")[0], -jnp.inf)
        y = jax.random.categorical(sharding.key_for(key, logits), logits)
        return y, logits[jnp.arange(len(y)), y].sum()

    def learning_curve(self, x: Numbers, y: Numbers, queries: Numbers, sizes: Any) -> Uncertainty:
        return self.uncertainty(queries, "queries", self.running_weights(x, y, sizes))

    def running_weights(self, x: Numbers, y: Numbers, sizes: Any) -> Float[Array, "latents sizes"]:
        """The posterior after the first ``sizes[i]`` rows."""
        inputs, labels, keep = rows = self._rows(x, y, None)
        sizes, factor = checks.prefix_sizes(sizes, len(keep), self.likelihood.dtype)
        block_size.check_fits(
            4 * len(sizes) * len(self.likelihood), "sizes × latents", "give fewer"
        )
        if self._many(rows):
            order = jnp.arange(len(keep))
            running = jax.lax.map(
                lambda n: self._by_counts(inputs, labels, keep * (order < n)), sizes
            ).T
        else:
            running = jnp.pad(self._by_row(*rows).cumsum(1), ((0, 0), (1, 0)))[:, sizes]
        return jnp.exp(normalised(self.log_weights[:, None] + running * factor))

    def uncertainty(self, x: Numbers, name: str, weights: Float[Array, "latents sets"]) -> Any:
        """Under each set of weights: each part is ``[sets, *x]``."""
        (latents, _, labels), given = self.likelihood.shape, checks.array(x, name)
        sets = weights.shape[1]

        def split(x: Any, weights: Array) -> Uncertainty:
            return split_categorical(
                self.at(x, name)[:, None], weights.reshape(weights.shape + (1,) * x.ndim)
            )

        if latents * labels * sets * given.size <= WHOLE:
            return split(given, weights)
        block_size.check_fits(6 * sets * given.size, f"sizes × {name}", "give fewer")

        def block(x: Array) -> Uncertainty:
            most = WHOLE // (latents * labels * len(x))
            return jax.tree.map(
                jnp.transpose, in_slices(lambda some: split(x, some), weights, most, 1)
            )

        parts = in_slices(block, self.inputs(given.reshape(-1), name), WHOLE // (latents * labels))
        return Uncertainty(*(part.T.reshape(sets, *given.shape) for part in parts))

    def _rows(self, x: Numbers, y: Numbers, mask: Numbers | None) -> tuple[Array, Array, Array]:
        """Inputs, labels, and 1 for each row that counts: 0 if masked, and NaN if wrong."""
        (_, count, classes), dtype = self.likelihood.shape, self.likelihood.dtype
        inputs, labels, keep = paired_rows(x, y, mask, dtype)
        inputs, input_factor = checks.indices(inputs, "x", count, dtype)
        labels, label_factor = checks.indices(labels, "y", classes, dtype)
        return inputs, labels, keep * input_factor * label_factor

    def _many(self, rows: tuple[Array, ...]) -> bool:
        """Whether a likelihood for each row would outgrow both the table and a block."""
        return len(self.likelihood) * len(rows[0]) > max(WHOLE, self.likelihood.size)

    def _by_row(self, inputs: Array, labels: Array, keep: Array) -> Float[Array, "latents n"]:
        return _relative_logs(jnp.where(keep == 0, 1, self.likelihood[:, inputs, labels] * keep))

    def _by_counts(self, inputs: Array, labels: Array, keep: Array) -> Float[Array, " latents"]:
        counts = jnp.zeros(self.likelihood.shape[1:], jnp.int32).at[inputs, labels].add(keep != 0)
        logs = _relative_logs(jnp.where(counts == 0, 1, self.likelihood))
        total = einsum("lic,ic->l", logs, counts.astype(logs.dtype))
        return checks.tainted(total, keep.sum())


def listed_inputs(value: Numbers, name: str, count: int) -> Any:
    """Checked inputs ``[n]``. They are floats, so that a wrong traced one can be NaN."""
    given = checks.array(value, name)
    if given.ndim > 1:
        raise ValueError(f"{name} must be a list of inputs as indices, but has shape {given.shape}")
    if given.dtype == bool and name in ("candidates", "targets", "pending"):
        raise ValueError(f"{name} looks like a mask; give its indices, from flatnonzero")
    size = min(count, MAX_INPUTS)
    return (given * checks.indices(given, name, size, jnp.float32)[1]).reshape(-1)


def paired_rows(x: Numbers, y: Numbers, mask: Numbers | None, dtype: Any) -> tuple[Any, Any, Any]:
    """Inputs and labels ``[n]``, zero where they are masked out; and 1 for each row that counts."""
    inputs, labels = checks.array(x, "x"), checks.array(y, "y")
    if inputs.ndim > 1 or inputs.shape != labels.shape:
        raise ValueError(
            f"x and y need one shape [n], but have shapes {inputs.shape} and {labels.shape}"
        )
    keep = checks.mask(mask, inputs.size, dtype)
    return checks.masked(inputs.reshape(-1), keep), checks.masked(labels.reshape(-1), keep), keep


def _relative_logs(chances: Array) -> Array:
    """Less the best hypothesis's, so that a row with no news adds exactly zero."""
    return log_or(chances, -math.inf) - jax.lax.stop_gradient(log_or(chances.max(0), 0))


def normalised(log_weights: Array) -> Array:
    total = jax.nn.logsumexp(log_weights, axis=0)
    message = (
        "the data have probability {} under every hypothesis; "
        "check the labels, or give the likelihood some noise"
    )
    return log_weights - checks.require(total, total > -math.inf, message, shown=np.zeros(()))
