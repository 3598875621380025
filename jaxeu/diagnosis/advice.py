"""The one action that a diagnosis comes to, with its reasons, in plain words. It reads the JSON."""

from typing import Any, Literal, NamedTuple

from jaxeu.diagnosis.wording import amount, some

HELPFUL = 0.05  # a fall in the error, below which a plan is not worth making
Found = dict[str, Any]


class Advice(NamedTuple):
    kind: Literal["stop", "rows", "runs", "elsewhere"]
    action: str
    reasons: list[str]


def advise(found: Found) -> Advice:
    kind, action = _for_tolerance(found) or _for_error(found)
    reasons = [*_tolerance(found), _now(found), _runs(found), *_rows(found), _sureness(found)]
    return Advice(kind, action, reasons)


def amounts(found: Found) -> bool:
    return found["likelihood"] in ("normal", "count")


def _costing(cost: float, found: Found) -> str:
    plan = found["plan"]
    priced = plan["cost_name"] or plan["ordinary_cost"] != 1
    return f", at a cost of {amount(cost, 4)}" if priced else ""


def make_plan(found: Found) -> str:
    plan = found["plan"]
    return f"Make the {some(plan['runs'], 'chosen run')} below{_costing(plan['cost'], found)}"


def _for_tolerance(found: Found) -> tuple[Any, str] | None:
    if not (need := found["to_tolerance"]):
        return None
    plan, goal = found["plan"], f"predict {found['response']} to within ±{found['tolerance']:g}"
    if need["answer"] == "met":
        return "stop", f"Stop: you can already {goal}."
    if need["answer"] == "below_noise":
        if found["verdict"] in ("different_data", "mixed"):  # that is the larger part of the error
            return None
        return "stop", f"Reduce the noise, or loosen the tolerance: more data will not {goal}."
    way = need["recommended"]
    if way is None or need[f"{way}_cost"] > (plan["budget"] or float("inf")):
        return None
    cost = _costing(need[f"{way}_cost"], found)
    if way == "rows":
        return (
            "rows",
            f"Collect about {some(need['rows'], 'more row')} like these{cost}, to {goal}.",
        )
    if need["runs"] == 0:
        return "stop", f"Wait for the runs under way: they should be enough to {goal}."
    if need["runs"] <= plan["runs"]:
        return "runs", f"Make the first {some(need['runs'], 'chosen run')} below{cost}, to {goal}."
    runs = some(need["runs"], "chosen run")
    return "runs", f"Make about {runs}{cost}, to {goal}. Start with the {plan['runs']} below."


def _for_error(found: Found) -> tuple[Any, str]:
    plan, forecast, name = found["plan"], found["forecast"], found["response"]
    helps = plan["after"] < (1 - HELPFUL) * plan["before"]

    def cut(before: float, after: float) -> str:
        return f"to cut the error in {name} from about {amount(before, 2)} to {amount(after, 2)}"

    by_runs = "runs", f"{make_plan(found)}, {cut(plan['before'], plan['after'])}."
    if found["verdict"] in ("different_data", "mixed"):
        elsewhere = "Find a way to measure nearer the targets. No candidate helps much."
        return by_runs if helps else ("elsewhere", elsewhere)
    if plan["budget"] and helps and plan["after"] < plan["ordinary"]:
        return by_runs
    if found["verdict"] == "noise":
        if plan["after"] < (1 - 3 * HELPFUL) * plan["before"]:
            return by_runs
        return "stop", f"Stop: more data would do little for predictions of {name}."
    if plan["budget"] and not helps:
        return "stop", f"Raise the budget, or keep it: it buys little for predictions of {name}."
    if plan["budget"]:
        count = some(max(1, round(plan["cost"] / plan["ordinary_cost"])), "more row")
        return "rows", f"Collect {count} like these, {cut(forecast['now'], plan['ordinary'])}."
    rows = some(found["more"], "more row")
    return "rows", f"Collect more of the same: {rows}, {cut(forecast['now'], forecast['after'])}."


def _span(low: float, high: float) -> str:
    return f"likely {amount(low, 2)} to {amount(high, 2)}"


def _now(found: Found) -> str:
    now, name = amount(found["forecast"]["now"]), found["response"]
    group = max(
        filter(None, (found["on_support"], found["off_support"])), key=lambda g: g["targets"]
    )
    band = amount(group["band"]["now"])
    if group is found["on_support"] and (off := found["off_support"]):
        band += (
            f" (±{amount(off['band']['now'])} at {some(off['targets'], 'target')} beyond the data)"
        )
    if not amounts(found):
        return f"Today the error in {name} is {now} (log loss). Chances are known to ±{band}."
    return (
        f"Today the error in {name} is {now} (root mean square). A typical 95% band is ±{band}, "
        f"and noise alone would leave a band of ±{amount(group['band']['noise'])} "
        f"({_span(*group['noise_range'])})."
    )


def _runs(found: Found) -> str:
    plan, start = found["plan"], ""
    if plan["pending"]:
        start = (
            f"The {some(plan['pending'], 'run')} under way should leave {amount(plan['before'])}. "
        )
    return (
        f"{start}The {some(plan['runs'], 'chosen run')} should leave {amount(plan['after'])} "
        f"({_span(plan['low'], plan['high'])}). The same effort on ordinary rows should leave "
        f"{amount(plan['ordinary'])}."
    )


def _rows(found: Found) -> list[str]:
    forecast = found["forecast"]
    lines = [
        f"{some(found['more'], 'more ordinary row')} should leave {amount(forecast['after'])} "
        f"({_span(forecast['low'], forecast['high'])})."
    ]
    if found["out_of_reach"]:
        lines[0] += f" Such rows cannot reach {found['out_of_reach']:,} of the targets."
    if found["group"]:
        lines.append("A new group brings variation of its own, which only its own rows can remove.")
        same, new = forecast["same_groups"], forecast["new_groups"]
        better = "more groups are better" if new < same else "more rows in these groups are better"
        lines.append(
            f"By {found['group']}: {amount(same)} if those rows are from the same groups, and "
            f"{amount(new)} if from new ones; "
            f"{better if abs(new / same - 1) > 0.01 else 'there is little in it'}."
        )
    return lines


def _tolerance(found: Found) -> list[str]:
    if not (need := found["to_tolerance"]):
        return []

    def takes(way: str, thing: str) -> str:
        least, most = need[f"{way}_range"]
        if need[way] is None:
            luck = "" if least is None else f", though {max(least, 1):,} may do with luck"
            return f"more {thing}s than can be forecast{luck}"
        span = f"likely {least:,} to {'far more' if most is None else f'{most:,}'}"
        return f"{some(need[way], thing)} ({span}){_costing(need[f'{way}_cost'], found)}"

    met = f"±{found['tolerance']:g} is met at {need['met_now']:.0%} of the targets"
    if need["answer"] == "met":
        return [f"{met}{', though narrowly' * (need['rows_range'][1] != 0)}; the aim is 9 in 10."]
    if need["answer"] == "below_noise":
        sure = need["rows_range"][0] is None
        cure = (
            "takes less noisy measurements, or more inputs" if sure else "may yet prove reachable"
        )
        return [f"{met}. For 9 in 10 it is below the noise as that now looks, so it {cure}."]
    ways = f"{takes('runs', 'chosen run')}. Without choosing, it takes {takes('rows', 'row')}"
    return [f"{met}. For 9 in 10 it takes {ways}."]


def _sureness(found: Found) -> str:
    on, off = ((found[side] or {}).get("targets", 0) for side in ("on_support", "off_support"))
    need = found["to_tolerance"] or {}
    way = need.get("recommended")
    doubts = {
        "a check failed": found["failed_checks"],
        "it may take far more": way and need[f"{way}_range"][1] is None,
        "many targets lie beyond the data, where figures rest on the prior assumptions and cannot "
        "be checked": off > 0.2 * (on + off),
        "it is a close call between stopping and going on": found["borderline"]
        and not found["tolerance"],
        "the rows are few": any("rows are few" in each for each in found["warnings"]),
    }
    listed = "; and ".join(doubt for doubt, holds in doubts.items() if holds)
    sure = f"not very, since {listed}" if listed else "fairly, since the model passed its checks"
    return f'How sure: {sure}. "Likely" means four times in five.'
