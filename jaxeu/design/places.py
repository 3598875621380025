"""Where predictions are needed and runs can be made, when no table says.

A region supplies whichever of the targets and candidates are missing. With no region, the targets
are the data's own rows, each predicted from the others.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxeu.design import constraints, ranges
from jaxeu.design.failures import Success, hopeful
from jaxeu.design.ranges import Ranges
from jaxeu.design.region import Region
from jaxeu.design.similar import similar_inputs
from jaxeu.tables.columns import Kind, name_key
from jaxeu.tables.table import Table

REGION_TARGETS, REGION_CANDIDATES = 512, 4096


class Space(NamedTuple):
    """The inputs, and what is known of the values that they may take."""

    kinds: dict[str, Kind]
    logged: set[str]
    ranges: Ranges | None
    constraints: Sequence[str]
    success: Success | None


def fill(
    tables: dict[str, Table], space: Space, seed: int, similar: bool, notes: list[str]
) -> dict[str, Table]:
    """With the ``targets`` and ``candidates`` of any region; and with ``similar`` inputs, if
    they are asked for or there are no targets. Candidates that break a constraint are left
    out."""
    rng, tables, data = np.random.default_rng(seed), dict(tables), tables["data"]
    # The order of the columns then changes no draw.
    kinds = {name: space.kinds[name] for name in sorted(space.kinds, key=name_key)}
    described = space.ranges or space.constraints or similar or "targets" not in tables
    rows = data.complete(kinds, []).drop_duplicates() if described else pd.DataFrame()
    rows = rows.sort_values(list(rows), ignore_index=True)
    rules = constraints.parse(space.constraints, [n for n, k in kinds.items() if k == "number"])
    # Even steps are needed to make up a sum.
    logged = space.logged - {n for rule in rules if rule.comparison == "=" for n in rule.weights}
    stated = _stated(space.ranges, kinds, rows, logged)
    if "candidates" in tables:
        tables["candidates"] = _allowed(tables["candidates"], kinds, rules, notes)
    missing = [role for role in ("targets", "candidates") if role not in tables]
    if stated and not missing:
        raise ValueError("--range supplies the targets or the candidates, but both have a file")
    if missing and (stated or (rules and "candidates" in missing)):
        tied = {name for rule in rules for name in rule.weights}
        values = {
            name: stated[name]
            if name in stated
            else ranges.implied(name, kind, rows[name], name in tied, name in logged)
            for name, kind in kinds.items()
        }
        recipes = Region(values, rules).recipes(rng, REGION_CANDIDATES + REGION_TARGETS)
        recipes = recipes.iloc[rng.permutation(len(recipes))]
        free = "; the other inputs keep the data's range" * (len(stated) < len(kinds))
        notes.append(f"The {' and the '.join(missing)} are spread evenly over your region{free}.")
        if space.success and not (kept := hopeful(space.success.chance(recipes))).all():
            notes.append(f"The {1 - kept.mean():.0%} of the region where runs fail is left out.")
            recipes = recipes[kept]
        supplied = {"targets": recipes[:REGION_TARGETS], "candidates": recipes[-REGION_CANDIDATES:]}
        tables |= {role: table_of(supplied[role], role, data) for role in missing}
    if similar or "targets" not in tables:
        tables["similar"] = table_of(similar_inputs(rng, rows, kinds), "candidates", data)
    if "targets" not in tables:
        notes.append(
            "The targets are further rows like yours: each row stands for one, and is predicted "
            "from the others. To say where you need predictions, pass --targets or --range."
        )
    if "candidates" not in tables:
        source = "new inputs like the data's"
        if "targets" in tables:
            source = "the targets, so part of their gain is at the very targets that they measure"
        notes.append(
            f"Runs are chosen among {source}. To offer others, pass --candidates or --range."
        )
    return tables


def table_of(rows: pd.DataFrame, role: str, data: Table) -> Table:
    """Of values that have been read already. Whole days are written as dates."""
    times = rows.select_dtypes("datetimetz")
    days = {
        name: each.astype(str).str.removesuffix(" 00:00:00+00:00") for name, each in times.items()
    }
    table = Table(rows.assign(**days).reset_index(drop=True), role, decimal=".")
    return table.read_with(data.spellings, None)


def _stated(
    given_ranges: Ranges | None, kinds: dict[str, Kind], rows: pd.DataFrame, logged: set[str]
) -> dict[str, pd.Series]:
    stated, names = {}, {name_key(name): name for name in kinds}
    for given, values in ranges.by_name(given_ranges):
        if (name := names.get(name_key(given))) is None:
            raise ValueError(
                f"the range of {given!r} is for no input; those are {', '.join(kinds)}"
            )
        if name in stated:
            raise ValueError(f"{name!r} has two ranges; give one")
        stated[name] = ranges.stated(name, kinds[name], values, rows[name], name in logged)
    return stated


def _allowed(
    table: Table, kinds: dict[str, Kind], rules: Sequence[constraints.Constraint], notes: list[str]
) -> Table:
    kept = np.ones(len(table.frame), bool)
    for rule in rules:
        values = {name: table.values(name, kinds[name]).to_numpy(float) for name in rule.weights}
        if not (kept := kept & rule.holds(values)).any():
            raise ValueError(f"no candidate meets the constraint {rule.text!r:.200}; loosen it")
    if kept.all():
        return table
    notes.append(f"Left out {(~kept).sum():,} of {len(kept):,} candidates for a constraint.")
    return table.part(kept)
