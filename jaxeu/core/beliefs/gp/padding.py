"""Gives an exact posterior masked rows, up to a round number, for the length of one call.

``mixture`` calls the compiled methods through these, so a belief keeps its true shapes.
"""

from typing import Any

import jax
from jaxtyping import Array

from jaxeu.core.base.buckets import BLOCK, bucket, on_host
from jaxeu.core.base.pytree import replaced
from jaxeu.core.beliefs.gp.exact import Exact
from jaxeu.core.beliefs.gp.posterior import Posterior
from jaxeu.core.beliefs.gp.solver import with_masked_rows

MOST_ENTRIES = 2**22  # components × rows²; past this, padding costs as much as compiling
SMALL_ENTRIES = 2**18  # up to this, a block of queries takes about a millisecond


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


def least_queries(posterior: Posterior) -> int:
    """To pad to, so that all smaller numbers of them share one program."""
    small = posterior.components * posterior.rank**2 <= SMALL_ENTRIES
    return BLOCK if small and on_host(posterior) else 0


def after(posterior: Posterior, x: Any, y: Any, counts: Any, noise: Any) -> tuple[Posterior, Array]:
    """``Posterior.after``."""
    rank = posterior.rank + len(x)
    if not (room := _room(posterior, rank, x, y, counts, noise)):
        return posterior.after(x, y, counts, noise)
    if posterior.solver is None:
        x = with_masked_rows(x, rank + room)
        y, counts, noise = with_masked_rows((y, counts, noise), rank + room, axis=-1)
    else:
        posterior = _with_rank(posterior, posterior.rank + room)
    posterior, amplified = posterior.after(x, y, counts, noise)
    solver = jax.device_put(_with_rank(posterior, rank).solver)
    return replaced(posterior, solver=solver), amplified
