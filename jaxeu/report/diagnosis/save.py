"""A diagnosis as files: one page with its plots, two tables and the JSON."""

import json
from os import PathLike
from pathlib import Path

import pandas as pd

from jaxeu.diagnosis.result import Diagnosis
from jaxeu.report.diagnosis.charts import checks, effort
from jaxeu.report.diagnosis.summary import Summary
from jaxeu.report.drawing import plain_text
from jaxeu.report.html import embedded, render
from jaxeu.tables import files
from jaxeu.tables.wording import amount


def save_diagnosis(
    diagnosis: Diagnosis, out: str | PathLike[str], *, sep: str = ",", decimal: str = "."
) -> None:
    """Write a diagnosis as a page that can be forwarded, two tables and its JSON.

    The files are report.html, next.csv (the chosen runs), per_target.csv and diagnosis.json. Any
    that are there already are replaced.

    Args:
        diagnosis: what ``diagnose`` returned.
        out: the folder to write in. It is made if it is missing.
        sep: the tables' separator.
        decimal: their decimal mark.

    Example::

        save_diagnosis(diagnose(data, "strength"), "diagnosis")
    """
    page, runs, targets, numbers = (Path(out, name) for name in files.RESULTS)
    page.parent.mkdir(parents=True, exist_ok=True)
    each = [*diagnosis.responses.values()] or [diagnosis]
    numbers.write_text(json.dumps(diagnosis.to_dict(), indent=2) + "\n", encoding="utf-8")
    files.write(diagnosis.next, runs, sep, decimal)
    table = diagnosis.per_target
    if diagnosis.responses:
        name = "jaxeu_response" if "response" in table else "response"
        table = pd.concat({a.response: a.per_target for a in each}, names=[name]).reset_index(0)
    files.write(table, targets, sep, decimal)
    with plain_text():
        images = [{draw.__name__: embedded(draw(a)) for draw in (effort, checks)} for a in each]
    title = f"What to measure next, for {' and '.join(a.response for a in each)}"
    html = render("diagnosis", title, summary=Summary.of(diagnosis), images=images, amount=amount)
    page.write_text(html, encoding="utf-8")
