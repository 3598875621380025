"""The paper's figures. Each takes an experiment's runs, by their labels."""

import json
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxeu.experiments.paper.claims import Results, p_value
from jaxeu.report.drawing import add_legend, curve, panels
from jaxeu.report.stack import clipped, draw_stack

EPISTEMIC = "epistemic term (nats)"


def _profile(axes: Axes, run: xr.Dataset, title: str, **style: object) -> None:
    curve(axes, run.n, run.epistemic, **style)
    axes.set(xscale="log", xlabel="context size n", ylabel=EPISTEMIC, title=title)
    axes.set_xticks(run.n, run.n.values)
    axes.minorticks_off()


def strict_increase(runs: Results) -> Figure:
    figure, (left, right) = panels(2, "Figure 1. More of the same data, at query 4")
    near = runs["near"]
    _profile(left, near, 'latent="component": it rises', color="C3")
    _profile(right, runs["function"], 'latent="function": it falls')
    means, sizes = near.epistemic.mean("seed").values, near.n.values
    for i, p in enumerate(p_value(near.epistemic.diff("n").values)):
        middle = np.sqrt(sizes[i] * sizes[i + 1]), means[i : i + 2].mean()
        left.annotate(
            f"p = {p:.0e}", middle, (-2, 7), textcoords="offset points", ha="right", size=8
        )
    left.margins(x=0.08)
    return figure


def falsification(runs: Results) -> Figure:
    figure, (left, middle, right) = panels(
        3, 'Figure 2. The falsification test, latent="component"'
    )
    for label, name in ("amplitude", "amplitude prior"), ("output_scale", "output-scale prior"):
        run = runs[label]
        _profile(left, run, "Profiles at query 8", label=name)
        verdict = f"{name}: {int(run.reject.sum())}/{len(run.seed)} reject"
        middle.plot(run.seed, run.statistic, "o", markersize=4, label=verdict)
    middle.axhline(float(run.threshold[0]), color="k", linestyle="--", label="threshold")
    middle.set(title="One test a seed", xlabel="seed", ylabel="change from n = 2 to 24 (nats)")
    middle.locator_params("x", integer=True)
    _profile(right, runs["lengthscale_far"], "", label="query 12", color="C7")
    _profile(right, runs["lengthscale_near"], "Lengthscales 1 and 2", label="query 5", color="C2")
    left.set_ylim(bottom=0)
    left.legend(frameon=False, loc="lower left")
    middle.legend(loc="center", bbox_to_anchor=(0.5, 0.72))
    right.legend(frameon=False, loc="center right")
    return figure


def collapse(runs: Results) -> Figure:
    run = runs["mlp"]
    figure, (axes,) = panels(1, "Figure 3. Disagreement collapses (latent: the hidden bit)")
    truth = float(run.truth[0])
    axes.axhline(truth, color="k", linestyle="--", label=f"true epistemic term, {truth:.4f}")
    curve(axes, run.step, run.estimate, label="the ensemble's mutual information")
    axes.set(xscale="log", yscale="log", xlabel="training step", ylabel="nats")
    axes.legend(frameon=False, loc="lower left")
    return figure


def inflation(runs: Results) -> Figure:
    run = runs["linear"]
    figure, (axes,) = panels(
        1, "Figure 4. Variance follows the initial scale (latent: the weights)"
    )
    axes.axhline(float(run.bayes[0]), color="k", linestyle="--", label="true posterior variance")
    axes.plot(run.scale, run.closed_form[0], color="C1", label="closed form")
    curve(axes, run.scale, run.variance, linestyle="", label="trained ensembles")
    axes.set(xscale="log", yscale="log", xlabel="initial scale", ylabel="variance at the query")
    axes.legend(frameon=False, loc="lower right")
    return figure


def anchoring(runs: Results) -> Figure:
    run = runs["linear"]
    figure, (axes,) = panels(1, "Anchors from the prior give the posterior (latent: the weights)")
    axes.axhline(float(run.bayes[0]), color="k", linestyle="--", label="true posterior variance")
    names = {
        "plain": "plain ensemble",
        "self_anchored": "anchored to its initial weights",
        "anchored": "anchored to prior draws",
    }
    for (name, label), style in zip(names.items(), "-:-", strict=True):
        curve(axes, run.scale, run[name], label=label, linestyle=style)
    axes.set(xscale="log", yscale="log", xlabel="initial scale", ylabel="variance at the query")
    axes.legend(frameon=False, loc="lower right")
    return figure


def exchange_rates(runs: Results) -> Figure:
    figure, (left, right) = panels(2, "What a draw buys, at noise 0.1 (latent: the hidden bit)")
    overlaps = [label for label in runs if label.startswith("overlap_")]
    for number, label in enumerate(overlaps):
        run, color = runs[label].isel(seed=0), f"C{number}"
        for axes in left, right:
            axes.plot(run.n, run.epistemic, ".-", color=color, label=label.split("_")[1])
        if label != "overlap_0":
            right.fill_between(run.n, run.lower, run.upper, color=color, alpha=0.15, linewidth=0)
    for axes, title in (left, "Exact curves"), (right, "Between the bounds of Corollary 2"):
        axes.set_xscale("symlog", linthresh=1, linscale=0.3)
        axes.set(xlim=(0, None), xlabel="draws n", ylabel=EPISTEMIC, title=title)
    right.set(yscale="log", ylim=(1e-6, 1.5))
    figure.legend(
        *left.get_legend_handles_labels(),
        title="overlap",
        frameon=False,
        loc="outside right center",
    )
    return figure


def trichotomy(runs: Results) -> Figure:
    titles = {
        "noiseless": "Two regions (latent: the bit)",
        "overlap": "With noise 0.1 and overlap 0.025",
        "component": 'Output scale, query 8, latent="component"',
        "function": 'The same, latent="function"',
    }
    figure, axes = panels(2, "More data, or different data?", rows=len(titles))
    figure.set_figheight(10)
    for (label, title), left, right in zip(titles.items(), axes[::2], axes[1::2], strict=True):
        run = runs[label].mean("seed")
        curves = clipped(run.same.values, run.different.values, run.both.values)
        draw_stack(left, right, run.n.values, *curves, run.same.values)
        left.set_title(title, loc="left")
    add_legend(figure)
    return figure


def acquisition(runs: Results) -> Figure:
    titles = {
        "two_sided": "Two sides, target 5",
        "unreachable": "No probe within 1.5 of it",
        "one_sided": "One side, target 8",
        "function": "Two sides, target 5",
    }
    names = {"bald": "BALD", "variance": "largest variance", "same": "more of the same"}
    figure, axes = panels(len(titles), "Choosing the next label, in a closed loop", rows=2)
    figure.set_figwidth(14)
    for (label, title), top, bottom in zip(titles.items(), axes[:4], axes[4:], strict=True):
        run = runs[label]
        for number, strategy in enumerate(run.strategy.values):
            own, steps = run.sel(strategy=strategy), run.step + 0.04 * (number - 1.5)
            curve(top, steps, own.epistemic, label=names.get(strategy, strategy))
            curve(bottom, steps, own.log_loss - own.log_loss.sel(step=0))
        latent = json.loads(run.attrs["parameters"])["latent"]
        top.set(title=f'{title}\nlatent="{latent}"', ylim=(0, None), xticks=run.step)
        bottom.set(xlabel="labels acquired", xticks=run.step)
    axes[0].set_ylabel(EPISTEMIC)
    axes[4].set_ylabel("change in log loss (nats)")
    add_legend(figure)
    return figure


def rig(runs: Results) -> Figure:
    figure, (left, right) = panels(2, "A planner explores the rig")
    for place, (reward, run) in enumerate(runs.items()):
        curve(left, run.step, run.model_error, label=reward, color=f"C{place}")
        right.bar(reward, run.vent_share.mean(), color=f"C{place}")
    left.set(xlabel="steps", ylabel="error of the mean step, over all states", ylim=(0, 1.5))
    right.set(ylabel="share of the steps with the vent open")
    add_legend(figure)
    return figure


class Plate(NamedTuple):
    file: str
    draw: Callable[[Results], Figure]
    caption: str


PLATES = {
    "exchange_rates": Plate(
        "exchange_rates.png",
        exchange_rates,
        "Overlap is the chance that a draw falls where the hidden bit shows. At 0 no number of "
        "draws helps; otherwise about 1/overlap of them buy what one probe does.",
    ),
    "strict_increase": Plate(
        "figure1.png",
        strict_increase,
        "Two Gaussian processes agree where the data fall and differ at the query. If only the "
        "choice between them counts as unknown, data sharpen both and their disagreement grows; "
        "each p is a one-sided t-test of a paired rise. If the function counts too, as most "
        "practitioners mean, the same data lower the term.",
    ),
    "falsification": Plate(
        "figure2.png",
        falsification,
        "A fall beyond the threshold refutes exact unidentifiability. The lengthscale pair can be "
        "told apart, yet predicts alike far away, and nearer in its term rises before it falls.",
    ),
    "collapse": Plate(
        "figure3.png",
        collapse,
        "The context says nothing about the bit, so the true term never moves. Every member "
        "learns the same marginal, and their disagreement vanishes.",
    ),
    "inflation": Plate(
        "figure4.png",
        inflation,
        "Gradient descent leaves alone the part of the initial weights that the data cannot see. "
        "The ensemble is right only where its initial scale happens to be the prior's.",
    ),
    "trichotomy": Plate(
        "trichotomy.png",
        trichotomy,
        "Each row spends its draws, on the left, and then its probes. The same prior and the same "
        "draws give opposite verdicts under the two meanings of the latent.",
    ),
    "acquisition": Plate(
        "acquisition.png",
        acquisition,
        "BALD and the largest variance go to the far left, which says much about the component and "
        "nothing about the target. With the target out of reach, value uses up the useful places "
        "in two probes, and BALD draws level by four. Where the target is least certain, "
        "all three do as well.",
    ),
    "anchoring": Plate(
        "anchoring.png",
        anchoring,
        "Figure 4's problem, with noisy labels. Each member fits perturbed labels and is pulled to "
        "an anchor. If the anchors are independent draws from the prior, the members are draws "
        "from the posterior wherever they start. Anchoring to the initial weights fixes nothing.",
    ),
    "rig": Plate(
        "rig.png",
        rig,
        "Random actions never swing the pendulum up. A planner that seeks entropy does, but keeps "
        "the noisy vent open, and so learns less than one that seeks information.",
    ),
}
