"""The trichotomy as a stacked plot against the two budgets."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxeu.core.planning.trichotomy import Trichotomy
from jaxeu.report.drawing import add_legend, panels

COLORS = {"remaining": "#b0b0b0", "mechanism-reducible": "#e69f00", "sample-reducible": "#56b4e9"}


def plot_trichotomy(split: Trichotomy, target: int | None = None) -> Figure:
    """Plot how much epistemic uncertainty more of the same data removes, and how much probes do.

    The left panel follows the draws of ordinary data, and the right panel the probes (chosen
    observations) made after them. Each stacks the sample-reducible, mechanism-reducible and
    remaining parts, in nats.

    Args:
        split: the result of ``trichotomy``.
        target: the index of the target to plot. By default, the mean over the targets is plotted.

    Returns:
        A matplotlib ``Figure``.

    Raises:
        ValueError: if ``target`` is not a valid index.

    Example::

        split = eu.trichotomy(key, belief, targets, same, different)
        eu.plot_trichotomy(split).savefig("split.png")
    """
    targets = np.size(split.aleatoric)
    if target is not None and not (
        isinstance(target, int | np.integer) and -targets <= target < targets
    ):
        raise ValueError(f"target is {target}, but there are {targets}; give an index")

    def one(values: Any) -> np.ndarray:
        columns = np.reshape(values, (-1, targets))
        return columns.mean(1) if target is None else columns[:, target]

    title = f"More data, or different data? (latent: {split.latent}; aleatoric part "
    figure, axes = panels(2, f"{title}{one(split.aleatoric)[0]:.3g} nats)")
    curves = (np.asarray(curve.epistemic) for curve in (split.same, split.different, split.both))
    after_draws, after_probes = map(one, clipped(*curves))
    draws = np.asarray(split.same.budgets)
    draw_stack(axes[0], axes[1], draws, after_draws, after_probes, one(split.same.epistemic))
    add_legend(figure)
    return figure


def clipped(same: np.ndarray, alone: np.ndarray, both: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The epistemic term left after each number of draws, and then after each number of probes.

    The three curves have their budgets on axis 0. A rise above the starting level is clipped.
    """
    after_draws = np.minimum(same, same[0])
    after_probes = np.minimum(after_draws[-1], np.minimum(alone, both))
    after_probes[0] = after_draws[-1]
    return after_draws, after_probes


def draw_stack(
    left: Axes, right: Axes, draws: Any, after_draws: Any, after_probes: Any, expected: Any
) -> None:
    now, probes, nothing = after_draws[0], np.arange(len(after_probes)), 0 * after_draws
    style: dict[str, Any] = {"labels": list(COLORS), "colors": list(COLORS.values())}
    left.stackplot(draws, after_draws, nothing, now - after_draws, **style)
    left.plot(draws, expected, "k", linewidth=1, label="expected term after the draws")
    removed = np.full(len(probes), now - after_draws[-1])
    right.stackplot(probes, after_probes, after_draws[-1] - after_probes, removed, **style)
    left.set_xscale("symlog", linthresh=1, linscale=0.3)
    left.xaxis.set_major_formatter("{x:g}")
    left.set(xlabel="draws of the same data", ylabel="epistemic term (nats)")
    right.set(xlabel=f"probes, after {draws[-1]} draws")
    right.locator_params("x", integer=True)
    for axes, end in (left, draws[-1]), (right, probes[-1]):
        axes.set(xlim=(0, max(1, end)), ylim=(0, 1.05 * np.max(expected) or 1))
