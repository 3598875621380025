"""``Ensemble``: a belief whose hypotheses are the members of an ensemble.

Labels reweigh the members, as in importance sampling, and train nothing. ``futures`` looks ahead.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxeu.core.base import checks
from jaxeu.core.base.checks import Numbers, per_query
from jaxeu.core.base.numerics import log_or
from jaxeu.core.base.precision import keeps_float64
from jaxeu.core.base.pytree import Pytree, replaced, unchecked
from jaxeu.core.beliefs.ensemble.columns import columns
from jaxeu.core.beliefs.ensemble.futures import EnsembleLookahead
from jaxeu.core.beliefs.ensemble.normal import NormalMembers
from jaxeu.core.beliefs.finite.table import Hypotheses, listed_inputs, normalised, paired_rows
from jaxeu.core.measures.conversion import law_or_mixture
from jaxeu.core.measures.decomposition import Uncertainty, decompose
from jaxeu.core.measures.dirichlet import Dirichlet
from jaxeu.core.measures.laws import Normal, Table, check_law
from jaxeu.core.measures.mixture import Mixture
from jaxeu.core.measures.multivariate import MultivariateNormal
from jaxeu.core.measures.value import Value, value

CURES = {
    Mixture: "whose members are already mixed; give its .components and its .weights",
    Dirichlet: "which does not say how two inputs go together; give Categorical(probs=law.probs)",
    MultivariateNormal: (
        "but an Ensemble's labels are single numbers; give one output as a Normal, or pass the law "
        "to value or decompose"
    ),
}


class Ensemble(Pytree):
    """The belief that one of an ensemble's members is right.

    ``law`` holds their predictions, with the batch shape ``[members, inputs]``. It is any law over
    one number, of jaxeu's, another library's or your own. Inputs are then indices into its second
    axis. ``weights`` has one for each member; they are equal by default.

    The members are only samples, and a few labels tell them apart. ``choose`` warns when that has
    happened, and ``trichotomy`` refuses an answer that owes over a tenth to it.

    >>> from jaxeu import Categorical
    >>> belief = Ensemble(Categorical(probs=[[[0.9, 0.1], [1, 0]], [[0.1, 0.9], [1, 0]]]))
    >>> print(*(f"{nats:.4f}" for nats in belief.value([0, 1], 0).value))
    0.2218 0.0000
    """

    law: Any
    _log_weights: Float[Array, " members"]

    def __init__(self, law: Any, weights: Numbers | None = None) -> None:
        law = law_or_mixture(law, "law")
        if type(law) in CURES:
            raise ValueError(f"law is a {type(law).__name__}, {CURES[type(law)]}")
        check_law(law, "law")
        if len(law.batch_shape) != 2 or 0 in law.batch_shape:
            raise ValueError(
                f"law needs the batch shape [members, inputs], but has {tuple(law.batch_shape)}; "
                "stack the members' predictions on a first axis"
            )
        self._set(law=law, _log_weights=log_or(Mixture(law, weights).weights, -math.inf))

    @property
    def weights(self) -> Float[Array, " members"]:
        """The posterior over members."""
        return jax.nn.softmax(self._log_weights)

    def condition(self, x: Numbers, y: Numbers, mask: Numbers | None = None) -> "Ensemble":
        """The members, reweighed by labels ``y[n]`` at inputs ``x[n]``, but for rows masked out."""
        inputs, labels, keep = paired_rows(x, y, mask, self._log_weights.dtype)
        logs = jnp.where(keep == 0, 0, columns(self.law, inputs, "x").log_prob(labels) * keep)
        best = jax.lax.stop_gradient(jnp.nan_to_num(logs.max(0), neginf=0))  # keeps the digits
        total = (logs - best).sum(1).astype(keep.dtype)
        return replaced(self, _log_weights=normalised(self._log_weights + total))

    def predict(self, x: Numbers) -> Mixture:
        """The law of a new label at each input, as a mixture of the members'."""
        if checks.array(x, "x").dtype == bool:
            raise ValueError("x looks like a mask; give its indices, from flatnonzero")
        members = columns(self.law, x, "x")
        if keeps_float64(members):  # the weights must then sum to 1 in float64
            return Mixture(members, self.weights)
        return unchecked(Mixture, components=members, weights=self.weights)

    def uncertainty(self, x: Numbers) -> Uncertainty:
        """The decomposition at each input, in nats: each part is ``[queries]``."""
        return decompose(self.predict(x))

    def value(self, candidates: Numbers, targets: Numbers) -> Value:
        """What a label at each candidate is worth to each target: ``[candidates, targets]``."""
        laws = (
            columns(self.law, listed_inputs(inputs, name, self.law.batch_shape[1]), name)
            for name, inputs in (("candidates", candidates), ("targets", targets))
        )
        parts = value(next(laws), next(laws), self.weights)
        return Value(*(per_query(per_query(part.T, candidates).T, targets) for part in parts))

    def __lookahead__(self, targets: Numbers) -> EnsembleLookahead:
        if isinstance(self.law, Normal):
            return EnsembleLookahead(NormalMembers(self.law, self._log_weights))
        return EnsembleLookahead(Hypotheses(Table.of(self.law).classes.probs, self._log_weights))
