"""Reads a user's tables, and prints and saves their diagnosis. JAX loads once they are checked."""

import csv
import json
import warnings
from pathlib import Path
from typing import Any

from jaxeu.cli.console import errors, output
from jaxeu.diagnosis.options import Budgets, Uses
from jaxeu.diagnosis.problem import Problem, pose
from jaxeu.tables import files
from jaxeu.tables.files import RESULTS, Dialect
from jaxeu.tables.table import MAX_ROWS, Table

FEW_ROWS, FEW_PLACES = 128, 512


def split_names(text: str | None) -> list[str] | None:
    """A name that holds a comma goes in double quotes."""
    return None if text is None else next(csv.reader([text], skipinitialspace=True))


def read_tables(
    paths: dict[str, Path | None], options: dict[str, Any], na: list[str], out: Path
) -> tuple[dict[str, Table], Dialect]:
    """The tables by role, and the data's dialect."""
    given = {role: path for role, path in paths.items() if path}
    options = {name: values for name, values in options.items() if values}
    for name, values in options.items():
        if len(values) not in (1, len(given)):
            raise ValueError(
                f"--{name.replace('_', '-')} is given {len(values)} times; give it once for all "
                f"the files, or once each for the {', '.join(given)}"
            )
    tables, dialects = {}, []
    for index, (role, path) in enumerate(given.items()):
        if any((out / name).exists() and path.samefile(out / name) for name in RESULTS):
            raise ValueError(f"the results would overwrite {path}; give another --out")
        dialect = Dialect(**{name: values[index % len(values)] for name, values in options.items()})
        frame = files.read(path, dialect, MAX_ROWS[role])
        if len(frame) or role != "pending":
            tables[role] = Table(frame, role, na, dialect.decimal)
        dialects.append(dialect._replace(sep=frame.attrs.get("sep")))
    return tables, dialects[0]


def is_small(problem: Problem) -> bool:
    """Whether compiling will take longer than computing, even with no optimisation."""
    given = [problem.targets, problem.pool, problem.pending]
    if problem.offered == "candidates":
        given.append(problem.candidates)
    return (
        problem.encoding.group is None
        and all(len(rows.shown) <= FEW_PLACES for rows in given if rows)
        and all(each.complete <= FEW_ROWS for each in problem.measurements)
        and all(each.response.likelihood == "normal" for each in problem.measurements)
    )


def diagnose(
    tables: dict[str, Table],
    uses: Uses,
    budgets: Budgets,
    out: Path,
    dialect: Dialect,
    as_json: bool,
) -> None:
    if blocking := [each for each in (out, *out.parents) if each.is_file()]:
        raise ValueError(f"{blocking[0]} is a file; give a folder as --out")
    budgets = budgets.checked(uses.responses)
    problem = pose(tables, uses, budgets.seed)
    with errors.status("Loading") as status:
        from jaxeu.cli.cache import compile_quickly, keep_compilations
        from jaxeu.diagnosis.diagnose import answer
        from jaxeu.report.diagnosis.save import save_diagnosis

        keep_compilations()
        if is_small(problem):
            compile_quickly()
        found = answer(problem, budgets, status.update)
    # A spreadsheet that saved semicolons or decimal commas expects them back.
    sep = ";" if dialect.sep == ";" or dialect.decimal == "," else ","
    output.print(json.dumps(found.to_dict(), indent=2) if as_json else repr(found))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the page's text has the name in full
        save_diagnosis(found, out, sep=sep, decimal=dialect.decimal)
    (errors if as_json else output).print(
        f"\nSee {out / RESULTS[0]}, {RESULTS[1]} and {RESULTS[2]}"
    )
