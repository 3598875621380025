"""Draws a GP's kernel family and log hyperparameters from their posterior.

Each family's mode is found by Newton steps on the average information (Gilmour, Thompson and
Cullis, 1995), which costs no more than the gradient. The families share the draws by Laplace's
estimate of their evidence, and a Metropolis chain about each mode makes them.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle, islice
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxeu.core.base.cholesky import whiten
from jaxeu.core.base.compilation import jit
from jaxeu.core.base.numerics import einsum
from jaxeu.fitting.inputs import Inputs

# From log hyperparameters to a kernel and its noise variance, one or one a row; a pytree.
Family = Callable[[Any], tuple[Callable[[Inputs, Inputs], Array], Any]]

MAX_STEPS = 40
SETTLED = 0.1  # nats that another Newton step would gain
CHAIN_ENTRIES = 2**21  # Gram entries spent on each draw, so a small table gets a long chain
# Of the proposals in turn, in Laplace's standard deviations. At 1 a proposal forgets the last draw.
STRIDES = 1.0, 0.5
BURN_IN = 8
ENDLESS = 1e30  # the noise variance of a row that is only padding


class Hyperprior(NamedTuple):
    """Independent normal distributions for the log hyperparameters."""

    mean: Float[np.ndarray, " logs"]
    std: Float[np.ndarray, " logs"]


class LaplaceFit(NamedTuple):
    """A mode, and the normal distribution that matches the posterior there."""

    logs: Float[np.ndarray, " logs"]
    log_density: float
    precision: Float[np.ndarray, "logs logs"]


def _row(family: Family, logs: Array, x: Inputs, index: Inputs) -> Array:
    """Of the labels' Gram matrix."""
    kernel, noise = family(logs)
    return jax.vmap(kernel, (None, 0))(x[index], x) + noise * (jnp.arange(len(x)) == index)


def _gram(family: Family, logs: Array, x: Inputs) -> Array:
    return jax.lax.map(partial(_row, family, logs, x), jnp.arange(len(x)))


@jit
def log_evidence(family: Family, logs: Array, x: Inputs, y: Array) -> Array:
    """log p(y | x, hyperparameters), less a constant."""
    factor, white = whiten(_gram(family, logs, x), y[:, None])
    return -jnp.log(jnp.diagonal(factor)).sum() - (white * white).sum() / 2


class Solved(NamedTuple):
    gradient: Float[Any, " logs"]  # of ``log_evidence``
    information: Float[Any, "logs logs"]  # ½ (∂K α)ᵀ K⁻¹ (∂K α)
    alpha: Float[Any, " n"]  # K⁻¹ y
    precision: Float[Any, " n"]  # of each label given the others: the diagonal of K⁻¹


@jit
def solve(family: Family, logs: Array, x: Inputs, y: Array) -> Solved:
    _, root = whiten(_gram(family, logs, x), jnp.eye(len(x), dtype=x.dtype))
    inverse = einsum("ki,kj->ij", root, root)
    alpha = einsum("ij,j->i", inverse, y)

    def row_products(index: Inputs) -> tuple[Array, Array]:
        """A row at a time stays in the cache, and never holds ∂K."""
        _, vjp = jax.vjp(lambda logs: _row(family, logs, x, index), logs)
        return vjp(alpha)[0], vjp(inverse[index])[0]

    moved, traced = jax.lax.map(row_products, jnp.arange(len(x)))
    white = einsum("ij,jp->ip", root, moved)
    gradient = einsum("i,ip->p", alpha, moved) - traced.sum(0)
    return Solved(gradient / 2, einsum("ip,iq->pq", white, white) / 2, alpha, inverse.diagonal())


class Posterior(NamedTuple):
    """Over hyperparameters that some independent sets of labels share, each with its family."""

    sets: Sequence[tuple[Family, Array]]
    prior: Hyperprior
    x: Inputs
    padding: int = 0  # rows with labels of zero and ``ENDLESS`` noise

    def _each(self, function: Callable[..., Any], logs: np.ndarray) -> list[Any]:
        return [function(family, logs, self.x, y) for family, y in self.sets]

    def log_density(self, logs: np.ndarray) -> float:
        away = (logs - self.prior.mean) / self.prior.std
        value = sum(map(float, self._each(log_evidence, logs))) - away @ away / 2
        value += self.padding * np.log(ENDLESS) / 2
        return value if np.isfinite(value) else -np.inf

    def find_mode(self, logs: np.ndarray) -> LaplaceFit:
        height = self.log_density(logs)
        for _ in range(MAX_STEPS):
            solved = self._each(solve, logs)
            gradient = np.sum([each.gradient for each in solved], 0)
            information = np.sum([each.information for each in solved], 0)
            gradient = gradient - (logs - self.prior.mean) / self.prior.std**2
            precision = information + np.diag(self.prior.std**-2)
            step = np.linalg.solve(precision, gradient)
            if not gradient @ step / 2 > SETTLED:
                break
            step /= max(1, abs(step).max() / 1.5)
            trials = (logs + step / 2**halvings for halvings in range(6))
            better = ((trial, h) for trial in trials if (h := self.log_density(trial)) > height)
            if (found := next(better, None)) is None:
                break
            logs, height = found
        return LaplaceFit(logs, height, precision)

    def chain(self, rng: np.random.Generator, laplace: LaplaceFit, count: int) -> list[np.ndarray]:
        """Crank–Nicolson proposals leave the Laplace approximation unchanged, so only the
        posterior's departure from it can reject one."""
        order = np.argsort(laplace.logs)  # so that the order of a table's columns changes no draw
        root = np.linalg.cholesky(np.linalg.inv(laplace.precision[order][:, order]))
        root = root[np.argsort(order)]
        between = int(np.clip(CHAIN_ENTRIES // (len(self.x) - self.padding) ** 2, 2, 50))
        white, excess, draws = np.zeros(len(root)), laplace.log_density, []
        for index in range(count):
            for stride in islice(cycle(STRIDES), between + (0 if index else BURN_IN)):
                trial = (1 - stride**2) ** 0.5 * white + stride * rng.standard_normal(len(white))
                its_excess = self.log_density(laplace.logs + root @ trial) + trial @ trial / 2
                if its_excess - excess > -rng.exponential():
                    white, excess = trial, its_excess
            draws.append(laplace.logs + root @ white)
        return draws


def posterior_draws(
    rng: np.random.Generator, posteriors: Sequence[Posterior], first: LaplaceFit, count: int
) -> list[tuple[int, np.ndarray]]:
    """``count`` equally likely draws: which of the posteriors, one for each family, and its logs.

    ``first`` is the first one's mode, from which the others set out.
    """
    fits = [first] + [each.find_mode(first.logs) for each in posteriors[1:]]
    evidence = np.array([p.log_density - np.linalg.slogdet(p.precision)[1] / 2 for p in fits])
    shares = np.exp(evidence - evidence.max()).cumsum()
    counts = np.diff(np.round(count * shares / shares[-1]).astype(int), prepend=0)
    return [
        (index, logs)
        for index, posterior in enumerate(posteriors)
        for logs in posterior.chain(rng, fits[index], counts[index])
    ]
