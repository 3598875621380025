"""The command line. Commands import their work when they run, so ``--help`` is instant."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from jaxeu.cli.console import short_errors

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


class Precision(StrEnum):
    float32 = "float32"
    float64 = "float64"


@app.callback()
def main() -> None:
    """Exact predictive uncertainty: what more data removes, and what only different data can."""


@app.command()
def reproduce(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write.")] = Path(
        "reproduction"
    ),
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Run just this experiment; may be repeated. One of exchange_rates, "
            "strict_increase, falsification, collapse, inflation.",
        ),
    ] = None,
    seeds: Annotated[int, typer.Option(metavar="N", help="Seeds for each run.")] = 10,
    precision: Annotated[
        Precision | None, typer.Option(show_default="float64, or float32 on a TPU")
    ] = None,
) -> None:
    """Rebuild the figures of Young (2026) and check its claims. Exits 1 if a claim fails."""
    from jaxeu.cli.reproduce import reproduce

    with short_errors():
        holds = reproduce(out, only, seeds, precision)
    raise typer.Exit(0 if holds else 1)
