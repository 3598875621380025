"""Hands shards of a store to Slurm.

Without accounting, Slurm forgets how a job ended. So the store says what is done, and ``squeue``
says what is alive.
"""

import json
import shutil
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxeu.driver.manifest import Manifest, Unit, digest
from jaxeu.driver.store import Store
from jaxeu.driver.sweep_file import Slurm

ALIVE = "PENDING,CONFIGURING,RUNNING,SUSPENDED,REQUEUED"
WARNING_SECONDS = 30  # before the time limit, a job is told to requeue itself


@dataclass(frozen=True)
class _Task:
    """One job. It has a process for each GPU, and ``work(index, count)`` runs one's shard."""

    work: Callable[[int, int], None]
    number: int
    jobs: int

    def __call__(self) -> None:
        import submitit

        job = submitit.JobEnvironment()
        try:
            self.work(self.number + self.jobs * job.global_rank, self.jobs * job.num_tasks)
        except Exception:
            self._outlast_siblings(job)
            raise
        self._outlast_siblings(job)

    def checkpoint(self) -> Any:
        """Called on preemption and at the time limit. The store is all the state there is."""
        import submitit

        return submitit.helpers.DelayedSubmission(self)

    @staticmethod
    def _outlast_siblings(job: Any) -> None:
        """Only the first process can requeue the job, so it leaves last."""
        for rank in range(1, job.num_tasks) if job.global_rank == 0 else ():
            while not (job.paths.folder / f"{job.job_id}_{rank}_result.pkl").exists():
                time.sleep(1)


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
        additional_parameters={"requeue": True}
        | {name.replace("-", "_"): value for name, value in settings.options.items()},
    )
    try:
        jobs = executor.submit_array([_Task(work, n, settings.shards) for n in numbers])
    except submitit.core.utils.FailedJobError as error:
        raise ValueError(f"Slurm refused the jobs; check [slurm]. {str(error).strip()}") from None
    queued = {job.job_id: tags[number] for job, number in zip(jobs, numbers, strict=True)}
    with _record_file(store).open("a", encoding="utf-8") as file:
        file.write(json.dumps(queued) + "\n")
    return list(queued)


def live_jobs(store: Store) -> dict[str, str]:
    """The state of each of this store's jobs that is queued or running."""
    ours = _records(store)
    if not ours or not shutil.which("squeue"):
        return {}
    command = ["squeue", "--noheader", "--array", f"--states={ALIVE}", "--format=%i %T"]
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
