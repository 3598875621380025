"""Dirichlet distributions, and their closed-form decomposition (Malinin and Gales, 2018).

The decomposition is made of differences of digamma functions, which cancel at large concentrations.
Each is therefore computed term by term, by the digamma's recurrence and then its asymptotic series.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxeu.core.base import checks
from jaxeu.core.base.checks import Numbers
from jaxeu.core.base.pytree import Pytree
from jaxeu.core.measures.laws import Categorical, Table, categorical

SHIFT = 12  # steps of the recurrence, after which the series is right to 1e-14
# ψ(x + 1) − log x, by the power of 1/x
SERIES = {1: 1 / 2, 2: -1 / 12, 4: 1 / 120, 6: -1 / 252, 8: 1 / 240, 10: -1 / 132}


class Dirichlet(Pytree):
    """A batch of Dirichlet distributions over class probabilities, as from an evidential network.

    A Dirichlet is already a mixture, over every vector of class probabilities. ``decompose``
    therefore needs no axis of members, and uses the closed form of Malinin and Gales (2018).

    The outcome is the class *label*. So ``entropy``, ``surprisal`` and ``log_prob`` are those of
    ``Categorical(probs=law.probs)``, not those of the density on the simplex that SciPy gives.

    Args:
        concentration: the positive parameters α, ``[*batch, classes]``.

    Raises:
        ValueError: if there are fewer than two classes, or a concentration is not positive. Under
            ``jit``, an invalid value gives NaN instead.

    >>> from jaxeu import decompose
    >>> print(*(f"{part:.4f}" for part in decompose(Dirichlet([1.0, 1.0]))))
    0.6931 0.5000 0.1931
    """

    concentration: Float[Array, "*batch classes"]

    def __init__(self, concentration: Numbers) -> None:
        values = checks.positive(concentration, "concentration", checks.float_dtype(concentration))
        if not values.ndim or values.shape[-1] < 2:
            raise ValueError(
                f"concentration has shape {values.shape}; give two or more classes on its last axis"
            )
        self._set(concentration=jnp.asarray(values))

    @property
    def probs(self) -> Float[Array, "*batch classes"]:
        """The predictive probability of each class, α / Σα: ``[*batch, classes]``."""
        return self.concentration / self.concentration.sum(-1, keepdims=True)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape of the batch, which excludes the axis of classes."""
        return self.concentration.shape[:-1]

    def log_prob(self, outcome: Numbers) -> Float[Array, " *batch"]:
        """The log predictive probability of the class index ``outcome``."""
        name = "outcome (for a Dirichlet a class, not a vector of probabilities)"
        checks.indices(outcome, name, self.concentration.shape[-1], self.concentration.dtype)
        return self._label().log_prob(outcome)

    def support(self) -> tuple[Array, float]:
        """The class indices, and a weight of 1."""
        return self._label().support()

    def _label(self) -> Categorical:
        return categorical(self.probs)

    def __table__(self) -> Table:
        return Table.of(self._label())


def _fall(start: Array, step: Array) -> Array:
    """How far ψ(x + 1) − log x falls, from a ``start`` of at least SHIFT to ``start + step``."""
    growth = jnp.log1p(step / start)
    terms = (-term * (1 / start) ** n * jnp.expm1(-n * growth) for n, term in SERIES.items())
    return sum(terms, jnp.zeros_like(start))


@jax.jit
def dirichlet_parts(concentration: Float[Array, "*batch classes"]) -> tuple[Array, Array]:
    """The aleatoric part, Σ p [ψ(α₀ + 1) − ψ(α + 1)], and the epistemic, −Σ p log p less that."""
    own, zero = concentration, jnp.zeros_like(concentration[..., :1])
    # The sum of the other classes'. The total less a class's own would cancel where one dominates.
    before = jnp.concatenate([zero, own[..., :-1]], -1).cumsum(-1)
    after = jnp.concatenate([zero, own[..., :0:-1]], -1).cumsum(-1)[..., ::-1]
    others = before + after
    total, shifted = own + others, own + SHIFT
    steps = sum(others / (total + k) / (own + k) for k in range(1, SHIFT + 1))
    fall = _fall(shifted, others)
    aleatoric = steps + jnp.log1p(others / shifted) - fall
    epistemic = jnp.log1p(others / (total + SHIFT) * (SHIFT / own)) - steps + fall
    return (own / total * aleatoric).sum(-1), (own / total * epistemic).sum(-1)
