"""What runs inside a Slurm job: a process for each GPU, of which the first can requeue them all.

A queued job is a pickle that names ``Task``, ``sweep_file.Slurm`` and ``cli.sweep._in_job``. Moving
or renaming one of them would break the jobs that wait in a queue while jaxeu is upgraded.
"""

import math
import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax

from jaxeu.driver.storage.files import locked
from jaxeu.driver.storage.store import reason

START_SECONDS = 300  # a process that has not begun by then never will
SCONTROL_SECONDS = 10


@dataclass(frozen=True)
class Task:
    """One job. ``work(index, count)`` runs one process's shard."""

    work: Callable[[int, int], None]
    number: int
    jobs: int
    requeues: float = math.inf  # that are left

    def __call__(self) -> None:
        import submitit

        job, began = submitit.JobEnvironment(), time.monotonic()
        exit_on_failure_of_handler(signal.Signals[f"SIG{job.USR_SIG}"])
        if job.global_rank == 0:
            signal.signal(signal.SIGTERM, lambda *_: return_if_preempted(job.job_id))
        attempt = f"{job.job_id}.{os.environ.get('SLURM_RESTART_COUNT', 0)}"
        marks = [job.paths.folder / f".{attempt}.{rank}" for rank in range(job.num_tasks)]
        failure = None
        with locked(_lock(marks[job.global_rank])):
            marks[job.global_rank].write_text("running")
            try:
                self.work(self.number + self.jobs * job.global_rank, self.jobs * job.num_tasks)
            except Exception as error:
                failure = error
            marks[job.global_rank].write_text("ended")
        # Only the first process can requeue the job, so it leaves last.
        siblings = marks[1:] if job.global_rank == 0 else []
        dead = [r for r, mark in enumerate(siblings, 1) if not ends(mark, began + START_SECONDS)]
        if dead:
            raise RuntimeError(
                f"the process of rank {dead[0]} died, perhaps out of memory. See its log, and run "
                "the sweep again"
            ) from failure
        if failure:
            raise failure

    def checkpoint(self) -> Any:
        """Called at the warning of the time limit. The store is all the state there is.

        submitit counts a warning only if it comes near the ``time`` that it was told of, and an
        option, or the partition, may have set a shorter one. So every warning is counted here.
        """
        import submitit

        if self.requeues < 1:
            raise RuntimeError("The job reached its time limit too many times.")
        return submitit.helpers.DelayedSubmission(replace(self, requeues=self.requeues - 1))


def return_if_preempted(job: str) -> None:
    """At the signal to end. Under ``PreemptMode=CANCEL``, Slurm would not requeue the job itself. A
    job that its user cancelled has no time of preemption, and stays cancelled."""
    with suppress(subprocess.SubprocessError, OSError):
        command = ["scontrol", "show", "job", job]
        shown = subprocess.run(command, capture_output=True, timeout=SCONTROL_SECONDS).stdout
        if re.search(rb"\sPreemptTime=\d", shown):
            subprocess.run(["scontrol", "requeue", job], timeout=SCONTROL_SECONDS)


def ends(mark: Path, start_by: float) -> bool:
    """Waits for another process, and says if it ended by itself. Death too releases its lock."""
    while not mark.exists() and time.monotonic() < start_by:
        time.sleep(1)
    with locked(_lock(mark)):
        return mark.exists() and mark.read_text() == "ended"


def _lock(mark: Path) -> Path:
    return mark.with_name(f"{mark.name}.lock")


def exit_on_failure_of_handler(warning: signal.Signals) -> None:
    """Out of requeues, submitit raises inside whatever is running. That is the end of the job, and
    must not pass for the failure of one unit."""
    requeue: Any = signal.getsignal(warning)

    def handler(*arguments: Any) -> None:
        try:
            requeue(*arguments)
        except Exception as error:
            raise SystemExit(
                f"{error} Run the sweep again; if no unit was stored, lower block or raise time"
            ) from None

    signal.signal(warning, handler)


def listed_cards() -> list[str]:
    """The names of the cards that NVIDIA's driver sees, whether or not JAX does."""
    if not shutil.which("nvidia-smi"):
        return []
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout
    return re.findall(r"^GPU \d+: (.*?)(?: \(UUID.*)?$", listing, re.M)


def require_gpu(compiled: bool) -> None:
    """An experiment in plain Python may reach the card without JAX."""
    try:
        if jax.default_backend() == "gpu":
            return
        found = "JAX found only the CPU"
    except (RuntimeError, AssertionError) as error:  # the second, if no platform's plugin is there
        found = f"JAX could not start ({reason(error).strip()})"
    has_card = bool(listed_cards())
    if has_card and not compiled:
        return
    if platforms := os.environ.get("JAX_PLATFORMS"):
        cure = f"JAX_PLATFORMS is {platforms!r} in the job; unset it"
    elif has_card:
        cure = "Install jaxeu's cuda13 extra (cuda12 for a driver before 580), with no CUDA module"
    else:
        cure = "nvidia-smi lists no card here; check the partition, and install the cuda13 extra"
    raise ValueError(f"the job asked for a GPU, but {found}. {cure}; or set gpus = 0")
