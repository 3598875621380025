"""Mixtures of Gaussian processes, conditioned exactly."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxeu.core.base import block_size, checks
from jaxeu.core.base.batching import in_slices
from jaxeu.core.base.checks import Numbers, per_query
from jaxeu.core.base.cholesky import amplification, trusted, whiten
from jaxeu.core.base.numerics import einsum, fold, log_or
from jaxeu.core.base.pytree import Pytree
from jaxeu.core.beliefs.gp.kernel_stack import KernelStack, points
from jaxeu.core.beliefs.gp.kernels import Covariance
from jaxeu.core.measures.decomposition import (
    Uncertainty,
    check_quadrature,
    normal_entropy,
    split_normal,
)
from jaxeu.core.measures.laws import Mixture, Normal
from jaxeu.core.measures.quadrature import Grid
from jaxeu.core.measures.value import PAIRS, Value, normal_value

Latent = Literal["component", "function"]

MAX_GRAM_ENTRIES = 2**27  # components × rows²: 1 GiB a copy in float64
BLOCK = 4  # components × rows × queries held at once, for each byte of cache


class Whitened(NamedTuple):
    """Data in the basis of each component's Cholesky factor L.

    Row i depends on no later row, so sums over a prefix condition on that prefix. A first axis
    of length 1 serves every component.
    """

    residual: Float[Array, "#components n"]  # L⁻¹ y
    log_evidence: Float[Array, "#components n"]  # log p(y_i | earlier rows), less a constant

    @classmethod
    def of(cls, factor: Float[Array, "#components n n"], residual: Array) -> "Whitened":
        pivots = jnp.diagonal(factor, axis1=-2, axis2=-1)
        log_evidence = -jnp.log(pivots) - residual * residual / 2
        # Only differences between components matter, and smaller sums round less.
        return cls(residual, log_evidence - jax.lax.stop_gradient(log_evidence.max(0)))


class _Data(NamedTuple):
    x: Float[Array, "n d"]
    y: Float[Array, " n"]
    counts: Float[Array, " n"]  # 1, or 0 if masked; a float, so that ``grad`` accepts a belief
    inverse: Float[Array, "components n n"]  # L⁻¹
    whitened: Whitened


class Sites(NamedTuple):
    """What each component believes about the function at some inputs."""

    x: Float[Array, "q d"]
    mean: Float[Array, "components q"]
    variance: Float[Array, "components q"]
    cross: Float[Array, "components n q"]  # L⁻¹ times the covariances with the data
    amplified: Float[Array, " q"]

    def take(self, which: Array | slice) -> "Sites":
        return Sites(self.x[which], *(each[..., which] for each in self[1:]))


class GPMixture(Pytree):
    """A belief over zero-mean Gaussian processes, observed with Gaussian noise.

    Args:
        kernels: one for each component.
        noise_variance: one number, or one a component.
        weights: the prior over components, normalised for you; equal by default.
        latent: what counts as unknown. Under ``"component"`` it is the kernel alone, and the
            aleatoric part is each component's whole predictive spread. Under ``"function"`` it
            is the kernel and the function drawn from it, and the aleatoric part is the noise.

    >>> from jaxeu.kernels import SquaredExponential
    >>> model = GPMixture([SquaredExponential()], noise_variance=1.0, latent="function")
    >>> print(f"{model.condition([0.0], [0.3]).uncertainty(0.0).epistemic:.4f}")  # ½ log 1.5
    0.2027
    """

    _static = ("latent",)
    latent: Latent
    _kernels: KernelStack
    _noise: Any
    _prior: Any
    _data: _Data | None

    def __init__(
        self,
        kernels: Sequence[Covariance],
        noise_variance: Numbers,
        weights: Numbers | None = None,
        *,
        latent: Latent,
    ) -> None:
        if latent not in ("component", "function"):
            raise ValueError(f'latent must be "component" or "function", but is {latent!r}')
        stack = KernelStack(kernels)
        noise = checks.positive(noise_variance, "noise_variance")
        if noise.shape not in ((), (len(stack),)):
            raise ValueError(
                f"noise_variance has shape {noise.shape}; give one number, "
                f"or one for each of {len(stack)} components"
            )
        prior = checks.weights(weights, len(stack))
        self._set(latent=latent, _kernels=stack, _noise=noise, _prior=prior, _data=None)

    @property
    def weights(self) -> Float[Array, " components"]:
        """The posterior over components."""
        if self._data is None:
            return jnp.asarray(self._prior)
        return self._posterior(self._data.whitened.log_evidence.sum(1, keepdims=True))[:, 0]

    def condition(self, x: Numbers, y: Numbers, mask: Numbers | None = None) -> "GPMixture":
        """The belief after labels ``y[n]`` at inputs ``x[n]`` or ``x[n, d]``.

        Rows where ``mask`` is false count for nothing, whatever they hold. Earlier data are
        kept, and all rows are factorised afresh.
        """
        dtype = self._dtype(x, y)
        inputs, labels = points(x, "x", dtype, self._width), checks.array(y, "y", dtype)
        if labels.ndim > 1 or labels.size != len(inputs):
            raise ValueError(f"x has {len(inputs)} rows, so y needs shape ({len(inputs)},), "
                             f"but has shape {labels.shape}")  # fmt: skip
        keep = checks.mask(mask, len(inputs), dtype)
        rows = (
            checks.finite(checks.masked(inputs, keep), "x", dtype),
            checks.finite(checks.masked(labels.reshape(-1), keep), "y", dtype),
            keep,
        )
        data = self._data
        if len(inputs):
            if data is not None:
                rows = jax.tree.map(lambda old, new: jnp.concatenate([old, new]), data[:3], rows)
            self._check_size(len(rows[0]))
            data = trusted(*_factorise(self, *rows))
        fields = {name: vars(self)[name] for name in ("latent", "_kernels", "_noise", "_prior")}
        return GPMixture._build(**fields, _data=data)

    def predict(self, x: Numbers) -> Mixture:
        """The law of a new label at each input, noise included: ``[components, queries]``."""
        law = trusted(*_predict(self, self._queries(x, "x")))
        law = jax.tree.map(lambda leaf: per_query(leaf, x), law)
        return Mixture._build(components=law, weights=self.weights.astype(law.mean.dtype))

    def uncertainty(self, x: Numbers, *, quadrature: Grid | None = None) -> Uncertainty:
        """The decomposition at each input, in nats: each part is ``[queries]``."""
        parts = self._curve(x, "x", jnp.array([self._rows]), quadrature)
        return Uncertainty(*(part[0] for part in parts))

    def learning_curve(
        self,
        x: Numbers,
        y: Numbers,
        queries: Numbers,
        sizes: Numbers,
        *,
        quadrature: Grid | None = None,
    ) -> Uncertainty:
        """The uncertainty after the first ``sizes[i]`` rows: each part is ``[sizes, queries]``.

        One factorisation serves every size.
        """
        belief = self.condition(x, y)
        sizes, factor = checks.prefix_sizes(sizes, belief._rows - self._rows, jnp.float32)
        parts = belief._curve(queries, "queries", self._rows + sizes, quadrature)
        return Uncertainty(*((part.T * factor).T for part in parts))

    def value(self, candidates: Numbers, targets: Numbers) -> Value:
        """What a label at each candidate is worth to each target: ``[candidates, targets]``.

        Under ``latent="function"`` a value equals EPIG, and is never negative. Under
        ``"component"`` it can be: the label is then expected to raise the epistemic term.
        """
        aims = self._queries(targets, "targets", beside=candidates)
        pool = self._queries(candidates, "candidates", like=aims)
        parts = trusted(*gp_value(self, pool, aims))
        return Value(*(per_query(per_query(part.T, candidates).T, targets) for part in parts))

    def __repr__(self) -> str:
        sizes = f"{len(self._kernels)} components, {self._rows} rows"
        return f"<GPMixture: {sizes}, latent={self.latent!r}>"

    @property
    def _rows(self) -> int:
        return 0 if self._data is None else len(self._data.y)

    @property
    def _width(self) -> int | None:
        return None if self._data is None else self._data.x.shape[1]

    def _dtype(self, *values: Any) -> Any:
        return checks.float_dtype(*values, self._data and self._data.y)

    def _check_size(self, rows: int) -> None:
        most = math.isqrt(MAX_GRAM_ENTRIES // len(self._kernels))
        if rows > most:
            raise ValueError(
                f"{rows} rows are more than an exact GP of {len(self._kernels)} components "
                f"takes; use at most {most} rows, or fewer components"
            )

    def _queries(self, value: Numbers, name: str, like: Any = None, beside: Any = None) -> Any:
        """Checked inputs ``[n, d]``, typed ``like`` others, or as widely as those ``beside``."""
        # The factor's rounding is already made, so wider queries would add no accuracy.
        dtype, width = self._dtype() if self._data else self._dtype(value, beside), self._width
        if like is not None:
            dtype, width = like.dtype, like.shape[1]
        return checks.finite(points(value, name, dtype, width), name, dtype)

    def _curve(self, x: Numbers, name: str, sizes: Array, quadrature: Grid | None) -> Uncertainty:
        check_quadrature(quadrature)
        parts = trusted(*_curve(self, self._queries(x, name), sizes, quadrature))
        return Uncertainty(*(per_query(part, x) for part in parts))

    def _keeping_prior(self) -> "GPMixture":
        """For components drawn from the posterior: the data must not weigh them a second time."""
        assert self._data is not None
        residual = self._data.whitened.residual
        data = self._data._replace(whitened=Whitened(residual, jnp.zeros_like(residual)))
        return self._build(**vars(self) | {"_data": data})

    def _noises(self, dtype: Any) -> Float[Array, " components"]:
        return jnp.broadcast_to(jnp.asarray(self._noise, dtype), len(self._kernels))

    def _posterior(self, log_evidence: Float[Array, "#components sizes"]) -> Array:
        log_prior = log_or(jnp.asarray(self._prior, log_evidence.dtype), -math.inf)
        return jax.nn.softmax(log_prior[:, None] + log_evidence, axis=0)

    def _whiten(self, queries: Array) -> tuple[Whitened, Float[Array, "components n queries"]]:
        """The data, and L⁻¹ times their covariances with the queries."""
        if self._data is None:
            empty = jnp.zeros((len(self._kernels), 0, len(queries)), queries.dtype)
            return Whitened(empty.sum(2), empty.sum(2)), empty
        counts = self._data.counts[:, None] != 0
        cross = jnp.where(counts, self._kernels.cross(self._data.x, queries), 0)
        return self._data.whitened, einsum("mij,mjq->miq", self._data.inverse, cross)

    def _moments(
        self, queries: Array, data: Whitened, cross: Array, sizes: Array
    ) -> tuple[Array, Array, Array, Array]:
        """The function's mean and variance ``[components, sizes, queries]``, the posterior
        ``[components, sizes]``, and how far each query magnifies rounding errors."""
        prefix = (jnp.arange(cross.shape[1]) < sizes[:, None]).astype(cross.dtype)
        prior = self._kernels.diagonal(queries)[:, None]
        if len(sizes) < len(queries):  # a product for each component spares transposing ``cross``
            each = jnp.broadcast_to(prefix, (len(cross), *prefix.shape))
            mean = einsum("msn,mnq->msq", each * data.residual[:, None], cross)
            variance = prior - einsum("msn,mnq->msq", each, cross * cross)
        else:
            mean = einsum("sn,mnq->msq", prefix, cross * data.residual[..., None])
            variance = prior - einsum("sn,mnq->msq", prefix, cross * cross)
        noise = self._noises(cross.dtype)[:, None, None]
        amplified = jnp.abs(prior + noise) / jnp.maximum(variance + noise, 0)
        weights = self._posterior(einsum("sn,mn->ms", prefix, data.log_evidence))
        return mean, jnp.maximum(variance, 0), weights, amplified.max((0, 1), initial=1)

    def _split(
        self, queries: Array, data: Whitened, cross: Array, sizes: Array, quadrature: Grid | None
    ) -> tuple[Uncertainty, Array]:
        """The uncertainty ``[sizes, queries]``, and how far each query magnifies rounding."""
        mean, variance, weights, amplified = self._moments(queries, data, cross, sizes)
        weights, noise = weights[..., None], self._noises(mean.dtype)[:, None, None]
        parts = split_normal(mean, jnp.sqrt(variance + noise), weights, quadrature)
        if self.latent == "component":
            return parts, amplified
        floor = fold(jnp.add, weights * normal_entropy(jnp.sqrt(noise)))
        within = fold(jnp.add, weights * jnp.log1p(variance / noise) / 2)
        floor = jnp.broadcast_to(floor, within.shape)
        return Uncertainty(parts.total, floor, parts.epistemic + within), amplified

    def _sites(self, x: Array) -> Sites:
        data, cross = self._whiten(x)
        mean, variance, _, amplified = self._moments(x, data, cross, jnp.array([self._rows]))
        return Sites(x, mean[:, 0], variance[:, 0], cross, amplified)

    def _covariance(self, a: Sites, b: Sites) -> Float[Array, "components a b"]:
        return self._kernels.cross(a.x, b.x) - einsum("mna,mnb->mab", a.cross, b.cross)

    def _in_blocks(self, function: Callable[[Array], Any], queries: Array, sizes: int) -> Any:
        """``function(queries)``, a bounded number at a time; its results end in their axis."""
        most = block_size.entries(BLOCK) // (len(self._kernels) * max(self._rows, sizes, 1))
        results = in_slices(lambda some: jax.tree.map(jnp.transpose, function(some)), queries, most)
        return jax.tree.map(jnp.transpose, results)


@jax.jit
def _factorise(model: GPMixture, x: Array, y: Array, counts: Array) -> tuple[_Data, Array]:
    """The data with each component's factor, and how far they magnify rounding errors."""
    identity = jnp.eye(len(y), dtype=y.dtype)
    gram = model._kernels.cross(x, x) + model._noises(y.dtype)[:, None, None] * identity
    gram = jnp.where(counts[:, None] * counts != 0, gram, identity)
    # With L⁻¹ in hand, every later question is a matrix product.
    factor, inverse = jax.vmap(whiten, (0, None))(gram, identity)
    # A traced mask that is neither true nor false is NaN, and must reach the result.
    whitened = Whitened.of(factor, einsum("mij,j->mi", inverse, y * counts))
    return _Data(x, y, counts, inverse, whitened), amplification(gram, inverse)


@jax.jit
def _predict(model: GPMixture, queries: Array) -> tuple[Normal, Array]:
    def block(queries: Array) -> tuple[Normal, Array]:
        sites = model._sites(queries)
        std = jnp.sqrt(sites.variance + model._noises(queries.dtype)[:, None])
        return Normal._build(mean=sites.mean, std=std), sites.amplified

    return model._in_blocks(block, queries, 1)


@partial(jax.jit, static_argnums=3)
def _curve(
    model: GPMixture, queries: Array, sizes: Array, quadrature: Grid | None
) -> tuple[Uncertainty, Array]:
    def block(queries: Array) -> tuple[Uncertainty, Array]:
        return model._split(queries, *model._whiten(queries), sizes, quadrature)

    return model._in_blocks(block, queries, len(sizes))


@jax.jit
def gp_value(model: GPMixture, candidates: Array, targets: Array) -> tuple[Value, Array]:
    aims = model._sites(targets)
    noise, weights = model._noises(targets.dtype)[:, None], model.weights.astype(targets.dtype)
    spread = aims.variance + noise

    def block(candidates: Array) -> tuple[Array, Array, Array]:
        pool = model._sites(candidates)
        std = jnp.sqrt(pool.variance + noise)
        pull = model._covariance(pool, aims) / std[..., None]
        rest = jnp.maximum(aims.variance[:, None] - pull * pull, 0) + noise[..., None]
        given = pull, jnp.sqrt(rest)
        gain, worth = normal_value(pool.mean, std, aims.mean, jnp.sqrt(spread), given, weights)
        if model.latent == "function":
            gain += einsum("m,mc->c", weights, jnp.log1p(pool.variance / noise)) / 2
            worth += einsum("m,mct->ct", weights, jnp.log1p(pull * pull / rest)) / 2
            worth = jnp.maximum(worth, 0)
        pair = (aims.amplified * spread[:, None] / rest).max((0, 2), initial=1)
        return gain, worth, jnp.maximum(pool.amplified, pair)

    most = block_size.entries(PAIRS) // (len(weights) * max(len(targets), model._rows, 1))
    gain, worth, amplified = in_slices(block, candidates, most)
    return Value.of(gain, worth), amplified
