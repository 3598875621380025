"""``show_progress``: the command line's progress bars, for library calls."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from jaxeu.cli.console import progress_bars
from jaxeu.core.base.progress import listener


@contextmanager
def show_progress() -> Iterator[None]:
    """A context manager that shows progress bars for long calls, which are otherwise silent.

    Inside it, ``run``, ``audit``, ``diagnose`` and ``trichotomy`` each draw a bar on standard
    error, as does ``linearise`` for a large network.

        with eu.show_progress():
            results = eu.run("strict_increase", seeds=1000)
    """
    with progress_bars() as bars:
        token = listener.set(
            lambda label, total: partial(bars.advance, bars.add_task(label, total=total))
        )
        try:
            yield
        finally:
            listener.reset(token)
