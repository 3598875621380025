"""A diagnosis in plain words. The terminal prints it, and the report lays it out."""

from typing import NamedTuple

import pandas as pd

from jaxeu.diagnosis.assumptions import RIVALS
from jaxeu.diagnosis.result import Diagnosis
from jaxeu.report.diagnosis import advice, figures
from jaxeu.report.diagnosis.advice import Action
from jaxeu.report.diagnosis.figures import Figures
from jaxeu.tables.columns import CONTROLS
from jaxeu.tables.wording import amount, cell, some

SHOWN_RUNS = 10
LEAST_SHARE = 0.02  # of the variation, for an input to be said to matter


class Section(NamedTuple):
    heading: str
    lines: list[str]


class Part(NamedTuple):
    """What is said of one response."""

    found: Diagnosis
    limit: str  # empty, unless the user's model is the limit
    verdict: str
    action: Action
    confidence: str
    tables: list[Figures]
    rounds: Section
    remarks: Section
    gaps: Section
    shares: dict[str, float]  # of the inputs that matter
    inputs: Section
    checks: Section
    notes: Section

    @classmethod
    def of(cls, found: Diagnosis) -> "Part":
        shares = {name: share for name, share in found.importance.items() if share >= LEAST_SHARE}
        inputs = (
            [", ".join(f"{name} {share:.0%}" for name, share in shares.items())] if shares else []
        )
        if idle := [name for name in found.importance if name not in shares]:
            inputs.append(f"Little effect so far: {', '.join(idle)}.")
        whose = "jaxeu's own predictions" if found.model else "the predictions"
        used = f"{some(found.rows, 'row')} and {some(len(found.inputs), 'input')}"
        return cls(
            found=found,
            limit=advice.limit(found),
            verdict=f"Verdict: {found.verdict}. {advice.meaning(found)}",
            action=advice.action(found),
            confidence=advice.confidence(found),
            tables=[figures.errors(found), figures.intervals(found)],
            rounds=Section("What earlier rounds forecast", advice.on_rounds(found)),
            remarks=Section("What it takes", advice.on_tolerance(found) + advice.on_groups(found)),
            gaps=Section("Where the gaps are", found.gaps),
            shares=shares,
            inputs=Section(f"Which inputs matter (shares of the variation in {whose})", inputs),
            checks=Section("Checks", _checks(found)),
            notes=Section(
                "What was assumed", [f"{found.response} is predicted from {used}.", *found.notes]
            ),
        )


class Summary(NamedTuple):
    failed_runs: str
    parts: list[Part]
    action: str  # for all the responses
    failures: Section
    runs_heading: str
    runs: pd.DataFrame  # as text
    shown_runs: int  # in the terminal

    @classmethod
    def of(cls, found: Diagnosis) -> "Summary":
        parts = [Part.of(each) for each in found.responses.values() or [found]]
        failed = dict.fromkeys(line for part in parts for line in part.found.failed_checks)
        wanted = any(part.action.kind == "runs" for part in parts)
        runs = found.next.iloc[:, :-1]  # without their values
        return cls(
            failed_runs=" ".join(found.failed_runs),
            parts=parts,
            action=parts[0].action.text if len(parts) == 1 else _joint_action(parts),
            failures=Section("Check this first", [f"Warning: {each}" for each in failed]),
            runs_heading="The chosen runs, best first"
            if wanted
            else "If you do choose runs, the best are",
            runs=runs.astype(object).where(runs.notna(), None).map(cell),
            shown_runs=SHOWN_RUNS if wanted else 3,
        )

    def __str__(self) -> str:
        several = len(self.parts) > 1

        def named(part: Part, text: str) -> str:
            return f"{part.found.response}: {text}" if several else text

        def block(heading: str, lines: list[str]) -> list[str]:
            return [heading, *(f"  {line}" for line in lines)] if lines else []

        opening = [
            named(part, text) for part in self.parts for text in (part.limit, part.verdict) if text
        ]
        opening.append(f"Action: {self.action}")
        opening += [] if several else [self.parts[0].confidence]
        blocks = [[self.failed_runs] if self.failed_runs else [], opening, block(*self.failures)]
        for part in self.parts:
            if several:
                blocks.append([named(part, part.action.text), part.confidence])
            blocks.append(block(named(part, part.rounds.heading), part.rounds.lines))
            blocks += [block(named(part, each.caption), each.lines()) for each in part.tables]
            blocks += [
                block(named(part, heading), lines) for heading, lines in (part.remarks, part.gaps)
            ]
        blocks.append(block(self.runs_heading, self._run_lines()))
        for part in self.parts:
            sections = part.inputs, part.checks, part.notes
            blocks += [block(named(part, heading), lines) for heading, lines in sections]
        texts = ("\n".join(CONTROLS.sub(" ", line) for line in lines) for lines in blocks if lines)
        return "\n\n".join(texts)

    def _run_lines(self) -> list[str]:
        rows = self.runs[: self.shown_runs].itertuples(index=False, name=None)
        lines = [
            f"{rank}. "
            + ", ".join(f"{name} {value}" for name, value in zip(self.runs, row, strict=True))
            for rank, row in enumerate(rows, 1)
        ]
        unshown = len(self.runs) - len(lines)
        return [*lines, f"… and {unshown} more."] if unshown else lines


def _checks(found: Diagnosis) -> list[str]:
    held = "95% prediction sets" if figures.is_classified(found) else "95% intervals"
    by = f"cross-validation by {found.group}" if found.group else "cross-validation"
    lines = [f"In {by}, the {held} held {found.coverage:.0%} of the rows."]
    errors = [f"{amount(found.baselines[name])} for {rival}" for name, rival in RIVALS.items()]
    lines.append(
        f"The error there was {amount(found.baselines['model'])}, against {', '.join(errors)}."
    )
    lines += [f"Warning: {each}" for each in found.warnings if each not in found.failed_checks]
    return lines if found.suspect_rows else [*lines, "No row looks like an outlier."]


def _joint_action(parts: list[Part]) -> str:
    """A run measures every response, so any that needs chosen ones decides."""
    actions = {
        "runs": f"{advice.make_plan(parts[0].found)}, and measure every response in each.",
        "rows": "Collect more rows like yours, and measure every response in each.",
        "elsewhere": "Find a way to measure nearer the targets.",
        "model": "Try a better model.",
    }
    for kind, text in actions.items():
        if needy := [part.found.response for part in parts if part.action.kind == kind]:
            return (
                text if len(needy) == len(parts) else f"{text} That is for {' and '.join(needy)}."
            )
    return "Stop, for every response."
