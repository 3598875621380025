"""The rules that a real pool sets a batch: costs, repeats, and labels still on their way.

``choose`` checks them here. It puts the pending inputs after the candidates, and treats them as
picks that are already made.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxeu.core.base import checks
from jaxeu.core.base.checks import Numbers
from jaxeu.core.base.control import control
from jaxeu.core.base.pytree import Pytree, replaced
from jaxeu.core.beliefs.protocol import Lookahead

MAX_PENDING = 4096


def checked_repeats(repeats: object) -> bool | None:
    if repeats is not None and not isinstance(repeats, bool | np.bool_):
        raise ValueError(f"repeats must be None, True or False, but is {repeats!r:.60}")
    return None if repeats is None else bool(repeats)


class Rules(Pytree):
    _static = ("pending", "shortlist")
    costs: Float[Any, " inputs"]  # the least is 1
    available: Bool[Any, " inputs"]
    used: Int[Any, " inputs"]  # how many of the pending inputs equal each
    repeats: bool  # whether a candidate may repeat at any pick
    in_rounds: bool  # whether one may once all the others have been used as often
    pending: int  # how many of the inputs, at the end, are not candidates
    shortlist: int | None  # the most candidates to pick among

    def __init__(
        self,
        ahead: Lookahead,
        inputs: Any,
        budget: int,
        repeats: bool | None,
        pending: int = 0,
        costs: Numbers | None = None,
        shortlist: int | None = None,
    ) -> None:
        repeats, count = checked_repeats(repeats), len(inputs) - pending
        freely = ahead.repeats if repeats is None else repeats
        available = np.arange(len(inputs)) < count
        used = _matches(inputs, inputs[:0] if freely else inputs[count:])
        if repeats is False:
            most = count if checks.is_traced(used) else (available & (used == 0)).sum()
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
        self._set(costs=prices, available=available, used=used, pending=pending)
        self._set(repeats=freely, in_rounds=repeats is None)
        self._set(shortlist=None if shortlist is None else checks.count(shortlist, "shortlist", 1))

    def take(self, which: Any, real: Any = True) -> "Rules":
        """For those inputs, of which only the ``real`` may be picked. The pending stay last."""
        xp: Any = jnp if checks.is_traced(which) else np
        costs, available, used = (
            (a if checks.is_traced(a) else xp.asarray(a))[which]
            for a in (self.costs, self.available, self.used)
        )
        return replaced(self, costs=costs, available=available & real, used=used)

    def allowed(self, times: Float[Array, " inputs"]) -> Bool[Array, " inputs"]:
        """Which may be picked next, when each has been so many ``times``."""
        uses = times + self.used
        fewest = jnp.where(self.in_rounds, jnp.where(self.available, uses, jnp.inf).min(), 0)
        return ((uses == fewest) | self.repeats) & self.available


def _matches(inputs: Any, others: Any) -> Int[Any, " inputs"]:
    """How many of the others equal each input, in the precision that JAX will hold them."""
    rows, wanted = (
        a.reshape(len(a), inputs[0].size).astype(jax.dtypes.canonicalize_dtype(a.dtype))
        for a in (inputs, others)
    )

    def add(found: Any, row: Any) -> tuple[Any, None]:
        return found + (rows == row).all(1), None

    none = np.zeros(len(rows), np.int32)
    return control(checks.is_traced(rows)).scan(add, none, wanted)[0] if len(others) else none
