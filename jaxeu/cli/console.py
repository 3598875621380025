"""What every command prints: progress, and errors without a traceback."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import typer
from rich import progress
from rich.console import Console

# Users' text may hold brackets and colons, which are not markup.
output = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
errors = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


def progress_bars(shown: bool = True) -> progress.Progress:
    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=errors,
        disable=not shown,
    )


@contextmanager
def short_warnings() -> Iterator[None]:
    """Warnings without the file and line that raised them."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", module="jaxeu")
        yield
    for warning in caught:
        errors.print(f"warning: {warning.message}")


@contextmanager
def short_errors() -> Iterator[None]:
    """Bad input ends the command with one message, and exit code 2."""
    try:
        yield
    except ValueError as error:
        errors.print(f"error: {error}")
        raise typer.Exit(2) from None
    except OSError as error:
        errors.print(f"error: {error}. Check the path, its permissions and the free space")
        raise typer.Exit(2) from None
