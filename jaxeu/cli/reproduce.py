"""Runs the paper's experiments, and prints the verdicts."""

from functools import partial
from pathlib import Path

from rich.table import Table

from jaxeu.cli.console import output, progress_bars
from jaxeu.driver.run import execute, resolve_precision, seed_numbers
from jaxeu.experiments import registry
from jaxeu.experiments.claims import Claim
from jaxeu.report import page

STYLES = {True: None, False: "bold red", None: "dim"}


def reproduce(out: Path, only: list[str] | None, seeds: int, precision: str | None) -> bool:
    """Whether no claim fails."""
    modules = {name: registry.module(name) for name in only or registry.NAMES}
    if seeds < 2:
        raise ValueError(f"--seeds is {seeds}, but a standard error needs at least 2")
    seed_numbers(seeds)
    resolved = resolve_precision(precision)
    (out / "runs").mkdir(parents=True, exist_ok=True)

    results: dict[str, dict] = {name: {} for name in modules}
    for name, module in modules.items():
        with progress_bars() as bars:
            total = seeds * sum(run.replicates() for run in module.RUNS.values())
            advance = partial(bars.advance, bars.add_task(f"{name:15}", total=total))
            for label, run in module.RUNS.items():
                results[name][label] = execute(run, seeds, resolved, advance)
                results[name][label].to_dataframe().to_csv(out / "runs" / f"{name}-{label}.csv")

    claims = {name: module.claims(results[name]) for name, module in modules.items()}
    everything = [claim for each in claims.values() for claim in each]
    output.print(_table(list(claims.values())), soft_wrap=False, crop=False)
    page.write(out, results, claims)
    output.print(f"{page.tally(everything)}. See {out / 'report.html'}")
    return all(claim.holds is not False for claim in everything)


def _table(groups: list[list[Claim]]) -> Table:
    # A file or a pipe has no width to wrap at.
    width = None if output.is_terminal else 150
    table = Table(*page.HEADINGS, box=None, pad_edge=False, width=width)
    for column in table.columns[1:3]:
        column.no_wrap = True
    for group in groups:
        for claim in group:
            table.add_row(*page.cells(claim), style=STYLES[claim.holds])
        table.add_row()
    return table
