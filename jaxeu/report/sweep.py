"""Any sweep's output, as means over seeds: curves with ± 2 standard errors, or heat maps."""

import json
import math
import textwrap
from itertools import product
from typing import Any

import numpy as np
import xarray as xr
from matplotlib import colormaps, colors
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure

from jaxeu.driver.dataset import FINISHED
from jaxeu.report.drawing import panels

MAX_CURVES = 10
MAX_PANELS = 24
MAX_TICKS = 12
TICK_LETTERS = 45  # that fit side by side under one panel
# Positive numbers whose span lies between these get a logarithmic axis. On a wider one, values
# that are as good as zero would squeeze the rest together.
LOG_SPAN = 30, 1e16


def draw_comparison(results: xr.Dataset, truth: str, estimate: str) -> Figure:
    """One output against another: a point for each entry's mean over seeds."""
    both = results[truth], results[estimate]
    x, y = xr.broadcast(*(each.mean("seed").where(~_failed(each)) for each in both))
    if not ((x < 0) | (y < 0)).any():  # zeros, such as walls, would forbid logarithmic axes
        x, y = (each.where((x > 0) & (y > 0)) for each in (x, y))
    grid = [str(d) for d in results[truth].dims[: results[truth].dims.index("seed")]]
    figure, (axes,) = panels(1, _title(results, results[truth], 80), small_title=True)
    for place in product(*(range(x.sizes[d]) for d in grid)):
        where = dict(zip(grid, place, strict=True))
        label = ", ".join(f"{d} = {_text(x[d].values[i])}" for d, i in where.items())
        axes.scatter(x.isel(where), y.isel(where), 8, label=label)
    axes.plot(*[[x.min(), x.max()]] * 2, "k", linewidth=0.7, label="equal")
    axes.set(xlabel=truth, ylabel=estimate)
    _scale(axes, "x", x)
    _scale(axes, "y", y)
    if len(axes.collections) <= MAX_CURVES:
        axes.legend(frameon=False, fontsize=8)
    return figure


def draw(
    results: xr.Dataset,
    name: str,
    along: str | None,
    heat_map: bool,
    curves: str | None = None,
    floor_plan: tuple[str, ...] = (),
    survivors: bool = False,
) -> Figure:
    """One dimension runs across, the next makes curves or rows, and the rest make panels.

    An output that has the two dimensions of ``floor_plan``, down and across, is drawn as one. A
    point at which some seeds failed is marked, and has a mean only if its ``survivors`` are wanted.
    """
    values = results[name].astype(float)
    values = values.where(np.isfinite(values))
    values = values.assign_coords(_failed=_failed(values) & _present(values))
    values = values.squeeze([d for d in values.dims if d != "seed" and values.sizes[d] == 1])
    free = [str(d) for d in values.dims if d != "seed"]
    values = values.sortby([d for d in free if _numeric(values[d])])
    failed, values = values["_failed"].drop_vars("_failed"), values.drop_vars("_failed")
    free.sort(key=lambda d: (d != along, not _numeric(values[d]), -values.sizes[d]))
    spatial = along is None and curves not in free and len({*floor_plan} & {*free}) == 2
    order: list[Any] = [*free, None, None]
    if spatial:
        order = [*reversed(floor_plan), *(d for d in free if d not in floor_plan)]
    elif curves in free:
        order.remove(curves)
        order.insert(1, curves)
    across, down, *others = order[: max(2, len(free))]
    places = list(product(*(range(values.sizes[d]) for d in others)))
    if len(places) > MAX_PANELS:
        raise ValueError(
            f"{name} would need {len(places)} panels, and the limit is {MAX_PANELS}; "
            f"fix a dimension, as in --select {others[-1]}={values[others[-1]].values[0]}"
        )
    count = values.count("seed")
    mean = values.sum("seed") / count.where(count > 0)
    mean = mean if survivors else mean.where(~failed)
    blank_zeros = spatial and mean.any() and not (mean < 0).any()  # walls, and unvisited cells
    mean = mean.where(mean != 0) if blank_zeros else mean
    error = 2 * (((values - mean) ** 2).sum("seed") / (count - 1).where(count > 1) / count) ** 0.5

    columns = min(len(places), 3 if len(places) != 4 else 2)
    title = _title(results, values, width=max(80, 58 * columns))
    if failed.any():
        title += "\n× marks where some seeds gave NaN or infinity" + (
            "; the mean there leaves them out" if survivors else ", so that there is no mean"
        )
    figure, each = panels(columns, title, math.ceil(len(places) / columns), small_title=True)
    if spatial:
        figure.set_figheight(1.3 + 1.7 * math.ceil(len(places) / columns))
    for spare in each[len(places) :]:
        spare.remove()
    each = each[: len(places)]
    for axes in each[1:]:
        axes.sharey(each[0])
    as_map = down is not None and (
        heat_map or spatial or (down != curves and values.sizes[down] > MAX_CURVES)
    )
    norm = colors.LogNorm() if _logarithmic(mean) else colors.Normalize()
    norm.autoscale(np.ma.masked_invalid(mean.values.ravel() if mean.count() else [0.0, 1.0]))
    for axes, place in zip(each, places, strict=True):
        where = dict(zip(others, place, strict=True))
        axes.set_title(
            ", ".join(_setting(d, values[d].values[i]) for d, i in where.items()), size=10
        )
        if as_map:
            mesh = _heat_map(axes, mean.isel(where).transpose(down, across), norm)
            rows, cells = np.nonzero(failed.isel(where).transpose(down, across).values)
            axes.scatter(cells, rows, marker="x", color="#cc0000")
            axes.yaxis.set_inverted(spatial)
        else:
            _curves(axes, mean.isel(where), error.isel(where), failed.isel(where), across, down)
            axes.set_ylabel(name + (", mean ± 2 s.e." if error.notnull().any() else ""))
            _scale(axes, "y", mean)
    if as_map:
        worst = f" (2 s.e. ≤ {float(error.max()):.1g})" if error.max() > 0 else ""
        label = f"mean {name}{worst}" + ("; blank is 0" if blank_zeros else "")
        figure.colorbar(mesh, ax=each, label=label, format="%.3g")
    elif down and values.sizes[down] <= 2 * MAX_CURVES:
        labels = list(map(_text, values[down].values))
        each[columns - 1].legend(
            each[0].containers, labels, title=down, frameon=False, loc="center left",
            bbox_to_anchor=(1, 0.5),
        )  # fmt: skip
    elif down:  # too many for a legend; their colours run in order
        scale = ScalarMappable(colors.Normalize(0, (values.sizes[down] - 1) / 0.9), "viridis")
        bar = figure.colorbar(scale, ax=each, label=down)
        _ticks(bar.ax.yaxis, values[down].values)
        bar.ax.set_ylim(0, values.sizes[down] - 1)
    return figure


def _title(results: xr.Dataset, values: xr.DataArray, width: int) -> str:
    fixed = json.loads(results.attrs["parameters"])
    values = values.drop_vars(FINISHED, errors="ignore")
    fixed |= {name: labels.item() for name, labels in values.coords.items() if not labels.ndim}
    settings = [f"{name}={_text(value)}" for name, value in fixed.items() if value is not None]
    for name, labels in values.coords.items():  # the partners of a parameter that names its axis
        if (
            labels.ndim
            and name not in labels.dims
            and f"{name}=" not in str(labels[labels.dims[0]].values[0])
        ):
            settings.insert(0, f"{name}={_text(labels.values.tolist())} along {labels.dims[0]}")
    most, counts = results.sizes["seed"], values.count("seed")
    fewest = int(counts.where(_present(values), most).min())
    seeds = f"{most:,} seed" + "s" * (most > 1)
    if fewest < most:
        seeds += f" (as few as {fewest:,} a point are finished and finite)"
    lines = "{experiment}. {description}".format(**results.attrs), ", ".join([seeds, *settings])
    return "\n".join(textwrap.fill(line, width, max_lines=3) for line in lines)


def _present(values: xr.DataArray) -> xr.DataArray:
    """A label with no finite result may be one that its grid point lacks, unless all are so."""
    finite, own = abs(values) < np.inf, values.dims[values.dims.index("seed") :]
    return finite.any("seed") | ~finite.any(own)


def _failed(values: xr.DataArray) -> xr.DataArray:
    """Where a seed that has been run has no finite result."""
    finished = values.coords.get(FINISHED, xr.DataArray(True))
    return (~np.isfinite(values) & finished).any("seed")


def _curves(
    axes: Axes,
    mean: xr.DataArray,
    error: xr.DataArray,
    failed: xr.DataArray,
    across: Any,
    down: Any,
) -> None:
    numeric = across is not None and _numeric(mean[across])
    labels = mean[across].values if across else np.array([""])
    x = labels if numeric else np.arange(len(labels))
    lines = mean.sizes[down] if down else 1
    for i in range(lines):
        y, spread, lost = (
            np.atleast_1d(a.isel({down: i}) if down else a) for a in (mean, error, failed)
        )
        ordered = down and (_numeric(mean[down]) or lines > MAX_CURVES)
        color = colormaps["viridis"](0.9 * i / max(1, lines - 1)) if ordered else f"C{i}"
        known, aside = (
            ~np.isnan(y) | lost,  # a failure breaks the line
            0 if numeric else min(0.05, 0.5 / lines) * (i - (lines - 1) / 2),
        )
        axes.errorbar(
            x[known] + aside, y[known], np.nan_to_num(spread[known]), color=color, marker="o",
            markersize=3, capsize=2, linestyle="-" if numeric else "",
        )  # fmt: skip
        if lost.any():
            top = np.full(lost.sum(), 1 - 0.03 * i)
            axes.plot(
                x[lost] + aside, top, "x", color=color, transform=axes.get_xaxis_transform(),
                clip_on=False,
            )  # fmt: skip
    axes.set_xlabel(across or "")
    if numeric:
        axes.locator_params("x", nbins=6, integer=labels.dtype.kind == "i")
        _scale(axes, "x", labels)
    else:
        _ticks(axes.xaxis, np.char.replace(labels.astype(str), ", ", "\n"))
        axes.margins(x=0.2)
        ticks = axes.get_xticklabels()
        longest = max(len(line) for each in ticks for line in each.get_text().split("\n"))
        for each in ticks if longest * len(ticks) > TICK_LETTERS else ():
            each.set(rotation=30, horizontalalignment="right", rotation_mode="anchor")


def _heat_map(axes: Axes, mean: xr.DataArray, norm: colors.Normalize) -> Any:
    for axis, dimension in zip((axes.yaxis, axes.xaxis), mean.dims, strict=True):
        axis.set_label_text(str(dimension))
        _ticks(axis, mean[dimension].values)
    return axes.imshow(mean, norm=norm, origin="lower", aspect="auto", interpolation="nearest")


def _ticks(axis: Any, labels: np.ndarray) -> None:
    places = np.arange(0, len(labels), -(-len(labels) // MAX_TICKS))
    axis.set_ticks(places, list(map(_text, labels[places])))


def _scale(axes: Axes, which: str, values: Any) -> None:
    values = np.asarray(values, float)
    positive = values[values > 0]
    if _logarithmic(values):
        axes.set(**{f"{which}scale": "log"})
    elif which == "x" and values.min() == 0 and _logarithmic(positive) and _spreading(positive):
        axes.set_xscale("symlog", linthresh=positive.min(), linscale=0.3)
    else:
        return
    # The default labels are mathematics, which is off here so that users' text stays text.
    getattr(axes, f"{which}axis").set_major_formatter("{x:g}")
    getattr(axes, f"{which}axis").set_minor_formatter("")


def _spreading(rising: np.ndarray) -> bool:
    return bool(rising[-1] - rising[-2] > 2 * (rising[1] - rising[0]))


def _logarithmic(values: Any) -> bool:
    known = np.asarray(values, float)
    known = known[~np.isnan(known)]
    least, most = LOG_SPAN
    return bool(known.size and 0 < least * known.min() < known.max() < most * known.min())


def _numeric(labels: xr.DataArray) -> bool:
    return labels.dtype.kind in "fiu"


def _setting(dimension: str, label: Any) -> str:
    """A paired axis's labels hold signs of their own."""
    return f"{dimension}{': ' if '=' in str(label) else ' = '}{_text(label)}"


def _text(value: Any) -> str:
    if isinstance(value, list):
        return textwrap.shorten(f"[{', '.join(map(_text, value))}]", 30, placeholder=" …]")
    if isinstance(value, float | np.floating):
        return f"{value:g}"
    return f"{value!s:.80}" + "…" * (len(str(value)) > 80)
