"""``show_progress``: the command line's progress bars, for library calls."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from jaxeu.cli.console import progress_bars
from jaxeu.core.base.progress import listener


@contextmanager
def show_progress() -> Iterator[None]:
    """In this ``with`` block, ``run``, ``audit``, ``diagnose`` and ``trichotomy`` each draw a
    progress bar on standard error."""
    with progress_bars() as bars:
        token = listener.set(
            lambda label, total: partial(bars.advance, bars.add_task(label, total=total))
        )
        try:
            yield
        finally:
            listener.reset(token)
