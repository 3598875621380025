"""Audits side by side: their tables, plots against the truth, and a page that holds them."""

import json
import math
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from matplotlib import colormaps
from matplotlib.figure import Figure

from jaxeu.auditing.audit import Audit, negative_estimates
from jaxeu.report.boards import boards, problem_table
from jaxeu.report.drawing import add_legend, curve, panels, plain_text
from jaxeu.report.html import embedded, render

PLACES = {"on": "on the support", "near": "near it", "far": "far from it"}
SHOWN_SEEDS = 20  # in a scatter plot


def save_audit(audits: Audit | Sequence[Audit], out: str | PathLike[str]) -> None:
    """Write a leaderboard of one or more audits to a folder.

    ``report.html`` is a self-contained page of tables and plots. ``audit.json`` holds every score.
    ``ranks.json`` holds the ranks and each pair's difference in error. Estimators are compared seed
    by seed with paired t tests, and the ranks are corrected for multiple comparisons by Holm's
    method.

    Args:
        audits: an ``Audit``, or a list of them to rank against each other.
        out: the folder, which is created if necessary. Files of those names are replaced.

    Example::

        eu.save_audit([eu.audit("fitted_gp"), eu.audit("deep_ensemble")], "audit")
    """
    audits = [audits] if isinstance(audits, Audit) else audits
    Path(out).mkdir(parents=True, exist_ok=True)
    numbers = json.dumps([each.to_dict() for each in audits], indent=2, default=repr)
    Path(out, "audit.json").write_text(numbers + "\n", encoding="utf-8")
    ranked = boards(audits)
    ranks = json.dumps([each.to_dict() for each in ranked], indent=2)
    Path(out, "ranks.json").write_text(ranks + "\n", encoding="utf-8")
    scored = [each for each in audits if each.problems]
    with plain_text():
        images = {
            draw.__name__: embedded(draw(scored))
            for draw in (against_truth, against_size, against_log_loss)
            if scored and (draw is not against_log_loss or any(map(_predicts, scored)))
        }
    page = render(
        "audit",
        "Estimates of the epistemic term, against the truth",
        audits=audits,
        boards=ranked,
        negative=[*filter(None, map(negative_estimates, audits))],
        problems={
            name: (latent, problem_table(audits, name))
            for name, latent in _problems(audits).items()
        },
        images=images,
    )
    Path(out, "report.html").write_text(page, encoding="utf-8")


def _problems(audits: Sequence[Audit]) -> dict[str, str]:
    """Each one's latent."""
    return {
        name: str(each.results.latent.sel(problem=name).item())
        for each in audits
        for name in each.problems
    }


def _colour(place: int) -> Any:
    return colormaps["tab20"](2 * place % 20 + place // 10 % 2)


def _predicts(audit: Audit) -> bool:
    return audit.log_loss is not None


def _unchanged(audit: Audit, problem: str) -> Any:
    run = audit.results.sel(problem=problem).isel(change=0)
    known = run.truth.notnull()
    return run.isel(size=known.any(["seed", "query"]), query=known.any(["seed", "size"]))


def against_truth(audits: Sequence[Audit]) -> Figure:
    columns = min(len(audits), 4)
    figure, each = panels(columns, "Estimate against truth", math.ceil(len(audits) / columns))
    figure.set_figwidth(max(6.4, 3.4 * columns))
    colours = {name: _colour(place) for place, name in enumerate(_problems(audits))}
    for spare in each[len(audits) :]:
        spare.remove()
    for axes, audit in zip(each, audits, strict=False):
        axes.axline((0, 0), slope=1, color="k", linewidth=0.7)
        for problem in audit.problems:
            run = _unchanged(audit, problem).isel(seed=slice(SHOWN_SEEDS))
            axes.scatter(
                run.truth, run.estimate, 5, color=colours[problem], alpha=0.6, label=problem
            )
        if audit.cap and audit.cap < axes.dataLim.xmax:
            axes.axhline(audit.cap, color="k", linestyle=":", label="cap, log M")
        axes.update_datalim([(axes.dataLim.xmax,) * 2])
        axes.autoscale_view()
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
        runs = {i: _unchanged(a, problem) for i, a in enumerate(audits) if problem in a.problems}
        first = next(iter(runs.values()))
        sizes = first.n.isel(seed=0).values.astype(int)
        own = any(problem in a.suites.get("own", {}).get("problems", ()) for a in audits)
        places = {"": "all queries"} if own else PLACES
        for spare in row[len(places) :]:
            spare.set_visible(False)
        for axes, (place, words) in zip(row, places.items(), strict=False):
            means = {
                i: (run if own else run.sel(query=run.place == place)).mean("query")
                for i, run in runs.items()
            }
            for i, run in means.items():
                curve(axes, sizes, run.estimate, color=_colour(i), label=audits[i].estimator[-36:])
            truth = next(iter(means.values())).truth.mean("seed")
            axes.plot(sizes, truth, "k--", linewidth=2, zorder=9, label="truth")
            axes.set(xscale="log", title=f"{problem[-36:]}, {words}")
            axes.set_xticks(sizes, map(str, sizes))
            axes.minorticks_off()
        row[0].set_ylabel("nats")
    for axes in each[-3:]:
        axes.set_xlabel("rows n")
    add_legend(figure, 5)
    return figure


def against_log_loss(audits: Sequence[Audit]) -> Figure:
    figure, each = panels(2, "Does predicting well make the epistemic term right?")
    for i, audit in enumerate(audits):
        for problem, scores in audit.problems.items():
            if scores["log_loss"] is None:
                continue
            share = scores["error"] / float(_unchanged(audit, problem).truth.mean())
            for axes, name in zip(each, ["excess_log_loss", "calibration"], strict=True):
                axes.scatter(scores[name], share, 18, color=_colour(i), label=audit.estimator[-36:])
    each[0].set_xscale("symlog", linthresh=0.01)
    each[0].xaxis.set_major_formatter("{x:g}")
    each[0].set(
        xlabel="log loss above the best possible (nats)", ylabel="error over the mean truth"
    )
    each[1].set_xlabel("calibration gap")
    add_legend(figure, 4)
    return figure
