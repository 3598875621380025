"""Shannon's measures, in nats, of a distribution, an outcome, or a table of two variables."""

import math

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxeu.core.base import checks
from jaxeu.core.base.checks import Numbers
from jaxeu.core.base.numerics import divergence, log_or
from jaxeu.core.base.precision import in_beliefs_precision
from jaxeu.core.measures.bernoulli import Bernoulli, bernoulli_entropy
from jaxeu.core.measures.conversion import law_or_mixture
from jaxeu.core.measures.counts.poisson import Poisson
from jaxeu.core.measures.counts.poisson_sums import poisson_entropy
from jaxeu.core.measures.decomposition import decompose
from jaxeu.core.measures.dirichlet import Dirichlet
from jaxeu.core.measures.foreign import kind_of
from jaxeu.core.measures.laws import Categorical, Law, Normal, Table, common_shape, normal_entropy
from jaxeu.core.measures.mixture import Mixture
from jaxeu.core.measures.multivariate import MultivariateNormal, multivariate_entropy, outcome_batch


@in_beliefs_precision
def entropy(law: Law | Mixture) -> Float[Array, " *batch"]:
    """The Shannon entropy, −E log p(Y), of each distribution in a batch.

    For a continuous label this is the differential entropy, which depends on the label's units and
    can be negative. For a ``Mixture`` or a ``Dirichlet`` it is the entropy of the predicted label,
    which is the ``total`` of ``decompose``.

    Args:
        law: a batch of distributions: a ``Law``, a ``Mixture``, or anything that ``as_law`` takes.

    Returns:
        The entropies in nats, with the batch's shape.

    >>> from jaxeu import Categorical
    >>> print(f"{entropy(Categorical(probs=[0.5, 0.5, 0.0])):.4f}")
    0.6931
    """
    law = law_or_mixture(law, "law")
    if isinstance(law, Mixture | Dirichlet):
        return decompose(law).total
    if isinstance(law, Bernoulli):
        return bernoulli_entropy(law)
    if isinstance(law, Poisson):
        return poisson_entropy(law.rate)
    if isinstance(law, MultivariateNormal):
        return multivariate_entropy(law)
    if isinstance(law, Normal):
        return normal_entropy(law.std)
    if not isinstance(law, Categorical):
        table = Table.of(law)
        return entropy(table.classes) + table.mean_log_weight()
    probs = law.probs
    return (probs * (0 - log_or(probs, 0))).sum(-1)


@in_beliefs_precision
def surprisal(law: Law | Mixture, outcome: Numbers) -> Float[Array, " *batch"]:
    """The surprisal, −log p(outcome), also called the log loss or negative log-likelihood.

    Args:
        law: a batch of distributions: a ``Law``, a ``Mixture``, or anything that ``as_law`` takes.
        outcome: class indices (also for a ``Dirichlet``), counts or real numbers, which broadcast
            against the batch. For a ``MultivariateNormal``, vectors on the last axis.

    Returns:
        The surprisals in nats, with the broadcast shape. An outcome of probability 0 gives ``inf``.

    Raises:
        ValueError: if the shapes do not broadcast, or an outcome is of the wrong kind, such as a
            class index that is out of range.

    >>> from jaxeu import Categorical
    >>> print(f"{surprisal(Categorical(probs=[0.25, 0.75]), 0):.4f}")
    1.3863
    """
    if kind_of(law).startswith("OneHot"):
        raise ValueError(
            "one-hot outcomes would be read as the classes 0 and 1; "
            "give as_law(law) and outcome.argmax(-1)"
        )
    law = law_or_mixture(law, "law")
    if not isinstance(law, Mixture):
        shape = checks.array(outcome, "outcome").shape
        common_shape(law=law.batch_shape, outcome=outcome_batch(law, shape))
    return 0 - jnp.asarray(law.log_prob(outcome))


def mutual_information(joint: Numbers) -> Float[Array, " *batch"]:
    """The mutual information I(A; B) = H(B) − H(B | A) between two discrete variables.

    Args:
        joint: the joint probabilities P(A = a, B = b), ``[*batch, a, b]``.

    Returns:
        The mutual information in nats, ``[*batch]``.

    Raises:
        ValueError: if an entry is negative, or a table does not sum to 1.

    >>> print(f"{mutual_information([[0.5, 0.0], [0.0, 0.5]]):.4f}")
    0.6931
    """
    return table_information(checks.probabilities(joint, "joint", (-2, -1)))


def table_information(table: Float[Array, "*batch a b"]) -> Float[Array, " *batch"]:
    """``mutual_information`` without its checks."""
    a, b = table.sum(-1, keepdims=True), table.sum(-2, keepdims=True)
    return divergence(table, a * b).sum((-2, -1))


def conditional_entropy(joint: Numbers) -> Float[Array, " *batch"]:
    """The conditional entropy H(B | A) = −E log P(B | A) of one discrete variable given another.

    Args:
        joint: the joint probabilities P(A = a, B = b), ``[*batch, a, b]``.

    Returns:
        The conditional entropy in nats, ``[*batch]``.

    Raises:
        ValueError: if an entry is negative, or a table does not sum to 1.

    >>> print(f"{conditional_entropy([[0.25, 0.25], [0.0, 0.5]]):.4f}")
    0.3466
    """
    table = checks.probabilities(joint, "joint", (-2, -1))
    return (table * (log_or(table.sum(-1, keepdims=True), 0) - log_or(table, 0))).sum((-2, -1))


def to_bits(nats: Numbers) -> Array:
    """Convert an amount of information from nats, jaxeu's unit, to bits.

    Args:
        nats: a number, or an array of any shape.

    Returns:
        ``nats / log 2``, as an array of the same shape.

    >>> print(f"{to_bits(math.log(8)):.1f}")
    3.0
    """
    return jnp.asarray(checks.array(nats, "nats", checks.float_dtype(nats))) / math.log(2)
