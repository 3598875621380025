import json
import shutil
import sys

import pytest
from commands import TESTS, jaxeu, unit_files

import jaxeu as eu
from jaxeu.driver.storage.store import Store
from jaxeu.driver.sweep import as_sweep, plan


def audit(folder, *flags, names=("toys:shrinking",), problems="two_region"):
    return jaxeu("audit", *names, "--problems", problems, "--out", folder, *flags)


def test_json_settings_and_a_report(tmp_path):
    flags = "--set", "power=0.5", "--set", "loud=True", "--vary", "nats=0,2", "--seeds", 2, "--json"
    result = audit(tmp_path, *flags, names=["toys:shrinking", "constant"])
    ours, flat = json.loads(result.stdout)
    expected = eu.audit("toys:shrinking", 2, problems="two_region", settings=ours["settings"])
    assert ours == expected.to_dict()
    assert ours["settings"] == {"power": 0.5, "loud": True}
    assert (flat["rank_correlation"], flat["movement"]) == (None, {"nats": 2})
    assert (tmp_path / "report.html").read_text().count("data:image/png") == 2


@pytest.mark.slow
def test_it_resumes_extends_and_merges_shards(tmp_path):
    whole = audit(tmp_path / "whole", "--seeds", 25, "--json", problems="overlap").stdout
    for index in 0, 1:
        audit(tmp_path / f"{index}", "--seeds", 25, "--shard", f"{index}/2", problems="overlap")
    shutil.copytree(tmp_path / "1", tmp_path / "0", dirs_exist_ok=True)
    (store,) = (tmp_path / "0" / "runs").iterdir()
    before = unit_files(store)
    assert len(before) == 3
    audit(tmp_path / "0", "--seeds", 1)
    assert audit(tmp_path / "0", "--seeds", 25, "--json", problems="overlap").stdout == whole
    assert before.items() < unit_files(store).items()


def test_an_edited_estimator_starts_afresh(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    errors = []
    for nats in 1, 2:
        (tmp_path / "edited.py").write_text(f"def f(key, task):\n    return [{nats}] * 12\n")
        sys.modules.pop("edited", None)
        errors.append(json.loads(audit("out", "--json", names=["edited:f"]).stdout)[0]["error"])
    assert errors[1] - errors[0] == pytest.approx(1)


@pytest.mark.slow
def test_a_failure_is_named_and_the_rest_go_on(tmp_path):
    names = "toys:regression_only", "posterior"
    result = audit(tmp_path, "--seeds", 2, names=names, problems="two_region,linear")
    assert result.exit_code == 1
    assert "toys:regression_only failed on two_region: TypeError" in result.stderr
    alone, _, ours, told, _, control, *_ = result.stdout.splitlines()
    assert alone == "Suite basic v1 (2 of its 8 problems), from the data alone"
    assert "(1 of 2 problems)" in ours
    assert told.endswith("told the prior")
    assert control.startswith("posterior")


def test_a_store_of_the_first_release_extends(tmp_path):
    shutil.copytree(TESTS / "stores" / "format-1-audit", tmp_path / "runs")
    (store,) = (tmp_path / "runs").iterdir()
    before = unit_files(store)
    result = audit(tmp_path, "--seeds", 12, "--json", names=["constant"], problems="linear")
    (found,), fresh = json.loads(result.stdout), eu.audit("constant", 12, problems="linear")
    assert [*(tmp_path / "runs").iterdir()] == [store]
    assert before.items() < unit_files(store).items()
    assert (found["error"], found["regret"]) == (pytest.approx(fresh.error, 1e-9), None)


def test_your_own_problem_starts_afresh_when_its_pool_changes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pooled.py").write_text(
        "import numpy as np, jaxeu as eu\n"
        "model = eu.FiniteModel([[[0.9, 0.1], [0.5, 0.5]], [[0.1, 0.9], [0.5, 0.5]]])\n"
        "problem = eu.AuditProblem('<b>$x', model, np.loadtxt('pool', int), [0, 1], [30])\n"
    )
    errors = []
    for pool in "0 0", "1 1":
        (tmp_path / "pool").write_text(pool)
        sys.modules.pop("pooled", None)
        flags = "--json", "--set", "nats=0", "--seeds", 2
        result = audit("out", *flags, names=["constant"], problems="pooled:problem")
        errors.append(json.loads(result.stdout)[0]["error"])
    assert errors == pytest.approx([0, 0.368064 / 2], abs=1e-4)
    assert "&lt;b&gt;$x" in (tmp_path / "out" / "report.html").read_text()
    waiting = Store(min((tmp_path / "out/runs").iterdir(), key=lambda each: each.stat().st_mtime))
    with pytest.raises(ValueError, match="changed since the audit was submitted"):
        plan(as_sweep(waiting.manifest()))  # as its Slurm job would begin


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--set", "power"], "give NAME=VALUE"),
        (["--set", "powr=1"], "powr"),
        (["--set", "power=O.5"], "give a number"),
        (["deep_ensemble", "--set", "members=0"], "members=0"),
        (["deep_ensemble", "--vary", "steps=10,2.5"], "steps=2.5"),
        (["linearised", "--set", "activation=tanh"], "'relu' or 'cosine'"),
        (["--shard", "2/2"], "give I/N"),
        (["--slurm", "--shard", "0/2"], "drop --shard"),
        (["--cluster", "cluster.toml"], "add --slurm"),
        (["nowhere:f"], "cannot be imported"),
        (["toys:shrinkin"], "Did you mean 'shrinking'"),
    ],
)
def test_bad_input(tmp_path, flags, cause):
    result = audit(tmp_path / "out", *flags)
    assert result.exit_code == 2
    assert cause in result.stderr
    assert not (tmp_path / "out").exists()


def test_varied_values_may_be_tuples_and_words(tmp_path, capfd):
    flags = "--vary", "loud=(1,2),[]", "--vary", "loud=yes,0", "--seeds", 1
    assert audit(tmp_path, *flags).exit_code == 0
    (store,) = (tmp_path / "runs").iterdir()
    changes = [json.loads(each) for each in eu.load(store).change.values]
    assert changes == [{}, *({"loud": value} for value in ([1, 2], [], "yes", 0))]
    assert "native" not in capfd.readouterr().out


def test_new_weights_start_afresh_and_a_new_comment_does_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "import numpy as np\ndef f(key, task):\n    return np.loadtxt('weights')\n"
    errors = []
    for nats, comment in (1, ""), (2, ""), (2, "# a comment"), (-1, ""):
        (tmp_path / "weighed.py").write_text(code + comment)
        (tmp_path / "weights").write_text(f"{nats} " * 12)
        result = audit("out", "--json", "--seeds", 2, names=["weighed:f"])
        errors.append((json.loads(result.stdout)[0]["error"], len([*tmp_path.glob("out/runs/*")])))
    (first, _), (second, stores), (third, as_many), _ = errors
    assert (second - first, third, stores, as_many) == (pytest.approx(1), second, 2, 2)
    assert "72 negative estimates of 72, down to -1 nats, on two_region" in result.stderr


def test_the_default_suite_reads_the_labels(tmp_path):
    assert jaxeu("audit", "constant", "--out", tmp_path, "--shard", "99/100").exit_code == 0
    (store,) = (tmp_path / "runs").iterdir()
    assert "change_point" in json.loads((store / "manifest.json").read_text())["grid"]["problem"]
