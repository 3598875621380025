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
    """An ensemble's predictions on a fixed list of inputs, as a belief that one member is right.

    The members count as posterior samples. Labels reweight them by their likelihoods, as in
    importance sampling, and train nothing. An input is an index into the list.

    A few labels are enough to tell a finite number of members apart. ``choose`` warns when that has
    happened, and ``trichotomy`` refuses an answer that owes over a tenth to it.

    Args:
        law: the members' predictive distributions, with batch shape ``[members, inputs]``: a
            ``Law`` over one number, or anything that ``as_law`` takes.
        weights: the members' probabilities, ``[members]``, equal by default. They are normalised.

    Raises:
        ValueError: if the batch shape is wrong, or ``law`` is a ``Mixture``, a ``Dirichlet`` or a
            ``MultivariateNormal``.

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
        """The posterior probability of each member, ``[members]``."""
        return jax.nn.softmax(self._log_weights)

    def condition(self, x: Numbers, y: Numbers, mask: Numbers | None = None) -> "Ensemble":
        """Return the ensemble with its members reweighted by the likelihood of some labels.

        Args:
            x: indices of inputs, ``[n]``.
            y: their labels, ``[n]``.
            mask: booleans ``[n]``. Rows where it is false are ignored.
        """
        inputs, labels, keep = paired_rows(x, y, mask, self._log_weights.dtype)
        logs = jnp.where(keep == 0, 0, columns(self.law, inputs, "x").log_prob(labels) * keep)
        best = jax.lax.stop_gradient(jnp.nan_to_num(logs.max(0), neginf=0))  # keeps the digits
        total = (logs - best).sum(1).astype(keep.dtype)
        return replaced(self, _log_weights=normalised(self._log_weights + total))

    def predict(self, x: Numbers) -> Mixture:
        """The predictive distribution of a new label at each of the indices ``x[n]``.

        Returns:
            A ``Mixture`` of the members' distributions, with components ``[members, n]``.
        """
        if checks.array(x, "x").dtype == bool:
            raise ValueError("x looks like a mask; give its indices, from flatnonzero")
        members = columns(self.law, x, "x")
        if keeps_float64(members):  # the weights must then sum to 1 in float64
            return Mixture(members, self.weights)
        return unchecked(Mixture, components=members, weights=self.weights)

    def uncertainty(self, x: Numbers) -> Uncertainty:
        """Split the predictive entropy at the indices ``x[n]``, as ``decompose`` does.

        Returns:
            An ``Uncertainty`` whose fields are ``[n]``, in nats. The epistemic part is BALD.
        """
        return decompose(self.predict(x))

    def value(self, candidates: Numbers, targets: Numbers) -> Value:
        """The expected fall in each target's epistemic term from one label at each candidate.

        It equals the expected predictive information gain (EPIG; Bickford Smith et al., 2023).

        Args:
            candidates: indices of the inputs that could be labelled.
            targets: indices of the inputs at which predictions are needed.

        Returns:
            A ``Value`` whose fields are ``[candidates, targets]``, in nats.
        """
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
