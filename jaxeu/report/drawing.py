"""What every figure shares."""

from typing import Any

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxeu.experiments.claims import mean_and_error

DPI = 130


def panels(
    columns: int, title: str, rows: int = 1, small_title: bool = False
) -> tuple[Figure, list[Axes]]:
    figure = Figure(
        (max(6.4, 4.7 * columns), (0.9 if small_title else 0.3) + 3.6 * rows),
        DPI,
        layout="constrained",
    )
    figure.suptitle(title, parse_math=False, size=9 if small_title else None)
    axes = list(figure.subplots(rows, columns, squeeze=False).flat)
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
    return figure, axes


def curve(axes: Axes, x: Any, per_seed: xr.DataArray, **style: Any) -> None:
    """The mean over seeds, ± 2 standard errors."""
    mean, error = mean_and_error(per_seed)
    axes.errorbar(x, mean, 2 * error, marker="o", markersize=4, capsize=3, **style)


def add_legend(figure: Figure) -> None:
    """The first panel's entries, in a row below all the panels."""
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, frameon=False, loc="outside lower center", ncols=len(labels))
