"""Against a real Slurm with two GPUs, which may be pretend ones."""

import re
import shutil
import subprocess

import pytest
import submitit  # noqa: F401  (imported mid-test, it would close the stream that pytest captures)
from commands import TESTS, jaxeu, sweep, unit_files, wait_for
from toys import draw

import jaxeu as eu

needs_slurm = pytest.mark.skipif(not shutil.which("sbatch"), reason="there is no sbatch")


def queue(folder, slurm):
    setup = f"setup = ['export PYTHONPATH={TESTS}', 'echo set up']"
    top, parameters = "seeds = 40\nblock = 2", "pause = 0.3"
    settings = {"top": top, "parameters": parameters, "slurm": f"{setup}\n{slurm}"}
    result = sweep(folder, "--slurm", experiment="toys:Plain", **settings)
    return result, re.findall(r"^  ([\d_]+)$", result.stdout, re.M)


def idle(folder):
    return "Slurm jobs" not in jaxeu("status", folder / "out").stdout


def assert_whole(folder):
    wait_for(lambda: len(unit_files(folder / "out")) == 20)
    assert eu.load(folder / "out").value.values.tolist() == [draw(seed) for seed in range(40)]


@needs_slurm
def test_a_cancelled_job_is_made_good_by_the_same_command(tmp_path):
    slurm = "shards = 2\ngpus = 1\nmemory = '2G'\ntime = '00:10:00'\noptions = {comment = 'a b'}"
    _, jobs = queue(tmp_path, slurm)
    assert len(jobs) == 2
    assert "already has a job" in queue(tmp_path, slurm)[0].stdout
    wait_for(lambda: unit_files(tmp_path / "out"))
    subprocess.run(["scancel", "--signal=KILL", jobs[1]], check=True)
    wait_for(lambda: idle(tmp_path))
    survivors = unit_files(tmp_path / "out")
    assert 10 <= len(survivors) < 20

    assert len(queue(tmp_path, slurm)[1]) == 1
    assert_whole(tmp_path)
    assert survivors.items() <= unit_files(tmp_path / "out").items()
    assert "set up" in (tmp_path / "out/logs" / f"{jobs[0]}_0_log.out").read_text()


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
def test_slurms_refusal_is_passed_on(tmp_path):
    result, _ = queue(tmp_path, "partition = 'nowhere'")
    assert (result.exit_code, "nowhere" in result.stderr) == (2, True)


def test_without_slurm_nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "sbatch is not on the PATH" in queue(tmp_path, "")[0].stderr
    assert not (tmp_path / "out").exists()
