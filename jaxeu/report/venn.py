"""A decomposition as two overlapping circles, with areas in proportion to nats."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Patch
from scipy.optimize import brentq

from jaxeu.core.base.checks import Numbers
from jaxeu.core.measures.decomposition import decompose
from jaxeu.core.measures.information import entropy
from jaxeu.core.measures.laws import Categorical
from jaxeu.core.measures.mixture import Mixture
from jaxeu.report.drawing import panels

LABEL, BOTH, LATENT = "#f5c77e", "#7fc8a9", "#a9cdee"


def plot_venn(law: Categorical | Mixture, weights: Numbers | None = None) -> Figure:
    """Draw the uncertainty decomposition at one input as an information (Venn) diagram.

    One circle is the entropy of the label, and the other is the entropy of the members' weights.
    Their overlap is the epistemic uncertainty, and the rest of the label's circle is the aleatoric
    uncertainty. Areas are proportional to nats.

    Args:
        law: a ``Categorical`` built from ``[members, classes]``, or a ``Mixture`` of such members,
            such as a belief's ``predict`` at one input.
        weights: for a ``Categorical``, the members' weights, ``[members]``; equal by default.

    Returns:
        A matplotlib ``Figure``.

    Raises:
        ValueError: if the members are not categorical, or there is more than one input.

    Example::

        eu.plot_venn(eu.Categorical(probs=[[0.9, 0.1], [0.2, 0.8]])).savefig("venn.png")
    """
    mixture = law if isinstance(law, Mixture) else Mixture(law, weights)
    members = mixture.components
    if not isinstance(members, Categorical) or np.prod(members.batch_shape[1:]) != 1:
        raise ValueError(
            "a Venn diagram needs Categorical members at one input, [members, classes], "
            f"but got a {type(members).__name__} of batch shape {members.batch_shape}"
        )
    total, aleatoric, epistemic = (part.item() for part in decompose(law, weights))
    latent = entropy(Categorical(probs=mixture.weights)).item()
    left, right = np.sqrt(np.array([total, latent]) / np.pi)
    apart = _distance(left, right, epistemic)

    figure, (axes,) = panels(1, "Uncertainty = aleatoric + epistemic (areas are nats)")
    label = axes.add_patch(Circle((0, 0), left, color=LABEL))
    axes.add_patch(Circle((apart, 0), right, color=LATENT))
    axes.add_patch(Circle((apart, 0), right, color=BOTH)).set_clip_path(label)
    axes.set_aspect("equal")
    axes.autoscale_view()
    axes.set_axis_off()
    axes.set_title(f"H[Y | x] = {total:.3f}", loc="left", size=10)
    axes.set_title(f"H[θ | D] = {latent:.3f}", loc="right", size=10)
    parts = {
        LABEL: f"aleatoric\n{aleatoric:.3f}",
        BOTH: f"epistemic, I[Y; θ | x, D]\n{epistemic:.3f}",
        LATENT: f"H[θ | Y, x, D]\n{max(latent - epistemic, 0):.3f}",
    }
    patches = [Patch(color=colour, label=text) for colour, text in parts.items()]
    figure.legend(handles=patches, frameon=False, loc="outside lower center", ncols=3)
    return figure


def _distance(a: float, b: float, shared: float) -> float:
    """Between the centres of circles of radii ``a`` and ``b`` that share that area."""

    def surplus(apart: float) -> float:
        angles = (
            np.arccos(np.clip((apart**2 + own**2 - other**2) / (2 * apart * own), -1, 1))
            for own, other in ((a, b), (b, a))
        )
        return (
            sum(r * r * (t - np.sin(2 * t) / 2) for r, t in zip((a, b), angles, strict=True))
            - shared
        )

    nearest = abs(a - b) + 1e-9
    if not min(a, b) or surplus(a + b) >= 0:
        return a + b
    return brentq(surplus, nearest, a + b) if surplus(nearest) > 0 else nearest
