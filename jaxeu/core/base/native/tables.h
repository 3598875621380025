// Sums over categorical members.
#pragma once

#include <cstring>

#include "vectors.h"

// The aleatoric and epistemic parts of `count` inputs, as in decomposition.split_categorical.
// Lanes run along the inputs' classes, with `stride` from each member to the next.
template <class T>
void split_classes(const T* probs, size_t stride, const T* weights, size_t members, size_t count,
                   size_t classes, T* aleatoric, T* epistemic) {
  using Vector = typename Format<T>::Vector;
  constexpr size_t WIDTH = sizeof(Vector) / sizeof(T);
  size_t whole = count * classes / WIDTH, rest = count * classes % WIDTH;
  std::vector<Vector> mean(whole + 1), entropy(whole + 1), spread(whole + 1);
  auto for_each = [&](auto add) {
    for (size_t m = 0; m < members; m++) {
      Vector p, last = {};
      for (size_t i = 0; i < whole; i++)
        memcpy(&p, probs + m * stride + i * WIDTH, sizeof p), add(i, weights[m], p);
      if (rest) memcpy(&last, probs + m * stride + whole * WIDTH, rest * sizeof(T));
      if (rest) add(whole, weights[m], last);
    }
  };
  for_each([&](size_t i, T weight, Vector p) {
    mean[i] += weight * p;
    entropy[i] -= weight * p * log_of(p, 4 * std::numeric_limits<T>::min());
  });
  for_each([&](size_t i, T weight, Vector p) { spread[i] += weight * divergence<T>(p, mean[i]); });
  for (size_t input = 0, at = 0; input < count; input++) {
    double sums[2] = {};
    for (size_t c = 0; c < classes; c++, at++)
      sums[0] += entropy[at / WIDTH][at % WIDTH], sums[1] += spread[at / WIDTH][at % WIDTH];
    aleatoric[input] = sums[0], epistemic[input] = sums[1];
  }
}

// The information that two labels share, as in value.shared_information. Each entry of a joint
// table goes from the registers into its divergence, and is never stored.
template <class T> class Tables {
  using Vector = typename Format<T>::Vector;
  static constexpr int WIDTH = sizeof(Vector) / sizeof(T), TALL = 5, WIDE = 2;
  int members, classes, targets, tiles;
  // For each tile of the targets' classes: every member's weighted probabilities, and their sum.
  std::vector<Vector> packed, sums;
  std::vector<T> own;

 public:
  // `probs` is [members, targets, classes].
  Tables(const T* probs, const T* weights, int members, int targets, int classes)
      : members(members), classes(classes), targets(targets) {
    int columns = targets * classes;
    tiles = (columns + WIDE * WIDTH - 1) / (WIDE * WIDTH);
    packed.resize(size_t(tiles) * (members + 1) * WIDE), sums.resize(tiles * WIDE);
    for (int m = 0; m < members; m++)
      for (int column = 0; column < columns; column++) {
        Vector* tile = &packed[size_t(column / WIDTH / WIDE) * (members + 1) * WIDE];
        T share = weights[m] * probs[size_t(m) * columns + column];
        tile[m * WIDE + column / WIDTH % WIDE][column % WIDTH] = share;
        tile[members * WIDE + column / WIDTH % WIDE][column % WIDTH] += share;
      }
  }

  // One candidate's `count` classes, with `stride` from each member to the next.
  void share(const T* probs, size_t stride, int count, const T* weights, T* result) {
    std::fill(sums.begin(), sums.end(), Vector{});
    for (int first = 0; first < count; first += TALL) {
      T chances[TALL] = {};
      own.assign(members * TALL, 0);
      for (int m = 0; m < members; m++)
        for (int r = 0; r < std::min(TALL, count - first); r++)
          chances[r] += weights[m] * (own[m * TALL + r] = probs[m * stride + first + r]);
      for (int tile = 0; tile < tiles; tile++) {
        Vector joint[TALL][WIDE] = {}, *theirs = &packed[size_t(tile) * (members + 1) * WIDE];
        for (int m = 0; m < members; m++, theirs += WIDE)
          for (int r = 0; r < TALL; r++)
            for (int c = 0; c < WIDE; c++) joint[r][c] += own[m * TALL + r] * theirs[c];
        for (int r = 0; r < TALL; r++)
          for (int c = 0; c < WIDE; c++)
            sums[tile * WIDE + c] += divergence<T>(joint[r][c], chances[r] * theirs[c]);
      }
    }
    for (size_t target = 0, column = 0; target < size_t(targets); target++) {
      T sum = 0;
      for (int b = 0; b < classes; b++, column++) sum += sums[column / WIDTH][column % WIDTH];
      result[target] = sum;
    }
  }
};
