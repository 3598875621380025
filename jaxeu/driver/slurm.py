"""Hands shards of a store to Slurm.

Without accounting, Slurm forgets how a job ended. So the store says what is done, and ``squeue``
says what is alive.
"""

import json
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from jaxeu.driver.slurm_job import Task
from jaxeu.driver.storage.manifest import Manifest, Unit, digest
from jaxeu.driver.storage.store import Store
from jaxeu.driver.sweep_file import Slurm

ALIVE = "PENDING,CONFIGURING,RUNNING,SUSPENDED,REQUEUED"
WARNING_SECONDS = 30  # before the time limit, a job is told to requeue itself
# These describe the machine or the allocation that submits, and would mislead the jobs.
NOT_PASSED_ON = "SLURM_", "SLURMD_", "SRUN_CPUS_PER_TASK", "JAX_PLATFORM"
HOW_TO_REACH_SLURM = "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT"


def check_available(store: Store) -> None:
    try:
        import submitit  # noqa: F401
    except ImportError:
        raise ValueError("--slurm needs submitit: pip install 'jaxeu[slurm]'") from None
    if not shutil.which("sbatch"):
        raise ValueError("sbatch is not on the PATH; use a Slurm login node, or --shard I/N")
    if "%" in str(store.folder.resolve()):
        raise ValueError("Slurm reads % in a path as a pattern; choose an --out without one")


def submit(
    store: Store,
    manifest: Manifest,
    missing: Sequence[Unit],
    settings: Slurm,
    work: Callable[[int, int], None],
) -> list[str]:
    """Queue a job for each shard that has missing units and no live job; return their ids."""
    import submitit

    names = {unit.name for unit in missing}
    needed = {i % settings.shards for i, unit in enumerate(manifest.units()) if unit.name in names}
    plan = [manifest.definition.fingerprint, manifest.grid, manifest.seeds, settings.shards]
    tags = {number: digest([*plan, number]) for number in sorted(needed)}
    taken = set(map(_records(store).get, live_jobs(store)))
    numbers = [number for number, tag in tags.items() if tag not in taken]
    if not numbers:
        return []

    options = {name.replace("-", "_"): value for name, value in settings.options.items()}
    cpus = options.get("cpus_per_task", settings.cpus)
    executor = submitit.SlurmExecutor(store.logs.resolve(), max_num_timeout=settings.requeues)
    executor.update_parameters(
        job_name=f"jaxeu-{manifest.definition.experiment}",
        partition=settings.partition,
        account=settings.account,
        time=settings.time,
        mem=settings.memory,
        cpus_per_task=settings.cpus,
        ntasks_per_node=max(1, settings.gpus),
        gpus_per_task=1 if settings.gpus else None,
        setup=settings.setup,
        signal_delay_s=WARNING_SECONDS,
        array_parallelism=settings.shards,
        stderr_to_stdout=True,
        wckey=None,  # submitit's own is refused where a cluster enforces its list
        srun_args=[f"--cpus-per-task={cpus}"] if cpus else None,  # Slurm 22.05 doesn't pass it on
        additional_parameters={"requeue": True} | options,
    )
    try:
        with _clean_environment():
            jobs = executor.submit_array([Task(work, n, settings.shards) for n in numbers])
    except submitit.core.utils.FailedJobError as error:
        raise ValueError(f"Slurm refused the jobs; check [slurm]. {str(error).strip()}") from None
    queued = {job.job_id: tags[number] for job, number in zip(jobs, numbers, strict=True)}
    with _record_file(store).open("a", encoding="utf-8") as file:
        file.write(json.dumps(queued) + "\n")
    return list(queued)


@contextmanager
def _clean_environment() -> Iterator[None]:
    names = [n for n in os.environ if n.startswith(NOT_PASSED_ON) and n not in HOW_TO_REACH_SLURM]
    hidden = {name: os.environ.pop(name) for name in names}
    try:
        yield
    finally:
        os.environ.update(hidden)


def live_jobs(store: Store) -> dict[str, str]:
    """The state of each of this store's jobs that is queued or running."""
    ours = _records(store)
    if not ours or not shutil.which("squeue"):
        return {}
    # Without --all, the jobs of a hidden partition would seem to have ended.
    command = ["squeue", "--all", "--noheader", "--array", f"--states={ALIVE}", "--format=%i %T"]
    answer = subprocess.run(command, capture_output=True, text=True)
    if answer.returncode:
        raise ValueError(f"squeue failed; try again later. {answer.stderr.strip()}")
    return {job: state for job, state in map(str.split, answer.stdout.splitlines()) if job in ours}


def was_queued(store: Store) -> bool:
    return _record_file(store).exists()


def _record_file(store: Store) -> Path:
    return store.logs / "jobs.jsonl"


def _records(store: Store) -> dict[str, str]:
    """For each job ever submitted, a digest of the shard that it was given."""
    file = _record_file(store)
    *lines, _unfinished = (file.read_text(encoding="utf-8") if file.exists() else "").split("\n")
    return {job: tag for line in lines for job, tag in json.loads(line).items()}
