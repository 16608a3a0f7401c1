// Conversions between vectors of floats and of integers as wide, in each of Cast's round modes.
#ifndef NPU_OPS_HOST_CASTS_H_
#define NPU_OPS_HOST_CASTS_H_

#include <limits>

#include "npu_ops/checked/modes.h"
#include "npu_ops/host/simd.h"

namespace npu_ops::simd {
inline namespace NPU_OPS_HOST_ISA {

// Saturates, and gives 0 for NaN.
template <typename V>
NPU_OPS_INLINE auto ToInteger(V x, AscendC::RoundMode mode) {
  using AscendC::RoundMode;
  using T = Lane<V>;
  using Integers = Vec<Int<T>>;
  using Limits = std::numeric_limits<Int<T>>;
  constexpr T kBound = -T(Limits::min());
  const auto fits = (x < kBound) & (x >= -kBound);
  const V inside = fits ? x : V{};
  Integers result = __builtin_convertvector(inside, Integers);
  const V rest = inside - __builtin_convertvector(result, V);
  // A comparison gives -1 where it holds.
  if (mode == RoundMode::CAST_FLOOR) result += rest < 0;
  if (mode == RoundMode::CAST_CEIL) result -= rest > 0;
  if (mode == RoundMode::CAST_ROUND || mode == RoundMode::CAST_RINT) {
    const Integers away = mode == RoundMode::CAST_ROUND ? ~Integers{} : (result & 1) != 0;
    result += ((rest < T{-0.5}) | ((rest == T{-0.5}) & away)) -
              ((rest > T{0.5}) | ((rest == T{0.5}) & away));
  }
  result = x >= kBound ? Splat(Limits::max()) : result;
  return x < -kBound ? Splat(Limits::min()) : result;
}

template <typename T>
NPU_OPS_INLINE Vec<T> FromInteger(Vec<Int<T>> x, AscendC::RoundMode mode) {
  using AscendC::RoundMode;
  using V = Vec<T>;
  using Integers = Vec<Int<T>>;
  const V nearest = __builtin_convertvector(x, V);
  if (mode == RoundMode::CAST_NONE || mode == RoundMode::CAST_RINT) return nearest;
  // Each half converts exactly, which gives the exact error.
  const Integers low = x & ((Int<T>{1} << 4 * sizeof(T)) - 1);
  const V error = (__builtin_convertvector(x - low, V) - nearest) + __builtin_convertvector(low, V);
  const Integers outwards = (error > 0) == (nearest > 0);
  const V other = (V)((Integers)nearest - (outwards | 1));  // its neighbour on that side
  const Integers moves = mode == RoundMode::CAST_FLOOR  ? error < 0
                         : mode == RoundMode::CAST_CEIL ? error > 0
                         : mode == RoundMode::CAST_TRUNC
                             ? ~outwards
                             : outwards & (other - nearest == 2 * error);
  return (moves & (error != 0)) ? other : nearest;
}

}  // namespace NPU_OPS_HOST_ISA
}  // namespace npu_ops::simd

#endif  // NPU_OPS_HOST_CASTS_H_
