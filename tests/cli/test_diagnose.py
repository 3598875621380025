import json
import os
import re
import shlex
import shutil
import subprocess
import sys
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
    verdict, action = result.stdout.splitlines()[:2]
    assert verdict.startswith("Verdict: mixed. ")
    assert action.startswith("Action: Make the 10 chosen runs")
    plain = json.loads((tmp_path / "diagnosis.json").read_text())
    assert len(pd.read_csv(tmp_path / "per_target.csv")) == len(pd.read_csv(TARGETS))
    sheet = pd.read_csv(tmp_path / "next.csv")
    assert list(sheet) == [*pd.read_csv(DATA), "value_nats", "planned_by"]
    assert (len(sheet), sheet.strength.count()) == (10, 0)

    name = r"<b>[red]$\x$"
    saved = pd.read_csv(DATA).rename(columns={"strength": name}).iloc[::-1, ::-1]
    saved.loc[0, "clay"] = saved.clay[0].upper()
    saved.to_csv(tmp_path / "a.csv", sep=";", decimal=",", index=False)
    flags = "--response", name, "--targets", TARGETS, "--out", tmp_path, "--json"
    found = json.loads(jaxeu("diagnose", tmp_path / "a.csv", *flags).stdout)
    assert (found["response"], found["rounds"]) == (name, [])
    for figure in "now", "after", "high":
        assert found["forecast"][figure] == pytest.approx(plain["forecast"][figure], rel=1e-6)
    assert found["baselines"] == pytest.approx(plain["baselines"], rel=1e-6)
    abroad = pd.read_csv(tmp_path / "next.csv", sep=";", decimal=",")
    assert list(abroad)[:5] == list(saved)
    assert abroad[plain["inputs"]].equals(sheet[plain["inputs"]])
    assert pd.read_csv(tmp_path / "round-1" / "next.csv").equals(sheet)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert ("<b>" in page, page.count("data:image/png")) == (False, 2)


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


def test_a_bad_file_is_reported_before_jax_loads(tmp_path):
    (tmp_path / "a.csv").write_text(DATA.read_text() + "hot,1,1,ball,1\n")
    command = "-X", "importtime", "-m", "jaxeu", "diagnose", tmp_path / "a.csv"
    ran = subprocess.run(
        [sys.executable, *command, "--response", "strength"], capture_output=True, text=True
    )
    assert (ran.returncode, "line 62: 'hot'" in ran.stderr) == (2, True)
    assert not re.search(r"\| +jax$", ran.stderr, re.M)


@pytest.mark.slow
def test_a_workbook_becomes_a_costed_plan_that_a_browser_shows(tmp_path):
    pd.read_csv(DATA).rename(columns={"clay": "<i>clay"}).to_excel(
        tmp_path / "lab.xlsx", index=False
    )
    region = "--range", "temperature=1000:1250:25", "--constraint", "temperature + 20*hours <= 1350"
    flags = "--response", "strength", "--cost", "hours", "--budget", 60, "--out", tmp_path
    result = jaxeu("diagnose", tmp_path / "lab.xlsx", *region, *flags)
    assert not re.search(r"\b(nats?|support|probes?|latent)\b", result.stdout)
    runs = pd.read_csv(tmp_path / "next.csv")
    assert 55 < runs.hours.sum() <= 60 + 1e-9
    assert runs.eval("temperature % 25 == 0 and temperature + 20 * hours <= 1350").all()

    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("no browser is installed")
    page = (tmp_path / "report.html").read_text("utf-8")
    probe = """<script>onload = () => document.body.textContent = JSON.stringify([
        [...document.images].map(each => each.naturalWidth > 0),
        document.querySelectorAll("i").length,
        document.documentElement.scrollWidth <= innerWidth,
        document.querySelector(".action").innerText,
    ])</script>"""
    (tmp_path / "probed.html").write_text(page + probe, "utf-8")
    options = ["--headless", "--disable-gpu", "--disable-background-networking", "--no-first-run"]
    options += ["--disable-component-update", f"--user-data-dir={tmp_path / 'profile'}"]
    options += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    url = (tmp_path / "probed.html").as_uri()
    shown = subprocess.run(
        [browser, *options, "--dump-dom", url], capture_output=True, text=True, timeout=120
    )
    found = json.loads(re.search(r"<body>(.*)</body>", shown.stdout, re.S)[1])
    assert found == [[True, True], 0, True, result.stdout.splitlines()[1].removeprefix("Action: ")]
