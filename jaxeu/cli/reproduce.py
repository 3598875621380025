"""Runs the paper's experiments, and prints the verdicts."""

from functools import partial
from pathlib import Path

from jaxeu.cli.console import output, print_table, progress_bars
from jaxeu.driver.load import load
from jaxeu.driver.manifest import Manifest
from jaxeu.driver.program import forget_compilations
from jaxeu.driver.store import Store
from jaxeu.driver.survey import Survey
from jaxeu.driver.sweep import fill, plan
from jaxeu.driver.sweep_file import SweepFile
from jaxeu.experiments import registry
from jaxeu.experiments.parameters import validated
from jaxeu.report import page

STYLES = {True: None, False: "bold red", None: "dim"}


def reproduce(out: Path, only: list[str] | None, seeds: int, precision: str | None) -> bool:
    """Whether no claim fails."""
    modules = {name: registry.module(name) for name in only or registry.NAMES}
    if seeds < 2:
        raise ValueError(f"--seeds is {seeds}, but a standard error needs at least 2")
    plans: dict[str, dict[str, Manifest]] = {name: {} for name in modules}
    for name, module in modules.items():
        for label, run in module.RUNS.items():
            settings = {"experiment": name, "seeds": seeds, "precision": precision}
            settings["parameters"] = run.model_dump()
            plans[name][label] = plan(validated(SweepFile, settings))

    results: dict[str, dict] = {name: {} for name in modules}
    for name, module in modules.items():
        with progress_bars() as bars:
            total = seeds * sum(run.replicates() for run in module.RUNS.values())
            advance = partial(bars.advance, bars.add_task(f"{name:15}", total=total))
            for label, manifest in plans[name].items():
                store = Store(out / "runs" / f"{name}-{label}")
                store.clear()  # a claim is about this run, never an earlier one
                state = fill(
                    store, store.adopt(manifest), Survey(missing=manifest.units()), advance
                )
                for _, reason in state.failed:
                    raise ValueError(f"{name} failed: {reason}. See {store.logs}")
                results[name][label] = load(store.folder)
        forget_compilations()

    claims = {name: module.claims(results[name]) for name, module in modules.items()}
    everything = [claim for each in claims.values() for claim in each]
    spaced = [claim for each in claims.values() for claim in (*each, None)]
    rows = [page.cells(claim) if claim else () for claim in spaced]
    print_table(page.HEADINGS, rows, [claim and STYLES[claim.holds] for claim in spaced])
    page.write(out, results, claims)
    output.print(f"{page.tally(everything)}. See {out / 'report.html'}")
    return all(claim.holds is not False for claim in everything)
