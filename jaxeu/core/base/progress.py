"""Long calls count their steps here. Nothing listens, but inside ``show_progress``."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import jax

from jaxeu.core.base import checks

Listener = Callable[[str, int], Callable[[int], None]]  # from a label and a total, to ``advance``
listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def steps(label: str, total: int) -> Callable[..., None]:
    """``advance(count, *results)``, which first waits for the results of those steps."""
    listen = listener.get()
    heard = None if listen is None or checks.is_tracing() else listen(label, total)

    def advance(count: int, *results: Any) -> None:
        if heard is not None:
            jax.block_until_ready(results)
            heard(count)

    return advance
