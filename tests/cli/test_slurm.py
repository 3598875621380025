"""Against a real Slurm with two GPUs, which may be pretend ones."""

import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import jax
import pytest
import submitit
from commands import TESTS, jaxeu, jaxeu_process, sweep, sweep_file, unit_files, wait_for
from toys import Plain, draw

import jaxeu as eu
from jaxeu.driver import slurm, slurm_job
from jaxeu.driver.storage.store import Store

needs_slurm = pytest.mark.skipif(not shutil.which("sbatch"), reason="there is no sbatch")


def queue(folder, asked, card="GPU 0: Pretend (UUID: 0)"):
    (folder / "nvidia-smi").write_text(f"#!/bin/sh\necho '{card}'\n")
    (folder / "nvidia-smi").chmod(0o755)
    exports = f"export PYTHONPATH={TESTS} PATH={folder}:$PATH"
    setup = f"setup = ['{exports}', 'echo set up', 'env > {folder}/environment']"
    top, parameters = "seeds = 40\nblock = 2", "pause = 0.3"
    settings = {"top": top, "parameters": parameters, "slurm": f"{setup}\n{asked}"}
    result = sweep(folder, "--slurm", experiment="toys:Plain", **settings)
    return result, re.findall(r"^  ([\d_]+)$", result.stdout, re.M)


def idle(folder):
    return "Slurm jobs" not in jaxeu("status", folder / "out").stdout


def assert_whole(folder):
    wait_for(lambda: len(unit_files(folder / "out")) == 20)
    assert eu.load(folder / "out").value.values.tolist() == [draw(seed) for seed in range(40)]


@needs_slurm
def test_a_cancelled_job_is_made_good_by_the_same_command(tmp_path):
    asked = "shards = 2\ngpus = 1\nmemory = '2G'\ntime = '00:10:00'\noptions = {comment = 'a b'}"
    _, jobs = queue(tmp_path, asked)
    assert len(jobs) == 2
    assert "already has a job" in queue(tmp_path, asked)[0].stdout
    wait_for(lambda: unit_files(tmp_path / "out"))
    subprocess.run(["scancel", "--signal=KILL", jobs[1]], check=True)
    wait_for(lambda: idle(tmp_path))
    survivors = unit_files(tmp_path / "out")
    assert 10 <= len(survivors) < 20

    assert len(queue(tmp_path, asked)[1]) == 1
    assert_whole(tmp_path)
    assert survivors.items() <= unit_files(tmp_path / "out").items()
    assert "set up" in (tmp_path / "out/logs" / f"{jobs[0]}_0_log.out").read_text()


@needs_slurm
def test_an_audit_is_queued_and_then_scored(tmp_path):
    settings = f"[slurm]\nshards = 2\nmemory = '2G'\nsetup = ['export PYTHONPATH={TESTS}']"
    (tmp_path / "cluster.toml").write_text(settings)
    command = "audit", "toys:shrinking", "--problems", "overlap", "--seeds", 20, "--out", tmp_path
    command += "--slurm", "--cluster", tmp_path / "cluster.toml"
    assert len(re.findall(r"^  [\d_]+$", jaxeu(*command).stdout, re.M)) == 2
    (store,) = (tmp_path / "runs").iterdir()
    wait_for(lambda: len(unit_files(store)) == 2)
    error = eu.audit("toys:shrinking", 20, problems="overlap").error
    assert f"{error:.3f}" in jaxeu(*command).stdout


@needs_slurm
def test_a_models_refits_are_queued_and_then_diagnosed(tmp_path):
    settings = f"[slurm]\nshards = 2\nmemory = '2G'\nsetup = ['export PYTHONPATH={TESTS}']"
    (tmp_path / "cluster.toml").write_text(settings)
    command = "diagnose", TESTS.parent / "examples/kiln.csv", "--response", "strength", "--json"
    command += "--targets", TESTS.parent / "examples/kiln_targets.csv", "--model", "toys:line"
    queued = *command, "--out", tmp_path, "--slurm", "--cluster", tmp_path / "cluster.toml"
    assert "When the jobs are done" in jaxeu(*queued).stderr
    (store,) = (each for each in (tmp_path / "refits").iterdir() if each.is_dir())
    wait_for(lambda: len(unit_files(store)) == 52)
    assert jaxeu(*queued).stdout == jaxeu(*command, "--out", tmp_path / "here").stdout


@needs_slurm
def test_a_job_has_a_process_for_each_gpu_and_requeues_when_warned(tmp_path):
    _, (job,) = queue(tmp_path, "gpus = 2\nmemory = '4G'")
    logs = [tmp_path / "out/logs" / f"{job}_{rank}_log.out" for rank in range(2)]
    wait_for(lambda: all(log.exists() and "Computing 10 units" in log.read_text() for log in logs))
    subprocess.run(["scancel", "--signal=USR2", job], check=True)
    wait_for(lambda: f"{job} PENDING" in jaxeu("status", tmp_path / "out").stdout)
    assert len(unit_files(tmp_path / "out")) < 20
    subprocess.run(["scontrol", "update", f"JobId={job}", "StartTime=now+12"], check=True)
    assert_whole(tmp_path)


@needs_slurm
def test_a_job_without_its_gpu_fails_and_inherits_nothing_misleading(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("JAX_PLATFORMS", "cpu")
        patch.setenv("SLURM_CPU_BIND", "an enclosing allocation's")
        _, (job,) = queue(tmp_path, "gpus = 1\ncpus = 1\nmemory = '2G'", card="")
    wait_for(lambda: idle(tmp_path))
    assert not unit_files(tmp_path / "out")
    assert "asked for a GPU, but JAX found only" in jaxeu("status", tmp_path / "out").stdout
    assert not re.search("JAX_PLATFORMS|enclosing", (tmp_path / "environment").read_text())
    script = (tmp_path / "out/logs" / f"{job}_submission.sh").read_text()
    assert "wckey" not in script
    assert re.search("srun .*--cpus-per-task=1", script)


@needs_slurm
def test_submitting_starts_no_backend(tmp_path):
    file = sweep_file(tmp_path, slurm=f"memory = '2G'\nsetup = ['export PYTHONPATH={TESTS}']")
    command = "sweep", file, "--out", tmp_path / "out", "--slurm"
    assert jaxeu_process(*command, JAX_PLATFORMS="nowhere").wait() == 0
    wait_for(lambda: len(unit_files(tmp_path / "out")) == 3)


@pytest.mark.parametrize(("mark", "ended"), [("ended", True), ("running", False), (None, False)])
def test_a_dead_sibling_is_noticed(tmp_path, mark, ended):
    if mark:
        (tmp_path / "mark").write_text(mark)
    assert slurm_job.ends(tmp_path / "mark", start_by=0) == ended


def test_running_out_of_requeues_ends_the_job_and_blames_no_unit(tmp_path, monkeypatch):
    def out_of_requeues(*_):
        raise submitit.core.utils.UncompletedJobError("Timed out too many times.")

    before = signal.signal(signal.SIGUSR2, out_of_requeues)
    try:
        slurm_job.exit_on_failure_of_handler(signal.SIGUSR2)
        monkeypatch.setattr(Plain, "simulate", lambda *_: signal.raise_signal(signal.SIGUSR2))
        result = sweep(tmp_path, experiment="toys:Plain")
    finally:
        signal.signal(signal.SIGUSR2, before)
    assert (result.exit_code, "too many times" in str(result.exception)) == (1, True)
    assert not list(tmp_path.glob("out/logs/*"))


@pytest.mark.skipif(jax.default_backend() == "gpu", reason="JAX has its GPU")
def test_a_card_that_jax_cannot_use_serves_only_plain_python(monkeypatch):
    monkeypatch.setattr(slurm_job, "listed_cards", lambda: ["H100"])
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    slurm_job.require_gpu(compiled=False)
    with pytest.raises(ValueError, match="cuda13 extra"):
        slurm_job.require_gpu(compiled=True)


@needs_slurm
def test_slurms_refusal_is_passed_on(tmp_path):
    result, _ = queue(tmp_path, "partition = 'nowhere'")
    assert (result.exit_code, "nowhere" in result.stderr) == (2, True)


def test_without_slurm_nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "sbatch is not on the PATH" in queue(tmp_path, "")[0].stderr
    assert not (tmp_path / "out").exists()


def shown(job):
    return subprocess.run(["scontrol", "show", "job", job], capture_output=True, text=True).stdout


def wait_for_work(folder, job):
    log = folder / "out/logs" / f"{job}_0_log.out"
    wait_for(lambda: log.exists() and "Computing" in log.read_text())
    return log


@needs_slurm
def test_every_warning_counts_against_the_requeues(tmp_path):
    _, (job,) = queue(tmp_path, "memory = '2G'\nrequeues = 0\noptions = {time = '9'}")
    log = wait_for_work(tmp_path, job)
    subprocess.run(["scancel", "--signal=USR2", job], check=True)
    wait_for(lambda: idle(tmp_path))
    assert "time limit too many times" in log.read_text()
    assert "Restarts=0" in shown(job)


@needs_slurm
def test_inherited_variables_and_a_copied_store_mislead_nothing(tmp_path, monkeypatch):
    asked = "time = 120\noptions = {hold = true}"
    for name, value in {"SBATCH_TIMELIMIT": "5", "SQUEUE_PARTITION": "nowhere"}.items():
        monkeypatch.setenv(name, value)
    (first := tmp_path / "first").mkdir()
    _, (job,) = queue(first, asked)
    assert "TimeLimit=02:00:00" in shown(job)
    assert not queue(first, asked)[1]
    shutil.copytree(first, tmp_path / "copy", symlinks=True)
    _, (other,) = queue(tmp_path / "copy", asked)
    subprocess.run(["scancel", job, other], check=True)


@needs_slurm
@pytest.mark.skipif("WITH_SLURM_INSIDE" not in os.environ, reason="this Slurm is not for tests")
def test_a_job_returns_after_preemption_by_cancelling(tmp_path):
    settings = Path(os.environ["SLURM_CONF"])
    urgent = "PreemptType=preempt/partition_prio\nPreemptMode=CANCEL\n"
    urgent += "PartitionName=urgent Nodes=ALL PriorityTier=9 State=UP\n"
    settings.write_text(settings.read_text() + urgent)
    subprocess.run(["scontrol", "reconfigure"], check=True)
    _, (job,) = queue(tmp_path, "cpus = 4\nmemory = '2G'")
    wait_for_work(tmp_path, job)
    subprocess.run(["srun", "--partition=urgent", "--mem=100M", "true"], check=True)
    wait_for(lambda: f"{job} PENDING" in jaxeu("status", tmp_path / "out").stdout, 30)
    subprocess.run(["scancel", job], check=True)
    wait_for(lambda: idle(tmp_path))


@needs_slurm
def test_an_awkward_path_works(tmp_path):
    out, asked = "a 'b' \"c\" #$d;é*", f"memory = '2G'\nsetup = ['export PYTHONPATH={TESTS}']"
    assert sweep(tmp_path, "--slurm", out=out, slurm=asked).exit_code == 0
    assert "already has a job" in sweep(tmp_path, "--slurm", out=out, slurm=asked).stdout
    wait_for(lambda: len(unit_files(tmp_path / out)) == 3, 60)


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Puts a script in the place of one of Slurm's commands."""
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def write(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)

    return write


@pytest.mark.parametrize("out", ["a\\b", "a\nb", "a%j"])
def test_a_path_that_slurm_would_misread_is_refused_first(tmp_path, command, out):
    command("sbatch", "exit 1")
    assert "Slurm cannot take" in sweep(tmp_path, "--slurm", out=out).stderr
    assert not (tmp_path / out).exists()


def test_only_this_stores_unended_jobs_are_alive(tmp_path, command, monkeypatch):
    (store := Store(tmp_path)).logs.mkdir()
    (store.logs / "jobs.jsonl").write_text(json.dumps(dict.fromkeys("123", "")) + "\n")
    lines = f"1 COMPLETING {store.logs}/a\n2 COMPLETED {store.logs}/a\n3 RUNNING /another/a"
    command("squeue", f"echo '{lines}'")
    assert slurm.live_jobs(store) == {"1": "COMPLETING"}
    command("squeue", "exec sleep 30")
    monkeypatch.setattr(slurm, "SQUEUE_SECONDS", 0.1)
    with pytest.raises(ValueError, match="no answer"):
        slurm.live_jobs(store)
