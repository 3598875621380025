"""Fits a model to each response, and asks it about each way of getting more data.

The fit is ``fit_gp``'s, the runs are ``choose``'s, and their outcomes are the belief's own futures.
Only rows whose inputs are unknown need more: ``forecast``.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxeu.diagnosis import forecast, further_rows
from jaxeu.diagnosis.model import Outlook
from jaxeu.diagnosis.outlooks import SAMPLED_TARGETS, Curve, Fitted
from jaxeu.diagnosis.problem import Problem
from jaxeu.diagnosis.runs import Offer, Runs, plan
from jaxeu.diagnosis.uses import Budgets
from jaxeu.fitting.support import Support

ORDINARY = 8  # ordinary rows count as this many more targets on the support


class Way(NamedTuple):
    """A way to get further rows: a curve as far as their inputs go, and then a power law."""

    curve: Curve
    rates: Float[np.ndarray, "subsamples components targets"]
    with_probes: Float[np.ndarray, " targets"]  # the term after the plan, and any such inputs


STAGES = 3  # that ``study`` announces


class Reach(NamedTuple):
    unreached: Bool[np.ndarray, " targets"]  # by further rows, as their places alone show
    replicated: bool  # whether further rows only repeat the same few inputs
    untested: Bool[np.ndarray, " targets"]  # between such a design's only two levels


class Study(NamedTuple):
    fitted: Fitted
    more: int
    reach: Reach
    ways: dict[str, Way]  # among "pool", "replicates", "same_groups", "new_groups" and "forecast"
    runs: Runs
    probed: Curve  # after any pending runs, and then each count of the chosen ones


def study(
    problems: Sequence[Problem], budgets: Budgets, stage: Callable[[str], None]
) -> list[Study]:
    stage("Fitting the model")
    fits = [Fitted(problem, budgets.seed) for problem in problems]
    samples = [fitted.samples() for fitted in fits]

    stage("Choosing runs")
    first, sample = fits[0], np.concatenate(samples[0])
    sizes = [(first.off == first.off[own[0]]).sum() / len(own) for own in samples[0]]
    importance = np.repeat(sizes, [*map(len, samples[0])])
    offers = [_offer(fitted, sample, min(f.model.shortlist for f in fits)) for fitted in fits]
    if first.own_rows:
        importance = np.ones(len(offers[0].targets))
    runs = plan(offers, importance, first.problem.costs.candidates, budgets)

    stage("Forecasting more rows")
    return [_ahead(*each, runs, budgets) for each in zip(fits, samples, offers, strict=True)]


def _offer(fitted: Fitted, sample: np.ndarray, most: int) -> Offer:
    """Similar inputs stand in for further rows, as the model knows too much at its own."""
    places, locate = fitted.problem.places, fitted.model.locate
    candidates = places[fitted.problem.offered].x
    if fitted.problem.offered != "candidates":  # one that names no group is run in another new one
        groups = candidates[:, -1]
        candidates = np.c_[candidates[:, :-1], np.where(groups < 0, groups - 2**21, groups)]
    candidates = locate(candidates)
    pending = locate(places["pending"].x) if "pending" in places else candidates[:0]
    if fitted.own_rows:
        targets = locate(places["similar"].x[: min(SAMPLED_TARGETS, most)])
    else:
        targets = fitted.targets[sample]
    return Offer(fitted.model, candidates, pending, targets)


def _ahead(
    fitted: Fitted, samples: list[np.ndarray], offer: Offer, runs: Runs, budgets: Budgets
) -> Study:
    more, waiting = budgets.more or 10 * fitted.problem.rows, len(offer.pending)
    chosen = np.concatenate([offer.pending, offer.candidates[runs.picks]])
    counts = _spaced(runs.planned)
    if len(runs.picks) > runs.planned:
        counts = np.union1d(
            counts, np.geomspace(runs.planned, len(runs.picks), 7).round().astype(int)
        )
    probed = fitted.curve(chosen, waiting + np.r_[[0] * bool(waiting), counts].astype(int))
    if waiting:
        probed = Curve(np.r_[0, counts], Outlook(*(part[..., 1:, :] for part in probed.outlook)))
    alone = probed.outlook.epistemic[np.searchsorted(probed.counts, runs.planned)]
    planned = chosen[: waiting + runs.planned]

    def way(name: str, pool: np.ndarray) -> Way:
        size, rows = len(pool), len(fitted.model.rows)
        ends = [min(size, runs.planned), min(size, more), size + len(planned)]
        counts = np.union1d(_spaced(size), ends)
        counts, ahead = fitted.curve(np.concatenate([fitted.model.locate(pool), planned]), counts)
        pooled = Curve(counts[:-1], Outlook(*(part[..., :-1, :] for part in ahead)))
        both = ahead.epistemic[-1] if size <= more else alone
        sizes = rows + pooled.counts
        late = sizes >= sizes[-1] / 4
        terms = pooled.outlook.terms[None, :, late]
        if name != "pool":  # these rows cover their design evenly, so no target's curve is luck
            return Way(pooled, forecast.exponent(sizes[late], terms.swapaxes(2, 3)), both)
        if size < rows:  # too short a curve to carry on
            return Way(pooled, _thinned_rates(fitted, samples), both)
        sides = (fitted.off == side for side in np.unique(fitted.off))
        rates = [forecast.exponent(sizes[late], terms[..., own].mean(-1)) for own in sides]
        return Way(pooled, _by_side(fitted.off, rates), both)

    ways = {name: way(name, pool) for name, pool in _pools(fitted, max(more, runs.planned)).items()}
    if not ways:
        now = Curve(np.array([0]), fitted.present.outlook)
        ways["forecast"] = Way(now, _thinned_rates(fitted, samples), alone)
    return Study(fitted, more, _reach(fitted), ways, runs, probed)


def _reach(fitted: Fitted) -> Reach:
    places, layout = fitted.problem.places, fitted.problem.layout
    further, targets, excess = (
        places.get("pool", places["data"]).x[:, :-1],
        fitted.x[:, :-1],
        fitted.excess,
    )
    known = places["data"].x[:, :-1]
    if "pool" in places:
        known = np.concatenate([known, further])
        excess = np.minimum(
            excess, Support(fitted.for_pool, known, layout.categorical).excess(targets)
        )
    replicated = further_rows.novelty(further) < further_rows.CLOSED and not layout.grouped
    units = len(np.unique(places["data"].x[:, -1])) if layout.grouped else len(known)
    return Reach(
        further_rows.out_of_reach(excess, units) | (replicated & (excess > 0)),
        replicated,
        replicated & further_rows.between_levels(known, targets, layout),
    )


def _pools(fitted: Fitted, wanted: int) -> dict[str, np.ndarray]:
    """The inputs of further rows, in each way for which they can be known."""
    problem, rng, most = fitted.problem, fitted.for_pool, fitted.model.pool_rows
    data, pools = problem.places["data"].x, {}
    if pool := problem.places.get("pool"):
        pools["pool"] = pool.x[rng.permutation(len(pool.x))[: min(wanted, most)]]
    count = min(max(wanted, 3 * len(data)), most)  # enough to show where the curve is heading
    if problem.layout.grouped:
        for name, new in ("same_groups", False), ("new_groups", True):
            pools[name] = further_rows.in_groups(rng, data, fitted.support, count, new)
    if not pools and further_rows.novelty(data) < further_rows.CLOSED:
        pools["replicates"] = further_rows.replicates(rng, data, count)
    return pools


def _spaced(most: int) -> np.ndarray:
    return np.unique(np.ceil(most * np.array([0.1, 0.25, 0.5, 1])).astype(int))


def _by_side(off: np.ndarray, rates: list[np.ndarray]) -> np.ndarray:
    """From one rate for each side of the support that has targets, to one for each target."""
    return np.stack(rates, -1)[..., np.unique(off, return_inverse=True)[1]]


def _thinned_rates(fitted: Fitted, samples: list[np.ndarray]) -> np.ndarray:
    """The exponent of each side's mean term, through subsamples and all the rows."""
    model, sample = fitted.model, np.concatenate(samples)
    rows = len(model.rows)
    half = min(rows // 2, model.thinned_rows)
    places = fitted.targets[sample[: 0 if fitted.own_rows else None]]
    thinned = forecast.thin(fitted.for_rows, model, places, [half // 2, half])

    def rate(own: np.ndarray) -> np.ndarray:
        past = thinned.at_rows
        if not fitted.own_rows:
            past = thinned.at_targets[..., np.isin(sample, own)].mean(-1)
        now = fitted.present.outlook.terms[:, 0, own].mean(1)
        terms = np.dstack([past, np.broadcast_to(now, past.shape[:2])])
        found = forecast.exponent(np.r_[thinned.sizes, rows], terms)
        if rows > 2 * model.thinned_rows:  # a low rank overstates the last term
            found = np.maximum(found, forecast.exponent(thinned.sizes, past))
        if fitted.off[own[0]]:
            return found
        # A few targets' curve mostly shows the luck of which rows lie near them.
        ordinary = forecast.exponent(thinned.sizes, thinned.at_rows)
        return (len(own) * found + ORDINARY * ordinary) / (len(own) + ORDINARY)

    return _by_side(fitted.off, [rate(own) for own in samples])
