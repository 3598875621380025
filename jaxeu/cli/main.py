"""The command line. Commands import their work when they run, so ``--help`` is instant."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxeu.cli.console import short_errors

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


class Precision(StrEnum):
    float32 = "float32"
    float64 = "float64"


Shard = Annotated[
    str | None, typer.Option(metavar="I/N", help="Run one of N shares; I counts from 0.")
]
OnSlurm = Annotated[bool, typer.Option("--slurm", help="Queue jobs on Slurm, and return.")]


@contextmanager
def _computing() -> Iterator[None]:
    from jaxeu.cli.cache import keep_compilations

    keep_compilations()
    with short_errors():
        yield


@app.callback()
def main() -> None:
    """Exact predictive uncertainty: what more data removes, and what only different data can."""


@app.command()
def doctor(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for a bug report.")] = False,
) -> None:
    """Check this machine's answers and speed, in about a minute. Exits 1 if a check fails."""
    from jaxeu.cli.doctor import doctor

    with short_errors():
        healthy = doctor(as_json)
    raise typer.Exit(0 if healthy else 1)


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
            "strict_increase, falsification, collapse, inflation, trichotomy, acquisition, "
            "anchoring.",
        ),
    ] = None,
    seeds: Annotated[int, typer.Option(metavar="N", help="Seeds for each run.")] = 10,
    precision: Annotated[
        Precision | None, typer.Option(show_default="float64, or float32 on a TPU")
    ] = None,
) -> None:
    """Rebuild the figures of Young (2026) and check its claims. Exits 1 if a claim fails."""
    from jaxeu.cli.reproduce import reproduce

    with _computing():
        holds = reproduce(out, only, seeds, precision and precision.value)
    raise typer.Exit(0 if holds else 1)


@app.command()
def sweep(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The sweep, as TOML.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The store to make, resume or extend.")],
    seeds: Annotated[int | None, typer.Option(metavar="N", help="In place of the file's.")] = None,
    shard: Shard = None,
    slurm: OnSlurm = False,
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

    with _computing():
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
    curves: Annotated[
        str | None, typer.Option(metavar="NAME", help="The dimension with a curve for each value.")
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
        plot(folder, out, only, along, select or [], heat_map, curves)


def _names(help: str) -> Any:
    return typer.Option(metavar="COLUMN", help=f"{help}; may be repeated.")


def _for_files(metavar: str, help: str, default: str) -> Any:
    return typer.Option(
        metavar=metavar,
        help=help,
        show_default=default,
        rich_help_panel="Text files (once for all, or once for each file, in the order above)",
    )


@app.command()
def diagnose(
    data: Annotated[
        Path, typer.Argument(metavar="DATA", help="Measurements: CSV, a workbook or Parquet.")
    ],
    response: Annotated[
        list[str], typer.Option(metavar="COLUMN", help="What is to be predicted; may be repeated.")
    ],
    targets: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Where predictions are needed.",
            show_default="the region, or further rows like these",
        ),
    ] = None,
    ranges: Annotated[
        list[str] | None,
        typer.Option(
            "--range",
            metavar="COLUMN=VALUES",
            help="A region, as oil=10:60:5 or mould=tin,glass; may be repeated.",
        ),
    ] = None,
    constraint: Annotated[
        list[str] | None,
        typer.Option(metavar="TEXT", help='Such as "oil + 2*wax <= 90"; may be repeated.'),
    ] = None,
    cost: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="What a run costs; or one number.")
    ] = None,
    budget: Annotated[
        float | None, typer.Option(metavar="X", help="The most to spend; with no cost, in runs.")
    ] = None,
    pending: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Runs that are under way.")
    ] = None,
    repeats: Annotated[bool, typer.Option(help="Whether a candidate may be run twice.")] = True,
    inputs: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="The columns to use.", show_default="all others"),
    ] = None,
    pool: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Unlabelled inputs from the same process.")
    ] = None,
    candidates: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Where you can measure.", show_default="the region, or the targets"
        ),
    ] = None,
    more: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="The budget of further rows.", show_default="ten times the rows"
        ),
    ] = None,
    probes: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="The most runs to choose.", show_default="10, or the budget"
        ),
    ] = None,
    tolerance: Annotated[
        list[float] | None,
        typer.Option(metavar="X", help="The 95% band you need: ±X; once for each response."),
    ] = None,
    log: Annotated[list[str] | None, _names("Model it on a log scale")] = None,
    category: Annotated[list[str] | None, _names("Its numbers are only labels")] = None,
    likelihood: Annotated[
        str | None,
        typer.Option(
            metavar="KIND",
            help="normal, binary, classes or count.",
            show_default="from the response's values",
        ),
    ] = None,
    group: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Labels a subject, a batch or a site.")
    ] = None,
    error: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Holds each row's standard error.")
    ] = None,
    na: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="Also means missing; may be repeated.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="For the fit and the subsamples.")] = 0,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write.")] = Path("diagnosis"),
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not the summary.")] = False,
    sep: Annotated[
        list[str] | None,
        _for_files("TEXT", "One character, tab or space.", "found from the file"),
    ] = None,
    decimal: Annotated[list[str] | None, _for_files("TEXT", "The decimal mark.", "a point")] = None,
    skip_rows: Annotated[list[int] | None, _for_files("N", "Lines above the header.", "0")] = None,
    encoding: Annotated[list[str] | None, _for_files("NAME", "Such as cp1252.", "utf-8")] = None,
    sheet: Annotated[list[str] | None, _for_files("NAME", "Of a workbook.", "the first")] = None,
) -> None:
    """More data, different data, or noise? For your own table of measurements."""
    from jaxeu.cli.diagnose import diagnose, read_tables, split_names
    from jaxeu.diagnosis.uses import Budgets, Uses

    files = {"data": data, "targets": targets, "pool": pool, "candidates": candidates}
    dialects = {"sep": sep, "decimal": decimal, "skip_rows": skip_rows, "encoding": encoding}
    with short_errors():
        paths, options = files | {"pending": pending}, dialects | {"sheet": sheet}
        tables, dialect = read_tables(paths, options, na or [], out)
        columns = split_names(inputs), log or [], category or [], likelihood, group, error, cost
        uses = Uses(response, *columns, ranges, constraint or [])
        budgets = Budgets(more, probes, tolerance or None, budget, repeats, seed)
        diagnose(tables, uses, budgets, out, dialect, as_json)


@app.command()
def audit(
    estimators: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[MODULE:FUNCTION]...",
            help="Your estimators, or built-in ones by name.",
            show_default="all the built-in ones",
        ),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write, and resume.")] = Path(
        "audit"
    ),
    seeds: Annotated[int, typer.Option(metavar="N", help="Data sets for each problem.")] = 10,
    suite: Annotated[
        str,
        typer.Option(
            metavar="NAME", help="basic; labels, where the labels decide the truth; or all."
        ),
    ] = "basic",
    problems: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,B",
            help="In place of a suite: yours as MODULE:NAME, whole suites, or any of two_region, "
            "overlap, hypotheses, amplitude, output_scale, lengthscale, gp_4d, linear (basic); "
            "scale, noise, relevance, change_point, uneven, classes, digits, large, wide (labels).",
        ),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="A keyword argument; may be repeated."),
    ] = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=A,B",
            help="Other values of a setting that should not matter; may be repeated.",
            show_default="init_scale and steps, for the networks on the basic suite",
        ),
    ] = None,
    shard: Shard = None,
    slurm: OnSlurm = False,
    cluster: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A TOML file whose slurm table says what jobs ask for."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not the table.")] = False,
) -> None:
    """Score estimators of the epistemic term against the exact truth. Exits 1 if one fails."""
    from jaxeu.cli.audit import audit

    with _computing():
        lists = problems or [], settings or [], vary or []
        succeeded = audit(
            estimators or [], out, seeds, suite, *lists, shard, slurm, cluster, as_json
        )
    raise typer.Exit(0 if succeeded else 1)
