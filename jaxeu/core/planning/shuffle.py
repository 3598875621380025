"""The shuffle check: how much of a fall in the epistemic term comes of having only samples.

Simulated labels single out the sample that made them, whatever they are about. With the samples'
targets shuffled, the labels say nothing of those, so all that they then remove is an artefact: a
permutation test. ``trichotomy`` runs it for any belief that offers ``Lookahead.shuffled``.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxeu.core.base import checks

MOST = 0.1  # of what the data seem to remove
NEGLIGIBLE_SHARE, NEGLIGIBLE_NATS = 0.02, 1e-3  # the share is of the target's epistemic term
UNSEEN = 0.01  # of the term: so little left after the shuffle is too little to judge by
STAGES = "the draws", "the draws and probes"

Terms = Float[Array, "stages targets"]


def artefact(now: Array, left: Terms, shuffled_now: Array, shuffled_left: Terms) -> Terms:
    """How much more would be left, given endless samples.

    Thinning the samples shrinks the term by about one factor, which the shuffle measures. It can
    shrink only what the labels really leave, so a true fall is not counted against them.
    """
    kept = jnp.where(shuffled_now > 0, shuffled_left / shuffled_now, 1)
    really_left = (left + UNSEEN * (1 - kept) * now) / (kept + UNSEEN * (1 - kept))
    return jnp.minimum(really_left, now) - left


def check_artefact(now: Array, left: Terms, false: Terms) -> Array:
    """Refuse if any target's artefact is large. Traced, the result is then NaN, and otherwise 0."""
    removed = now - left
    allowed = jnp.maximum(MOST * removed, jnp.maximum(NEGLIGIBLE_SHARE * now, NEGLIGIBLE_NATS))
    wrong = false > allowed
    if checks.is_traced(wrong) or not wrong.any():
        return jnp.where(wrong.any(), jnp.nan, 0).astype(now.dtype)
    stage = int(wrong.any(1).argmax())
    worst = int(np.argmax(np.where(wrong[stage], false[stage], 0)))
    raise ValueError(
        f"the members are too few for this budget: at targets[{worst}], {STAGES[stage]} seem to "
        f"remove {removed[stage, worst]:.3g} of {now[worst]:.3g} nats, but shuffling the members "
        f"suggests that {false[stage, worst]:.3g} of that is an artefact of telling them apart "
        f"({wrong.any(0).sum()} of {len(now)} targets are over a tenth). Use GLM on embeddings, "
        "linearise for a JAX network, or GLM.from_draws for posterior draws; or give more members "
        "or smaller budgets"
    )
