"""Cholesky factors of many small matrices at once, for a GPU.

It is Gaussian elimination on [gram | columns], which leaves [Lᵀ | L⁻¹ columns]. A ``band`` gives
part of the Gram matrices with the batch on the last axis. ``fused_gram`` is the caller.
"""

from collections.abc import Callable
from functools import reduce

import jax
import jax.numpy as jnp
from jax.lax import optimization_barrier as barrier
from jaxtyping import Array, Float

Band = Callable[[slice, slice], Float[Array, "rows columns batch"]]
Tile = list[Float[Array, "columns batch"]]  # by row; XLA then computes a tile in one launch

LEAST_BATCH, MOST_ROWS = 32, 48
TILE = 11  # 32 rows make three; tiles of 8 move a ninth more, in twice the launches


def by_tiles(band: Band, columns: Float[Array, "batch n k"]) -> Float[Array, "batch n k"] | None:
    """L⁻¹ ``columns`` on an accelerator, without ever writing the Gram matrices to its memory.

    A library's routines pass over each whole matrix six times. This writes each tile above the
    diagonal once, and reads it for the tiles below it. It is None where a library does better.
    """
    batch, n, _ = columns.shape
    if batch < LEAST_BATCH or not 0 < n <= MOST_ROWS:
        return None
    columns = jnp.moveaxis(columns, 0, -1)
    spans = [slice(top, top + TILE) for top in range(0, n, TILE)]
    last, extra = len(spans) - 1, columns.shape[1]

    def tile(i: int, j: int) -> Array:
        """The last in each row of tiles holds the columns too."""
        entries = band(spans[i], spans[j])
        return jnp.concatenate([entries, columns[spans[i]]], 1) if j == last else entries

    done: list[dict[int, Tile]] = []  # by the tile's row, and then its column
    for i in range(len(spans)):
        # The barriers say what is kept in memory. Without them XLA keeps twice as much.
        corner = barrier(reduce(_less_gram, (above[i] for above in done), tile(i, i)))
        multipliers = barrier(_multipliers(corner))
        own = {
            j: _substitute(multipliers, tile(i, j), [(above[i], above[j]) for above in done])
            for j in range(i + 1, len(spans))
        }
        done.append(barrier(own or {i: _substitute(multipliers, corner[:, len(corner) :], [])}))
    solved = [row[len(row) - extra :] for own in done for row in own[last]]
    return jnp.moveaxis(jnp.stack(solved), -1, 0)


@jax.jit
def _less_gram(corner: Array, tile: Tile) -> Array:
    return corner - sum(row[: len(corner), None] * row for row in tile)


@jax.jit
def _multipliers(corner: Float[Array, "rows rows batch"]) -> dict[tuple[int, int], Array]:
    """Of the corner's L D Lᵀ: the entries of Lᵀ above the diagonal, and 1/√D on it."""
    reduced: dict[tuple[int, int], Array] = {}
    found: dict[tuple[int, int], Array] = {}
    for i in range(len(corner)):
        for j in range(i, len(corner)):
            reduced[i, j] = corner[i, j] - sum(found[k, i] * reduced[k, j] for k in range(i))
            found[i, j] = reduced[i, j] / reduced[i, i] if j > i else jax.lax.rsqrt(reduced[i, i])
    return found


@jax.jit
def _substitute(
    multipliers: dict[tuple[int, int], Array], tile: Array, above: list[tuple[Tile, Tile]]
) -> Tile:
    """Forward substitution. Scaling comes last, so no result feeds another and all fuse."""
    rows: Tile = []
    for i, row in enumerate(tile):
        for left, right in above:
            row -= sum(a[i] * b for a, b in zip(left, right, strict=True))
        rows.append(row - sum(multipliers[k, i] * rows[k] for k in range(i)))
    return [row * multipliers[i, i] for i, row in enumerate(rows)]
