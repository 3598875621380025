"""A finite-sample test that more of the same data lowers the epistemic term."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxeu.core import checks
from jaxeu.core.checks import Numbers

ROUNDING = 1e-5  # how far a term may stray outside [0, bound], as a share of the bound


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Falsification:
    """A rejection refutes exact unidentifiability. Not rejecting certifies nothing."""

    reject: Bool[Array, ""]
    statistic: Float[Array, ""]  # the later mean less the earlier, in nats
    threshold: Float[Array, ""]  # the test rejects when the statistic is below this
    contexts_used: Int[Array, ""]  # in the larger arm


def falsify(
    early: Numbers,
    late: Numbers,
    bound: Numbers = math.log(2),
    alpha: Numbers = 0.05,
    method: Literal["hoeffding"] = "hoeffding",
) -> Falsification:
    """Test the hypothesis that the data cannot tell the components apart (Proposition 1).

    Under it the epistemic term never falls with n. Hoeffding's inequality bounds the error of
    each arm's mean by bound · √(log(2/alpha) / 2m), and the test rejects on a fall greater than
    the two bounds together. The arms may share contexts, and may differ in length.

    Args:
        early: epistemic terms at the smaller n, one for each independent context.
        late: the same at the larger n.
        bound: the most that a term can be: log M for M components under ``latent="component"``.
        alpha: the most that the chance of a false rejection may be.
        method: ``"hoeffding"``.

    >>> test = falsify([0.3] * 500, [0.1] * 500)
    >>> print(test.reject, f"{test.statistic:.3f} < {test.threshold:.3f}")
    True -0.200 < -0.084
    """
    if method != "hoeffding":
        raise ValueError(f'method must be "hoeffding", but is {method!r}')
    dtype = checks.float_dtype(early, late)
    limit = checks.scalar(checks.positive(bound, "bound", dtype), "bound")
    level = checks.scalar(checks.array(alpha, "alpha", dtype), "alpha")
    level = checks.require(level, (level > 0) & (level < 1), "alpha must lie in (0, 1), but is {}")
    first, second = _arm(early, "early", limit), _arm(late, "late", limit)
    statistic = jnp.mean(second) - jnp.mean(first) + 0 * level  # NaN if a traced alpha is wrong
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
