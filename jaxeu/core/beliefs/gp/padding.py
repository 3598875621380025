"""Gives an exact posterior masked rows, up to a round number, for the length of one call.

``mixture`` calls the compiled methods through these, so a belief keeps its true shapes.
"""

from typing import Any

import jax
from jaxtyping import Array

from jaxeu.core.base.buckets import bucket, on_host, resized
from jaxeu.core.base.pytree import replaced
from jaxeu.core.beliefs.gp.exact import Exact
from jaxeu.core.beliefs.gp.posterior import Posterior

MOST_ENTRIES = 2**22  # components × rows²; past this, padding costs as much as compiling


def _room(posterior: Posterior, rows: int, *given: Any) -> int:
    """The masked rows to add to so many real ones."""
    small = posterior.components * bucket(rows) ** 2 <= MOST_ENTRIES
    exact = posterior.prior.inducing is None
    return bucket(rows) - rows if small and exact and on_host(posterior, given) else 0


def _with_rank(posterior: Posterior, rank: int) -> Posterior:
    assert isinstance(posterior.solver, Exact)
    return replaced(posterior, solver=posterior.solver.resized(rank))


def padded(posterior: Posterior) -> Posterior:
    room = _room(posterior, posterior.rank)
    return _with_rank(posterior, posterior.rank + room) if room else posterior


def after(posterior: Posterior, *rows: Any) -> tuple[Posterior, Array]:
    """``Posterior.after``."""
    rank = posterior.rank + len(rows[0])
    if not (room := _room(posterior, rank, rows)):
        return posterior.after(*rows)
    if posterior.solver is None:
        rows = jax.tree.map(lambda each: resized(each, rank + room), rows)
    else:
        posterior = _with_rank(posterior, posterior.rank + room)
    posterior, amplified = posterior.after(*rows)
    solver = jax.device_put(_with_rank(posterior, rank).solver)
    return replaced(posterior, solver=solver), amplified
