"""The table of ``compare`` as text, CSV, Markdown or LaTeX, and as a figure of its intervals."""

import io
import math
import os
import re
import textwrap
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxeu.driver.storage.files import write_whole
from jaxeu.report.drawing import panels, plain_text
from jaxeu.tables.files import Dialect, encoded
from jaxeu.tables.wording import rounded

FORMATS = {".txt": "text", ".csv": "csv", ".md": "markdown", ".tex": "latex"}
PICTURES = ".png", ".pdf"
NAMES = {"iqm": "Interquartile mean", "mean": "Mean", "median": "Median"}
MAX_DRAWN = 100  # rows
LATEX = {each: f"\\{each}" for each in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # which, like *, would be an option of the line break before it
    "*": "{*}",
}


def save_comparison(table: pd.DataFrame, file: str | os.PathLike[str]) -> None:
    """Write the table that ``compare`` gave, or a figure of its intervals.

    Args:
        table: from ``compare``, or some of its rows.
        file: its ending picks the form: ``.txt``, ``.csv``, ``.md`` or ``.tex`` for the table, and
            ``.png`` or ``.pdf`` for the figure. The LaTeX needs the package ``booktabs``.

    Raises:
        ValueError: if the ending is none of those, or a figure would have over 100 rows.

    Example::

        eu.save_comparison(eu.compare(results, "loss", over="optimiser"), "table.tex")
    """
    ending = checked_ending(file := Path(file))
    if ending in FORMATS:
        content = as_text(table, FORMATS[ending]).encode()
    else:
        with plain_text():
            draw(table).savefig(stream := io.BytesIO(), format=ending[1:])
        content = stream.getvalue()
    file.parent.mkdir(parents=True, exist_ok=True)
    write_whole(file, content)


def checked_ending(file: Path) -> str:
    if (ending := file.suffix.lower()) not in (*FORMATS, *PICTURES):
        raise ValueError(f"{file} has an unknown ending; use {', '.join([*FORMATS, *PICTURES])}")
    return ending


def caption(table: pd.DataFrame) -> str:
    about = table.attrs
    where = "".join(f", at {name} = {_label(each)}" for name, each in about["selected"].items())
    pooled = f", pooled over {' and '.join(about['pooled'])}" if about["pooled"] else ""
    return (
        f"{NAMES[about['statistic']]} of {_label(about['output'])} over {about['seeds']:,} "
        f"seed{'s' * (about['seeds'] > 1)}{where}{pooled}, with 95% intervals. "
        f"{'Higher' if about['higher_is_better'] else 'Lower'} is better."
    )


def _label(value: Any) -> str:
    """On one line, and with nothing that a terminal would obey."""
    text = f"{value:.10g}" if isinstance(value, float) else str(value)
    return "".join(each if each.isprintable() else " " for each in text)


class Ranged(NamedTuple):
    middle: float
    low: float
    high: float

    def numbers(self) -> list[str]:
        """To the second digit of the interval's width."""
        finite = [each for each in self if math.isfinite(each)]
        size = max(map(abs, finite), default=0) or 1
        width = max(finite) - min(finite) if finite else 0
        places = 1 - math.floor(math.log10(width if width > size * 1e-9 else size / 100))
        if 1e-4 <= size < 1e6:
            return [f"{each:z.{max(places, 0)}f}" for each in self]
        return [f"{each:z.{max(0, places + math.floor(math.log10(size)))}e}" for each in self]


Cell = str | Ranged


def _cells(table: pd.DataFrame) -> list[list[Cell]]:
    """The headings, and then the rows. Columns with nothing to say are left out."""
    about, names = table.attrs, table.index.names
    columns: dict[Any, list[Cell]] = {
        (name,): list(map(_label, table.index.get_level_values(name))) for name in names
    }
    columns[about["output"], 0] = [
        Ranged(*row) for row in table[["estimate", "low", "high"]].values
    ]
    if about["baseline"] is not None:
        gaps = table[["difference", "difference_low", "difference_high"]].values
        levels = table.index.get_level_values(0)
        columns[f"Difference from {_label(about['baseline'])}", 1] = [
            "" if level == about["baseline"] else Ranged(*row)
            for level, row in zip(levels, gaps, strict=True)
        ]
    columns["Rank", 1] = list(map(str, table["rank"]))
    if table.failed.any():
        columns["Failed seeds", 1] = [f"{count:,}" for count in table.failed]
    if table.more_seeds.notna().any():
        columns["More seeds to settle a tie", 1] = list(map(_seeds, table.more_seeds))
    headings: list[Cell] = [_label(key[0]) for key in columns]
    return [headings, *map(list, zip(*columns.values(), strict=True))]


def _seeds(count: float) -> str:
    if count == math.inf:
        return "no gap seen"
    return "" if math.isnan(count) else f"{rounded(count, 2):,.0f}"


def _plain(cell: Cell) -> str:
    if isinstance(cell, str):
        return cell
    middle, low, high = cell.numbers()
    return middle if math.isnan(cell.low) else f"{middle} ({low} to {high})"


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", text)


def _latex(cell: Cell) -> str:
    if isinstance(cell, str):
        return "".join(LATEX.get(each, each) for each in cell)
    middle, low, high = (
        re.sub(r"e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}", each)
        .replace("inf", r"\infty")
        .replace("nan", r"\mathrm{NaN}")
        for each in cell.numbers()
    )
    return f"${middle}$" if math.isnan(cell.low) else rf"${middle}\ [{low},\ {high}]$"


def as_text(table: pd.DataFrame, form: str) -> str:
    if form == "csv":
        flat = table.reset_index(allow_duplicates=True)
        return encoded(flat, Dialect(sep=",", decimal=".", encoding="utf-8")).decode("utf-8-sig")
    cells = _cells(table)
    if form == "latex":
        head, *rows = (" & ".join(map(_latex, row)) + r" \\" for row in cells)
        top = [f"% {caption(table)}", rf"\begin{{tabular}}{{{'l' * len(cells[0])}}}", r"\toprule"]
        lines = [*top, head, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"]
    elif form == "markdown":
        head, *rows = (f"| {' | '.join(_markdown(_plain(c)) for c in row)} |" for row in cells)
        lines = [_markdown(caption(table)), "", head, "|---" * len(cells[0]) + "|", *rows]
    else:
        texts = [list(map(_plain, row)) for row in cells]
        widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
        lines = [caption(table), ""]
        lines += ["   ".join(map(str.ljust, row, widths)).rstrip() for row in texts]
    return "\n".join(lines) + "\n"


def draw(table: pd.DataFrame) -> Figure:
    if len(table) > MAX_DRAWN:
        raise ValueError(
            f"a figure has at most {MAX_DRAWN} rows, not {len(table):,}; select or pool an axis"
        )
    about, names = table.attrs, table.index.names
    paired = about["baseline"] is not None
    title = textwrap.fill(caption(table), 120 if paired else 80)
    figure, each = panels(1 + paired, title, small_title=True)
    figure.set_figheight(1.4 + 0.3 * len(table))
    _intervals(each[0], table[["estimate", "low", "high"]].values)
    each[0].set_xlabel(_label(about["output"]))
    labels = []
    for row, failed in zip(table.index.to_frame().values, table.failed, strict=True):
        rest = "".join(f", {a} = {_label(b)}" for a, b in zip(names[1:], row[1:], strict=True))
        labels.append(f"{_label(row[0])}{rest}"[:60] + f" ({failed:,} failed)" * (failed > 0))
    each[0].set_yticks(range(len(table)), labels)
    each[0].set_ylabel(_label(names[0]))
    if paired:
        each[1].axvline(0, color="#777777", linewidth=0.8)
        _intervals(each[1], table[["difference", "difference_low", "difference_high"]].values)
        each[1].set(xlabel=f"difference from {_label(about['baseline'])[:30]}, paired by seed")
        each[1].set_yticks(range(len(table)), [""] * len(table))
    return figure


def _intervals(axes: Axes, rows: np.ndarray) -> None:
    """An infinite end is an arrow at the edge."""
    finite = rows[np.isfinite(rows)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
    margin = 0.08 * (high - low or abs(high) or 1)
    shown, places = rows.clip(low - margin, high + margin), np.arange(len(rows))
    axes.hlines(places, shown[:, 1], shown[:, 2], "#0072b2", linewidth=2)
    axes.plot(np.where(np.isfinite(rows[:, 0]), rows[:, 0], np.nan), places, "ko", markersize=4)
    for end, marker in (-np.inf, "<"), (np.inf, ">"):
        beyond = places[(rows == end).any(1)]
        edge = np.full(len(beyond), np.clip(end, low - margin, high + margin))
        axes.plot(edge, beyond, marker, color="#cc0000")
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.locator_params("x", nbins=6)
