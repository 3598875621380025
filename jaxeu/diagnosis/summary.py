"""A diagnosis in plain words, from its JSON. The terminal prints it, and the report lays it out."""

from typing import NamedTuple

from jaxeu.diagnosis.advice import Advice, Found, advise, amounts, make_plan
from jaxeu.diagnosis.columns import CONTROLS
from jaxeu.diagnosis.wording import cell, some

SHOWN_RUNS = 10
LEAST_SHARE = 0.02  # of the variation, for an input to be said to matter
MEANINGS = {
    "noise": "More rows like these would cut the error too little to matter.",
    "more_data": "More rows like these would help, whether or not chosen runs help faster.",
    "different_data": "More rows like these cannot reach the targets.",
    "mixed": "More rows like these can reach some of the targets, but not the others.",
}

Section = tuple[str, list[str]]  # a heading and its lines


class Part(NamedTuple):
    """What is said of one response."""

    found: Found
    advice: Advice
    gaps: Section
    inputs: Section
    checks: Section
    notes: Section

    @classmethod
    def of(cls, found: Found) -> "Part":
        held = "95% bands" if amounts(found) else "likeliest classes, up to a chance of 95%,"
        out = f"without its {found['group']}" if found["group"] else "from the others"
        checks = [f"The {held} held {found['coverage']:.0%} of the rows, each predicted {out}."]
        checks += [f"Warning: {w}" for w in found["warnings"] if w not in found["failed_checks"]]
        if not found["suspect_rows"]:
            checks.append("No row looks suspect.")
        shares = found["importance"].items()
        inputs = [
            ", ".join(f"{name} {share:.0%}" for name, share in shares if share >= LEAST_SHARE)
        ]
        if idle := [name for name, share in shares if share < LEAST_SHARE]:
            inputs.append(f"Little effect so far: {', '.join(idle)}.")
        used = f"{some(found['rows'], 'row')} and {some(len(found['inputs']), 'input')}"
        return cls(
            found,
            advise(found),
            ("Where the gaps are", found["gaps"]),
            ("Which inputs matter", [line for line in inputs if line]),
            ("Checks", checks),
            (
                "What was assumed",
                [f"{found['response']} is predicted from {used}.", *found["notes"]],
            ),
        )


class Summary(NamedTuple):
    failures: Section
    action: str
    parts: list[Part]
    runs: Section

    @classmethod
    def of(cls, found: Found) -> "Summary":
        parts = [Part.of(each) for each in found["responses"].values() or [found]]
        failed = dict.fromkeys(line for part in parts for line in part.found["failed_checks"])
        action = parts[0].advice.action if len(parts) == 1 else _joint(parts)
        wanted = any(part.advice.kind == "runs" for part in parts)
        heading = "The chosen runs, best first" if wanted else "If you do choose runs, the best are"
        runs = [
            f"{rank}. " + ", ".join(f"{name} {cell(value)}" for name, value in [*row.items()][:-1])
            for rank, row in enumerate(found["next"][: SHOWN_RUNS if wanted else 3], 1)
        ]
        if unshown := len(found["next"]) - len(runs):
            runs.append(f"… and {unshown} more.")
        warnings = "Check this first", [f"Warning: {each}" for each in failed]
        return cls(warnings, action, parts, (heading, runs))

    def __str__(self) -> str:
        several = len(self.parts) > 1
        sections = [self.failures] + [(self.action, [""])] * several

        def named(part: Part, section: Section) -> Section:
            return f"{part.found['response']}: " * several + section[0], section[1]

        for part in self.parts:
            sections.append((part.advice.action, part.advice.reasons))
            sections += [named(part, each) for each in (part.gaps, part.inputs)]
        sections.append(self.runs)
        for part in self.parts:
            verdict = f"Verdict: {part.found['verdict']}", [MEANINGS[part.found["verdict"]]]
            sections += [named(part, each) for each in (part.checks, part.notes, verdict)]
        blocks = ([head, *filter(None, lines)] for head, lines in sections if lines)
        return "\n\n".join("\n  ".join(CONTROLS.sub(" ", line) for line in b) for b in blocks)


def _joint(parts: list[Part]) -> str:
    """A run measures every response, so any that needs chosen ones decides."""
    for kind in "runs", "rows", "elsewhere":
        if needy := [part.found["response"] for part in parts if part.advice.kind == kind]:
            sake = f" That is for {' and '.join(needy)}." * (len(needy) < len(parts))
            return {
                "runs": f"{make_plan(parts[0].found)}, and measure every response in each",
                "rows": "Collect more of the same, and measure every response in each row",
                "elsewhere": "Find a way to measure nearer the targets",
            }[kind] + f".{sake}"
    return "Stop, for every response."
