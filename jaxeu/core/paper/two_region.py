"""The paper's two-region Bernoulli problem, whose expected learning curve is known exactly.

One hidden bit shows only where ordinary data seldom or never fall.
"""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxeu.core.base import block_size, checks, loops
from jaxeu.core.base.checks import Numbers
from jaxeu.core.base.numerics import einsum
from jaxeu.core.beliefs.finite.model import FiniteModel
from jaxeu.core.measures.decomposition import Uncertainty

MAX_SIZE = 20_000  # the exact curve costs size² operations


class TwoRegion(FiniteModel):
    """A ``FiniteModel`` that also knows where its training inputs fall."""

    noise: Float[Array, ""]
    overlap: Float[Array, ""]

    def __init__(self, noise: Numbers, overlap: Numbers) -> None:
        dtype = checks.float_dtype(noise, overlap)
        flip = checks.scalar(checks.between(noise, "noise", 0, 0.5, dtype), "noise")
        share = checks.scalar(checks.between(overlap, "overlap", 0, 1, dtype), "overlap")
        coin = jnp.full(2, 0.5, dtype)
        tell = jnp.stack([1 - flip, flip]).astype(dtype)
        super().__init__(jnp.array([[coin, tell], [coin, tell[::-1]]]))
        self._set(noise=jnp.asarray(flip), overlap=jnp.asarray(share))

    def sample(
        self, key: PRNGKeyArray, size: int
    ) -> tuple[Int[Array, " size"], Int[Array, " size"]]:
        """A context ``x, y``, labelled by one hypothesis drawn from ``weights``."""
        block_size.check_fits(4 * checks.count(size, "size"), f"{size:,} rows", "draw fewer")
        for_truth, for_inputs, for_labels = jax.random.split(key, 3)
        truth = jax.random.bernoulli(for_truth, self.weights[1]).astype(int)
        x = jax.random.bernoulli(for_inputs, self.overlap, (size,))
        y = jax.random.bernoulli(for_labels, self.likelihood[truth, x.astype(int), 1])
        return x.astype(int), y.astype(int)

    def expected_curve(self, sizes: Sequence[int]) -> Uncertainty:
        """The uncertainty at input 1 after ``sizes[i]`` more draws, averaged over all of them.

        It is exact, not sampled. ``sizes`` are Python integers, and each part is ``[sizes]``.
        """
        counts = checks.counts(sizes, "sizes")
        if max(counts, default=0) > MAX_SIZE:
            raise ValueError(f"sizes holds {max(counts)}, but the limit is {MAX_SIZE}")
        size = 8 * len(counts) * max(counts, default=0)
        block_size.check_fits(size, "the sizes' count × the largest", "give fewer sizes")
        return _expected_curve(self, counts)


@partial(jax.jit, static_argnums=1)
def _expected_curve(problem: TwoRegion, sizes: tuple[int, ...]) -> Uncertainty:
    # The posterior depends only on the lead of ones over zeros at input 1: a random walk.
    most = max(sizes, default=0)
    leads = jnp.arange(-most, most + 1)
    down, up = problem.overlap * problem.likelihood[1, 1]
    wanted = jnp.array(sizes, int)[:, None]

    def draw(state: tuple[Array, Array], n: Array) -> tuple[tuple[Array, Array], None]:
        chances, kept = state
        kept = jnp.where(wanted == n, chances, kept)
        moved = up * jnp.roll(chances, 1) + down * jnp.roll(chances, -1)
        return (chances * (1 - problem.overlap) + moved, kept), None

    start = (leads == 0).astype(up.dtype)
    nothing = jnp.zeros((len(sizes), len(leads)), up.dtype)
    (_, given_one), _ = loops.scan(draw, (start, nothing), jnp.arange(most + 1))
    chances = problem.weights[1] * given_one + problem.weights[0] * given_one[:, ::-1]
    chances /= chances.sum(1, keepdims=True)

    def after_run_of(label: int) -> Uncertainty:
        # A label that the belief rules out has no chance, and any other may stand in for it.
        possible = jnp.sum(problem.weights * problem.likelihood[:, 1, label]) > 0
        labels = jnp.full(most, jnp.where(possible, label, 1 - label))
        return problem.learning_curve(jnp.ones(most, int), labels, 1, jnp.arange(most + 1))

    return jax.tree.map(
        lambda zeros, ones: einsum("sl,l->s", chances, jnp.concatenate([zeros[:0:-1], ones])),
        after_run_of(0),
        after_run_of(1),
    )


def two_region(noise: Numbers = 0.0, overlap: Numbers = 0.0) -> TwoRegion:
    """A fair latent bit that shows only at input 1, where the label is the bit, flipped with
    probability ``noise``. At input 0 the label is a fair coin.

    A training draw falls at input 1 with probability ``overlap``.

    >>> belief = two_region().condition([0, 0, 0], [1, 0, 1])
    >>> print(f"{belief.uncertainty(1).epistemic:.4f}")
    0.6931
    >>> print(f"{belief.condition([1], [0]).uncertainty(1).epistemic:.4f}")
    0.0000
    """
    return TwoRegion(noise, overlap)
