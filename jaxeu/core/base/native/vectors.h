// Vectors as wide as the instructions that this copy is built for, and exp and log on them.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

#ifndef VECTOR_BYTES
#define VECTOR_BYTES 16
#endif

typedef double Doubles __attribute__((vector_size(VECTOR_BYTES)));
typedef float Floats __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t Bits64 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t Bits32 __attribute__((vector_size(VECTOR_BYTES)));

constexpr int LANES = VECTOR_BYTES / sizeof(double);
constexpr double INF = std::numeric_limits<double>::infinity();
constexpr double LOG_2 = 0.6931471805599453;

template <class T> struct Format;
template <> struct Format<double> {
  using Vector = Doubles;
  using Bits = Bits64;
  using Word = uint64_t;
};
template <> struct Format<float> {
  using Vector = Floats;
  using Bits = Bits32;
  using Word = uint32_t;
};

inline Doubles all(double x) { return Doubles{} + x; }
// Both keep a NaN in the first argument.
template <class V> V least(V a, V b) { return b < a ? b : a; }
template <class V> V most(V a, V b) { return b > a ? b : a; }

inline double total(Doubles x) {
  double sum = 0;
  for (int lane = 0; lane < LANES; lane++) sum += x[lane];
  return sum;
}

// Zero below −700. Adding 1.5 × 2⁵² rounds to an integer, and leaves it in the low bits.
inline Doubles exp(Doubles x) {
  constexpr double SHIFT = 0x1.8p52, HIGH = 0x1.62e42feep-1, LOW = 0x1.a39ef35793c76p-33;
  Doubles shifted = x * (1 / LOG_2) + SHIFT, k = shifted - SHIFT;
  Doubles r = (x - k * HIGH) - k * LOW, r2 = r * r, r4 = r2 * r2;
  // Taylor's series, in groups that do not wait for each other.
  Doubles a = (1 / 2. + r * (1 / 6.)) + r2 * (1 / 24. + r * (1 / 120.));
  Doubles b = (1 / 720. + r * (1 / 5040.)) + r2 * (1 / 40320. + r * (1 / 362880.));
  Doubles c = (1 / 3628800. + r * (1 / 39916800.)) + r2 * (1 / 479001600.);
  Doubles series = 1 + (r + r2 * (a + r4 * (b + r4 * c)));
  return x < -700 ? Doubles{} : series * (Doubles)(((Bits64)shifted + 1023) << 52);
}

// (atanh(t) − t) / t³, from t².
template <class T, int TERMS, class V> V atanh_tail(V square) {
  V tail = V{} + T(1) / (2 * TERMS + 1);
  for (int k = TERMS - 1; k; k--) tail = tail * square + T(1) / (2 * k + 1);
  return tail;
}

// The k for which p / (2ᵏ m) is near 1, and 2ᵏ m. Both are normal numbers, and at most about 1.
template <class T, class V> std::pair<V, V> rescaled(V p, V m) {
  using Bits = typename Format<T>::Bits;
  using Word = typename Format<T>::Word;
  constexpr int FRACTION = std::numeric_limits<T>::digits - 1;
  constexpr Word ONE = Word(1) << FRACTION, BIAS = std::numeric_limits<T>::max_exponent;
  Bits biased = ((Bits)p - (Bits)m + (BIAS * ONE + ONE / 2)) >> FRACTION;
  V k = (V)(biased | (Bits)(V{} + T(ONE))) - T(ONE + BIAS);
  return {k, (V)((Bits)m + ((biased - BIAS) << FRACTION))};
}

template <class T, class V> V log_of(V x, T floor) {
  x = most(x, V{} + floor);
  auto [k, near] = rescaled<T>(x, V{} + 1);
  V t = (x - near) / (x + near), square = t * t;
  V tail = atanh_tail<T, std::numeric_limits<T>::digits / 5>(square);
  return k * T(LOG_2) + 2 * t * (1 + square * tail);
}
inline Doubles log(Doubles x) { return log_of(x, 1e-300); }

// p log(p/m) − p + m with no cancellation, as in numerics.divergence.
template <class T, class V> V divergence(V p, V m) {
  V floor = V{} + 4 * std::numeric_limits<T>::min();
  p = most(p, floor), m = most(m, floor);
  auto [k, near] = rescaled<T>(p, m);
  V t = (p - near) / (p + near), square = t * t;
  V tail = atanh_tail<T, std::numeric_limits<T>::digits / 5>(square);
  return t * (p - near) + p * (2 * t * square * tail + k * T(LOG_2)) + (m - near);
}
