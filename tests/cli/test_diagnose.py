import json
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
from commands import jaxeu

ROOT = Path(__file__).parents[2]
DATA, TARGETS = ROOT / "examples" / "kiln.csv", ROOT / "examples" / "kiln_targets.csv"


@pytest.mark.slow
def test_the_readme_command_and_a_spreadsheet_saved_abroad(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    command = re.search(r"^jaxeu (diagnose .*)", Path("README.md").read_text("utf-8"), re.M)[1]
    result = jaxeu(*shlex.split(command, comments=True), "--out", tmp_path)
    assert result.stdout.startswith("Verdict: mixed")
    plain = json.loads((tmp_path / "diagnosis.json").read_text())
    assert len(pd.read_csv(tmp_path / "per_target.csv")) == len(pd.read_csv(TARGETS))
    assert pd.read_csv(tmp_path / "next.csv").shape == (10, len(plain["inputs"]) + 1)

    name = r"<b>[red]$\x$"
    saved = pd.read_csv(DATA).rename(columns={"strength": name})
    saved.to_csv(tmp_path / "a.csv", sep=";", decimal=",", index=False)
    dialects = "--sep", ";", "--sep", ",", "--decimal", ",", "--decimal", "."
    flags = "--response", name, "--targets", TARGETS, "--out", tmp_path, "--json"
    found = json.loads(jaxeu("diagnose", tmp_path / "a.csv", *flags, *dialects).stdout)
    assert (found["response"], found["next"]) == (name, plain["next"])
    assert pd.read_csv(tmp_path / "next.csv", sep=";", decimal=",").value_nats.dtype == float
    page = (tmp_path / "report.html").read_text("utf-8")
    assert ("<b>" in page, page.count("data:image/png")) == (False, 3)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--response", "strenght"], "no column 'strenght'"),
        (["--pool", "nowhere.csv"], "nowhere.csv"),
        (["--out", DATA], "is a file"),
        (["--sep", ","] * 3, "given 3 times"),
    ],
)
def test_bad_input_gets_a_short_error(flags, message):
    result = jaxeu("diagnose", DATA, "--response", "strength", "--targets", TARGETS, *flags)
    assert result.exit_code == 2
    assert message in result.stderr


def test_an_input_is_never_overwritten(tmp_path):
    (tmp_path / "next.csv").write_bytes(TARGETS.read_bytes())
    flags = "--response", "strength", "--targets", tmp_path / "next.csv", "--out", tmp_path
    assert "would overwrite" in jaxeu("diagnose", DATA, *flags).stderr
