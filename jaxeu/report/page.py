"""Writes a reproduction's figures, its claims and one page that holds them all."""

import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from jaxeu.experiments.paper.claims import Claim, Results
from jaxeu.report.drawing import save
from jaxeu.report.html import embedded, render
from jaxeu.report.paper import PLATES

HEADINGS = "Claim", "Paper", "Ours ± s.e.", "Rule", "Agrees"


def verdict(claim: Claim) -> str:
    return {True: "yes", False: "NO", None: "skipped"}[claim.holds]


def cells(claim: Claim) -> tuple[str, ...]:
    """A claim's row under ``HEADINGS``."""
    paper = claim.paper if isinstance(claim.paper, str) else f"{claim.paper:.5g}"
    ours = "" if claim.measured is None else f"{claim.measured:.5g}"
    if claim.standard_error is not None:
        ours = f"{claim.measured:.4g} ± {claim.standard_error:.1g}"
    return claim.claim, paper, ours, claim.skipped or claim.rule, verdict(claim)


def tally(claims: Sequence[Claim]) -> str:
    count = Counter(claim.holds for claim in claims)
    return f"{count[True]} claims hold, {count[False]} fail and {count[None]} are skipped"


def write(out: Path, results: Mapping[str, Results], claims: Mapping[str, Sequence[Claim]]) -> None:
    """``results`` and ``claims`` are both keyed by experiment."""
    everything = [claim for each in claims.values() for claim in each]
    # JSON has no NaN.
    records = [
        {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in fields.items()}
        for fields in map(asdict, everything)
    ]
    (out / "claims.json").write_text(json.dumps(records, indent=2) + "\n", encoding="utf-8")

    sections = []
    for name, runs in results.items():
        plate = PLATES[name]
        figure = plate.draw(runs)
        save(figure, out / plate.file)
        image = embedded(figure)
        rows = [cells(claim) for claim in claims[name]]
        sections.append({"name": name, "plate": plate, "image": image, "rows": rows, "runs": runs})
    page = render(
        "report",
        "Young (2026), reproduced",
        sections=sections,
        headings=HEADINGS,
        tally=tally(everything),
        run=next(iter(runs.values())),
    )
    (out / "report.html").write_text(page, encoding="utf-8")
