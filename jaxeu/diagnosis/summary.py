"""A diagnosis in words, from its JSON."""

from typing import Any, NamedTuple

ADVICE = {
    "noise": "stop; these further rows would cut the error too little to matter",
    "more_data": "collect more of the same",
    "different_data": "measure somewhere else",
    "mixed": "more of the same can reach some of the targets, but not the others",
}
GROUPS = {"on_support": "On the support", "off_support": "Off the support"}
SHOWN_PROBES = 5


Section = tuple[str, list[str]]  # a heading and its lines


class Summary(NamedTuple):
    failures: Section
    verdicts: list[Section]
    next: Section
    trust: Section
    notes: Section

    @classmethod
    def of(cls, found: dict[str, Any]) -> "Summary":
        inputs = _some(len(found["inputs"]), "input")
        lines = [f"Predicting {found['response']} from {inputs}, with {found['rows']:,} rows."]
        lines += _errors(found["forecast"], found)
        verdicts = [(f"Verdict: {found['verdict']} ({ADVICE[found['verdict']]})", lines)]
        verdicts += [
            _group(title, found[name], found) for name, title in GROUPS.items() if found[name]
        ]
        probes = [
            f"{rank}. " + ", ".join(f"{name} {_cell(value)}" for name, value in [*row.items()][:-1])
            for rank, row in enumerate(found["next"][:SHOWN_PROBES], 1)
        ]
        if unshown := len(found["next"]) - len(probes):
            probes.append(f"… and {unshown} more.")
        held = "95% bands" if _amounts(found) else "likeliest classes, up to a chance of 95%,"
        out = f"with its whole {found['group']} left out" if found["group"] else "left out in turn"
        trust = [f"The {held} held {found['coverage']:.0%} of the rows, each {out}."]
        if found["off_support"]:
            trust.append("Figures off the support rest on the prior: the data cannot check them.")
        failed = found["failed_checks"]
        trust += [f"Warning: {each}" for each in found["warnings"] if each not in failed]
        return cls(
            ("Check this first", [f"Warning: {each}" for each in failed]),
            verdicts,
            ("Best next measurements; run again after each batch", probes),
            ("How far to trust it", trust),
            ("What was assumed, and other notes", found["notes"]),
        )

    def __str__(self) -> str:
        sections = self.failures, *self.verdicts, self.next, self.trust, self.notes
        return "\n\n".join("\n  ".join([head, *lines]) for head, lines in sections if lines)


def _amounts(found: dict[str, Any]) -> bool:
    return found["likelihood"] in ("normal", "count")


def _errors(forecast: dict[str, Any], found: dict[str, Any]) -> list[str]:
    error = {name: amount(value) for name, value in forecast.items() if value is not None}
    lines = [
        f"Error ({'root mean square' if _amounts(found) else 'log loss'}): {error['now']} now, "
        f"and {error['after']} after {_some(found['more'], 'more row')} "
        f"(80% range {error['low']} to {error['high']})."
    ]
    if found["group"]:
        same, new = forecast["same_groups"], forecast["new_groups"]
        better = "more groups are better" if new < same else "more rows in these groups are better"
        lines.append(
            f"By {found['group']}: {error['same_groups']} if those rows are from the same groups, "
            f"and {error['new_groups']} if from new ones: "
            f"{better if abs(new / same - 1) > 0.01 else 'there is little in it'}."
        )
    return lines


def _group(title: str, group: dict[str, Any], found: dict[str, Any]) -> Section:
    band, (low, high) = {k: amount(v) for k, v in group["band"].items()}, group["share_range"]
    rows, probes = _some(found["more"], "more row"), _some(found["probes"], "probe")
    bands = (
        f"±{band['now']} now, ±{band['after_rows']} after {rows}, "
        f"±{band['after_probes']} after {probes}."
    )
    lines = _errors(group["forecast"], found) if all(found[name] for name in GROUPS) else []
    if _amounts(found):
        least, most = map(amount, group["noise_range"])
        lines.append(f"95% band: {bands} Noise alone: ±{band['noise']} ({least} to {most}).")
    else:
        lines.append(f"95% interval for a chance: {bands}")
    lines += [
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
    least, most = need["rows_range"]
    ways = [f"the first {_some(need['probes'], 'probe')}"] if need["probes"] else []
    if need["rows"]:
        upper = "far more" if most is None else f"{most:,}"
        ways.append(f"about {_some(need['rows'], 'more row')} ({least:,} to {upper})")
    luck = "" if least is None else f"; with luck, {_some(max(least, 1), 'more row')} may do"
    cure = ", so it takes a better instrument or another input"
    return {
        "met": "already met" + (", though narrowly" if most != 0 else ""),
        "below_noise": "below the noise" + (f" as it now looks{luck}" if luck else cure),
        "out_of_reach": f"neither these probes nor a hundred times the rows should do{luck}",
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
