"""A diagnosis as files: one page with its plots, two tables and the JSON."""

import json
from os import PathLike
from pathlib import Path

import pandas as pd

from jaxeu.diagnosis.result import Diagnosis, records
from jaxeu.report.diagnosis import folder
from jaxeu.report.diagnosis.charts import checks, effort
from jaxeu.report.diagnosis.rounds import rounds
from jaxeu.report.diagnosis.summary import Summary
from jaxeu.report.drawing import plain_text
from jaxeu.report.html import embedded, render
from jaxeu.tables import files
from jaxeu.tables.wording import amount


def save_diagnosis(
    diagnosis: Diagnosis,
    out: str | PathLike[str],
    *,
    sep: str = ",",
    decimal: str = ".",
    encoding: str = "utf-8",
) -> Path | None:
    """Write a diagnosis as a page that can be forwarded, a run sheet, a table and its JSON.

    The files are report.html, next.csv (the run sheet), per_target.csv and diagnosis.json; and
    rounds.json, which ``diagnose(..., previous=out)`` reads. Files from an earlier round move to a
    folder such as ``round-1``. They are replaced only if the rows are the same, and nobody has
    changed any of them.

    Args:
        diagnosis: what ``diagnose`` returned.
        out: the folder to write in. It is made if it is missing.
        sep: the tables' separator.
        decimal: their decimal mark.
        encoding: their character encoding.

    Returns:
        The folder to which earlier files were moved, if any were.

    Example::

        save_diagnosis(diagnose(data, "strength"), "diagnosis")
    """
    dialect = files.Dialect(sep, "," if decimal == "," else ".", encoding=encoding)
    each, table = [*diagnosis.responses.values()] or [diagnosis], diagnosis.per_target
    if diagnosis.responses:
        name = "jaxeu_response" if "response" in table else "response"
        table = pd.concat({a.response: a.per_target for a in each}, names=[name]).reset_index(0)
    charts = (effort, checks, rounds) if diagnosis.rounds else (effort, checks)
    with plain_text():
        images = [{draw.__name__: embedded(draw(a)) for draw in charts} for a in each]
    title = f"What to measure next, for {' and '.join(a.response for a in each)}"
    html = render("diagnosis", title, summary=Summary.of(diagnosis), images=images, amount=amount)
    contents = {
        folder.SHEET: files.encoded(diagnosis.sheet, dialect),
        folder.PER_TARGET: files.encoded(table, dialect),
        folder.FIGURES: (json.dumps(diagnosis.to_dict(), indent=2) + "\n").encode(),
        folder.REPORT: html.encode(),
    }
    return folder.store(Path(out), contents, records(diagnosis))
