"""What every command prints: progress, and errors without a traceback."""

import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from itertools import zip_longest

import typer
from rich import progress
from rich.console import Console
from rich.table import Table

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


def print_table(
    headings: Sequence[str], rows: Sequence[Sequence[str]], styles: Sequence[str | None] = ()
) -> None:
    table = Table(*headings, box=None, pad_edge=False)
    for column in table.columns[1:3]:
        column.no_wrap = True
    for row, style in zip_longest(rows, styles):
        table.add_row(*row, style=style)
    # A file or a pipe has no width to wrap at.
    width = None if output.is_terminal else 200
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)


@contextmanager
def printing_to_stderr() -> Iterator[None]:
    """What a user's code or its native libraries print must not spoil the JSON."""
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)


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
