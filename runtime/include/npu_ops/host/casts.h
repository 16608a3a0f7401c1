// Conversions between vectors of floats and of integers as wide, in each of Cast's round modes.
#ifndef NPU_OPS_HOST_CASTS_H_
#define NPU_OPS_HOST_CASTS_H_

#include <limits>

#include "npu_ops/checked/modes.h"
#include "npu_ops/host/simd.h"

namespace npu_ops::simd {
inline namespace NPU_OPS_HOST_ISA {

// Whether there is an instruction that rounds a float32 to a whole number in this mode.
NPU_OPS_INLINE bool CanRound([[maybe_unused]] AscendC::RoundMode mode) {
#if defined(NPU_OPS_IS_avx512) || defined(NPU_OPS_IS_avx2) || defined(NPU_OPS_IS_neon)
  return mode != AscendC::RoundMode::CAST_ROUND;
#else
  return false;
#endif
}

NPU_OPS_INLINE Vec<float> Round(Vec<float> x, [[maybe_unused]] AscendC::RoundMode mode) {
  using AscendC::RoundMode;
#if defined(NPU_OPS_IS_avx512)
#define NPU_OPS_ROUND(x86, neon) _mm512_maskz_roundscale_ps(0xffff, x, _MM_FROUND_TO_##x86)
#elif defined(NPU_OPS_IS_avx2)
#define NPU_OPS_ROUND(x86, neon) _mm256_round_ps(x, _MM_FROUND_TO_##x86)
#elif defined(NPU_OPS_IS_neon)
#define NPU_OPS_ROUND(x86, neon) neon(x)
#else
#define NPU_OPS_ROUND(x86, neon) x
#endif
  if (mode == RoundMode::CAST_FLOOR) return NPU_OPS_ROUND(NEG_INF, vrndmq_f32);
  if (mode == RoundMode::CAST_CEIL) return NPU_OPS_ROUND(POS_INF, vrndpq_f32);
  if (mode == RoundMode::CAST_RINT) return NPU_OPS_ROUND(NEAREST_INT, vrndnq_f32);
  return NPU_OPS_ROUND(ZERO, vrndq_f32);
#undef NPU_OPS_ROUND
}

// Saturates, and gives 0 for NaN.
template <typename V>
NPU_OPS_INLINE auto ToInteger(V x, AscendC::RoundMode mode) {
  using AscendC::RoundMode;
  using T = Lane<V>;
  using Integers = Vec<Int<T>>;
  using Limits = std::numeric_limits<Int<T>>;
  constexpr T kBound = -T(Limits::min());
  if constexpr (sizeof(T) == 4) {
    if (CanRound(mode) && mode != RoundMode::CAST_TRUNC) {
      x = Round(x, mode);
      mode = RoundMode::CAST_TRUNC;
    }
  }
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
