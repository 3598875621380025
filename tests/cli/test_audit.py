import json
import shutil
import sys

import pytest
from commands import jaxeu, unit_files

import jaxeu as eu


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
    _, first, second, *_ = result.stdout.splitlines()
    assert first.startswith("posterior")
    assert "(1 of 2 problems)" in second


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--set", "power"], "give NAME=VALUE"),
        (["--set", "powr=1"], "powr"),
        (["--shard", "2/2"], "give I/N"),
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
