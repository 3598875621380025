"""The labels suite: priors under which the exact term depends strongly on the labels seen.

Its data must not change within a version; a test holds them to their checksums.
"""

from functools import cache, partial
from itertools import combinations, product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, PRNGKeyArray

from jaxeu.auditing.problem import PLACES, Drawn, Problem, from_model, from_pool
from jaxeu.core.beliefs.finite.model import FiniteModel
from jaxeu.core.beliefs.gp.kernels import Linear, Matern52, Scaled, SquaredExponential
from jaxeu.core.beliefs.gp.mixture import GPMixture, with_prior

VERSION = 1
NOISE_VARIANCE = 0.04  # where the estimator is told it
LINE = np.array([-2.5, -0.9, 0.9, 2.5, -4.5, -3.6, 3.6, 4.5, -7, -6, 6, 7])[:, None]
IGNORED = 1e4  # a lengthscale
CLASSES, CELLS = 4, 5


def _gp(kernels: Any, noise_variance: Any = NOISE_VARIANCE, **options: Any) -> GPMixture:
    return GPMixture(kernels, noise_variance, latent="function", **options)


def _box(width: int, key: PRNGKeyArray, rows: int) -> Array:
    return jax.random.uniform(key, (rows, width), minval=-3, maxval=3)


def _leaving(width: int, axes: int, key: PRNGKeyArray) -> Array:
    """Points of the box, of which the near and far ones leave it along so many random axes."""
    for_points, for_axes = jax.random.split(key)
    points = _box(width, for_points, len(PLACES))
    ranks = jax.random.uniform(for_axes, points.shape).argsort(1).argsort(1)
    reach = np.repeat([0, 4, 7], 4)[:, None]
    return jnp.where((ranks < axes) & (reach > 0), reach * jnp.sign(points), points)


def _on_the_line(model: GPMixture, key: PRNGKeyArray, rows: int) -> Drawn:
    return from_model(model, partial(_box, 1), lambda _: jnp.asarray(LINE), key, rows)


def _in_the_box(model: GPMixture, width: int, axes: int, key: PRNGKeyArray, rows: int) -> Drawn:
    return from_model(model, partial(_box, width), partial(_leaving, width, axes), key, rows)


def _scale(key: PRNGKeyArray, rows: int) -> Drawn:
    kernels = [SquaredExponential(1.0, std**2) for std in np.geomspace(0.05, 5, 9)]
    return _on_the_line(_gp(kernels), key, rows)


def _noise(key: PRNGKeyArray, rows: int) -> Drawn:
    model = _gp([Matern52(2.0)] * 9, np.geomspace(0.05, 2, 9) ** 2)
    return _in_the_box(model, 2, 1, key, rows)


def _relevance(key: PRNGKeyArray, rows: int) -> Drawn:
    pairs = combinations(range(10), 2)
    kernels = [SquaredExponential(np.where(np.isin(range(10), p), 2.0, IGNORED)) for p in pairs]
    return _in_the_box(_gp(kernels), 10, 3, key, rows)


def _beyond(change: Array, side: Array, x: Array) -> Array:
    return 1.0 * (side * (x[0] - change) > 0)


def _change_point(key: PRNGKeyArray, rows: int) -> Drawn:
    """The two sides are independent, and each is quiet, middling or loud."""
    stds = 0.1, 0.6, 3.6
    kernels = [
        Scaled(SquaredExponential(1.0, left**2), Partial(_beyond, change, -1.0))
        + Scaled(SquaredExponential(1.0, right**2), Partial(_beyond, change, 1.0))
        for change, left, right in product((-1.5, -0.5, 0.5, 1.5), stds, stds)
    ]
    return _on_the_line(_gp(kernels), key, rows)


def _sloping_noise(slopes: Array, usual: Array, x: Array) -> Array:
    return usual * jnp.exp(2 * slopes[:, None] * jnp.clip(x[:, 0], -3, 3))


def _uneven(key: PRNGKeyArray, rows: int) -> Drawn:
    """The log of the noise's std is linear across the support, and level beyond it."""
    stds, slopes = np.array([*product((0.15, 0.4, 1.0), (-0.6, -0.3, 0, 0.3, 0.6))]).T
    model = _gp([SquaredExponential()] * len(stds), stds**2)
    return _on_the_line(with_prior(model, local_noise=Partial(_sloping_noise, slopes)), key, rows)


def _classes(key: PRNGKeyArray, rows: int) -> Drawn:
    """Each cell of the line favours one class, all by one unknown margin. Rows fall in three."""
    favourites = np.eye(CLASSES)[[*product(range(CLASSES), repeat=CELLS)]]
    table = np.concatenate([sure * favourites + (1 - sure) / CLASSES for sure in (0.1, 0.6, 0.97)])
    for_rows, for_places = jax.random.split(key)
    drawn = from_model(
        FiniteModel(table),
        lambda key, rows: jax.random.randint(key, (rows,), 0, 3),
        lambda _: jnp.array([0, 1, 1, 2, 3, 3, 3, 3, 4, 4, 4, 4]),
        for_rows,
        rows,
    )
    starts = jnp.array([-3, -1, 1, 3, -7])
    places = starts[jnp.r_[drawn.x, drawn.queries]]
    places += 2 * jax.random.uniform(for_places, places.shape)
    return drawn._replace(shown=(places[:rows], places[rows:]))


@cache
def _images() -> tuple[np.ndarray, np.ndarray]:
    """Alpaydin and Kaynak's (1998) digits, as scikit-learn ships them: 0 to 6, and then 7 to 9."""
    from sklearn.datasets import load_digits

    pixels, digit = load_digits(return_X_y=True)
    return pixels[digit < 7] / 16, pixels[digit >= 7] / 16


def _digits(key: PRNGKeyArray, rows: int) -> Drawn:
    """Queries are of the digits seen, of the other digits, and of negatives."""
    seen, unseen = _images()

    def queries(key: PRNGKeyArray) -> Array:
        pools = zip((seen, unseen, 1 - seen), jax.random.split(key, 3), strict=True)
        return jnp.vstack([from_pool(pool, own, 4) for pool, own in pools])

    settings = product((3.0, 9.0), np.geomspace(0.1, 4, 5))
    model = _gp([SquaredExponential(length, std**2) for length, std in settings])
    return from_model(model, partial(from_pool, seen), queries, key, rows)


def _large(key: PRNGKeyArray, rows: int) -> Drawn:
    settings = product((8.0, 24.0), (0.3, 3.0))
    model = _gp([SquaredExponential(length, std**2) for length, std in settings])
    return _in_the_box(model, 20, 10, key, rows)


def _wide(key: PRNGKeyArray, rows: int) -> Drawn:
    """Linear in 48 inputs, of which the rows leave 8 at zero. One long inducing input along each
    axis makes the low-rank solver exact."""
    unseen = np.arange(48) >= 40

    def inputs(key: PRNGKeyArray, rows: int) -> Array:
        return jax.random.normal(key, (rows, 48)) * ~unseen

    def queries(key: PRNGKeyArray) -> Array:
        reach = np.repeat([0, 1, 4], 4)[:, None]
        return jax.random.normal(key, (len(PLACES), 48)) * np.where(unseen, reach, 1)

    stds, noises = np.array([*product((0.1, 0.5, 2.5), (0.1, 0.3, 1.0))]).T
    kernels = [Linear(48**0.5, std**2) for std in stds]
    model = _gp(kernels, noises**2, inducing=1e4 * np.eye(48))
    return from_model(model, inputs, queries, key, rows)


def _problem(draw: Any, sizes: tuple[int, ...], latent: str, **told: Any) -> Problem:
    return Problem(draw.__name__.strip("_"), draw, sizes, latent, suite="labels", **told)


_told = partial(_problem, noise_variance=NOISE_VARIANCE)
# The largest come first, while the process holds few compiled programs.
PROBLEMS = (
    _told(_large, (128, 512, 2048), "the kernel and the function"),
    _problem(_wide, (64, 512, 4096), "the scale, the noise and the weights"),
    _told(_scale, (8, 32, 128), "the amplitude and the function"),
    _problem(_noise, (16, 64, 256), "the noise and the function"),
    _told(_relevance, (16, 48, 128), "which two inputs matter, and the function"),
    _told(_change_point, (16, 64, 256), "the change, both amplitudes and the function"),
    _problem(_uneven, (16, 64, 256), "the noise's level and slope, and the function"),
    _problem(_classes, (16, 64, 256), "the margin and each cell's class", classes=CLASSES),
    _told(_digits, (32, 128, 512), "the kernel and the function"),
)
