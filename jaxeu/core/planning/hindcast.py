"""Corrects the forecast for further draws by a hindcast: the same forecast, made in the past.

A classifier takes an input of a class that it has never seen for a borderline case, which more rows
would soon settle. Real rows leave it about as uncertain as it was. The belief's own rows show this:
refit it without half of them, forecast the epistemic term after that half, and compare with the fit
to all. The forecast's error is regressed on the size of the term, since such inputs have the
largest, and one input's own error is mostly noise.

``trichotomy`` does this for any belief that offers a ``History``.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxeu.core.base.compilation import jit
from jaxeu.core.base.pytree import replaced
from jaxeu.core.beliefs.protocol import History, Lookahead
from jaxeu.core.planning.mechanisms import Draws, draw_inputs
from jaxeu.core.planning.preposterior import mean_over_futures

REFERENCES = 64  # inputs from the pool, which show what is ordinary however few the targets are
LEAST_FOLDS, MOST_FOLDS = 2, 8  # at about one for every eight futures that the forecast can afford
TINY = 1e-12  # nats
LEAST_SPREAD = 1e-4  # terms within a hundredth of each other show no slope


class Hindcast(NamedTuple):
    """Epistemic terms at the targets, and then at the references."""

    before: Float[Array, "folds inputs"]  # without the rows that each fold holds out
    forecast: Float[Array, "folds inputs"]  # for after those rows, with their labels unseen
    after: Float[Array, " inputs"]  # with all the rows
    growth: Float[Array, ""]  # the log of the factor by which that step multiplies the rows


class Correction(NamedTuple):
    bias: Float[Array, " targets"]  # log(real / forecast) over the hindcast's step
    error: Float[Array, " targets"]  # its standard error
    fall: Float[Array, ""]  # log(before / forecast) over that step, at all the inputs together
    growth: Float[Array, ""]
    rows: Float[Array, ""]  # that the belief has seen


def measure_correction(
    key: PRNGKeyArray, history: History, ahead: Lookahead, targets: Array, same: Draws, count: int
) -> Correction:
    """From a hindcast that simulates about a quarter of the forecast's ``count`` futures."""
    affordable = ahead.replicates(same.budget, len(targets))
    folds = min(max(affordable // 8, LEAST_FOLDS), MOST_FOLDS)
    given = history, ahead, targets, same
    futures = max(2, count // (4 * folds))
    past = hindcast(key, *jax.lax.stop_gradient(given), folds, futures)
    return _regressed(past, history.rows)


@partial(jit, static_argnums=(5, 6))
def hindcast(
    key: PRNGKeyArray,
    history: History,
    ahead: Lookahead,
    targets: Array,
    same: Draws,
    folds: int,
    futures: int,
) -> Hindcast:
    """Each fold holds out half of the rows, or as many as the draws if those are fewer. Two folds
    in turn hold out different rows."""
    for_references, for_order, for_labels = jax.random.split(key, 3)
    references, _ = draw_inputs(for_references, replaced(same, budget=REFERENCES), ahead, targets)
    inputs, counts = jnp.concatenate([targets, references]), history.counts
    rows = counts.sum().astype(int)
    step = jnp.minimum(rows // 2, same.budget)
    places = jnp.arange(max(1, min(len(counts) // 2, same.budget)))  # padding makes these more

    def refitted(fold: Array) -> Float[Array, "2 inputs"]:
        size = jnp.where(fold < folds, step, 0)  # one more fold keeps every row
        ranks = jax.random.bits(jax.random.fold_in(for_order, fold // 2), counts.shape, "uint32")
        held = jnp.lexsort((ranks, counts == 0))[places + fold % 2 * step]
        past = history.refit(counts.at[held].multiply(places >= size), inputs)
        x, sizes = history.x[held], jnp.stack([0, size])
        labels = jax.random.fold_in(for_labels, fold)
        return mean_over_futures(labels, past, inputs, None, x, sizes, futures)[0]

    before, forecast = jax.lax.map(refitted, jnp.arange(folds + 1)).swapaxes(0, 1)
    growth = -jnp.log1p(-step / jnp.maximum(rows, 1))
    return Hindcast(before[:-1], forecast[:-1], before[-1], growth.astype(before.dtype))


@jit
def _regressed(past: Hindcast, rows: Array) -> Correction:
    """A fold whose refit failed is left out. If under two are left, nothing is corrected."""
    usable = jnp.isfinite((past.before + past.forecast + past.after).sum(1))
    usable &= usable.sum() >= 2
    before, forecast, after = (
        jnp.where(usable[:, None], terms, 0) + TINY
        for terms in (past.before, past.forecast, past.after)
    )
    each = jax.vmap(_bias)(before, forecast, after)
    folds = jnp.maximum(usable.sum(), 2)
    bias = each.sum(0) / folds
    variance = (usable[:, None] * (each - bias) ** 2).sum(0) / (folds * (folds - 1))
    kept = bias**2 / (bias**2 + variance + TINY)  # shrinks what the folds do not agree on
    fall = jnp.log(before.sum() / forecast.sum())
    return Correction(kept * bias, jnp.sqrt(variance), fall, past.growth, rows.astype(bias.dtype))


def _bias(before: Array, forecast: Array, after: Array) -> Float[Array, " targets"]:
    """One fold's: a line for the relative error against the term, by least squares that weights
    each input by its forecast. Terms are relative to their mean, so that the line can be read at
    the present ones."""
    weights, size = forecast / forecast.sum(), before / before.mean()
    centre, errors = (weights * size).sum(), after / forecast - 1
    spread = (weights * (size - centre) ** 2).sum()
    slope = (weights * (size - centre) * errors).sum() / (spread + LEAST_SPREAD)
    bias = (weights * errors).sum() + slope * (after / after.mean() - centre)

    # The belief forecasts ordinary inputs well on average, and the line's level there is mostly
    # the luck of these rows. So that level counts only where the pool seldom has so large a term.
    terms, shares = after[:-REFERENCES], after[-REFERENCES:] / after[-REFERENCES:].sum()
    ordinary = (shares * bias[-REFERENCES:]).sum()
    larger = (shares * (after[-REFERENCES:] >= terms[:, None])).sum(1)
    return bias[:-REFERENCES] - jnp.minimum(2 * larger, 1) * ordinary


def corrected(
    correction: Correction, budgets: Array, terms: Float[Array, "points targets"]
) -> tuple[Float[Array, "points targets"], Float[Array, "points targets"]]:
    """The forecast's terms after each budget of draws, corrected; and the relative standard error
    that this adds.

    The bias builds up with every doubling of the rows, as a wrong exponent of a power law does.
    It counts for less where the forecast falls at another pace than the hindcast's did, since the
    draws are then unlike the belief's own rows. So draws that say nothing of a target still remove
    nothing, and a pool that holds the new class keeps most of its credit.
    """
    growth = jnp.log1p(budgets[:, None] / jnp.maximum(correction.rows, 1))
    by_rows = growth / (correction.growth + TINY)
    fall = jnp.log((terms[0] + TINY) / (terms + TINY))
    by_fall = fall / jnp.maximum(correction.fall, TINY)
    slower, faster = jnp.minimum(by_rows, by_fall), jnp.maximum(by_rows, by_fall)
    steps = (by_rows * slower / (faster + TINY)).astype(terms.dtype)
    change = jnp.clip(steps * correction.bias, -fall, fall)  # at most cancels it, or doubles it
    return jax.lax.cummin(terms * jnp.exp(change)), jnp.minimum(steps * correction.error, fall)
