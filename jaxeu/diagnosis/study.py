"""Fits the model to a problem, and asks it about each way of getting more data.

The fit is ``fit_gp``'s, the probes are ``choose``'s, and their outcomes are the belief's own
futures. Only rows whose inputs are unknown need more: ``forecast``.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from jaxeu.core.planning.selection import choose
from jaxeu.diagnosis import forecast, further_rows
from jaxeu.diagnosis.classified import Classified
from jaxeu.diagnosis.measured import Measured
from jaxeu.diagnosis.model import Check, Model, Outlook, Present, padded
from jaxeu.diagnosis.problem import Problem
from jaxeu.fitting import gp
from jaxeu.fitting.support import Support

PRICED = 4096  # candidates at once, to make a shortlist
SAMPLED_TARGETS = 256  # of each side of the support, for the power law and the choice of probes
ORDINARY = 8  # ordinary rows count as this many more targets on the support


class Curve(NamedTuple):
    """What to expect after each count of new labels, starting from none."""

    counts: np.ndarray
    outlook: Outlook


class Way(NamedTuple):
    """A way to get further rows: a curve as far as their inputs go, and then a power law."""

    curve: Curve
    rates: Float[np.ndarray, "subsamples components targets"]
    with_probes: Float[np.ndarray, " targets"]  # the term after the probes, and any such inputs


class Study(NamedTuple):
    model: Model
    present: Present
    check: Check
    off: Bool[np.ndarray, " targets"]  # the support
    unreached: Bool[np.ndarray, " targets"]  # by further rows, as their places alone show
    replicated: bool  # whether further rows only repeat the same few inputs
    untested: Bool[np.ndarray, " targets"]  # between such a design's only two levels
    ways: dict[str, Way]  # among "pool", "replicates", "same_groups", "new_groups" and "forecast"
    probed: Curve
    picks: np.ndarray
    values: np.ndarray
    cautions: list[str]


def study(
    problem: Problem, more: int, probes: int, seed: int, stage: Callable[[str], None]
) -> Study:
    for_pool, for_fit, for_rows, for_targets, for_labels = gp.streams(seed)
    x, layout = {role: places.x for role, places in problem.places.items()}, problem.layout
    data, rows = x["data"], len(x["data"])
    support = Support(for_fit, data[:, :-1], layout.categorical)
    excess = support.excess(x["targets"][:, :-1])
    off = excess > 0

    stage("Fitting the model")
    classes = problem.response.classes
    model: Model = Classified(for_fit, problem) if classes else Measured(for_fit, problem, support)
    targets = model.locate(x["targets"])
    present, check = model.present(targets), model.check(for_rows)

    stage("Choosing probes")
    sides = [for_targets.permutation(np.flatnonzero(off == side)) for side in np.unique(off)]
    samples = [members[: min(SAMPLED_TARGETS, model.shortlist)] for members in sides]
    sample = np.concatenate(samples)
    importance = np.concatenate(
        [np.full(len(s), (off == off[s[0]]).sum() / len(s)) for s in samples]
    )
    candidates = model.locate(x["candidates"] if "candidates" in x else _again(x["targets"]))
    picks, values = _probes(model, candidates, targets[sample], importance, probes)
    chosen = candidates[picks]

    def curve(new: np.ndarray, counts: np.ndarray) -> Curve:
        key = jax.random.key(for_labels.integers(2**32))
        ahead = model.after_labels(key, new, targets, counts)
        joined = (np.concatenate(pair, -2) for pair in zip(present.outlook, ahead, strict=True))
        return Curve(np.r_[0, counts], Outlook(*joined))

    probed = curve(chosen, _spaced(probes))

    def thinned_rates() -> np.ndarray:
        half = min(rows // 2, model.thinned_rows)
        thinned = forecast.thin(for_rows, model, targets[sample], [half // 2, half])
        low_rank = rows > 2 * model.thinned_rows

        def rate(own: np.ndarray) -> np.ndarray:
            now = present.outlook.terms[:, 0, own].mean(1)
            return _rate(thinned, np.isin(sample, own), now, rows, off[own[0]], low_rank)

        return _by_side(off, [rate(own) for own in samples])

    def way(name: str, pool: np.ndarray) -> Way:
        size = len(pool)
        counts = np.union1d(_spaced(size), [min(size, probes), min(size, more), size + probes])
        counts, ahead = curve(np.concatenate([model.locate(pool), chosen]), counts)
        pooled = Curve(counts[:-1], Outlook(*(part[..., :-1, :] for part in ahead)))
        both = (ahead if size <= more else probed.outlook).epistemic[-1]
        sizes = rows + pooled.counts
        late = sizes >= sizes[-1] / 4
        terms = pooled.outlook.terms[None, :, late]
        if name != "pool":  # these rows cover their design evenly, so no target's curve is luck
            return Way(pooled, forecast.exponent(sizes[late], terms.swapaxes(2, 3)), both)
        if size < rows:  # too short a curve to carry on
            return Way(pooled, thinned_rates(), both)
        rates = [forecast.exponent(sizes[late], terms[..., own].mean(-1)) for own in sides]
        return Way(pooled, _by_side(off, rates), both)

    stage("Forecasting more rows")
    pools = _pools(for_pool, problem, support, max(more, probes), model.pool_rows)
    ways = {name: way(name, pool) for name, pool in pools.items()}
    if not ways:
        now = Curve(np.array([0]), present.outlook)
        ways["forecast"] = Way(now, thinned_rates(), probed.outlook.epistemic[-1])

    known = np.concatenate([data, x.get("pool", data[:0])])[:, :-1]
    if "pool" in x:
        excess = np.minimum(
            excess, Support(for_pool, known, layout.categorical).excess(x["targets"][:, :-1])
        )
    unreached = further_rows.out_of_reach(excess, len(known))
    inputs = x.get("pool", data)[:, :-1]
    replicated = further_rows.novelty(inputs) < further_rows.CLOSED and not layout.grouped
    unreached |= replicated & (excess > 0)
    untested = replicated & further_rows.between_levels(known, x["targets"][:, :-1], layout)
    found = off, unreached, replicated, untested, ways, probed, picks, values
    return Study(model, present, check, *found, model.cautions(targets[~off]))


def _again(targets: np.ndarray) -> np.ndarray:
    """The targets as candidates. One that names no group is measured in some other new group."""
    groups = targets[:, -1]
    return np.c_[targets[:, :-1], np.where(groups < 0, groups - 2**21, groups)]


def _pools(
    rng: np.random.Generator, problem: Problem, support: Support, wanted: int, most: int
) -> dict[str, np.ndarray]:
    """The inputs of further rows, in each way for which they can be known."""
    data, pools = problem.places["data"].x, {}
    if pool := problem.places.get("pool"):
        pools["pool"] = pool.x[rng.permutation(len(pool.x))[: min(wanted, most)]]
    count = min(max(wanted, 3 * len(data)), most)  # enough to show where the curve is heading
    if problem.layout.grouped:
        pools["same_groups"] = further_rows.in_groups(rng, data, support, count, new=False)
        pools["new_groups"] = further_rows.in_groups(rng, data, support, count, new=True)
    if not pools and further_rows.novelty(data) < further_rows.CLOSED:
        pools["replicates"] = further_rows.replicates(rng, data, count)
    return pools


def _probes(
    model: Model, candidates: np.ndarray, targets: np.ndarray, importance: np.ndarray, budget: int
) -> tuple[np.ndarray, np.ndarray]:
    """Of many candidates, it considers each target's best, and then the best for them all."""
    belief, kept, targets = model.planner, np.arange(len(candidates)), padded(targets)
    importance = np.pad(importance, (0, len(targets) - len(importance)))
    if len(kept) > (most := model.shortlist):
        prices: Any = belief.__lookahead__(targets).prices(belief)
        step = min(PRICED, 4 * most)
        blocks = (candidates[start : start + step] for start in kept[::step])
        values = np.concatenate([prices.value(block, targets).value for block in blocks])
        merit = values @ importance
        merit[values.argmax(0)] = np.inf
        kept = np.sort(np.argsort(-merit, kind="stable")[:most])
    # Nothing is random in a planner's choice.
    batch = choose(jax.random.key(0), belief, candidates[kept], targets, budget, weights=importance)
    return kept[batch.indices], np.asarray(batch.values)


def _spaced(most: int) -> np.ndarray:
    return np.unique(np.ceil(most * np.array([0.1, 0.25, 0.5, 1])).astype(int))


def _by_side(off: np.ndarray, rates: list[np.ndarray]) -> np.ndarray:
    """From one rate for each side of the support that has targets, to one for each target."""
    return np.stack(rates, -1)[..., np.unique(off, return_inverse=True)[1]]


def _rate(
    thinned: forecast.Thinned,
    group: np.ndarray,
    now: np.ndarray,
    rows: int,
    off: bool,
    low_rank: bool,
) -> np.ndarray:
    """The exponent of a group's mean term, through the subsamples and all the rows."""
    past = thinned.at_targets[..., group].mean(-1)
    terms = np.dstack([past, np.broadcast_to(now, past.shape[:2])])
    rate = forecast.exponent(np.r_[thinned.sizes, rows], terms)
    if low_rank:  # it overstates the last term, flattening the curve
        rate = np.maximum(rate, forecast.exponent(thinned.sizes, past))
    if off:
        return rate
    # A few targets' curve mostly shows the luck of which rows lie near them.
    ordinary = forecast.exponent(thinned.sizes, thinned.at_rows)
    return (group.sum() * rate + ORDINARY * ordinary) / (group.sum() + ORDINARY)
