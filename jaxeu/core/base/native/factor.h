// Cholesky factors of small matrices, one in each lane. A factor stays in cache from its entries to
// its solved columns, which are eliminated as further rows of it.
#pragma once

#include "vectors.h"

class Factor {
  static constexpr int TALL = 4, WIDE = 2;  // a tile, which is held in registers
  std::vector<Doubles> entries, pivots;
  int n, rows;

  // Rows reach only to the end of their diagonal tile, so that a factor of 32 fits in the cache.
  int length(int i) const { return std::min(n, (i / TALL + 1) * TALL) + 1; }
  size_t start(int i) const {
    size_t tiles = std::min(i, n) / TALL;
    return TALL * (TALL * tiles * (tiles + 1) / 2 + tiles) + (i - TALL * tiles) * length(i);
  }

  // Finishes the tile at (i, j), given the columns to its left.
  void eliminate(int i, int j) {
    Doubles tile[TALL][WIDE], *own = row(i), *earlier = row(j);
    int stride = length(i), their_stride = length(j);
    for (int r = 0; r < TALL; r++)
      for (int c = 0; c < WIDE; c++) tile[r][c] = own[r * stride + j + c];
    for (int k = 0; k < j; k++)
      for (int r = 0; r < TALL; r++)
        for (int c = 0; c < WIDE; c++) tile[r][c] -= own[r * stride + k] * earlier[c * their_stride + k];
    for (int c = 0; c < WIDE; c++) {
      if (j + c >= i)
        for (int r = 0; r < TALL; r++)
          if (i + r == j + c)
            for (int lane = 0; lane < LANES; lane++)
              pivots[j + c][lane] = 1 / std::sqrt(tile[r][c][lane]);
      for (int r = 0; r < TALL; r++) own[r * stride + j + c] = tile[r][c] *= pivots[j + c];
      for (int later = c + 1; later < WIDE; later++)
        for (int r = 0; r < TALL; r++)
          tile[r][later] -= tile[r][c] * earlier[later * their_stride + j + c];
    }
  }

 public:
  // The matrix is padded to whole tiles with the identity. Odd lengths spread it over the cache.
  Factor(int size, int columns) : n((size + TALL - 1) / TALL * TALL) {
    rows = n + (columns + TALL - 1) / TALL * TALL;
    entries.resize(start(rows)), pivots.resize(n);
  }

  Doubles* row(int i) { return entries.data() + start(i); }
  Doubles* column(int c) { return row(n + c); }

  // The lower triangle of `size` rows becomes L, and each column becomes L⁻¹ times itself.
  void solve(int size) {
    for (int i = size; i < n; i++) std::fill_n(row(i), length(i), Doubles{}), row(i)[i] = all(1);
    for (int i = 0; i < rows; i += TALL)
      for (int j = 0; j < std::min(n, i + TALL); j += WIDE) eliminate(i, j);
  }
};
