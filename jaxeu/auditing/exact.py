"""Posterior draws and expected predictive scores, from the exact predictive distribution."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr, ndtri
from jaxtyping import Array, Float

from jaxeu.core.base.numerics import einsum
from jaxeu.core.measures.information import surprisal
from jaxeu.core.measures.laws import BuiltIn, Categorical, Law, Normal
from jaxeu.core.measures.mixture import Mixture

LABELS = 256  # quantiles that stand for a real label
BANDS = np.array([0.5, 0.8, 0.95])
LEAST_CHANCE = 1e-12  # of a class, so that one zero does not make a whole mean infinite


def _strata(
    law: Mixture, count: int, offset: Array | float
) -> tuple[Array, BuiltIn, Float[Array, "count 1"]]:
    """Stratified draws: each one's component index, that component, and a unit normal deviate."""
    ends = jnp.cumsum(law.weights)
    places = (jnp.arange(count) + offset) / count * ends[-1]
    which = jnp.searchsorted(ends, places)
    above = jnp.clip((ends[which] - places) / law.weights[which], 1e-6, 1 - 1e-6)
    return which, jax.tree.map(lambda leaf: leaf[which], law.components), ndtri(above)[:, None]


@partial(jax.jit, static_argnums=3)
def posterior_members(key: Array, exact: Mixture, latent_std: Array, members: int) -> Law:
    """Stratified draws of the latent, each as its predictive distribution at the queries."""
    which, chosen, deviate = _strata(exact, members, jax.random.uniform(key, (), float, 0.01, 0.99))
    if isinstance(chosen, Categorical):
        return chosen
    std = latent_std[which]
    return Normal(chosen.mean + std * deviate, jnp.sqrt(chosen.std**2 - std**2))


@jax.jit
def predictive_scores(law: Mixture, exact: Mixture) -> dict[str, Float[Array, " q"]]:
    """The expected log loss; and the gap between a stated probability and the true one.

    The probability is that of the likeliest class, or that of each of the central ``BANDS``.
    """
    members = law.components
    if isinstance(members, Categorical):
        stated, true = (einsum("m,mqc->qc", m.weights, m.components.probs) for m in (law, exact))
        gap = jnp.take_along_axis(stated - true, stated.argmax(1, keepdims=True), 1)[:, 0]
        loss = -(true * jnp.log(jnp.maximum(stated, LEAST_CHANCE))).sum(1)
        return {"log_loss": loss, "calibration": abs(gap)}
    _, chosen, deviate = _strata(exact, LABELS, 0.5)
    assert isinstance(chosen, Normal)

    def score(label: Array) -> tuple[Array, Array]:
        rank = einsum("m,mq->q", law.weights, ndtr((label - members.mean) / members.std))
        return surprisal(law, label), abs(2 * rank - 1) < BANDS[:, None]

    loss, held = jax.lax.map(score, chosen.mean + chosen.std * deviate, batch_size=32)
    return {"log_loss": loss.mean(0), "calibration": abs(held.mean(0) - BANDS[:, None]).mean(0)}
