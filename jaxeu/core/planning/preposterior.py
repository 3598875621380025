"""The epistemic term that a belief expects after labels that it has not seen.

This is a preposterior mean, taken by Monte Carlo over futures that are drawn from the belief.
``expected_epistemic`` gives it for stated inputs, and ``trichotomy`` for its draws and probes.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxeu.core.base import checks
from jaxeu.core.base.batching import in_slices
from jaxeu.core.base.checks import Numbers, per_query
from jaxeu.core.base.cholesky import check_conditioning
from jaxeu.core.base.compilation import jit
from jaxeu.core.base.control import control
from jaxeu.core.base.numerics import with_score_gradient
from jaxeu.core.base.precision import in_beliefs_precision
from jaxeu.core.base.pytree import replaced
from jaxeu.core.beliefs.protocol import Belief, Lookahead
from jaxeu.core.beliefs.simulation import lookahead
from jaxeu.core.planning.mechanisms import Draws, draw_inputs

ROLLOUT_ENTRIES = 2**20  # held at once, over the replicates of a batch


class Estimate(NamedTuple):
    mean: Float[Array, "sizes targets"]
    error: Float[Array, "sizes targets"]  # the standard error


@in_beliefs_precision
def expected_epistemic(
    key: PRNGKeyArray,
    belief: Belief,
    x: Numbers,
    targets: Numbers,
    sizes: Numbers | None = None,
    *,
    replicates: int = 32,
) -> Float[Array, "sizes targets"]:
    """The epistemic term to expect at the targets once the inputs ``x`` have been labelled.

    Use it to judge a design that you already have. The labels are unknown, so the term is averaged
    over futures that are drawn from the belief: a preposterior analysis. For a single Gaussian
    process the labels do not matter, and the result is exact.

    Args:
        key: a random key, for the futures.
        belief: any belief but an ``Ensemble``, for which ``trichotomy`` has a safeguard.
        x: the inputs to be labelled, in order.
        targets: the inputs at which predictions are needed.
        sizes: rising numbers of inputs, each counted from the start of ``x``. By default there is
            one, which covers them all.
        replicates: the number of futures.

    Returns:
        The expected terms in nats, ``[sizes, targets]``.

    Raises:
        ValueError: if the sizes fall or pass the length of ``x``, or there are more inputs than
            the belief can look ahead with.

    >>> from jaxeu import GPMixture, kernels
    >>> model = GPMixture([kernels.SquaredExponential()], 1.0, latent="function")
    >>> terms = expected_epistemic(jax.random.key(0), model, [0.0, 0.0], [0.0], sizes=[0, 1, 2])
    >>> print(*(f"{term:.3f}" for term in terms[:, 0]))  # ½ log(1 + 1 / (1 + size))
    0.347 0.203 0.144
    """
    key, futures = checks.key(key), checks.count(replicates, "replicates", least=1)
    ahead = lookahead(belief, x, targets)
    if ahead.shuffled() is not None:
        raise ValueError(
            "an Ensemble's few members would make every label seem decisive; use trichotomy, "
            "which checks for that"
        )
    columns = checks.some(ahead.inputs(targets, "targets", beside=x), "targets")
    rows = checks.some(ahead.inputs(x, "x", like=columns), "x")
    counts = (len(rows),) if sizes is None else checks.counts(sizes, "sizes")
    if not counts or list(counts) != sorted(counts) or counts[-1] > len(rows):
        raise ValueError(f"sizes must rise, to at most {len(rows):,}, but are {list(counts)!r:.80}")
    ahead.check_size(len(rows), 0, ahead.at_once(len(rows), len(columns)))
    ahead, rollouts = ahead.at_fixed_inputs(futures)
    terms, _ = mean_over_futures(key, ahead, columns, None, rows, np.array(counts), rollouts)
    return per_query(terms, targets)


def mean_over_futures(
    key: PRNGKeyArray,
    ahead: Lookahead,
    targets: Array,
    same: Draws | None,
    probes: Array,
    sizes: Array | np.ndarray,
    count: int,
) -> Estimate:
    """The mean term and its standard error over ``count`` rollouts, after labels at the first
    ``sizes`` of the draws and then the probes."""
    simulate = _compiled_monte_carlo if ahead.traceable else _monte_carlo
    given = key, ahead, targets, same, probes, sizes, count
    return check_conditioning(*simulate(*given))


def _monte_carlo(
    key: PRNGKeyArray,
    ahead: Lookahead,
    targets: Array,
    same: Draws | None,
    probes: Array,
    sizes: Any,
    count: int,
) -> tuple[Estimate, Array]:
    """``_mean_rollout``, for as many targets at a time as the belief likes. They share futures."""
    rows = len(probes) + (same.budget if same else 0)

    def whole(targets: Array) -> tuple[Array, Array]:
        if same is not None and same.weights is None:  # a sampler has no list
            return _mean_rollout(key, ahead, targets, same, probes, sizes, count)
        x = jnp.concatenate([targets, probes, same.pool if same else probes[:0]])
        if (indexed := ahead.indexed(x, rows + len(targets), count)) is None:
            return _mean_rollout(key, ahead, targets, same, probes, sizes, count)
        ends = len(targets), len(targets) + len(probes)
        at_targets, at_probes, at_pool = jnp.split(jnp.arange(len(x)), ends)
        drawn = replaced(same, pool=at_pool) if same else None
        return _mean_rollout(key, indexed, at_targets, drawn, at_probes, sizes, count)

    def block(targets: Array) -> tuple[Array, Array]:
        moments, amplified = whole(targets)
        return moments.T, jnp.full(len(targets), amplified)

    if (most := ahead.at_once(rows, len(targets))) >= len(targets):
        (mean, error), amplified = whole(targets)
    else:
        moments, amplified = in_slices(block, targets, most)
        (mean, error), amplified = moments.T, amplified.max()
    if ahead.never_rises:  # so a rise is an error of the approximation
        mean = jax.lax.cummin(mean)
    return Estimate(mean, error), amplified


def _mean_rollout(
    key: PRNGKeyArray,
    ahead: Lookahead,
    targets: Array,
    same: Draws | None,
    probes: Array,
    sizes: Array,
    count: int,
) -> tuple[Float[Array, "2 sizes targets"], Array]:
    """The mean and its standard error, by Welford's updates in batches; and the amplification."""
    scan, _, vmap = control(ahead.traceable)

    def one(key: PRNGKeyArray) -> tuple[Array, Array]:
        for_inputs, for_labels = jax.random.split(key)
        drawn, log_chance = (
            draw_inputs(for_inputs, same, ahead, targets) if same else (probes[:0], 0.0)
        )
        terms, amplified = ahead.rollout(
            for_labels, jnp.concatenate([drawn, probes]), targets, sizes
        )
        return with_score_gradient(terms, log_chance), amplified

    if same is None and not ahead.labels_matter:  # nothing is random
        terms, amplified = one(key)
        return jnp.stack([terms, jnp.zeros_like(terms)]), amplified

    rows = len(probes) + (same.budget if same else 0)
    most = ROLLOUT_ENTRIES // ahead.rollout_size(rows + 1, len(targets))
    width = int(np.clip(most, 1, min(128, count)))
    batches = -(-count // width)

    def add(state: tuple[Array, Array], batch: Array) -> tuple[tuple[Array, Array], Array]:
        mean, squares = state
        terms, amplified = vmap(one)(jax.random.split(jax.random.fold_in(key, batch), width))
        mean = jnp.where(batch == 0, terms[0], mean)  # any start near the mean keeps the digits
        updated = mean + (terms - mean).mean(0) / (batch + 1).astype(mean.dtype)
        return (updated, squares + ((terms - mean) * (terms - updated)).sum(0)), amplified.max()

    zero = jnp.full((len(sizes), len(targets)), 0.0)  # weakly typed, so it takes the terms' type
    (mean, squares), amplified = scan(add, (zero, zero), jnp.arange(batches))
    total = width * batches
    variance = jax.lax.stop_gradient(jnp.maximum(squares, 0)) / max(1, total - 1)
    return jnp.stack([mean, jnp.sqrt(variance / total)]), amplified.max()


_compiled_monte_carlo = jit(_monte_carlo, static_argnums=6)
