"""Audits estimators through the sweep driver, and prints their leaderboard."""

import ast
import inspect
import json
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from itertools import tee
from pathlib import Path
from typing import Any

from jaxeu.auditing import stored, suites
from jaxeu.auditing.audit import Design, negative_estimates
from jaxeu.auditing.trial import BUILT_IN, resolve
from jaxeu.cli.console import errors, output, print_table, printing_to_stderr, progress_bars
from jaxeu.cli.sweep import queue, read_shard
from jaxeu.driver import slurm, sweep_file
from jaxeu.driver.program import forget_compilations
from jaxeu.driver.storage.manifest import Manifest
from jaxeu.driver.storage.store import Store
from jaxeu.driver.storage.survey import survey
from jaxeu.driver.sweep import fill
from jaxeu.report import leaderboard
from jaxeu.report.boards import boards


def audit(
    names: list[str],
    out: Path,
    seeds: int,
    suite: str,
    problems: list[str],
    settings: list[str],
    vary: list[str],
    shard: str | None,
    on_slurm: bool,
    cluster: Path | None,
    as_json: bool,
) -> bool:
    """Whether no estimator failed."""
    index, count = read_shard(shard, on_slurm)
    if cluster and not on_slurm:
        raise ValueError("--cluster only says what jobs ask for; add --slurm to queue them")
    sys.path.insert(0, str(Path.cwd()))
    named = [name.strip() for each in problems for name in each.split(",")]
    fixed = {name: _value(text) for name, text in _pairs(settings, "--set", "VALUE")}
    varied: dict[str, list[Any]] = {}
    for name, text in _pairs(vary, "--vary", "A,B"):
        values = _value(f"[{text}]")
        varied.setdefault(name, []).extend(
            values if isinstance(values, list) else map(_value, text.split(","))
        )
    failures, audits = [], []
    with printing_to_stderr():
        chosen = suites.chosen(suite, named)
        designs = _designs([*dict.fromkeys(names or BUILT_IN)], seeds, chosen, fixed, varied)
    asked = None
    if on_slurm:
        asked = sweep_file.read_slurm(cluster) if cluster else sweep_file.Slurm()
    # Preparing a store runs the user's code, so each is prepared once, when it is first needed.
    to_queue, to_score = tee(_prepared(design, out, asked) for design in designs)
    if asked and _queued(to_queue, out, asked):
        output.print("When they are done, the same command gives the scores.")
        return True
    with printing_to_stderr(), progress_bars() as bars:
        for design, (store, manifest) in zip(designs, to_score, strict=True):
            state = survey(store, manifest, manifest.units()[index::count])
            total = sum(len(unit.seeds) for unit in state.missing)
            bar = bars.add_task(design.name, total=total, visible=total > 0)
            state = fill(store, manifest, state, partial(bars.advance, bar))
            forget_compilations()
            if count > 1:
                failures += [f"{design.name} failed on {unit}: {why}" for unit, why in state.failed]
                continue
            audits.append(stored.gather(design, store, manifest))
            failures += [
                f"{design.name} failed on {p}: {why}" for p, why in audits[-1].failures.items()
            ]

    if count > 1:
        errors.print(f"Shard {shard} is done. After them all, run without --shard for the scores.")
    else:
        if as_json:
            output.print(json.dumps([each.to_dict() for each in audits], indent=2))
        else:
            for board in boards(audits):
                output.print(board.title)
                print_table(*board.table(brief=True))
        leaderboard.save_audit(audits, out)
        (errors if as_json else output).print(f"\nSee {out / 'report.html'}")
    for warning in filter(None, map(negative_estimates, audits)):
        errors.print(f"warning: {warning}")
    for failure in failures:
        errors.print(f"error: {failure}")
    return not failures


def _prepared(design: Design, out: Path, asked: sweep_file.Slurm | None) -> tuple[Store, Manifest]:
    with printing_to_stderr():
        store, manifest, change = stored.prepare(design, out, [Path.cwd()], asked)
    if change:
        errors.print(f"{design.name} starts afresh, since {change}.")
    return store, manifest


def _queued(prepared: Iterable[tuple[Store, Manifest]], out: Path, asked: sweep_file.Slurm) -> bool:
    """Whether any work was missing. Each estimator has its own store, and so its own jobs."""
    slurm.check_available(Store(out))
    missing = False
    for store, wanted in prepared:
        if survey(store, wanted, wanted.units()).missing:
            missing, whole = True, store.manifest()
            queue(store, whole, survey(store, whole, whole.units()), [Path.cwd()], asked)
    return missing


def _designs(
    names: list[str], seeds: int, problems: list[str], fixed: dict, varied: dict
) -> list[Design]:
    """A setting goes to each estimator that takes it, and one that none takes is refused."""

    def takes(name: str, setting: str) -> bool:
        declared = inspect.signature(resolve(name)).parameters
        return setting in declared or any(p.kind is p.VAR_KEYWORD for p in declared.values())

    def share(name: str, given: dict[str, Any]) -> dict[str, Any]:
        return {
            setting: value
            for setting, value in given.items()
            if takes(name, setting) or not any(takes(other, setting) for other in names)
        }

    return [
        Design.of(name, seeds, problems, share(name, fixed), share(name, varied) or None)
        for name in names
    ]


def _pairs(options: list[str], flag: str, form: str) -> list[tuple[str, str]]:
    for option in (each for each in options if not all(each.partition("="))):
        raise ValueError(f"{flag} is {option!r}; give NAME={form}")
    return [option.partition("=")[::2] for option in options]


def _value(text: str) -> Any:
    """A Python literal, a JSON one, or else the text itself."""
    for read in ast.literal_eval, json.loads:
        with suppress(ValueError, SyntaxError, TypeError):
            return json.loads(json.dumps(read(text.strip()), allow_nan=False))
    return text
