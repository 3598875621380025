"""The verdict and the one action that a diagnosis comes to, and how sure they are, in words."""

from typing import Literal, NamedTuple

from scipy.stats import binom

from jaxeu.diagnosis.assumptions import FEW_ROWS, SHIFTED
from jaxeu.diagnosis.result import Diagnosis, Round
from jaxeu.diagnosis.verdict import is_worthwhile
from jaxeu.forecasting.predictions import COVERAGE
from jaxeu.report.diagnosis.figures import rival
from jaxeu.tables.wording import amount, some

NOTICEABLE = 0.05  # a fall in the error, below which runs are of no use


class Action(NamedTuple):
    kind: Literal["stop", "rows", "runs", "elsewhere", "model"]
    text: str


def limit(found: Diagnosis) -> str:
    """Why the user's model is the limit, if it is."""
    if not (better := found.better_model) or not better.is_limit:
        return ""
    if better.wins:
        return (
            f"The model is the limit. On the same rows, {rival(found)} has a cross-validated error "
            f"of {amount(better.cross_validated)}, and {found.model} has "
            f"{amount(found.baselines['model'])}."
        )
    return (
        f"The model is the limit. The error of {found.model} has levelled off above the noise, "
        f"whereas {rival(found)} would go on gaining from more rows."
    )


def meaning(found: Diagnosis) -> str:
    """Of the verdict."""
    targets, beyond = len(found.per_target), found.out_of_reach
    if found.verdict == "noise" and limit(found):
        return "More rows like yours would do little for this model."
    if found.verdict == "noise":
        return "Noise sets most of the error, so more rows like yours would do little."
    if found.verdict == "more_data":
        return f"More rows like yours would help{' too' if limit(found) else ''}."
    if beyond == targets:
        which = "The target lies" if targets == 1 else f"All {targets:,} targets lie"
    else:
        which = f"{beyond:,} of the {targets:,} targets {'lies' if beyond == 1 else 'lie'}"
    return f"{which} beyond the data, where more rows like yours will do little."


def action(found: Diagnosis) -> Action:
    return _for_model(found) or _for_tolerance(found) or _for_error(found)


def _for_model(found: Diagnosis) -> Action | None:
    """Unless the tolerance is met already, or runs beyond the data would do more."""
    better, now = found.better_model, found.forecast.now
    met = found.to_tolerance and found.to_tolerance.answer == "met"
    if not better or not better.is_limit or met:
        return None
    if found.verdict in ("different_data", "mixed") and found.plan.after < better.error:
        return None
    text = f"Try a better model, such as {rival(found)}"
    after = better.error
    if not better.wins:
        text, after = f"{text}, with {some(found.more, 'more row')} like yours", better.after_rows
    if after > (1 - NOTICEABLE) * now:
        return None
    return Action("model", f"{text}, {_cut(found, now, after)}.")


def _cut(found: Diagnosis, before: float, after: float) -> str:
    change = f"from about {amount(before, 2)} to {amount(after, 2)}"
    return f"to cut the error in {found.response} {change}"


def make_plan(found: Diagnosis) -> str:
    return f"Make the {some(found.plan.runs, 'chosen run')} below{_costing(found.plan.cost, found)}"


def _costing(cost: float | None, found: Diagnosis) -> str:
    return f", at a cost of {amount(cost, 4)}" if cost is not None and found.plan.priced else ""


def _for_tolerance(found: Diagnosis) -> Action | None:
    if not (need := found.to_tolerance):
        return None
    plan, goal = found.plan, f"predict {found.response} to within ±{found.tolerance:g}"
    if need.answer == "met":
        return Action("stop", f"Stop: you can already {goal}.")
    if need.answer == "below_noise":
        if found.verdict in ("different_data", "mixed"):  # that is the larger part of the error
            return None
        return Action(
            "stop", f"Reduce the noise, or loosen the tolerance: more data will not {goal}."
        )
    by_rows = need.recommended == "rows"
    count, cost = (need.rows, need.rows_cost) if by_rows else (need.runs, need.runs_cost)
    if count is None or cost is None or cost > (plan.budget or float("inf")):
        return None
    purpose = f"{_costing(cost, found)}, to {goal}."
    if by_rows:
        return Action("rows", f"Collect about {some(count, 'more row')} like yours{purpose}")
    if count == 0:
        return Action("stop", f"Wait for the runs under way: they should be enough to {goal}.")
    runs = some(count, "chosen run")
    if count <= plan.runs:
        return Action("runs", f"Make the first {runs} below{purpose}")
    return Action("runs", f"Make about {runs}{purpose} Start with the {plan.runs} below.")


def _for_error(found: Diagnosis) -> Action:
    plan, forecast, name = found.plan, found.forecast, found.response
    helps = plan.after < (1 - NOTICEABLE) * plan.before

    def collect(rows: int, after: float) -> Action:
        return Action(
            "rows",
            f"Collect {some(rows, 'more row')} like yours, {_cut(found, forecast.now, after)}.",
        )

    by_runs = Action("runs", f"{make_plan(found)}, {_cut(found, plan.before, plan.after)}.")
    if found.verdict in ("different_data", "mixed"):
        elsewhere = "Find a way to measure nearer the targets. No candidate helps much."
        return by_runs if helps else Action("elsewhere", elsewhere)
    if plan.budget and helps and plan.after < plan.ordinary:
        return by_runs
    if found.verdict == "noise":
        stop = Action("stop", f"Stop: more data would do little for predictions of {name}.")
        return by_runs if is_worthwhile(plan.before, plan.after) else stop
    if plan.budget and not helps:
        return Action(
            "stop", f"Raise the budget, or keep it: it buys little for predictions of {name}."
        )
    if plan.budget:
        return collect(plan.ordinary_rows, plan.ordinary)
    return collect(found.more, forecast.after)


def on_tolerance(found: Diagnosis) -> list[str]:
    if not (need := found.to_tolerance):
        return []

    def takes(
        count: int | None, ends: tuple[int | None, ...], cost: float | None, thing: str
    ) -> str:
        least, most = ends
        if count is None:
            luck = "" if least is None else f", though {max(least, 1):,} may do with luck"
            return f"more {thing}s than can be forecast{luck}"
        span = f"80% range {least:,} to {'far more' if most is None else f'{most:,}'}"
        return f"{some(count, thing)} ({span}){_costing(cost, found)}"

    met = f"The 95% interval is within ±{found.tolerance:g} at {need.met_now:.0%} of the targets"
    if need.answer == "met":
        narrowly = "" if need.rows_range[1] == 0 else ", though narrowly"
        return [f"{met}. That meets the goal of 90%{narrowly}."]
    if need.answer == "below_noise":
        cure = "It may yet prove reachable, since the noise is not known well."
        if need.rows_range[0] is None:
            cure = "Reaching it takes less noisy measurements, or more inputs."
        return [f"{met}, and the goal is 90%.", f"Noise alone looks too large for that. {cure}"]
    return [
        f"{met}, and the goal is 90%.",
        f"That takes {takes(need.runs, need.runs_range, need.runs_cost, 'chosen run')}.",
        f"Without choosing, it takes {takes(need.rows, need.rows_range, need.rows_cost, 'row')}.",
    ]


def on_groups(found: Diagnosis) -> list[str]:
    same, new = found.forecast.same_groups, found.forecast.new_groups
    if same is None or new is None:
        return []
    better = "More groups help more" if new < same else "More rows in your own groups help more"
    if abs(new / same - 1) <= 0.01:
        better = "It matters little whether further rows come from your own groups or new ones"
    return [
        f"{better}: the error would be {amount(same)} with {some(found.more, 'more row')} from "
        f"your own groups, and {amount(new)} from new ones.",
        f"A new {found.group} brings variation of its own, which only its own rows can remove.",
    ]


def on_rounds(found: Diagnosis) -> list[str]:
    """What each earlier round forecast, and what happened."""
    later = [each.error for each in found.rounds[1:]] + [found.forecast.now]
    lines = []
    for each, error in zip(found.rounds, later[: len(found.rounds)], strict=True):
        low, high = (amount(end, 2) for end in each.forecast_range)
        moved = f"It then stood at {amount(error)}."
        if not each.same_targets:
            moved = "Its targets were not today's, so the errors do not compare."
        lines += [
            f"Round {each.number} forecast that its {some(each.runs, 'run')} would take the error "
            f"from {amount(each.error)} to {amount(each.forecast)} ({low} to {high}). {moved}",
            f"Of round {each.number}'s runs, {_what_came_of(each)}",
        ]
    return lines


def _what_came_of(plan: Round) -> str:
    measured = len(plan.results)
    said = []
    if measured:
        said.append(f"{measured} gave a result, and {plan.inside} fell inside their 95% intervals")
    if _surprising(plan):
        said[0] += ", which is too few to be chance"
    absent = plan.runs - measured - plan.failed - plan.under_way
    others = {"failed": plan.failed, "still under way": plan.under_way, "not in the data": absent}
    said += [f"{count} {what}" for what, count in others.items() if count]
    return f"{'; '.join(said)}."


def _surprising(plan: Round) -> bool:
    return bool(binom.cdf(plan.inside, len(plan.results), COVERAGE) < 0.01)


def confidence(found: Diagnosis) -> str:
    beyond = max(found.out_of_reach, found.off_support.targets if found.off_support else 0)
    need, open_ended = found.to_tolerance, False
    if need and need.recommended:
        open_ended = (need.rows_range if need.recommended == "rows" else need.runs_range)[1] is None
    close_call = found.borderline and not need and action(found).kind != "model"
    doubts = {
        "a check failed": bool(found.failed_checks),
        "the last round's results were a surprise": any(map(_surprising, found.rounds[-1:])),
        "the tolerance may take far more data": open_ended,
        "many targets lie beyond the data, where no check can rule out a surprise": beyond
        > 0.2 * len(found.per_target),
        "it is a close call between stopping and going on": close_call,
        "the targets seem to come from another domain": SHIFTED in found.warnings,
        "the rows are few": FEW_ROWS in found.warnings,
    }
    if reasons := [doubt for doubt, holds in doubts.items() if holds]:
        return f"Confidence is low, since {'; and '.join(reasons)}."
    return "Confidence is fair, since the model passed its checks."
