"""Runs a sweep file here, estimates it, or queues it on Slurm."""

import re
from datetime import timedelta
from functools import partial
from pathlib import Path

from rich.filesize import decimal

from jaxeu.cli.cache import keep_compilations
from jaxeu.cli.console import output, progress_bars
from jaxeu.cli.status import listing, report
from jaxeu.driver import freshness, slurm, sweep_file
from jaxeu.driver.compute import environment, resolve_precision
from jaxeu.driver.estimate import estimate
from jaxeu.driver.slurm_job import require_gpu
from jaxeu.driver.storage.manifest import Manifest
from jaxeu.driver.storage.store import Store
from jaxeu.driver.storage.survey import STRAYS, Survey, shortened, survey
from jaxeu.driver.sweep import CHUNK_SECONDS, as_sweep, fill, jobs_for, plan

CHUNKS_A_JOB = 20  # at least; those under way at its time limit are lost


def sweep(
    file: Path,
    out: Path,
    seeds: int | None,
    shard: str | None,
    on_slurm: bool,
    dry_run: bool,
    force: bool,
) -> bool:
    """Whether no unit failed."""
    index, count = read_shard(shard, on_slurm)
    settings, store = sweep_file.read(file, seeds), Store(out)
    folders = [file.resolve().parent, Path.cwd()]
    wanted = plan(settings, folders, here=not on_slurm)
    if on_slurm and not dry_run:
        slurm.check_available(store)
    wanted = _fresh(store, wanted, force, settings.slurm if on_slurm else None)
    manifest = store.merged(wanted, force)
    state = survey(store, manifest, manifest.units()[index::count])
    listing(STRAYS, shortened(store.strays(manifest)))
    listing("Damaged, and to be computed again", state.damaged)
    if dry_run:
        _estimate(manifest, state, settings.slurm if on_slurm else None)
        return True
    manifest = store.adopt(wanted, force)
    if not on_slurm or not state.missing:
        return not finish(store, manifest, state, manifest.definition.experiment).failed

    queue(store, manifest, state, folders, settings.slurm)
    return True


def _fresh(
    store: Store, wanted: Manifest, force: bool, cluster: sweep_file.Slurm | None
) -> Manifest:
    verdict = freshness.judge(store, wanted, cluster)
    if verdict.change and not force:
        raise ValueError(
            f"{store.folder} holds stale results, since {verdict.change}. Undo the change or "
            "choose another --out; or pass --force to mix new rows with the old"
        )
    if verdict.change:  # as a sweep of its own, it gets its own evidence
        return freshness.alone(verdict.anew(wanted), cluster)
    return verdict.manifest


def queue(
    store: Store, manifest: Manifest, state: Survey, folders: list[Path], asked: sweep_file.Slurm
) -> None:
    work = partial(_in_job, store.folder.resolve(), folders, asked)
    jobs = slurm.submit(store, manifest, state.missing, asked, work)
    listing(f"Slurm jobs queued, for {_units(state)}", shortened(jobs))
    if not jobs:
        output.print("Every missing unit already has a job in the queue.")
    output.print(f"Follow it with jaxeu status. Logs: {store.logs}")


def finish(
    store: Store,
    manifest: Manifest,
    state: Survey,
    title: str,
    chunk_seconds: float = CHUNK_SECONDS,
) -> Survey:
    total = sum(job.size for job in jobs_for(manifest, state.missing))
    if total:
        output.print(f"Computing {_units(state)} on {environment()['device']}")
    with progress_bars(shown=total > 0) as bars:
        advance = partial(bars.advance, bars.add_task(title, total=total))
        state = fill(store, manifest, state, advance, chunk_seconds)
    report(store, state)
    return state


def _units(state: Survey) -> str:
    return f"{len(state.missing):,} unit" + "s" * (len(state.missing) != 1)


def read_shard(shard: str | None, on_slurm: bool) -> tuple[int, int]:
    if shard and on_slurm:
        raise ValueError("--slurm makes its own shards; drop --shard, and set shards in [slurm]")
    match = re.fullmatch(r"(\d+)/(\d+)", shard or "0/1")
    if not match or int(match[1]) >= int(match[2]):
        raise ValueError(f"--shard is {shard!r}; give I/N with I from 0 to N - 1, such as 0/4")
    return int(match[1]), int(match[2])


def _estimate(manifest: Manifest, state: Survey, cluster: sweep_file.Slurm | None) -> None:
    listing("To compute", shortened(state.missing))
    output.print(state.tally())
    if state.missing:
        cost = estimate(manifest, state.missing, CHUNK_SECONDS)
        output.print(
            f"About {timedelta(seconds=round(cost.seconds))} on this machine's "
            f"{environment()['device']}, and {decimal(round(cost.bytes))} on disk"
        )
        if cluster:
            output.print(f"Slurm would share that among up to {cluster.shards} jobs")


def _in_job(
    out: Path, folders: list[Path], asked: sweep_file.Slurm, index: int, count: int
) -> None:
    """One process's shard on a cluster. It does the store's units, which may have grown since."""
    keep_compilations()
    store = Store(out)
    manifest = store.manifest()
    state = survey(store, manifest, manifest.units()[index::count])
    if not state.missing:
        return
    try:
        wanted = plan(as_sweep(manifest), folders, here=False)
        if asked.gpus:
            require_gpu(jobs_for(manifest, state.missing[:1])[0].experiment.compiled)
        resolve_precision(manifest.definition.precision)
        verdict = freshness.judge(store, wanted, submitted=True)
        if verdict.change:
            raise ValueError(f"the job would mix results, since {verdict.change}")
        store.merged(verdict.manifest)
        manifest = manifest.model_copy(update={"evidence": verdict.manifest.evidence})
        store.amend(lambda now: now.model_copy(update={"evidence": manifest.evidence}))
    except ValueError as error:
        store.record_failure(state.missing[0], error)  # so that jaxeu status shows it
        raise
    seconds = min(CHUNK_SECONDS, 60 * asked.time / CHUNKS_A_JOB)
    if failed := finish(store, manifest, state, f"shard {index}/{count}", seconds).failed:
        raise RuntimeError(f"{len(failed)} units failed")
