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
            "strict_increase, falsification, collapse, inflation, trichotomy, acquisition.",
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
        holds = reproduce(out, only, seeds, precision and precision.value)
    raise typer.Exit(0 if holds else 1)


@app.command()
def sweep(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The sweep, as TOML.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The store to make, resume or extend.")],
    seeds: Annotated[int | None, typer.Option(metavar="N", help="In place of the file's.")] = None,
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Run one of N shares; I counts from 0.")
    ] = None,
    slurm: Annotated[
        bool, typer.Option("--slurm", help="Queue jobs on Slurm, and return.")
    ] = False,
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="Show the units, estimate time and disk, write nothing."),
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Mix rows from changed settings or code with the old.")
    ] = False,
) -> None:
    """Run an experiment over a grid and many seeds. Exits 1 if a unit fails."""
    from jaxeu.cli.sweep import sweep

    with short_errors():
        succeeded = sweep(file, out, seeds, shard, slurm, dry_run, force)
    raise typer.Exit(0 if succeeded else 1)


StoreFolder = Annotated[Path, typer.Argument(metavar="DIR", help="A sweep's store.")]


@app.command()
def status(folder: StoreFolder) -> None:
    """Show a sweep's done, failed and missing units, and where its logs are."""
    from jaxeu.cli.status import status

    with short_errors():
        status(folder)


@app.command()
def plot(
    folder: StoreFolder,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to write.", show_default="DIR/plots")
    ] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Just this output; may be repeated.")
    ] = None,
    along: Annotated[
        str | None, typer.Option(metavar="NAME", help="The dimension on the horizontal axis.")
    ] = None,
    select: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="Fix a dimension; may be repeated."),
    ] = None,
    heat_map: Annotated[
        bool, typer.Option("--heat-map", help="Draw maps in place of families of curves.")
    ] = False,
) -> None:
    """Draw each output's mean ± 2 standard errors along the grid."""
    from jaxeu.cli.plot import plot

    with short_errors():
        plot(folder, out, only, along, select or [], heat_map)
