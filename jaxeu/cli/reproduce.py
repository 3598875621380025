"""Runs the paper's experiments, and prints the verdicts."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any

from jaxeu.cli.console import output, print_table, progress_bars
from jaxeu.core.base.block_size import accelerator_memory
from jaxeu.driver.chunks import Advance, cores
from jaxeu.driver.load import load
from jaxeu.driver.program import forget_compilations
from jaxeu.driver.storage.manifest import Manifest
from jaxeu.driver.storage.store import Store
from jaxeu.driver.storage.survey import Survey
from jaxeu.driver.sweep import fill, plan
from jaxeu.driver.sweep_file import SweepFile
from jaxeu.experiments import registry
from jaxeu.experiments.parameters import validated
from jaxeu.report import page

SIDE_BY_SIDE = 3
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

    with progress_bars() as bars:
        tasks: dict[str, Advance] = {}
        for name, module in modules.items():
            total = seeds * sum(run.replicates() for run in module.RUNS.values())
            tasks[name] = partial(bars.advance, bars.add_task(f"{name:15}", total=total))
        results = _side_by_side(out, plans, tasks)

    claims = {name: module.claims(results[name]) for name, module in modules.items()}
    everything = [claim for each in claims.values() for claim in each]
    spaced = [claim for each in claims.values() for claim in (*each, None)]
    rows = [page.cells(claim) if claim else () for claim in spaced]
    print_table(page.HEADINGS, rows, [claim and STYLES[claim.holds] for claim in spaced])
    page.write(out, results, claims)
    output.print(f"{page.tally(everything)}. See {out / 'report.html'}")
    return all(claim.holds is not False for claim in everything)


def _side_by_side(
    out: Path, plans: dict[str, dict[str, Manifest]], bars: dict[str, Advance]
) -> dict[str, dict]:
    """On a CPU one experiment compiles, mostly on one core, while another computes."""
    stopping = Event()

    def run(name: str) -> dict[str, Any]:
        def advance(count: int) -> None:
            if stopping.is_set():
                raise KeyboardInterrupt  # which, unlike an error, fails no unit
            bars[name](count)

        results = {}
        for label, manifest in plans[name].items():
            store = Store(out / "runs" / f"{name}-{label}")
            store.clear()  # a claim is about this run, never an earlier one
            state = fill(store, store.adopt(manifest), Survey(missing=manifest.units()), advance)
            for _, reason in state.failed:
                raise ValueError(f"{name} failed: {reason}. See {store.logs}")
            results[label] = load(store.folder)
        return results

    pool = ThreadPoolExecutor(min(SIDE_BY_SIDE, cores() + 1) if accelerator_memory() is None else 1)
    try:
        return dict(zip(plans, pool.map(run, plans), strict=True))
    finally:
        stopping.set()
        pool.shutdown(cancel_futures=True)
        forget_compilations()
