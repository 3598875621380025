"""The two charts of a diagnosis: error against effort, and the rows against their predictions."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from jaxeu.diagnosis.result import Diagnosis, curves
from jaxeu.report.diagnosis.figures import is_classified, rival
from jaxeu.report.drawing import add_legend, panels
from jaxeu.tables.wording import amount

WAYS = {"More rows like yours": ("#0072b2", "--"), "Chosen runs": ("#d55e00", "-")}
LOG_SPAN = 20  # a wider range of errors gets a log scale


def effort(diagnosis: Diagnosis) -> Figure:
    """With a tolerance it draws the band that the tolerance is about, and marks the crossings."""
    figure, (axes,) = panels(1, "")
    figure.set_size_inches(8, 4.2)
    plan, need = diagnosis.plan, diagnosis.to_tolerance
    ways = curves(diagnosis).rows, curves(diagnosis).runs
    reached = [need.rows_cost, need.runs_cost] if need else [None, None]
    end = max(diagnosis.more * plan.ordinary_cost, ways[1].costs[-1], 1.5 * (reached[0] or 0))
    unit = min(way.costs[1] for way in ways)
    axes.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(unit)), linscale=0.4)
    for (label, (color, style)), way, cost in zip(WAYS.items(), ways, reached, strict=True):
        shown = slice(np.searchsorted(way.costs, end) + 1)
        axes.fill_between(
            way.costs[shown], way.low[shown], way.high[shown], color=color, alpha=0.15, lw=0
        )
        axes.plot(way.costs[shown], way.levels[shown], style, color=color, label=label)
        if cost and diagnosis.tolerance:
            count, place = way.counts[way.costs == cost][0], (cost, diagnosis.tolerance)
            name, offset, side = ("rows", 6, "left") if way is ways[0] else ("runs", -12, "right")
            axes.plot(*place, "o", color=color)
            text = f"{count:,.0f} {name}"
            axes.annotate(
                text, place, (offset, offset), textcoords="offset points", ha=side, c=color
            )
    axes.axvline(plan.cost, color="#777777", linestyle=":", label=f"The {plan.runs} listed")
    if (better := diagnosis.better_model) and not need:
        label = f"Today, with {rival(diagnosis)}"
        axes.axhline(better.error, color="#009e73", linewidth=1, label=label)
    if diagnosis.tolerance:
        axes.axhline(diagnosis.tolerance, color="#009e73", linewidth=1, label="Tolerance")
    unit_name = f" ({short(plan.cost_name)})" if plan.cost_name else ""
    axes.set(xlim=(0, end), xlabel=f"cost{unit_name}" if plan.priced else "further measurements")
    name = "probability" if is_classified(diagnosis) else short(diagnosis.response)
    axes.set_ylabel(f"± {name}, at 9 targets in 10" if need else error_label(diagnosis))
    if 0 < LOG_SPAN * axes.dataLim.ymin < axes.dataLim.ymax:
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
    else:
        axes.set_ylim(0)
    plain_ticks(axes)
    add_legend(figure)
    return figure


def checks(diagnosis: Diagnosis) -> Figure:
    figure, (axes,) = panels(1, "")
    figure.set_size_inches(5.6, 3.8)
    (_calibration if is_classified(diagnosis) else _predictions)(axes, diagnosis)
    axes.set_xlabel("predicted from the other rows")
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.legend(frameon=False, fontsize=8, loc="upper left")
    plain_ticks(axes)
    return figure


def error_label(diagnosis: Diagnosis) -> str:
    return "log loss" if is_classified(diagnosis) else f"error in {short(diagnosis.response)}"


def plain_ticks(axes: Axes) -> None:
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_formatter(lambda value, _: amount(value, 9))
        axis.set_minor_locator(NullLocator())


def _predictions(axes: Axes, diagnosis: Diagnosis) -> None:
    outcomes = curves(diagnosis).cross_validation
    measured, predicted, held = outcomes.measured, outcomes.predicted, outcomes.covered
    axes.axline((measured.mean(),) * 2, slope=1, color="k", linewidth=0.7)
    axes.scatter(predicted[held], measured[held], 8, "#777777", label="within its 95% interval")
    axes.scatter(predicted[~held], measured[~held], 16, "#cc0000", marker="x", label="outside it")
    axes.set_ylabel(short(diagnosis.response))


def _calibration(axes: Axes, diagnosis: Diagnosis) -> None:
    check = curves(diagnosis).cross_validation
    bins = np.array_split(check.predicted.argsort(), np.clip(len(check.predicted) // 20, 2, 10))
    probability, share = np.transpose(
        [(check.predicted[b].mean(), check.measured[b].mean()) for b in bins]
    )
    error = 2 * np.sqrt(probability * (1 - probability) / list(map(len, bins)))
    axes.axline((0, 0), slope=1, color="k", linewidth=0.7)
    axes.errorbar(
        probability, share, error, fmt="o", color="#777777", label="± two standard errors"
    )
    axes.set(ylabel="share that came true", xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))


def short(name: str) -> str:
    return name if len(name) <= 36 else name[:35] + "…"
