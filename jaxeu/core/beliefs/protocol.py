"""What a belief is, and what planning asks of one.

``Belief`` is public, and small. ``choose`` and ``trichotomy`` talk to a ``Lookahead``, which says
what a belief expects of labels that it has not seen. ``simulation`` makes one for any belief; a
built-in belief offers a faster one through ``__lookahead__(targets)``. One whose forecasts should
be checked against its own past also offers a ``History``, through ``__history__(draws)``.
"""

from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxeu.core.base.pytree import Pytree
from jaxeu.core.measures.decomposition import Uncertainty
from jaxeu.core.measures.laws import Law
from jaxeu.core.measures.mixture import Mixture
from jaxeu.core.measures.value import Value


@runtime_checkable
class Belief(Protocol):
    """A Bayesian model in its current state: the interface that ``choose`` and ``trichotomy`` need.

    A belief is a distribution over a *latent*, the unknown that data can reveal, such as a model's
    weights. ``GPMixture``, ``GLM``, ``Ensemble`` and ``FiniteModel`` are beliefs, and so is any
    class with these four methods; it need not inherit from this one. Inputs are arrays with one
    input on each row of the first axis.

    Planning draws labels from ``predict`` and passes them to ``condition``. A belief that is a
    pytree, and keeps its shapes under ``condition``, is compiled. Any other runs as plain Python.

    Example::

        def after_best_label(belief: eu.Belief, candidates, targets, measure):
            best = candidates[belief.value(candidates, targets).value.mean(1).argmax()][None]
            return belief.condition(best, measure(best))
    """

    def condition(self, x: Any, y: Any) -> "Belief":
        """Return the posterior after labels ``y[n]`` at ``x``. This belief must not change."""

    def predict(self, x: Any) -> Law | Mixture:
        """Return the posterior predictive distribution of a new label at each of ``n`` inputs.

        It is a ``Law`` of batch shape ``[n]``, or a ``Mixture`` of components ``[members, n]``.
        """

    def uncertainty(self, x: Any) -> Uncertainty:
        """Return the total, aleatoric and epistemic uncertainty at ``x``: each ``[n]``, in nats."""

    def value(self, candidates: Any, targets: Any) -> Value:
        """Return the expected fall in each target's epistemic term from a label at each candidate.

        Each field of the ``Value`` is ``[candidates, targets]``, in nats.
        """


class Futures(Protocol):
    """Many beliefs, each of which has seen its own labels at the picks so far."""

    def values(self, key: PRNGKeyArray, importance: Array) -> Float[Array, " candidates"]:
        """Each candidate's value to the weighted targets, averaged over the futures."""

    def observe(self, key: PRNGKeyArray, step: Array, candidate: Array) -> "Futures":
        """After a label at the candidate, which is pick number ``step``."""


class Lookahead(Pytree):
    """The methods without a body here are required."""

    @property
    def traceable(self) -> bool:
        """If not, planning runs as plain Python."""
        return True

    @property
    def labels_matter(self) -> bool:
        """Whether the epistemic term depends on the labels, and not on their inputs alone."""
        return True

    @property
    def repeats(self) -> bool:
        """Whether a batch may repeat a candidate, if it is not told. An experiment can be run
        again, but a row of a pool has only one label."""
        return True

    @property
    def never_rises(self) -> bool:
        """Whether no label can raise the expected epistemic term. That holds if the latent fixes
        every label's distribution."""
        return False

    def rounding(self, eps: Any) -> Any:
        """The absolute rounding error of a value, within which two candidates tie."""
        return 64 * eps**2

    def inputs(self, value: Any, name: str, like: Any = None, beside: Any = None) -> Any:
        """Checked inputs, typed ``like`` others, or as widely as those ``beside``."""
        raise NotImplementedError

    def padded(self, candidates: int, targets: int, count: int) -> "Lookahead | None":
        """If padding saves more compilation than it adds work: one that treats padded inputs as
        this treats so many candidates and targets, with ``count`` futures."""
        return None

    @property
    def capacity(self) -> int | None:
        """The most new rows, candidates and targets that ``futures`` can hold, all together. Past
        that, planning shortlists the candidates and samples the targets."""
        return None

    def at_once(self, others: int, count: int) -> int:
        """How many of ``count`` inputs to work on at a time, beside so many others."""
        return count

    def indexed(self, x: Array, each: int, count: int) -> "Lookahead | None":
        """If it saves work for ``count`` rollouts that take ``each`` of these inputs: one whose
        rollouts take positions in ``x``."""
        return None

    def check_size(self, rows: int, candidates: int, targets: int) -> None:
        """Refuse more new rows, or more inputs, than this belief can look ahead with."""

    def prices(self, belief: Belief) -> Any:
        """What gives the values before any new label: anything with the belief's ``value``."""
        return belief

    def pooled(self, rows: int) -> "Lookahead":
        """For a ``trichotomy`` that is not told its replicates: one whose ``rollout`` may be a mean
        over several futures at the same inputs, if that saves much."""
        return self

    def at_fixed_inputs(self, futures: int) -> tuple["Lookahead", int]:
        """For so many futures that all share their inputs: a lookahead whose ``rollout`` may be a
        mean over several of them, and how many of its rollouts that takes."""
        return self, futures

    def replicates(self, rows: int, targets: int) -> int:
        """How many rollouts ``trichotomy`` takes, if it is not told."""
        return 1024

    def rollout_size(self, rows: int, targets: int) -> int:
        """About how many numbers one ``rollout`` holds."""
        raise NotImplementedError

    def future_size(self, rows: int, targets: int) -> int:
        """About how many numbers each of the ``futures`` adds."""
        raise NotImplementedError

    def rollout(
        self, key: PRNGKeyArray, x: Array, targets: Array, sizes: Array
    ) -> tuple[Float[Array, "sizes targets"], Array]:
        """The epistemic term along one future, after labels at the first ``sizes`` of ``x``; and
        how far that amplified rounding errors."""
        raise NotImplementedError

    def expected_terms(
        self, targets: Array, pool: Any, weights: Any, draws: tuple[int, ...], probes: Array
    ) -> tuple[Array | None, Array | None]:
        """Where they can be summed exactly: the terms after each count of ``draws`` from a weighted
        pool, and after the last count and then 0, 1, … of the probes. ``weights`` is None if the
        draws come from a sampler."""
        return None, None

    def futures(
        self,
        key: PRNGKeyArray,
        draw: Callable[[PRNGKeyArray], Array],
        candidates: Array,
        targets: Array,
        count: int,
        room: int,
    ) -> Futures:
        """``count`` futures that have seen labels at ``draw(key)``, with ``room`` for more."""
        raise NotImplementedError

    def shortlist(
        self, futures: Any, key: PRNGKeyArray, importance: Array, costs: Array
    ) -> tuple[Float[Array, " candidates"], Bool[Array, " candidates"]]:
        """The futures' values, and which candidates may be the best for their cost. The others'
        values may be rough. A candidate that cannot be picked has an infinite cost."""
        return futures.values(key, importance), jnp.ones(len(costs), bool)

    def fallback(
        self, futures: Any, key: PRNGKeyArray, importance: Array, now: Array, best: Array
    ) -> tuple[Bool[Array, ""], Float[Array, " candidates"]]:
        """Whether the futures have nothing left to tell apart, and scores to pick by if so.
        ``now`` holds the values before any new label, and ``best`` the largest on offer."""
        return jnp.zeros((), bool), now

    def batch_values(
        self, key: PRNGKeyArray, x: Array, targets: Array, importance: Array, count: int
    ) -> Float[Array, " labels"] | None:
        """If the futures' values are good only for ranking: what a label at each of ``x`` in turn
        is worth to the weighted targets, from at most ``count`` futures."""
        return None

    def shuffled(self) -> "Lookahead | None":
        """If the hypotheses are only samples: the same rollouts, but with the hypotheses' targets
        dealt out at random, so that no label says anything about them."""
        return None


class History(Pytree):
    """The rows that a belief was fitted to, or a sample of them."""

    x: Any
    counts: Any  # 1 for each row, or 0 if it is masked or is padding
    rows: Any  # how many the belief has seen in all

    def refit(self, counts: Array, targets: Array) -> Lookahead:
        """The lookahead of the same model, fitted only to the rows that now count."""
        raise NotImplementedError
