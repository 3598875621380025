"""Reads a user's tables, and prints and saves their diagnosis. JAX loads once they are checked."""

import csv
import json
import sys
import warnings
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from jaxeu.cli.console import errors, output, printing_to_stderr
from jaxeu.diagnosis.arrays import pose
from jaxeu.diagnosis.options import Budgets, Uses
from jaxeu.diagnosis.problem import Problem
from jaxeu.diagnosis.rounds import read_journal
from jaxeu.report.diagnosis import folder
from jaxeu.tables import arrays, files
from jaxeu.tables.arrays import ArrayTable
from jaxeu.tables.files import Dialect
from jaxeu.tables.inputs import MAX_INPUTS
from jaxeu.tables.table import MAX_ROWS, Table

if TYPE_CHECKING:
    from jaxeu.refitting.running import Cluster

FEW_ROWS, FEW_PLACES = 128, 512


class ModelOptions(NamedTuple):
    name: str | None  # as MODULE:NAME
    on_slurm: bool
    cluster: Path | None


def split_names(text: str | None) -> list[str] | None:
    """A name that holds a comma goes in double quotes."""
    return None if text is None else next(csv.reader([text], skipinitialspace=True))


def read_tables(
    paths: dict[str, Path | None], options: dict[str, Any], uses: Uses, na: list[str], out: Path
) -> tuple[dict[str, Table], Dialect]:
    """The tables by role, and the dialect in which to write back."""
    given = {role: path for role, path in paths.items() if path}
    options = {name: values for name, values in options.items() if values}
    for name, values in options.items():
        if len(values) not in (1, len(given)):
            raise ValueError(
                f"--{name.replace('_', '-')} is given {len(values)} times; give it once for all "
                f"the files, or once each for the {', '.join(given)}"
            )
    tables, encodings = dict[str, Table](), {}
    for index, (role, path) in enumerate(given.items()):
        if any((out / name).exists() and path.samefile(out / name) for name in folder.FILES):
            raise ValueError(f"the results would overwrite {path}; copy it, or give another --out")
        dialect = Dialect(**{name: values[index % len(values)] for name, values in options.items()})
        names = tables["data"].names if tables else uses.responses
        frame = files.read(path, dialect, MAX_ROWS[role], names)
        if len(frame) or role != "pending":
            tables[role] = Table(frame, role, na, dialect.decimal)
        encodings[role] = frame.attrs.get("encoding", dialect.encoding)
    data = tables["data"]
    sep = data.sep or (";" if data.decimal == "," else ",")
    return tables, Dialect(sep, data.decimal, encoding=encodings["data"])


def read_arrays(
    paths: dict[str, Path | None], uses: Uses, na: list[str]
) -> tuple[dict[str, Table], Uses]:
    """For NumPy's files, ``uses`` names arrays and not columns."""
    given = {role: path for role, path in paths.items() if path}
    if others := [path for path in given.values() if path.suffix.lower() not in arrays.SUFFIXES]:
        raise ValueError(f"{others[0]} is not an .npy or .npz file; give all as arrays, or none")
    if len(uses.responses) > 1 or len(uses.inputs or ()) > 1:
        raise ValueError("for arrays, give one --response, and one array as --inputs")
    inputs, response = uses.inputs[0] if uses.inputs else None, uses.responses[0]
    tables: dict[str, Table] = {
        role: arrays.read_table(path, role, inputs, response if role == "data" else None, na)
        for role, path in given.items()
    }
    return tables, uses._replace(responses=tables["data"].names[-1:], inputs=None)


def is_small(problem: Problem) -> bool:
    """Whether compiling will take longer than computing, even with no optimisation."""
    given = [problem.targets, problem.pool, problem.pending]
    if problem.offered == "candidates":
        given.append(problem.candidates)
    return (
        problem.encoding.group is None
        and len(problem.encoding.inputs) <= MAX_INPUTS
        and all(len(rows.shown) <= FEW_PLACES for rows in given if rows)
        and all(each.complete <= FEW_ROWS for each in problem.measurements)
        and all(each.response.likelihood == "normal" for each in problem.measurements)
    )


def diagnose(
    tables: dict[str, Table],
    uses: Uses,
    budgets: Budgets,
    options: ModelOptions,
    out: Path,
    dialect: Dialect,
    as_json: bool,
) -> None:
    if blocking := [each for each in (out, *out.parents) if each.is_file()]:
        raise ValueError(f"{blocking[0]} is a file; give a folder as --out")
    budgets = budgets.checked(uses.responses, isinstance(tables["data"], ArrayTable))
    store, model = out / "refits", None
    cluster = _cluster(options, store)
    if options.name:
        from jaxeu.refitting.user_model import UserModel

        sys.path.insert(0, str(Path.cwd()))
        with printing_to_stderr():
            model = UserModel.of(options.name)
        uses = uses._replace(refitted=True, classifies=model.classifies, accepts=model.accepts)
    with printing_to_stderr():
        problem = pose(tables, uses, budgets.seed, read_journal(out))

    from jaxeu.cli.cache import keep_compilations
    from jaxeu.cli.progress import show_progress
    from jaxeu.core.base.compilation import compile_unoptimised
    from jaxeu.diagnosis.answer import answer
    from jaxeu.refitting.running import QueuedError
    from jaxeu.report.diagnosis.save import save_diagnosis

    keep_compilations()
    if is_small(problem) and not model:  # which may be a JAX model that needs the optimiser
        compile_unoptimised()
    try:
        with printing_to_stderr(), show_progress() if errors.is_terminal else nullcontext():
            found = answer(problem, budgets, model, store, cluster)
    except QueuedError:
        errors.print("When the jobs are done, the same command gives the diagnosis.")
        return
    output.print(json.dumps(found.to_dict(), indent=2) if as_json else repr(found))
    decimal, edited = problem.tables["data"].decimal or ".", folder.SHEET in folder.edited(out)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the page's text has the name in full
        kept = save_diagnosis(
            found, out, sep=dialect.sep or ",", decimal=decimal, encoding=dialect.encoding
        )
    console = errors if as_json else output
    console.print(f"\nSee {out / folder.REPORT}, {folder.SHEET} and {folder.PER_TARGET}")
    if kept:
        console.print(f"The earlier files{', with your edited sheet,' * edited} are in {kept}")
    if edited and not (found.rounds and found.rounds[-1].results):
        console.print("Results on a sheet count once you paste its rows under your data.")


def _cluster(options: ModelOptions, refits: Path) -> "Cluster | None":
    if options.cluster and not options.on_slurm:
        raise ValueError("--cluster only says what jobs ask for; add --slurm to queue them")
    if not options.on_slurm:
        return None
    if not options.name:
        raise ValueError("--slurm queues the refits of your own model; add --model MODULE:NAME")
    from jaxeu.cli.sweep import queue
    from jaxeu.driver import slurm, sweep_file
    from jaxeu.driver.storage.store import Store
    from jaxeu.driver.storage.survey import survey
    from jaxeu.refitting.running import Cluster

    asked = sweep_file.read_slurm(options.cluster) if options.cluster else sweep_file.Slurm()
    slurm.check_available(Store(refits))

    def submit(store: Store) -> None:
        manifest = store.manifest()
        state = survey(store, manifest, manifest.units())
        for _, why in state.failed[:1]:
            errors.print(f"warning: a refit failed, and is queued again. {why}")
        queue(store, manifest, state, [Path.cwd()], asked)

    return Cluster(submit, [Path.cwd()])
