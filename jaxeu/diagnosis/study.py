"""Fits the model to a problem, and asks it about each way of getting more data.

The fit is ``fit_gp``'s, the probes are ``choose``'s, and their outcomes are the belief's own
futures. Only rows whose inputs are unknown need more: ``forecast``.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from scipy.special import ndtr

from jaxeu.core.beliefs.gp.mixture import GPMixture, given_component, posterior_of
from jaxeu.core.planning.selection import choose
from jaxeu.diagnosis import forecast, outlook
from jaxeu.diagnosis.outlook import BAND_STDS, TAIL, Outlook
from jaxeu.diagnosis.problem import Problem
from jaxeu.fitting import gp
from jaxeu.fitting.support import Support

SHORTLIST = 768  # candidates that ``choose`` is shown
PRICED = 4096  # candidates at once, to make that list
SAMPLED_TARGETS = 256  # of each group, for the power law and the choice of probes
CHECKED_ROWS = 1024
POOL_ROWS = 1536
ORDINARY = 8  # ordinary rows count as this many more targets on the support


class Curve(NamedTuple):
    """What to expect after each count of new labels, starting from none."""

    counts: np.ndarray
    outlook: Outlook


class Study(NamedTuple):
    """All in standardised units."""

    rows: int
    off: np.ndarray  # whether each target is off the support
    law: np.ndarray  # of a label: its mean and variance, [2, components, targets]
    floor: float  # the half-width of the noise's band
    pooled: Curve  # as far as the pool goes
    rates: dict[bool, np.ndarray]  # by ``off``: the power law's [subsamples, components]
    probed: Curve
    both: np.ndarray  # each target's term after the pool and the probes
    picks: np.ndarray
    values: np.ndarray
    checked: np.ndarray  # labels, with their predicted mean and rank given the other rows
    overstated: np.ndarray | None  # nats of each target's term that a low rank cannot explain


def study(
    problem: Problem, more: int, probes: int, seed: int, stage: Callable[[str], None]
) -> Study:
    for_pool, for_fit, for_rows, for_targets, for_labels = gp.streams(seed)
    y = problem.y
    places = dict(problem.places)
    if pool := places.get("pool"):
        kept = for_pool.permutation(len(pool.x))[: min(POOL_ROWS, max(more, probes))]
        places["pool"] = pool._replace(x=pool.x[kept], novel=pool.novel[kept])
    categorical = tuple(kind == "category" for kind in problem.kinds.values())
    support = Support(for_fit, places["data"].x, categorical)
    x = np.pad(places.pop("data").x, ((0, 0), (0, 1)))
    inputs = {role: np.c_[p.x, support.excess(p.x, p.novel)] for role, p in places.items()}
    targets, off = inputs["targets"], inputs["targets"][:, -1] > 0

    stage("Fitting the model")
    fit = gp.fit(for_fit, x, y, support, targets)
    now, law, checked, overstated = _present(for_rows, fit, x, y, targets)

    stage("Choosing probes")
    groups = {
        side: for_targets.permutation(np.flatnonzero(off == side))
        for side in np.unique(off).tolist()
    }
    samples = {side: members[:SAMPLED_TARGETS] for side, members in groups.items()}
    sample = np.concatenate([*samples.values()])
    importance = np.array([len(groups[side]) / len(samples[side]) for side in off[sample].tolist()])
    candidates = inputs.get("candidates", targets)
    picks, values = _probes(fit.belief, candidates, targets[sample], importance, probes)
    chosen = candidates[picks]

    def curve(new: np.ndarray, counts: np.ndarray) -> Curve:
        key = jax.random.key(for_labels.integers(2**32))
        ahead = outlook.after_labels(key, fit.belief, fit.noise, new, targets, counts)
        joined = (np.concatenate(pair, -2) for pair in zip(now, ahead, strict=True))
        return Curve(np.r_[0, counts], Outlook(*joined))

    probed = curve(chosen, _spaced(probes))

    stage("Forecasting more rows")
    pooled, both = Curve(np.array([0]), now), probed.outlook.epistemic[-1]
    if pool:
        size = len(inputs["pool"])
        counts = np.union1d(_spaced(size), [min(size, probes), min(size, more), size + probes])
        counts, ahead = curve(np.concatenate([inputs["pool"], chosen]), counts)
        pooled = Curve(counts[:-1], Outlook(*(part[..., :-1, :] for part in ahead)))
        both = ahead.epistemic[-1] if size <= more else both

    if pooled.counts[-1] >= len(y):  # the pool's own curve is long enough to carry on
        sizes = len(y) + pooled.counts
        late = sizes >= sizes[-1] / 4
        terms = pooled.outlook.terms[None, :, late]
        rates = {
            s: forecast.exponent(sizes[late], terms[..., g].mean(-1)) for s, g in groups.items()
        }
    else:
        half = min(len(y) // 2, gp.EXACT_ROWS // 2)
        thinned = forecast.thin(for_rows, fit, x, y, targets[sample], [half // 2, half])
        rates = {
            side: _rate(thinned, off[sample] == side, now.terms[:, 0, own].mean(1), len(y), side)
            for side, own in samples.items()
        }
    floor = BAND_STDS * np.exp(np.log(fit.noise).mean() / 2)
    answers = pooled, rates, probed, both, picks, values
    return Study(len(y), off, law, floor, *answers, checked, overstated)


def _probes(
    belief: GPMixture,
    candidates: np.ndarray,
    targets: np.ndarray,
    importance: np.ndarray,
    budget: int,
) -> tuple[np.ndarray, np.ndarray]:
    """By their value were the component known, since twelve make the whole value too costly.

    Of many candidates, it considers each target's best, and then the best for them all.
    """
    belief, kept = given_component(belief), np.arange(len(candidates))
    if len(kept) > SHORTLIST:
        blocks = (candidates[start : start + PRICED] for start in kept[::PRICED])
        values = np.concatenate([belief.value(block, targets).value for block in blocks])
        merit = values @ importance
        merit[values.argmax(0)] = np.inf
        kept = np.sort(np.argsort(-merit, kind="stable")[:SHORTLIST])
    # Nothing is random in this belief's choice.
    batch = choose(jax.random.key(0), belief, candidates[kept], targets, budget, weights=importance)
    return kept[batch.indices], np.asarray(batch.values)


def _spaced(most: int) -> np.ndarray:
    return np.unique(np.ceil(most * np.array([0.1, 0.25, 0.5, 1])).astype(int))


def _present(
    rng: np.random.Generator, fit: gp.Fit, x: np.ndarray, y: np.ndarray, targets: np.ndarray
) -> tuple[Outlook, np.ndarray, np.ndarray, np.ndarray | None]:
    """The targets' outlook and law, the cross-validation, and the cost of a low rank."""
    rows, count = rng.permutation(len(y))[:CHECKED_ROWS], len(targets)
    places, noise = np.concatenate([targets, x[rows]]), fit.noise[:, None]
    mean, variance = outlook.moments(fit.belief, fit.noise, places)
    now = Outlook.of(mean[:, None, None, :count], variance[:, None, :count], noise[:, 0])
    unexplained, overstated = np.zeros_like(variance), None
    if len(y) > gp.EXACT_ROWS:
        unexplained = np.minimum(posterior_of(fit.belief).unexplained(places), variance)
        overstated = -np.log1p(-unexplained / (variance + noise)).mean(0)[:count] / 2
    # Under a low rank, a row's unexplained variance was part of its noise.
    centre, held_out_variance = outlook.left_out(
        mean[:, count:],
        (variance - unexplained)[:, count:],
        (noise + unexplained)[:, count:],
        y[rows],
    )
    ranks = ndtr((y[rows] - centre) / np.sqrt(held_out_variance)).mean(0)
    checked = np.array([y[rows], centre.mean(0), abs(ranks - 0.5) < 0.5 - TAIL])
    return now, np.array([mean, variance + noise])[..., :count], checked, overstated


def _rate(
    thinned: forecast.Thinned, group: np.ndarray, now: np.ndarray, rows: int, off: bool
) -> np.ndarray:
    """The exponent of a group's mean term, through the subsamples and all the rows."""
    past = thinned.at_targets[..., group].mean(-1)
    terms = np.dstack([past, np.broadcast_to(now, past.shape[:2])])
    rate = forecast.exponent(np.r_[thinned.sizes, rows], terms)
    if rows > gp.EXACT_ROWS:  # a low rank overstates the last term, flattening the curve
        rate = np.maximum(rate, forecast.exponent(thinned.sizes, past))
    if off:
        return rate
    # A few targets' curve mostly shows the luck of which rows lie near them.
    ordinary = forecast.exponent(thinned.sizes, thinned.at_rows)
    return (group.sum() * rate + ORDINARY * ordinary) / (group.sum() + ORDINARY)
