"""A finite-sample test of whether more of the same data lowers the epistemic term.

One method is the paper's, by Hoeffding's inequality. The other is an anytime-valid test by betting
(Waudby-Smith and Ramdas, 2024).
"""

import math
from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxeu.core.base import checks
from jaxeu.core.base.checks import Numbers
from jaxeu.core.base.printing import is_concrete, labelled_fields

ROUNDING = 1e-5  # how far a term may stray outside [0, bound], as a fraction of the bound
MOST_STAKED = 0.9  # a fraction of the wealth; the usual half needs nearly twice the contexts
BOLDNESS = 0.25  # how much evidence it takes to move the stake from MOST_STAKED


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Falsification:
    """A rejection refutes exact unidentifiability. Not rejecting certifies nothing."""

    reject: Bool[Array, ""]
    statistic: Float[Array, ""]  # Hoeffding: the later mean less the earlier. Betting: log wealth
    threshold: Float[Array, ""]  # Hoeffding rejects below it, and betting at or above it
    contexts_used: Int[Array, ""]  # in the larger arm; betting stops at a rejection

    def __repr__(self) -> str:
        return labelled_fields(self)

    def __str__(self) -> str:
        if not is_concrete(self.reject) or jnp.ndim(self.reject):
            return repr(self)
        if jnp.isnan(self.statistic):
            return "No verdict: a term was NaN or outside [0, bound], or a setting was wrong."
        if self.reject:
            return (
                f"Rejected after {self.contexts_used} contexts: more of the same data lower the "
                "epistemic term. Part of it may still fall only to different data."
            )
        return (
            f"Not rejected after {self.contexts_used} contexts. That certifies nothing: "
            "the epistemic term may fall too slowly for this test to see."
        )


def falsify(
    early: Numbers,
    late: Numbers,
    bound: Numbers = math.log(2),
    alpha: Numbers = 0.05,
    method: Literal["hoeffding", "betting"] = "hoeffding",
) -> Falsification:
    """Test whether more training data of the same kind reduces epistemic uncertainty.

    The null hypothesis is that the data cannot tell a mixture's components apart. Then the expected
    epistemic term under ``latent="component"`` never falls as the training set grows (Young, 2026,
    Proposition 1), so a significant fall refutes it. Failing to reject proves nothing. Do not use
    terms from ``latent="function"``, which fall whether or not the hypothesis holds.

    Draw many independent training sets, called *contexts*, and compute the epistemic term at one
    query after a smaller and a larger number of rows.

    ``method="hoeffding"`` is the paper's test. Hoeffding's inequality bounds the error in a mean of
    m terms by bound · √(log(2/alpha) / 2m), and the test rejects if the mean falls by more than the
    two bounds together. The two samples may share contexts, and may differ in length.

    ``method="betting"`` is an anytime-valid test by betting (Waudby-Smith and Ramdas, 2024), which
    rejects once its wealth reaches 1/alpha. It needs far fewer contexts, and you may repeat it
    after every new one. Its samples must be paired: ``early[i]`` and ``late[i]`` come from one
    context, cut at two lengths.

    Args:
        early: the epistemic terms at the smaller training size, in nats: ``[contexts]``.
        late: the epistemic terms at the larger training size.
        bound: the largest possible term, which is log M for M components.
        alpha: the significance level: the largest probability of a false rejection.
        method: ``"hoeffding"`` or ``"betting"``.

    Returns:
        A result with the fields ``reject``, ``statistic``, ``threshold`` and ``contexts_used``.
        Hoeffding's statistic is the later mean minus the earlier, and rejects below the threshold.
        The betting statistic is the log wealth, and rejects at or above it. Printing the result
        gives the verdict in words.

    Raises:
        ValueError: if a term lies outside [0, ``bound``], ``alpha`` is outside (0, 1), or the
            betting test is given samples of different lengths.

    >>> test = falsify([0.3] * 500, [0.1] * 500)
    >>> print(test.reject, f"{test.statistic:.3f} < {test.threshold:.3f}")
    True -0.200 < -0.084
    >>> print(falsify([0.3] * 500, [0.1] * 500, method="betting").contexts_used)
    13
    """
    if method not in ("hoeffding", "betting"):
        raise ValueError(f'method must be "hoeffding" or "betting", but is {method!r}')
    dtype = checks.float_dtype(early, late)
    limit = checks.scalar(checks.positive(bound, "bound", dtype), "bound")
    level = checks.scalar(checks.array(alpha, "alpha", dtype), "alpha")
    level = checks.require(level, (level > 0) & (level < 1), "alpha must lie in (0, 1), but is {}")
    first, second = _arm(early, "early", limit), _arm(late, "late", limit)
    if method == "betting":
        if len(first) != len(second):
            raise ValueError(
                f"betting pairs the terms, but early has {len(first)} and late has {len(second)}; "
                "give one of each for every context"
            )
        return _betting(((first - second) / limit).clip(-1, 1), level)
    statistic = checks.tainted(jnp.asarray(second.mean() - first.mean()), level)
    return hoeffding(statistic, len(first), len(second), limit, level)


def _arm(terms: Numbers, name: str, bound: Any) -> Any:
    given = checks.array(terms, name)
    values = given.astype(bound.dtype)
    if values.ndim != 1 or not len(values):
        raise ValueError(f"{name} needs one term a context, but has shape {values.shape}")
    slack = ROUNDING
    if jnp.issubdtype(given.dtype, jnp.floating):  # half precision may round the bound upwards
        slack = max(slack, float(jnp.finfo(given.dtype).eps) / 2)
    ok = (values >= -slack * bound) & (values <= (1 + slack) * bound)
    message = (
        f"{name} must lie in [0, bound], but holds {{}}; "
        'bound is log M for M components under latent="component"'
    )
    return checks.require(values, ok, message)


def hoeffding(statistic: Any, early: int, late: int, bound: Any, alpha: Any) -> Falsification:
    """The test, from the difference of the means of ``early`` and ``late`` contexts."""
    threshold = -bound * jnp.sqrt(jnp.log(2 / alpha) / 2) * (early**-0.5 + late**-0.5)
    return Falsification(statistic < threshold, statistic, threshold, jnp.asarray(max(early, late)))


def _betting(falls: Float[Array, " contexts"], alpha: Any) -> Falsification:
    """If falls in [−1, 1] have no positive mean, the wealth is a supermartingale, and by Ville's
    inequality it ever reaches 1/alpha with probability at most alpha."""
    # NumPy where it can be, or a call after each new context would compile for each new length.
    xp: Any = jnp if checks.is_traced(falls) or checks.is_traced(alpha) else np

    def earlier(terms: Array) -> Array:
        return xp.pad(xp.cumsum(terms)[:-1], (1, 0))

    # Near the stake that would have grown the wealth fastest so far. It must not see its own fall.
    stakes = (earlier(falls) + BOLDNESS * MOST_STAKED) / (earlier(falls * falls) + BOLDNESS)
    wealth = xp.cumsum(xp.log1p(stakes.clip(0, MOST_STAKED) * falls))
    threshold = -xp.log(alpha)
    wealth = checks.tainted(wealth, wealth[-1] * threshold)  # a wrong input spoils the whole test
    reached = wealth >= threshold
    last = xp.where(reached.any(), reached.argmax(), len(falls) - 1)
    return Falsification(*map(jnp.asarray, (reached.any(), wealth[last], threshold, last + 1)))
