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

ENDED = {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY"}
ENDED |= {"PREEMPTED", "REVOKED", "TIMEOUT"}
WARNING_SECONDS = 30  # before the time limit, a job is told to requeue itself
SQUEUE_SECONDS = 60
# These describe the machine or the allocation that submits, or would overrule the sweep file.
NOT_PASSED_ON = "SLURM_", "SLURMD_", "SRUN_", "SBATCH_", "SQUEUE_", "JAX_PLATFORM"
HOW_TO_REACH_SLURM = "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT"
# Options that a site often sets by a variable, which holds unless the file sets them too.
SITE_DEFAULTS = "account", "constraint", "partition", "qos", "reservation", "wckey"


def check_available(store: Store) -> None:
    try:
        import submitit  # noqa: F401
    except ImportError:
        raise ValueError("--slurm needs submitit: pip install 'jaxeu[slurm]'") from None
    if not shutil.which("sbatch"):
        raise ValueError("sbatch is not on the PATH; use a Slurm login node, or --shard I/N")
    for character in str(store.folder.resolve()):
        if character in "%\\" or not character.isprintable():
            raise ValueError(
                f"Slurm cannot take {character!r} in a path; choose an --out with none in its path"
            )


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
    unset = [name for name in SITE_DEFAULTS if not options.get(name, getattr(settings, name, None))]
    tasks = [Task(work, number, settings.shards, settings.requeues) for number in numbers]
    try:
        with _clean_environment(keep=[f"SBATCH_{name.upper()}" for name in unset]):
            jobs = executor.submit_array(tasks)
    except submitit.core.utils.FailedJobError as error:
        raise ValueError(f"Slurm refused the jobs; check [slurm]. {str(error).strip()}") from None
    queued = {job.job_id: tags[number] for job, number in zip(jobs, numbers, strict=True)}
    with _record_file(store).open("a", encoding="utf-8") as file:
        file.write(json.dumps(queued) + "\n")
    return list(queued)


@contextmanager
def _clean_environment(keep: Sequence[str] = ()) -> Iterator[None]:
    kept = *HOW_TO_REACH_SLURM, *keep
    names = [name for name in os.environ if name.startswith(NOT_PASSED_ON) and name not in kept]
    hidden = {name: os.environ.pop(name) for name in names}
    try:
        yield
    finally:
        os.environ.update(hidden)


def live_jobs(store: Store) -> dict[str, str]:
    """The state of each of this store's jobs that has not ended.

    Slurm reuses ids, and a copied store lists the original's. So a job counts only if this user
    owns it, and its script lies among this store's logs.
    """
    ours = _records(store)
    if not ours or not shutil.which("squeue"):
        return {}
    # Without --all, the jobs of a hidden partition would seem to have ended.
    command = ["squeue", "--all", "--noheader", "--array", "--states=all", f"--user={os.getuid()}"]
    try:
        with _clean_environment():
            answer = subprocess.run(
                [*command, "--format=%i %T %o"], capture_output=True, timeout=SQUEUE_SECONDS
            )
    except subprocess.TimeoutExpired:
        raise ValueError(f"squeue gave no answer in {SQUEUE_SECONDS} s; try again later") from None
    if answer.returncode:
        raise ValueError(f"squeue failed; try again later. {os.fsdecode(answer.stderr).strip()}")
    logs, jobs = f"{store.logs.resolve()}/", {}
    for line in os.fsdecode(answer.stdout).splitlines():
        job, _, rest = line.partition(" ")
        state, _, script = rest.partition(" ")
        if job in ours and state not in ENDED and script.startswith(logs):
            jobs[job] = state
    return jobs


def was_queued(store: Store) -> bool:
    return _record_file(store).exists()


def _record_file(store: Store) -> Path:
    return store.logs / "jobs.jsonl"


def _records(store: Store) -> dict[str, str]:
    """For each job ever submitted, a digest of the shard that it was given."""
    file = _record_file(store)
    *lines, _unfinished = (file.read_text(encoding="utf-8") if file.exists() else "").split("\n")
    return {job: tag for line in lines for job, tag in json.loads(line).items()}
