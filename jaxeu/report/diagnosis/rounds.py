"""The chart of earlier rounds: what was forecast, and what happened."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxeu.diagnosis.result import Diagnosis, Round
from jaxeu.report.diagnosis.charts import error_label, plain_ticks, short
from jaxeu.report.drawing import add_legend, panels

STATED, FORECAST, INSIDE, OUTSIDE = "#0072b2", "#d55e00", "#333333", "#cc0000"


def rounds(diagnosis: Diagnosis) -> Figure:
    drawn = [each for each in diagnosis.rounds if each.results and each.results[0].low is not None]
    figure, axes = panels(1 + bool(drawn), "")
    _errors(axes[0], diagnosis)
    if drawn:
        _results(axes[1], drawn)
        axes[1].set_ylabel(short(diagnosis.response))
    add_legend(figure, 3)
    return figure


def _bars(
    axes: Axes, x: np.ndarray, figures: list[tuple[float, float, float]], **style: object
) -> None:
    middle, low, high = np.transpose(figures)
    axes.errorbar(x, middle, np.maximum([middle - low, high - middle], 0), **style)  # type: ignore[arg-type]


def _errors(axes: Axes, diagnosis: Diagnosis) -> None:
    earlier, today = diagnosis.rounds, diagnosis.forecast
    places = np.arange(len(earlier) + 1)
    stated = [(each.error, *each.error_range) for each in earlier]
    stated.append((today.now, today.now_low, today.now_high))
    _bars(axes, places, stated, fmt="o-", color=STATED, label="Error, as stated in that round")
    forecasts = [(each.forecast, *each.forecast_range) for each in earlier]
    _bars(axes, places[1:] - 0.1, forecasts, fmt="s", color=FORECAST, label="As forecast before it")
    axes.set_ylim(0)
    plain_ticks(axes)
    axes.set_xticks(places, [*(str(each.number) for each in earlier), str(diagnosis.round)])
    axes.set(xlabel="round", ylabel=error_label(diagnosis), xlim=(-0.4, len(earlier) + 0.4))


def _results(axes: Axes, drawn: list[Round]) -> None:
    start, middles = 0.0, []
    for each in drawn:
        places = start + np.arange(len(each.results))
        low, high, measured, inside = np.transpose(
            [(a.low, a.high, a.measured, a.inside) for a in each.results]
        ).astype(float)
        held, width = inside == 1, min(4, 150 / sum(len(a.results) for a in drawn))
        axes.vlines(places, low, high, "#9ecae1", linewidth=width, label="95% interval for a run")
        axes.scatter(places[held], measured[held], 10, INSIDE, zorder=3, label="Its result")
        if not held.all():
            style = {"marker": "x", "zorder": 3, "label": "A result outside it"}
            axes.scatter(places[~held], measured[~held], 24, OUTSIDE, **style)  # type: ignore[arg-type]
        middles.append(places.mean())
        start = places[-1] + 3
    plain_ticks(axes)
    axes.set_xticks(middles, [str(each.number) for each in drawn])
    axes.set_xlabel("the runs of each round")
