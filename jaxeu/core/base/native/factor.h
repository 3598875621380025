// Cholesky factors of small matrices, one in each lane. A factor stays in cache from its entries to
// its solved columns, which are eliminated as further rows of it.
#pragma once

#include "vectors.h"

class Factor {
  static constexpr int TALL = 4, WIDE = 2;  // a tile, which is held in registers
  std::vector<Doubles> entries, pivots;
  int n, rows, stride;

  // Finishes the tile at (i, j), given the columns to its left.
  void eliminate(int i, int j) {
    Doubles tile[TALL][WIDE], *own = row(i), *earlier = row(j);
    for (int r = 0; r < TALL; r++)
      for (int c = 0; c < WIDE; c++) tile[r][c] = own[r * stride + j + c];
    for (int k = 0; k < j; k++)
      for (int r = 0; r < TALL; r++)
        for (int c = 0; c < WIDE; c++) tile[r][c] -= own[r * stride + k] * earlier[c * stride + k];
    for (int c = 0; c < WIDE; c++) {
      if (j + c >= i)
        for (int r = 0; r < TALL; r++)
          if (i + r == j + c)
            for (int lane = 0; lane < LANES; lane++)
              pivots[j + c][lane] = 1 / std::sqrt(tile[r][c][lane]);
      for (int r = 0; r < TALL; r++) own[r * stride + j + c] = tile[r][c] *= pivots[j + c];
      for (int later = c + 1; later < WIDE; later++)
        for (int r = 0; r < TALL; r++) tile[r][later] -= tile[r][c] * earlier[later * stride + j + c];
    }
  }

 public:
  // The matrix is padded to whole tiles with the identity. An odd stride spreads it over the cache.
  Factor(int size, int columns) : n((size + TALL - 1) / TALL * TALL), stride(n + 1) {
    rows = n + (columns + TALL - 1) / TALL * TALL;
    entries.resize(size_t(rows) * stride), pivots.resize(n);
  }

  Doubles* row(int i) { return entries.data() + size_t(i) * stride; }
  Doubles* column(int c) { return row(n + c); }

  // The lower triangle of `size` rows becomes L, and each column becomes L⁻¹ times itself.
  void solve(int size) {
    for (int i = size; i < n; i++) std::fill_n(row(i), n, Doubles{}), row(i)[i] = all(1);
    for (int i = 0; i < rows; i += TALL)
      for (int j = 0; j < std::min(n, i + TALL); j += WIDE) eliminate(i, j);
  }
};
