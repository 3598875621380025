"""A diagnosis in words, from its JSON."""

from typing import Any, NamedTuple

ADVICE = {
    "noise": "stop; what is left is noise",
    "more_data": "collect more of the same",
    "different_data": "measure somewhere else",
    "mixed": "it differs between the targets on the data's support and those off it",
}
GROUPS = {"on_support": "On the support", "off_support": "Off the support"}
SHOWN_PROBES = 5


Section = tuple[str, list[str]]  # a heading and its lines


class Summary(NamedTuple):
    verdicts: list[Section]
    next: Section
    trust: Section
    notes: Section

    @classmethod
    def of(cls, found: dict[str, Any]) -> "Summary":
        inputs = _some(len(found["inputs"]), "input")
        fitted = f"Predicting {found['response']} from {inputs}, with {found['rows']:,} rows."
        verdicts = [(f"Verdict: {found['verdict']} ({ADVICE[found['verdict']]})", [fitted])]
        verdicts += [
            _group(title, found[name], found) for name, title in GROUPS.items() if found[name]
        ]
        probes = [
            f"{rank}. " + ", ".join(f"{name} {_cell(value)}" for name, value in [*row.items()][:-1])
            for rank, row in enumerate(found["next"][:SHOWN_PROBES], 1)
        ]
        if unshown := len(found["next"]) - len(probes):
            probes.append(f"… and {unshown} more.")
        trust = [f"The 95% bands held {found['coverage']:.0%} of the rows, each left out in turn."]
        if found["off_support"]:
            trust.append("Figures off the support rest on the prior: the data cannot check them.")
        return cls(
            verdicts,
            ("Best next measurements; run again after each batch", probes),
            ("How far to trust it", trust + [f"Warning: {each}" for each in found["warnings"]]),
            ("Notes", found["notes"]),
        )

    def __str__(self) -> str:
        sections = *self.verdicts, self.next, self.trust, self.notes
        return "\n\n".join("\n  ".join([head, *lines]) for head, lines in sections if lines)


def _group(title: str, group: dict[str, Any], found: dict[str, Any]) -> Section:
    band, (low, high) = {k: amount(v) for k, v in group["band"].items()}, group["share_range"]
    rows, probes = _some(found["more"], "more row"), _some(found["probes"], "probe")
    lines = [
        f"95% band: ±{band['now']} now, ±{band['after_rows']} after {rows}, "
        f"±{band['after_probes']} after {probes}, ±{band['noise']} from noise alone.",
        f"Epistemic: {group['epistemic']:.2f} nats = {group['sample_reducible']:.2f} that the rows "
        f"remove + {group['mechanism_reducible']:.2f} that only the probes do + "
        f"{group['remaining']:.2f} remaining.",
        f"The rows remove {group['share']:.0%} of it ({low:.0%} to {high:.0%}). Count for count: "
        f"{probes} {group['probes_share']:.0%}, {_some(found['probes'], 'row')} "
        f"{group['equal_rows_share']:.0%}.",
    ]
    if group["verdict"] == "different_data" and not group["probes_help"]:
        lines.append("No candidate helps much either: offer nearer ones, or allow more probes.")
    if group["tolerance"]:
        lines.append(f"±{found['tolerance']:g} for 9 targets in 10: {_needs(group['tolerance'])}.")
    borderline = ", borderline" if group["borderline"] else ""
    return f"{title}, {_some(group['targets'], 'target')}: {group['verdict']}{borderline}", lines


def _needs(need: dict[str, Any]) -> str:
    ways = [f"the first {_some(need['probes'], 'probe')}"] if need["probes"] else []
    ways += [f"about {_some(need['rows'], 'more row')}"] if need["rows"] else []
    return {
        "met": "already met",
        "below_noise": "below the noise, so it takes a better instrument or another input",
        "out_of_reach": "neither these probes nor a hundred times the rows would do",
    }.get(need["answer"], ", or ".join(ways))


def _cell(value: Any) -> str:
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def _some(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'' if count == 1 else 's'}"


def amount(value: float) -> str:
    """Three figures, with an exponent only at the extremes.

    >>> amount(12345.6), amount(0.012345)
    ('12,300', '0.0123')
    """
    return f"{float(f'{value:.3g}'):,.9g}"
