"""The paper's two-region Bernoulli problem, whose expected learning curve is known exactly.

One hidden bit affects the label only in a region where training inputs seldom or never fall.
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
        """Draw a training set, labelled by one value of the bit, which is drawn by ``weights``.

        Args:
            key: a JAX random key.
            size: the number of rows, a Python integer.

        Returns:
            The inputs ``x`` and the labels ``y``, each ``[size]`` and each 0 or 1.
        """
        block_size.check_fits(4 * checks.count(size, "size"), f"{size:,} rows", "draw fewer")
        for_truth, for_inputs, for_labels = jax.random.split(key, 3)
        truth = jax.random.bernoulli(for_truth, self.weights[1]).astype(int)
        x = jax.random.bernoulli(for_inputs, self.overlap, (size,))
        y = jax.random.bernoulli(for_labels, self.likelihood[truth, x.astype(int), 1])
        return x.astype(int), y.astype(int)

    def expected_curve(self, sizes: Sequence[int]) -> Uncertainty:
        """The exact expected uncertainty at input 1, averaged over every possible training set.

        Args:
            sizes: the numbers of further training rows, as Python integers up to 20,000.

        Returns:
            An ``Uncertainty`` whose fields are ``[sizes]``, in nats.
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
        # A label that the belief rules out has probability 0, so the other can stand in for it.
        possible = jnp.sum(problem.weights * problem.likelihood[:, 1, label]) > 0
        labels = jnp.full(most, jnp.where(possible, label, 1 - label))
        return problem.learning_curve(jnp.ones(most, int), labels, 1, jnp.arange(most + 1))

    return jax.tree.map(
        lambda zeros, ones: einsum("sl,l->s", chances, jnp.concatenate([zeros[:0:-1], ones])),
        after_run_of(0),
        after_run_of(1),
    )


def two_region(noise: Numbers = 0.0, overlap: Numbers = 0.0) -> TwoRegion:
    """The two-region problem of Young (2026): a hidden bit that ordinary data may never reveal.

    The inputs and the labels are 0 or 1. At input 0 the label is a fair coin flip. At input 1 it is
    the hidden bit, whose two values are equally likely under the prior. With ``overlap=0``, no
    amount of training data reduces the epistemic uncertainty at input 1, but one label there does.

    Args:
        noise: the probability that a label at input 1 is flipped, from 0 to 0.5.
        overlap: the probability that a training input is 1, from 0 to 1.

    Returns:
        A ``FiniteModel`` with two more methods. ``sample(key, size)`` draws a training set
        ``x, y``. ``expected_curve(sizes)`` gives the exact expected ``Uncertainty`` at input 1
        after each number of training rows.

    Raises:
        ValueError: if an argument is outside its range.

    >>> belief = two_region().condition([0, 0, 0], [1, 0, 1])
    >>> print(f"{belief.uncertainty(1).epistemic:.4f}")
    0.6931
    >>> print(f"{belief.condition([1], [0]).uncertainty(1).epistemic:.4f}")
    0.0000
    """
    return TwoRegion(noise, overlap)
