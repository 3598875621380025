"""Audits side by side: a table, plots against the truth, and a page that holds them."""

import json
import math
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from jaxeu.auditing.audit import Audit, with_error
from jaxeu.auditing.problems import PROBLEMS
from jaxeu.report.drawing import add_legend, curve, panels, plain_text
from jaxeu.report.html import embedded, render

PLACES = {"on": "on the support", "near": "near it", "far": "far from it"}
SHOWN_SEEDS = 20  # in a scatter plot


def save_audit(audits: Audit | Sequence[Audit], out: str | PathLike[str]) -> None:
    """Write report.html and audit.json in the folder ``out``, for one audit or several."""
    audits = [audits] if isinstance(audits, Audit) else audits
    Path(out).mkdir(parents=True, exist_ok=True)
    numbers = json.dumps([each.to_dict() for each in audits], indent=2, default=repr)
    Path(out, "audit.json").write_text(numbers + "\n", encoding="utf-8")
    scored = [each for each in audits if each.problems]
    with plain_text():
        images = {
            draw.__name__: embedded(draw(scored))
            for draw in (against_truth, against_size, against_log_loss)
            if scored and (draw is not against_log_loss or any(each.cap for each in scored))
        }
    page = render(
        "audit",
        "Estimates of the epistemic term, against the truth",
        audits=audits,
        overall=table(audits),
        problems={name: (PROBLEMS[name].latent, table(audits, name)) for name in _problems(audits)},
        images=images,
    )
    Path(out, "report.html").write_text(page, encoding="utf-8")


def table(
    audits: Sequence[Audit], problem: str | None = None, brief: bool = False
) -> tuple[list[str], list[list[str]]]:
    """Headings and rows, by rising error. An estimator with problems missing comes last."""
    names = ["error", "rank_correlation", "false_decay", "log_loss", "calibration"]
    names += [] if brief else ["excess_log_loss", "error_from_cap"]
    settings = [*dict.fromkeys(setting for each in audits for setting in each.movement)]
    ranked = []
    for each in audits:
        if problem and problem not in each.problems:
            continue
        scores = each.problems[problem] if problem else each.to_dict()
        errors, lacking = scores["standard_errors"], each.failures.keys() - each.problems.keys()
        cells = [with_error(scores[name], errors[name]) for name in names]
        cells += [
            with_error(scores["movement"].get(s), errors["movement"].get(s)) for s in settings
        ]
        partial = bool(lacking and not problem)
        note = f" ({len(each.problems)} of {len(each.problems) + len(lacking)} problems)" * partial
        row = [each.estimator + note, *cells, with_error(scores["cap"], None)]
        ranked.append(((partial, math.inf if scores["error"] is None else scores["error"]), row))
    headings = ["estimator", *names, *(f"moves with {each}" for each in settings), "cap"]
    return headings, [row for _, row in sorted(ranked)]


def _problems(audits: Sequence[Audit]) -> list[str]:
    return [name for name in PROBLEMS if any(name in each.problems for each in audits)]


def _colour(problem: str) -> str:
    return f"C{list(PROBLEMS).index(problem)}"


def _unchanged(audit: Audit, problem: str) -> Any:
    return audit.results.sel(problem=problem).isel(change=0)


def against_truth(audits: Sequence[Audit]) -> Figure:
    columns = min(len(audits), 4)
    figure, each = panels(columns, "Estimate against truth", math.ceil(len(audits) / columns))
    figure.set_figwidth(max(6.4, 3.4 * columns))
    for spare in each[len(audits) :]:
        spare.remove()
    for axes, audit in zip(each, audits, strict=False):
        axes.axline((0, 0), slope=1, color="k", linewidth=0.7)
        for problem in audit.problems:
            run = _unchanged(audit, problem).isel(seed=slice(SHOWN_SEEDS))
            axes.scatter(run.truth, run.estimate, 5, _colour(problem), alpha=0.6, label=problem)
        if audit.cap and audit.cap < axes.dataLim.xmax:
            axes.axhline(audit.cap, color="k", linestyle=":", label="cap, log M")
        axes.update_datalim([(axes.dataLim.xmax,) * 2])
        axes.set(title=audit.estimator[-36:], xlabel="truth (nats)", ylabel="estimate (nats)")
    add_legend(figure, 2 + 2 * columns)
    return figure


def against_size(audits: Sequence[Audit]) -> Figure:
    problems = _problems(audits)
    figure, each = panels(3, "Estimate against the size of the data set", len(problems))
    figure.set_size_inches(12, 1.4 + 2.1 * len(problems))
    for number, problem in enumerate(problems):
        row = each[3 * number :][:3]
        for axes in row[1:]:
            axes.sharey(row[0])
        sizes = PROBLEMS[problem].sizes
        runs = {i: _unchanged(a, problem) for i, a in enumerate(audits) if problem in a.problems}
        for axes, (place, words) in zip(row, PLACES.items(), strict=True):
            means = {i: run.sel(query=run.place == place).mean("query") for i, run in runs.items()}
            for i, run in means.items():
                curve(axes, sizes, run.estimate, color=f"C{i}", label=audits[i].estimator[-36:])
            truth = next(iter(means.values())).truth.mean("seed")
            axes.plot(sizes, truth, "k--", linewidth=2, zorder=9, label="truth")
            axes.set(xscale="log", title=f"{problem}, {words}")
            axes.set_xticks(sizes, map(str, sizes))
            axes.minorticks_off()
        row[0].set_ylabel("nats")
    for axes in each[-3:]:
        axes.set_xlabel("rows n")
    add_legend(figure, 5)
    return figure


def against_log_loss(audits: Sequence[Audit]) -> Figure:
    figure, each = panels(2, "Predicting well does not make the epistemic term right")
    for i, audit in enumerate(audits):
        for problem, scores in audit.problems.items():
            if scores["cap"] is None:
                continue
            share = scores["error"] / float(_unchanged(audit, problem).truth.mean())
            for axes, name in zip(each, ["excess_log_loss", "calibration"], strict=True):
                axes.scatter(scores[name], share, 18, f"C{i}", label=audit.estimator[-36:])
    each[0].set_xscale("symlog", linthresh=0.01)
    each[0].xaxis.set_major_formatter("{x:g}")
    each[0].set(
        xlabel="log loss above the best possible (nats)", ylabel="error over the mean truth"
    )
    each[1].set_xlabel("calibration gap")
    add_legend(figure, 4)
    return figure
