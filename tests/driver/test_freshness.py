import json
import sys
from itertools import count

import numpy as np
import pytest
from commands import sweep

import jaxeu as eu
from jaxeu.cli.sweep import _in_job
from jaxeu.driver import source
from jaxeu.driver.behaviour import changed_output
from jaxeu.driver.sweep_file import Slurm

CODE = """
import jax, jaxeu, numpy as np

class Reads(jaxeu.Experiment):
    outputs = {{"y": ()}}
    compiled = {compiled}
    name: str = "a"

    def simulate(self, key):
        weights = np.loadtxt(self.name)
        return {{"y": jax.jit(lambda key: weights @ jax.random.uniform(key, (2,)))(key)}}

    def summarise(self, means):
        return {{"y": 1 * means["y"]}}
"""


@pytest.fixture(params=[True, False], ids=["compiled", "plain"])
def run(request, tmp_path, monkeypatch):
    """Sweeps an experiment that reads a file for each grid point, after an edit to its code."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for name in "ab":
        (tmp_path / name).write_text("1 2")

    def edited(seeds, *flags, edit=lambda code: code):
        (tmp_path / "reads.py").write_text(edit(CODE.format(compiled=request.param)))
        sys.modules.pop("reads", None)
        settings = {"experiment": "reads:Reads", "grid": "name = ['a', 'b']"}
        return sweep(tmp_path, "--seeds", seeds, *flags, **settings)

    return edited


def test_a_changed_file_is_refused_until_the_user_insists(run, tmp_path):
    run(3)
    (tmp_path / "b").write_text("100 200")
    for seeds in 3, 5:
        assert "holds stale results" in run(seeds).stderr
    assert run(5, "--force").exit_code == run(6).exit_code == 0
    with pytest.warns(UserWarning, match="mixes rows.*other results"):
        a, b = eu.load(tmp_path / "out").y.values
    np.testing.assert_allclose(b / a, [1, 1, 1, 100, 100, 100])


def test_an_edit_counts_only_if_the_results_change(run, tmp_path):
    run(2)
    assert run(3, edit=lambda code: f"# Why.\n{code}".replace("weights", "w")).exit_code == 0
    assert run(4, edit=lambda code: code + "\ndef unused(): pass").exit_code == 0
    assert eu.load(tmp_path / "out").attrs["numpy"] == np.__version__
    refused = run(5, edit=lambda code: code.replace("1 * means", "2 * means"))
    assert "the source of reads.py has changed" in refused.stderr


def test_a_store_without_evidence_is_judged_by_its_rows(run, tmp_path):
    """Such are those of the first release."""

    def forget():
        fields = json.loads((file := tmp_path / "out/manifest.json").read_text())
        file.write_text(json.dumps({name: fields[name] for name in fields.keys() - {"evidence"}}))

    run(2)
    forget()
    assert run(4, edit=lambda code: code + "# A comment.").exit_code == 0
    forget()
    (tmp_path / "a").write_text("1 3")
    assert "at name=a, seed 1, the code no longer gives the stored y" in run(5).stderr


def test_a_job_refuses_to_add_rows_from_other_data(run, tmp_path):
    run(4, "--shard", "0/2")
    (tmp_path / "a").write_text("1 3")
    with pytest.raises(ValueError, match="the job would mix results"):
        _in_job(tmp_path / "out", [tmp_path], Slurm(), 1, 2)


def test_the_versions_of_imported_libraries_are_found(tmp_path, monkeypatch):
    (tmp_path / "uses.py").write_text("import os, helper\n")
    (tmp_path / "helper.py").write_text("def later():\n    from sklearn import svm\n")
    monkeypatch.syspath_prepend(tmp_path)
    __import__("uses")
    assert list(source.read(["uses"], []).libraries) == ["scikit-learn"]


@pytest.mark.parametrize("size", [1, 12])
def test_luck_is_allowed_for_but_hides_no_large_change(size):
    rng = np.random.default_rng(0)

    def refused(shift):
        stored = {"y": shift + rng.normal(size=size)}
        return bool(changed_output(stored, lambda: {"y": rng.normal(size=size)}))

    assert sum(refused(0) for _ in range(500)) <= 1
    assert sum(refused(30) for _ in range(100)) >= 99


def test_a_time_may_change_by_any_amount():
    clock = count(1000)
    stored = {"seconds": np.array(0.5), "loss": np.array(np.nan)}
    assert not changed_output(stored, lambda: stored | {"seconds": np.array(1.0 * next(clock))})


LUCKY = """
import jax, jaxeu, numpy as np
luck = np.random.default_rng({seed})

class Lucky(jaxeu.Experiment):
    outputs = {{"y": ()}}
    compiled = False
    name: str = "a"

    def simulate(self, key):
        return {{"y": {result}}}
"""


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        ("luck.normal()", "luck.normal()", None),
        ("luck.normal()", "luck.normal() + 2", "no longer"),
        ("min(jax.random.normal(key), 99.0)", "min(jax.random.normal(key), 1.2)", "no longer"),
    ],
)
def test_a_change_that_one_seed_hides_is_seen_in_others(
    before, after, cause, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for seed, result in enumerate([before, after]):
        (tmp_path / "lucky.py").write_text(LUCKY.format(seed=seed, result=result))
        sys.modules.pop("lucky", None)
        last = sweep(tmp_path, "--seeds", 32 + seed, experiment="lucky:Lucky", grid="name = ['a']")
    assert cause in last.stderr if cause else last.exit_code == 0
