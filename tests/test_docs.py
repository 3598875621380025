"""Runs each page's Python examples in order. A comment after a print is its expected output."""

import re
import runpy
from pathlib import Path

import pytest
from commands import jaxeu_process

import jaxeu as eu
from jaxeu.driver.sweep import plan
from jaxeu.driver.sweep_file import read

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page, language="python"):
    return "\n".join(
        re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.S)
    )


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)
@pytest.mark.slow
def test_examples_print_what_they_say(page, capsys, tmp_path, monkeypatch, request):
    if page.name == "embeddings.md":
        request.getfixturevalue("optimised")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    code = examples(page)
    exec(compile(code, page.name, "exec"), {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*\)  # (.*)", code)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_the_reference_is_current():
    script = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["reference"](), "run make docs"


def test_the_sweep_of_your_own_experiment(tmp_path):
    page = ROOT / "docs" / "own-experiments.md"
    (tmp_path / "coins.py").write_text(examples(page))
    (tmp_path / "coins.toml").write_text(examples(page, "toml"))
    assert jaxeu_process("sweep", tmp_path / "coins.toml", "--out", tmp_path / "out").wait() == 0
    epistemic = eu.load(tmp_path / "out").epistemic.mean("seed")
    assert (epistemic.sel(n=20) < epistemic.sel(n=0)).all()


@pytest.mark.parametrize("name", ["sweeps.md", "clusters.md"])
def test_the_sweep_files_are_valid(name, tmp_path):
    (tmp_path / "sweep.toml").write_text(examples(ROOT / "docs" / name, "toml"))
    assert plan(read(tmp_path / "sweep.toml")).seeds == 1000


@pytest.mark.parametrize("file", sorted(ROOT.glob("sweeps/*.toml")), ids=lambda file: file.name)
def test_the_sweeps_in_the_repository_are_valid(file):
    assert plan(read(file)).units()
