"""Says how a store stands."""

from pathlib import Path

from jaxeu.cli.console import output
from jaxeu.driver.slurm import live_jobs, was_queued
from jaxeu.driver.storage.store import Store
from jaxeu.driver.storage.survey import STRAYS, Survey, shortened, survey


def status(folder: Path) -> None:
    store = Store(folder)
    manifest = store.manifest()
    now = manifest.definition
    axes = "".join(f"{len(values)} {axis} × " for axis, values in manifest.grid.items())
    output.print(f"{now.experiment}, {now.precision}: {axes}{manifest.seeds:,} seeds")
    listing("Mixed with rows from before", manifest.forced_changes())
    state = survey(store, manifest, manifest.units())
    failed = {unit.name for unit, _ in state.failed}
    listing("Missing", shortened([unit for unit in state.missing if unit.name not in failed]))
    listing("Damaged", shortened(state.damaged))
    listing(STRAYS, shortened(store.strays(manifest)))
    report(store, state)
    jobs = live_jobs(store)
    listing("Slurm jobs", shortened([f"{job} {state}" for job, state in jobs.items()]))
    if state.missing and not jobs and was_queued(store):
        output.print("No Slurm job is alive. See why in the logs, and run the sweep again.")
    elif state.missing and not jobs:
        output.print("Unless the sweep is still running, run it again to finish it.")
    output.print(f"Logs: {store.logs}" + ("" if store.logs.exists() else " (none yet)"))


def report(store: Store, state: Survey) -> None:
    """Every failure, the rows with NaN, and the tally."""
    listing("Failed", [f"{u}: {why} ({store.failure_log(u)})" for u, why in state.failed])
    listing(
        state.nan_rows(),
        shortened([f"{unit}: {count}" for unit, count in state.spoiled]),
    )
    output.print(state.tally())


def listing(title: str, lines: list[str]) -> None:
    if lines:
        output.print("\n  ".join([f"{title}:", *lines]))
