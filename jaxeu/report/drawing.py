"""What every figure shares."""

import io
from pathlib import Path
from typing import Any

import xarray as xr
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxeu.driver.storage.files import write_whole
from jaxeu.experiments.paper.claims import mean_and_error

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
    mean, error = mean_and_error(per_seed) if len(per_seed) > 1 else (per_seed[0], 0)
    axes.errorbar(x, mean, 2 * error, marker="o", markersize=4, capsize=3, **style)


def add_legend(figure: Figure, columns: int | None = None) -> None:
    """Every panel's entries, once each, below all the panels."""
    entries = {
        str(artist.get_label()): artist
        for axes in figure.axes
        for artist in axes.get_legend_handles_labels()[0]
    }
    count = min(columns or len(entries), len(entries))
    figure.legend(entries.values(), entries, frameon=False, loc="outside lower center", ncols=count)


def png(figure: Figure) -> bytes:
    figure.savefig(content := io.BytesIO(), format="png")
    return content.getvalue()


def save(figure: Figure, file: Path) -> None:
    """A full disk leaves the earlier picture, or none."""
    write_whole(file, png(figure))


def plain_text() -> Any:
    """A context in which users' dollar signs are not read as mathematics."""
    return rc_context({"text.parse_math": False, "axes.formatter.use_mathtext": False})
