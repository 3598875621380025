"""Beliefs over finitely many hypotheses, inputs and labels."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxeu.core.base import checks
from jaxeu.core.base.checks import Numbers, per_query
from jaxeu.core.base.numerics import log_or
from jaxeu.core.base.pytree import Pytree
from jaxeu.core.measures.decomposition import Uncertainty, decompose, split_categorical
from jaxeu.core.measures.laws import Categorical, Mixture
from jaxeu.core.measures.value import Value, members_value


class FiniteModel(Pytree):
    """A belief over the rows of ``likelihood[latent, input, label]``.

    Inputs and labels are integers that index it. ``weights`` is the prior, equal by default.
    Conditioning changes no shape, so a belief can be the carry of a ``scan``.

    >>> coins = FiniteModel([[[0.75, 0.25]], [[0.25, 0.75]]])
    >>> print(f"{coins.condition([0, 0], [1, 1]).weights[1]:.2f}")
    0.90
    """

    likelihood: Float[Array, "latents inputs labels"]
    _log_weights: Float[Array, " latents"]  # logarithms, so that no hypothesis underflows for good

    def __init__(self, likelihood: Numbers, weights: Numbers | None = None) -> None:
        table = checks.probabilities(likelihood, "likelihood")
        if table.ndim != 3 or not table.size:
            raise ValueError(
                f"likelihood must have shape [latent, input, label], but has shape {table.shape}"
            )
        prior = jnp.asarray(checks.weights(weights, len(table), table.dtype))
        self._set(likelihood=table, _log_weights=log_or(prior, -math.inf))

    @property
    def weights(self) -> Float[Array, " latents"]:
        """The posterior over hypotheses."""
        return jax.nn.softmax(self._log_weights)

    def condition(self, x: Numbers, y: Numbers, mask: Numbers | None = None) -> "FiniteModel":
        """The belief after labels ``y[n]`` at inputs ``x[n]``, but for rows that are masked out."""
        log_weights = _normalised(self._log_weights + self._log_likelihoods(x, y, mask).sum(1))
        return type(self)._build(**vars(self) | {"_log_weights": log_weights})

    def predict(self, x: Numbers) -> Mixture:
        """The law of a new label at each input: ``[latents, queries, labels]``."""
        return Mixture._build(components=self._law(x, "x"), weights=self.weights)

    def uncertainty(self, x: Numbers) -> Uncertainty:
        """The decomposition at each input, in nats: each part is ``[queries]``."""
        return decompose(self.predict(x))

    def learning_curve(
        self, x: Numbers, y: Numbers, queries: Numbers, sizes: Numbers
    ) -> Uncertainty:
        """The uncertainty after the first ``sizes[i]`` rows: each part is ``[sizes, queries]``."""
        each = self._log_likelihoods(x, y, None)
        sizes, factor = checks.prefix_sizes(sizes, each.shape[1], each.dtype)
        running = jnp.pad(each.cumsum(1), ((0, 0), (1, 0)))[:, sizes] * factor
        weights = jnp.exp(_normalised(self._log_weights[:, None] + running))
        probs = self._at(queries, "queries")[:, None]
        return split_categorical(probs, weights.reshape(weights.shape + (1,) * (probs.ndim - 3)))

    def value(self, candidates: Numbers, targets: Numbers) -> Value:
        """What a label at each candidate is worth to each target: ``[candidates, targets]``."""
        pool = self._law(self._queries(candidates, "candidates"), "candidates")
        aims = self._law(self._queries(targets, "targets"), "targets")
        parts = members_value(pool, aims, self.weights, 0)
        return Value(*(per_query(per_query(part.T, candidates).T, targets) for part in parts))

    def _queries(self, value: Numbers, name: str, like: Any = None, beside: Any = None) -> Any:
        """Checked inputs ``[n]``. They are floats, so that a wrong traced one can be NaN."""
        given = checks.array(value, name)
        if given.ndim > 1:
            raise ValueError(f"{name} must be a list of inputs, but has shape {given.shape}")
        if given.dtype == bool and name in ("candidates", "targets"):
            raise ValueError(f"{name} looks like a mask; give its indices, from flatnonzero")
        _, factor = checks.indices(given, name, self.likelihood.shape[1], jnp.float32)
        return (given * factor).reshape(-1)

    def _law(self, x: Numbers, name: str) -> Categorical:
        return Categorical._build(_values=self._at(x, name), _from_logits=False)

    def _at(self, x: Numbers, name: str) -> Array:
        inputs, factor = checks.indices(x, name, self.likelihood.shape[1], self.likelihood.dtype)
        return self.likelihood[:, inputs] * factor[..., None]

    def _log_likelihoods(
        self, x: Numbers, y: Numbers, mask: Numbers | None
    ) -> Float[Array, "latents n"]:
        """Each row's log likelihood, less its best, so that rows with no news add exactly zero."""
        inputs, labels = checks.array(x, "x"), checks.array(y, "y")
        if inputs.ndim > 1 or inputs.shape != labels.shape:
            raise ValueError(
                f"x and y need one shape [n], but have shapes {inputs.shape} and {labels.shape}"
            )
        keep = checks.mask(mask, inputs.size, self.likelihood.dtype)
        _, input_count, label_count = self.likelihood.shape

        def index(values: Any, name: str, size: int) -> tuple[Any, Any]:
            kept = checks.masked(values.reshape(-1), keep)
            return checks.indices(kept, name, size, self.likelihood.dtype)

        inputs, input_factor = index(inputs, "x", input_count)
        labels, label_factor = index(labels, "y", label_count)
        chances = self.likelihood[:, inputs, labels] * input_factor * label_factor
        chances = jnp.where(keep == 0, 1, chances * keep)
        best = jax.lax.stop_gradient(log_or(chances.max(0), 0))
        return log_or(chances, -math.inf) - best


def _normalised(log_weights: Array) -> Array:
    total = jax.nn.logsumexp(log_weights, axis=0)
    message = (
        "the data have probability {} under every hypothesis; "
        "check the labels, or give the likelihood some noise"
    )
    return log_weights - checks.require(total, total > -math.inf, message, shown=np.zeros(()))
