import json
import re

import pytest
from matplotlib.image import imread
from typer.testing import CliRunner

import jaxeu as eu
from jaxeu.cli.main import app
from jaxeu.experiments import registry
from jaxeu.experiments.paper import (
    acquisition,
    collapse,
    exchange_rates,
    falsification,
    strict_increase,
    trichotomy,
)


def reproduce(out, *arguments):
    return CliRunner().invoke(app, ["reproduce", "--out", str(out), *arguments])


@pytest.mark.slow
def test_one_experiment(tmp_path):
    out = tmp_path / "a [b] :smile:"
    result = reproduce(out, "--only", "exchange_rates", "--seeds", "2")
    assert result.exit_code == 0
    assert f"6 claims hold, 0 fail and 0 are skipped. See {out}" in result.stdout
    first, *_ = json.loads((out / "claims.json").read_text())
    assert first["holds"] is True
    assert first["measured"] == pytest.approx(first["paper"])
    assert first["claim"] in result.stdout
    again = reproduce(out, "--only", "exchange_rates", "--seeds", "3", "--precision", "float32")
    assert again.exit_code == 0
    stored = eu.load(out / "runs" / "exchange_rates-noiseless_draws")
    assert (stored.sizes["seed"], stored.epistemic.dtype) == (3, "float32")


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_shrunken_runs_draw_everything_and_fail_their_claims(tmp_path, monkeypatch):
    shrunken = {
        strict_increase: {"contexts": 5},
        falsification: {"contexts": 5, "prior": "amplitude", "sizes": (2, 12, 32)},
        collapse: {"steps": 20, "members": 2},
        exchange_rates: {},
        trichotomy: {"problem": "two_region", "latent": "component", "draws": 2, "probes": 1},
        acquisition: {"contexts": 1, "steps": 1, "latent": "component"},
    }
    for module, changes in shrunken.items():
        runs = {label: run.model_copy(update=changes) for label, run in module.RUNS.items()}
        monkeypatch.setattr(module, "RUNS", runs)
    result = reproduce(tmp_path, "--seeds", "2")
    assert (result.exit_code, type(result.exception)) == (1, SystemExit)

    claims = json.loads((tmp_path / "claims.json").read_text())
    assert {claim["holds"] for claim in claims} == {True, False, None}
    figures = list(tmp_path.glob("*.png"))
    assert len(figures) == 8
    assert all(imread(figure).std() > 0.05 for figure in figures)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert re.findall(r'(?:src|href)="(.{10})', page) == ["data:image"] * 8
    assert page.count('<tr class="NO">') == sum(claim["holds"] is False for claim in claims)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--only", "colapse"], "Did you mean 'collapse'"),
        (["--seeds", "1"], "at least 2"),
        (["--seeds", "99999999"], "1000000"),
        (["--precision", "half"], "float32"),
    ],
)
def test_bad_flags_are_refused_before_any_work(tmp_path, arguments, message):
    result = reproduce(tmp_path / "out", *arguments)
    assert result.exit_code == 2
    assert message in result.stderr
    assert not (tmp_path / "out").exists()


def test_a_file_in_the_way_is_named_and_kept(tmp_path):
    (tmp_path / "taken").write_text("mine")
    result = reproduce(tmp_path / "taken")
    assert result.exit_code == 2
    assert "taken" in result.stderr
    assert (tmp_path / "taken").read_text() == "mine"


def test_help_names_every_experiment():
    text = CliRunner().invoke(app, ["reproduce", "--help"]).stdout
    assert all(name in text for name in registry.NAMES)
