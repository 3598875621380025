"""A diagnosis as files: one page with its plots, two tables and the JSON."""

import json
from os import PathLike
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxeu.diagnosis import files
from jaxeu.diagnosis.result import Diagnosis, details
from jaxeu.diagnosis.summary import GROUPS, Summary
from jaxeu.report.drawing import add_legend, panels
from jaxeu.report.html import embedded, render
from jaxeu.report.stack import COLORS

FILES = "report.html", "next.csv", "per_target.csv", "diagnosis.json"
SIDES = dict(
    zip((False, True), zip(GROUPS.values(), ("#0072b2", "#d55e00"), strict=True), strict=True)
)


def save_diagnosis(
    diagnosis: Diagnosis, out: str | PathLike[str], *, sep: str = ",", decimal: str = "."
) -> None:
    """Write report.html, next.csv, per_target.csv and diagnosis.json in the folder ``out``."""
    page, probes, targets, numbers = (Path(out, name) for name in FILES)
    page.parent.mkdir(parents=True, exist_ok=True)
    found = diagnosis.to_dict()
    numbers.write_text(json.dumps(found, indent=2) + "\n", encoding="utf-8")
    files.write(diagnosis.next, probes, sep, decimal)
    files.write(diagnosis.per_target, targets, sep, decimal)
    images = {draw.__name__: embedded(draw(diagnosis)) for draw in (parts, bands, checks)}
    text = render(
        "diagnosis",
        "More data, or different data?",
        found=found,
        summary=Summary.of(found),
        images=images,
    )
    page.write_text(text, encoding="utf-8")


def parts(diagnosis: Diagnosis) -> Figure:
    figure, (axes,) = panels(1, "What would remove the epistemic term (latent: function)")
    figure.set_size_inches(9.4, 2.6)
    groups = {title: group for name, title in GROUPS.items() if (group := getattr(diagnosis, name))}
    labels = {
        "sample-reducible": f"{diagnosis.more:,} more rows",
        "mechanism-reducible": f"only the {diagnosis.probes} probes",
        "remaining": "neither",
    }
    left = np.zeros(len(groups))
    for part, label in labels.items():
        nats = [getattr(group, part.replace("-", "_")) for group in groups.values()]
        axes.barh(list(groups), nats, 0.6, left=left, color=COLORS[part], label=label)
        left = left + nats
    axes.set(xlabel="nats", xlim=(0, 1.03 * left.max()), ylim=(len(groups) - 0.5, -0.5))
    add_legend(figure)
    return figure


def bands(diagnosis: Diagnosis) -> Figure:
    figure, axes = panels(2, "The 95% band, as the budgets are spent (latent: function)")
    off = details(diagnosis)["off"]
    axes[1].sharey(axes[0])
    for each, budget in zip(axes, ("rows", "probes"), strict=True):
        counts, widths = details(diagnosis)[budget]
        for side in np.unique(off).tolist():
            title, color = SIDES[side]
            each.plot(counts, np.median(widths[:, off == side], 1), color=color, label=title)
        _band_axis(each, diagnosis)
    axes[0].set_xscale("symlog", linthresh=1, linscale=0.3)
    axes[0].xaxis.set_major_formatter("{x:,.0f}")
    axes[0].set(xlabel="more rows of the same", xlim=(0, diagnosis.more))
    axes[1].set(xlabel="probes", ylabel="", xlim=(0, diagnosis.probes))
    axes[1].locator_params("x", integer=True)
    add_legend(figure)
    return figure


def checks(diagnosis: Diagnosis) -> Figure:
    figure, (rows, targets) = panels(2, "The rows and the targets, one by one (latent: function)")
    (_calibration if _classes(diagnosis) else _predictions)(rows, diagnosis)
    rows.set_xlabel("predicted from the other rows")

    off, now = details(diagnosis)["off"], details(diagnosis)["rows"][1][0]
    rank = now.argsort().argsort() + 1
    for side in np.unique(off).tolist():
        title, color = SIDES[side]
        targets.scatter(rank[off == side], now[off == side], 8, color, label=title)
    _band_axis(targets, diagnosis)
    targets.set_xlabel("targets, from the narrowest band")
    targets.locator_params("x", integer=True)
    for each in rows, targets:
        each.legend(frameon=False, fontsize=8, loc="upper left")
    return figure


def _classes(diagnosis: Diagnosis) -> bool:
    return diagnosis.likelihood in ("binary", "classes")


def _predictions(axes: Axes, diagnosis: Diagnosis) -> None:
    _, measured, predicted, held, *_ = details(diagnosis)["checked"]
    axes.axline((measured.mean(),) * 2, slope=1, color="k", linewidth=0.7)
    axes.scatter(predicted[held], measured[held], 8, "#777777", label="within its band")
    axes.scatter(predicted[~held], measured[~held], 16, "#cc0000", marker="x", label="outside it")
    axes.set_ylabel(_short(diagnosis.response), parse_math=False)


def _calibration(axes: Axes, diagnosis: Diagnosis) -> None:
    check = details(diagnosis)["checked"]
    bins = np.array_split(check.predicted.argsort(), np.clip(len(check.rows) // 20, 2, 10))
    chance, share = np.transpose(
        [(check.predicted[b].mean(), check.measured[b].mean()) for b in bins]
    )
    error = 2 * np.sqrt(chance * (1 - chance) / list(map(len, bins)))
    axes.axline((0, 0), slope=1, color="k", linewidth=0.7)
    axes.errorbar(chance, share, error, fmt="o", color="#777777", label="± two standard errors")
    axes.set(ylabel="share that came true", xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))


def _band_axis(axes: Axes, diagnosis: Diagnosis) -> None:
    floor = np.median(details(diagnosis)["floor"])
    if not _classes(diagnosis):
        axes.axhline(floor, color="#777777", linestyle=":", label="Noise alone")
    if diagnosis.tolerance:
        axes.axhline(diagnosis.tolerance, color="#009e73", linestyle="--", label="Tolerance")
    name = "chance" if _classes(diagnosis) else _short(diagnosis.response)
    axes.set_ylabel(f"± {name}", parse_math=False)
    if axes.dataLim.ymax > 10 * axes.dataLim.ymin:
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")


def _short(name: str) -> str:
    return name if len(name) <= 36 else name[:35] + "…"
