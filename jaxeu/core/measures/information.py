"""Shannon's measures, in nats: of a law, of one outcome, and of a joint table of two variables."""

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
    """−E log p for each law in the batch; differential for normal laws, so it can be negative.

    For a ``Dirichlet`` it is the label's entropy, which is ``decompose``'s total.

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
    """−log p(outcome). ``outcome`` broadcasts against the batch. It is a class (also for a
    ``Dirichlet``), a count or a real; for a ``MultivariateNormal``, a vector on the last axis.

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
    """I(A; B) for a table of probabilities ``joint[..., a, b]``.

    >>> print(f"{mutual_information([[0.5, 0.0], [0.0, 0.5]]):.4f}")
    0.6931
    """
    return table_information(checks.probabilities(joint, "joint", (-2, -1)))


def table_information(table: Float[Array, "*batch a b"]) -> Float[Array, " *batch"]:
    """``mutual_information`` without its checks."""
    a, b = table.sum(-1, keepdims=True), table.sum(-2, keepdims=True)
    return divergence(table, a * b).sum((-2, -1))


def conditional_entropy(joint: Numbers) -> Float[Array, " *batch"]:
    """H(B | A) for a table of probabilities ``joint[..., a, b]``.

    >>> print(f"{conditional_entropy([[0.25, 0.25], [0.0, 0.5]]):.4f}")
    0.3466
    """
    table = checks.probabilities(joint, "joint", (-2, -1))
    return (table * (log_or(table.sum(-1, keepdims=True), 0) - log_or(table, 0))).sum((-2, -1))


def to_bits(nats: Numbers) -> Array:
    """Nats, divided by log 2.

    >>> print(f"{to_bits(math.log(8)):.1f}")
    3.0
    """
    return jnp.asarray(checks.array(nats, "nats", checks.float_dtype(nats))) / math.log(2)
