"""A diagnosis as files: one page with its plots, two tables and the JSON."""

import json
from os import PathLike
from pathlib import Path

import pandas as pd

from jaxeu.diagnosis import files
from jaxeu.diagnosis.result import Diagnosis
from jaxeu.diagnosis.summary import Summary
from jaxeu.diagnosis.wording import amount, cell
from jaxeu.report.diagnosis_charts import checks, effort
from jaxeu.report.drawing import plain_text
from jaxeu.report.html import embedded, render


def save_diagnosis(
    diagnosis: Diagnosis, out: str | PathLike[str], *, sep: str = ",", decimal: str = "."
) -> None:
    """Write report.html, next.csv, per_target.csv and diagnosis.json in the folder ``out``."""
    page, runs, targets, numbers = (Path(out, name) for name in files.RESULTS)
    page.parent.mkdir(parents=True, exist_ok=True)
    found, each = diagnosis.to_dict(), [*diagnosis.responses.values()] or [diagnosis]
    numbers.write_text(json.dumps(found, indent=2) + "\n", encoding="utf-8")
    files.write(diagnosis.next, runs, sep, decimal)
    table = diagnosis.per_target
    if diagnosis.responses:
        name = "jaxeu_response" if "response" in table else "response"
        table = pd.concat({a.response: a.per_target for a in each}, names=[name]).reset_index(0)
    files.write(table, targets, sep, decimal)
    with plain_text():
        images = [{draw.__name__: embedded(draw(a)) for draw in (effort, checks)} for a in each]
    title = f"What to measure next, for {' and '.join(a.response for a in each)}"
    values = {"found": found, "summary": Summary.of(found), "images": images}
    page.write_text(
        render("diagnosis", title, **values, amount=amount, cell=cell), encoding="utf-8"
    )
