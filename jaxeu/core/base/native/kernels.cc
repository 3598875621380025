// What XLA calls. Each handler reads its arrays, and shares its loop among XLA's threads.
// All but the tables compute in double precision, whatever they are given.
#include <atomic>
#include <memory>
#include <thread>

#include "factor.h"
#include "quadrature.h"
#include "tables.h"
#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;
using Input = ffi::AnyBuffer;
using Output = ffi::Result<ffi::AnyBuffer>;

struct Array {
  void* data;
  bool wide;
  Array(const Input& array) : data(array.untyped_data()), wide(array.element_type() == ffi::F64) {}
  double operator[](size_t i) const { return wide ? ((double*)data)[i] : ((float*)data)[i]; }
  void set(size_t i, double x) const { wide ? ((double*)data)[i] = x : ((float*)data)[i] = x; }
};

// A lane for each of a batch's entries from `first` on. Past its end, lanes repeat the last.
struct Lanes {
  size_t entry[LANES];
  Lanes(size_t first, size_t batch) {
    for (int lane = 0; lane < LANES; lane++) entry[lane] = std::min(first + lane, batch - 1);
  }
  template <class T> Doubles gather(const T* first, size_t stride) const {
    Doubles x;
    for (int lane = 0; lane < LANES; lane++) x[lane] = first[entry[lane] * stride];
    return x;
  }
  template <class T> void scatter(T* first, size_t stride, Doubles x) const {
    for (int lane = 0; lane < LANES; lane++) first[entry[lane] * stride] = x[lane];
  }
  Doubles read(const Array& array, size_t stride, size_t offset) const {
    if (array.wide) return gather((double*)array.data + offset, stride);
    return gather((float*)array.data + offset, stride);
  }
  void write(const Array& array, size_t stride, size_t offset, Doubles x) const {
    if (array.wide) return scatter((double*)array.data + offset, stride, x);
    scatter((float*)array.data + offset, stride, x);
  }
};

int from_end(const Input& array, int axis) { return array.dimensions().end()[-axis]; }

// Calls worker()(i) for each i below `count`; one call takes about `cost` nanoseconds. The caller
// works too, and waits only for tasks that are under way, so a full pool cannot deadlock it.
template <class Make> ffi::Error share_out(ffi::ThreadPool& pool, size_t count, double cost, Make worker) {
  constexpr double TASK = 5e4, THREAD = 5e5;  // the nanoseconds that are worth one of each
  struct Progress { std::atomic<size_t> taken{0}, done{0}; };
  auto progress = std::make_shared<Progress>();
  size_t grain = 1 + TASK / (1 + cost);
  auto work = [progress, count, grain, &worker] {
    size_t first = progress->taken.fetch_add(grain), done = 0;
    if (first >= count) return;
    for (auto call = worker(); first < count; first = progress->taken.fetch_add(grain))
      for (size_t i = first; i < std::min(count, first + grain); i++) call(i), done++;
    progress->done += done;
  };
  size_t threads = std::min({size_t(pool.num_threads()), count, size_t(count * cost / THREAD)});
  for (size_t i = 1; i < threads; i++) pool.Schedule(decltype(work)(work));
  for (work(); progress->done < count;) std::this_thread::yield();
  return ffi::Error::Success();
}

size_t vectors(size_t count) { return (count + LANES - 1) / LANES; }

// [members, mixtures], three times → [mixtures]
ffi::Error information(ffi::ThreadPool pool, Input mean, Input std, Input weights, Output result) {
  size_t members = from_end(mean, 2), mixtures = from_end(mean, 1);
  return share_out(pool, vectors(mixtures), 100 * (members + 2), [&] {
    return [&, rule = Integrator(), each = Mixture<Doubles>(members)](size_t vector) mutable {
      Lanes lanes(vector * LANES, mixtures);
      for (size_t i = 0, at = 0; i < members; i++, at += mixtures)
        each[i] = {lanes.read(mean, 1, at), lanes.read(std, 1, at), lanes.read(weights, 1, at)};
      lanes.write(*result, 1, 0, rule.information(each, FINE));
    };
  });
}

// [the fields of Pairs, members, mixtures] → [mixtures]
ffi::Error fall(ffi::ThreadPool pool, Input fields, Output result) {
  size_t members = from_end(fields, 2), mixtures = from_end(fields, 1);
  return share_out(pool, mixtures, 1000 * (members + 2), [&] {
    return [&, rule = PairIntegrator(), pairs = std::vector<Pair>()](size_t mixture) mutable {
      pairs.clear();
      for (size_t i = 0; i < members; i++) {
        auto at = [&](int field) { return Array(fields)[(field * members + i) * mixtures + mixture]; };
        pairs.push_back({at(0), at(1), at(2), at(3), at(4), at(5)});
      }
      Array(*result).set(mixture, rule.fall(pairs));
    };
  });
}

// Solves `columns` by the matrices that `fill` writes, and shows `keep` the factors. The columns are
// [*batch, n, k], or if `transposed` [*batch, k, n].
template <class Fill, class Keep>
ffi::Error solve(ffi::ThreadPool& pool, Input columns, bool transposed, Array solved, Fill fill, Keep keep) {
  size_t batch = 1, n = from_end(columns, 2 - transposed), k = from_end(columns, 1 + transposed);
  size_t down = transposed ? 1 : k, across = transposed ? n : 1;
  for (size_t axis = 3; axis <= columns.dimensions().size(); axis++) batch *= from_end(columns, axis);
  return share_out(pool, vectors(batch), n * n * (2 + (n / 3. + k) / 8), [&] {
    return [&, given = Array(columns), factor = Factor(n, k)](size_t vector) mutable {
      Lanes lanes(vector * LANES, batch);
      fill(lanes, factor);
      for (size_t i = 0; i < n; i++)
        for (size_t c = 0; c < k; c++) factor.column(c)[i] = lanes.read(given, n * k, i * down + c * across);
      factor.solve(n);
      keep(lanes, factor);
      for (size_t i = 0; i < n; i++)
        for (size_t c = 0; c < k; c++) lanes.write(solved, n * k, i * down + c * across, factor.column(c)[i]);
    };
  });
}

// [batch, n, n] and [batch, n, k] → L and L⁻¹ columns
ffi::Error whiten(ffi::ThreadPool pool, Input grams, Input columns, Output factors, Output solved) {
  size_t n = from_end(grams, 1);
  auto fill = [n, grams = Array(grams)](const Lanes& lanes, Factor& factor) {
    for (size_t i = 0; i < n; i++)
      for (size_t j = 0; j <= i; j++) factor.row(i)[j] = lanes.read(grams, n * n, i * n + j);
  };
  auto keep = [n, factors = Array(*factors)](const Lanes& lanes, Factor& factor) {
    for (size_t i = 0; i < n; i++)
      for (size_t j = 0; j < n; j++)
        lanes.write(factors, n * n, i * n + j, j <= i ? factor.row(i)[j] : Doubles{});
  };
  return solve(pool, columns, false, *solved, fill, keep);
}

// L⁻¹ columns for a squared exponential kernel. Inputs [batch, n, d] are in lengthscales, and
// `variances` [batch, 2] are the kernel's and the noise's. The columns are transposed, [batch, k, n].
ffi::Error whiten_inputs(ffi::ThreadPool pool, Input x, Input variances, Input columns, Output solved) {
  size_t n = from_end(x, 2), d = from_end(x, 1);
  auto fill = [&](const Lanes& lanes, Factor& factor) {
    Doubles variance = lanes.read(variances, 2, 0), noise = lanes.read(variances, 2, 1);
    Doubles* axis = factor.column(0);  // which is free until the columns are read
    for (size_t c = 0; c < d; c++)
      for (size_t i = 0; i < n; i++) {
        Doubles *row = factor.row(i), here = axis[i] = lanes.read(x, n * d, i * d + c);
        for (size_t j = 0; j < i; j++)
          row[j] = (c ? row[j] : Doubles{}) - (here - axis[j]) * (here - axis[j]) / 2;
      }
    for (size_t i = 0; i < n; i++) {
      Doubles* row = factor.row(i);
      for (size_t j = 0; j < i; j++) row[j] = variance * exp(row[j]);
      row[i] = variance + noise + 0 * axis[i];
    }
  };
  return solve(pool, columns, true, *solved, fill, [](auto&, auto&) {});
}

// [members, candidates, a], [members, targets, b] and [members] → [candidates, targets]
ffi::Error shared(ffi::ThreadPool pool, Input ours, Input theirs, Input weights, Output result) {
  size_t members = from_end(ours, 3), candidates = from_end(ours, 2), a = from_end(ours, 1);
  size_t targets = from_end(theirs, 2), b = from_end(theirs, 1);
  auto in_precision = [&](auto zero) {
    auto data = [](const Input& array) { return (decltype(zero)*)array.untyped_data(); };
    Tables packed(data(theirs), data(weights), members, targets, b);
    return share_out(pool, candidates, a * b * targets * (members + 30) / 40., [&] {
      return [&, tables = packed](size_t i) mutable {
        tables.share(data(ours) + i * a, candidates * a, a, data(weights), data(*result) + i * targets);
      };
    });
  };
  return Array(ours).wide ? in_precision(0.0) : in_precision(0.0f);
}

// [members, inputs, classes] and [members] → [inputs], twice
ffi::Error split(ffi::ThreadPool pool, Input probs, Input weights, Output aleatoric, Output epistemic) {
  size_t members = from_end(probs, 3), inputs = from_end(probs, 2), classes = from_end(probs, 1);
  size_t block = 16 * (1 + 64 / classes);  // whole vectors, which stay in the cache
  auto in_precision = [&](auto zero) {
    auto data = [](const Input& array) { return (decltype(zero)*)array.untyped_data(); };
    return share_out(pool, (inputs + block - 1) / block, members * block * classes, [&] {
      return [&](size_t i) {
        size_t first = i * block, count = std::min(block, inputs - first);
        split_classes(data(probs) + first * classes, inputs * classes, data(weights), members, count,
                      classes, data(*aleatoric) + first, data(*epistemic) + first);
      };
    });
  };
  return Array(probs).wide ? in_precision(0.0) : in_precision(0.0f);
}

#pragma GCC visibility push(default)
#define BIND ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Arg<Input>()
#define THREE BIND.Arg<Input>().Arg<Input>().Ret<Input>()
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxeu_information, information, THREE);
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxeu_fall, fall, BIND.Ret<Input>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxeu_whiten, whiten, BIND.Arg<Input>().Ret<Input>().Ret<Input>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxeu_whiten_inputs, whiten_inputs, THREE);
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxeu_shared, shared, THREE);
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxeu_split, split, BIND.Arg<Input>().Ret<Input>().Ret<Input>());

// Asked of the narrowest copy, which runs anywhere.
extern "C" int jaxeu_widest_bytes() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq")) return 64;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return 32;
#endif
  return 16;
}
#pragma GCC visibility pop
