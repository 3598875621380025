"""A finite-sample test that more of the same data lowers the epistemic term.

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

ROUNDING = 1e-5  # how far a term may stray outside [0, bound], as a share of the bound
MOST_STAKED = 0.9  # of the wealth; the textbook half needs nearly twice the contexts
BOLDNESS = 0.25  # how much evidence it takes to move the stake from that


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
    """Test the hypothesis that the data cannot tell the components apart (Proposition 1).

    Under it the epistemic term of ``latent="component"`` never falls with n. That of
    ``latent="function"`` falls regardless, so a rejection of it shows nothing.

    Hoeffding's inequality bounds the error of
    each arm's mean by bound · √(log(2/alpha) / 2m), and the test rejects on a fall greater than
    the two bounds together. The arms may share contexts, and may differ in length.

    ``method="betting"`` needs far fewer contexts, but they must be paired: ``early[i]`` and
    ``late[i]`` come from one context, cut at two lengths. It bets on each fall in turn, and
    rejects once its wealth reaches 1/alpha. You may call it again after every new context.

    Args:
        early: epistemic terms at the smaller n, one for each independent context.
        late: the same at the larger n.
        bound: the most that a term can be: log M for M components under ``latent="component"``.
        alpha: the most that the chance of a false rejection may be.
        method: ``"hoeffding"`` or ``"betting"``.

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
    inequality it ever reaches 1/alpha with chance at most alpha."""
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
