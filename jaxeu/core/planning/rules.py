"""The rules that a real pool sets a batch: costs, no repeats, and labels still on their way.

``choose`` checks them here. It puts the pending inputs after the candidates, and treats them as
picks that are already made.
"""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxeu.core.base import checks
from jaxeu.core.base.checks import Numbers
from jaxeu.core.base.control import control
from jaxeu.core.base.pytree import Pytree

MAX_PENDING = 4096


class Rules(Pytree):
    _static = ("pending",)
    costs: Float[Any, " inputs"]  # the least is 1
    available: Bool[Any, " inputs"]
    repeats: bool
    pending: int  # how many of the inputs, at the end, are not candidates

    def __init__(
        self,
        inputs: Any,
        budget: int,
        pending: int = 0,
        repeats: bool = True,
        costs: Numbers | None = None,
    ) -> None:
        if not isinstance(repeats, bool | np.bool_):
            raise ValueError(f"repeats must be True or False, but is {repeats!r:.60}")
        count = len(inputs) - pending
        available = np.arange(len(inputs)) < count
        if not repeats:
            available = available & ~_among(inputs, inputs[count:])
            most = count if checks.is_traced(available) else available.sum()
            if budget > most:
                raise ValueError(
                    f"budget is {budget}, but with repeats=False only {most} candidates are "
                    f"{'not pending' if pending else 'on offer'}; lower it, or give more of them"
                )
        prices = checks.positive(np.ones(count) if costs is None else costs, "costs")
        if prices.shape != (count,):
            raise ValueError(
                f"costs has shape {prices.shape}; give one for each of {count} candidates"
            )
        prices = (prices / prices.min())[np.arange(len(inputs)) % count]
        self._set(costs=prices, available=available, repeats=repeats, pending=pending)

    def allowed(self, times: Float[Array, " inputs"]) -> Bool[Array, " inputs"]:
        """Which may be picked next, when each has been so many ``times``."""
        return ((times == 0) | self.repeats) & self.available


def _among(inputs: Any, others: Any) -> Bool[Any, " inputs"]:
    """Which inputs equal one of the others, in the precision that JAX will hold them."""
    rows, wanted = (
        a.reshape(len(a), inputs[0].size).astype(jax.dtypes.canonicalize_dtype(a.dtype))
        for a in (inputs, others)
    )

    def add(found: Any, row: Any) -> tuple[Any, None]:
        return found | (rows == row).all(1), None

    return control(checks.is_traced(rows)).scan(add, np.zeros(len(rows), bool), wanted)[0]
