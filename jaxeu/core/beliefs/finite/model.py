"""``FiniteModel``: a belief over finitely many hypotheses, inputs and labels.

It is exact when its hypotheses are all that there are. ``table`` has the mathematics.
"""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxeu.core.base import checks
from jaxeu.core.base.checks import Numbers, per_query
from jaxeu.core.base.numerics import log_or
from jaxeu.core.base.printing import labelled
from jaxeu.core.base.pytree import Pytree, public_fields, replaced, unchecked
from jaxeu.core.beliefs.finite.futures import FiniteLookahead
from jaxeu.core.beliefs.finite.table import WHOLE, Hypotheses
from jaxeu.core.measures.decomposition import Uncertainty, decompose
from jaxeu.core.measures.laws import categorical, class_probabilities
from jaxeu.core.measures.mixture import Mixture
from jaxeu.core.measures.value import Value, check_pairs, members_value


class FiniteModel(Pytree):
    """Exact Bayesian inference over finitely many hypotheses, inputs and labels.

    Inputs and labels are integers that index the table of likelihoods. Conditioning changes no
    shape, so a belief can be the carry of a ``scan``.

    The table must hold every possible hypothesis. It is not for samples, such as posterior draws or
    an ensemble's members: simulated labels soon single one out, and everything then looks
    reducible. Use ``GLM.from_draws`` or ``Ensemble`` for those.

    Args:
        likelihood: the probability of each label, ``[hypotheses, inputs, labels]``.
        weights: the prior probabilities, ``[hypotheses]``, equal by default. They are normalised.

    Raises:
        ValueError: if the table has not three axes, or its last axis does not hold probabilities.

    >>> coins = FiniteModel([[[0.75, 0.25]], [[0.25, 0.75]]])
    >>> print(f"{coins.condition([0, 0], [1, 1]).weights[1]:.2f}")
    0.90
    """

    likelihood: Float[Array, "latents inputs labels"]
    _log_weights: Float[Array, " latents"]

    def __init__(self, likelihood: Numbers, weights: Numbers | None = None) -> None:
        table = class_probabilities(likelihood, "likelihood")
        if table.ndim != 3 or not table.size:
            raise ValueError(
                f"likelihood must have shape [latent, input, label], but has shape {table.shape}"
            )
        prior = jnp.asarray(checks.weights(weights, len(table), table.dtype))
        self._set(likelihood=table, _log_weights=log_or(prior, -math.inf))

    @property
    def _table(self) -> Hypotheses:
        return Hypotheses(self.likelihood, self._log_weights)

    @property
    def weights(self) -> Float[Array, " latents"]:
        """The posterior probability of each hypothesis, ``[hypotheses]``."""
        return self._table.weights

    def condition(self, x: Numbers, y: Numbers, mask: Numbers | None = None) -> "FiniteModel":
        """Return the posterior after some labels, by Bayes' rule. This belief does not change.

        Args:
            x: indices of inputs, ``[n]``.
            y: their labels, ``[n]``.
            mask: booleans ``[n]``. Rows where it is false are ignored.
        """
        return replaced(self, _log_weights=self._table.after(x, y, mask).log_weights)

    def predict(self, x: Numbers) -> Mixture:
        """The posterior predictive distribution of a new label at each of the indices ``x[n]``.

        Returns:
            A ``Mixture`` of ``Categorical`` components ``[hypotheses, n]``.
        """
        members = categorical(self._table.at(x, "x"))
        return unchecked(Mixture, components=members, weights=self.weights)

    def uncertainty(self, x: Numbers) -> Uncertainty:
        """Split the predictive entropy at the indices ``x[n]`` into aleatoric and epistemic parts.

        Returns:
            An ``Uncertainty`` whose fields are ``[n]``, in nats.
        """
        latents, _, labels = self.likelihood.shape
        if latents * labels * checks.array(x, "x").size <= WHOLE:
            return decompose(self.predict(x))
        parts = self._table.uncertainty(x, "x", self.weights[:, None])
        return Uncertainty(*(part[0] for part in parts))

    def learning_curve(
        self, x: Numbers, y: Numbers, queries: Numbers, sizes: Numbers
    ) -> Uncertainty:
        """The uncertainty at the queries as labelled rows are added, in order, to this belief.

        Args:
            x: indices of the new inputs, ``[n]``.
            y: their labels, ``[n]``.
            queries: indices of the inputs at which the uncertainty is measured.
            sizes: the numbers of new rows after which to measure it, each from 0 to ``n``.

        Returns:
            An ``Uncertainty`` whose fields are ``[sizes, queries]``, in nats.
        """
        return self._table.learning_curve(x, y, queries, sizes)

    def value(self, candidates: Numbers, targets: Numbers) -> Value:
        """The expected fall in each target's epistemic term from one label at each candidate.

        Args:
            candidates: indices of the inputs that could be labelled.
            targets: indices of the inputs at which predictions are needed.

        Returns:
            A ``Value`` whose fields are ``[candidates, targets]``, in nats.
        """
        table = self._table
        rows, columns = table.inputs(candidates, "candidates"), table.inputs(targets, "targets")
        check_pairs(len(rows), len(columns))
        laws = categorical(table.at(rows, "candidates")), categorical(table.at(columns, "targets"))
        parts = members_value(*laws, self.weights, 0)
        return Value(*(per_query(per_query(part.T, candidates).T, targets) for part in parts))

    def __lookahead__(self, targets: Numbers) -> FiniteLookahead:
        return FiniteLookahead(self._table)

    def __repr__(self) -> str:
        rows = public_fields(self)
        if isinstance(self._log_weights, jax.Array):  # and not a placeholder, such as a shape
            rows["weights"] = self.weights
        return labelled(type(self).__name__, rows)
