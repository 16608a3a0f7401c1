// Dense conversions between dtypes. Compiled for each instruction set.
#pragma once

#include <limits>

#include "npu_ops/host/half.h"

namespace npu_ops::host {
inline namespace NPU_OPS_HOST_ISA {

inline constexpr int kHalfBlock = 2 * simd::kLanes<float>;

template <typename From, typename To>
void Cast(To* to, const void* from, int64_t count) {
  const auto* values = static_cast<const From*>(from);
  for (int64_t i = 0; i < count; ++i) to[i] = static_cast<To>(values[i]);
}

// Only AVX-512 and NEON convert 64-bit lanes, so take 32-bit ones whenever the values fit.
template <typename To>
void CastInt64(To* to, const void* from, int64_t count) {
  const auto* values = static_cast<const int64_t*>(from);
#if defined(NPU_OPS_IS_avx2)
  uint64_t excess = 0;
  for (int64_t i = 0; i < count; ++i) {
    excess |= static_cast<uint64_t>(values[i]) + 0x80000000u;
    to[i] = static_cast<To>(static_cast<int32_t>(values[i]));
  }
  if (excess >> 32 == 0) return;
#endif
  Cast<int64_t>(to, values, count);
}

template <NpuOpsDType Format, typename To>
void CastHalf(To* to, const void* from, int64_t count) {
  constexpr int kLanes = simd::kLanes<float>;
  const auto* bits = static_cast<const uint16_t*>(from);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const auto values = simd::Widen<Format>(bits + i);
    simd::Store(to + i, __builtin_convertvector(values, simd::Vec<To, kLanes * sizeof(To)>));
  }
  uint16_t rest[kLanes] = {};
  __builtin_memcpy(rest, bits + i, (count - i) * sizeof *bits);
  const auto values = simd::Widen<Format>(rest);
  for (int lane = 0; lane < count - i; ++lane) to[i + lane] = values[lane];
}

template <typename To>
void ToCompute(To* to, const void* from, NpuOpsDType dtype, int64_t count) {
  switch (dtype) {
    case NPU_OPS_FLOAT16:
      return CastHalf<NPU_OPS_FLOAT16>(to, from, count);
    case NPU_OPS_BFLOAT16:
      return CastHalf<NPU_OPS_BFLOAT16>(to, from, count);
    case NPU_OPS_FLOAT32:
      return Cast<float>(to, from, count);
    case NPU_OPS_FLOAT64:
      return Cast<double>(to, from, count);
    case NPU_OPS_BOOL:
      // Any byte but 0 is true, as in a uint8 tensor viewed as bool.
      for (int64_t i = 0; i < count; ++i) to[i] = static_cast<const uint8_t*>(from)[i] != 0;
      return;
    case NPU_OPS_UINT8:
      return Cast<uint8_t>(to, from, count);
    case NPU_OPS_INT8:
      return Cast<int8_t>(to, from, count);
    case NPU_OPS_INT16:
      return Cast<int16_t>(to, from, count);
    case NPU_OPS_INT32:
      return Cast<int32_t>(to, from, count);
    case NPU_OPS_INT64:
      return CastInt64(to, from, count);
    case NPU_OPS_UINT16:
      return Cast<uint16_t>(to, from, count);
    case NPU_OPS_UINT32:
      return Cast<uint32_t>(to, from, count);
    default:
      return Cast<uint64_t>(to, from, count);
  }
}

template <NpuOpsDType Format>
void ToHalf(uint16_t* to, const float* from, int64_t count) {
  const auto narrow = [](const float* values) {
    using V = simd::Vec<float>;
    return simd::Narrow<Format>(simd::Load<V>(values), simd::Load<V>(values + kHalfBlock / 2));
  };
  int64_t i = 0;
  for (; i + kHalfBlock <= count; i += kHalfBlock) simd::Store(to + i, narrow(from + i));
  float rest[kHalfBlock] = {};
  __builtin_memcpy(rest, from + i, (count - i) * sizeof *from);
  const simd::Register bits = narrow(rest);
  __builtin_memcpy(to + i, &bits, (count - i) * sizeof *to);
}

// Narrows float32 or float64 values. It goes by chunks through the stack, so it works in place.
inline void Narrow(void* to, NpuOpsDType to_dtype, const void* from, bool from_double,
                   int64_t count) {
  constexpr int kChunk = 256;
  float chunk[kChunk];
  for (int64_t start = 0; start < count; start += kChunk) {
    const int64_t size = count - start < kChunk ? count - start : kChunk;
    if (from_double) {
      Cast<double>(chunk, static_cast<const double*>(from) + start, size);
    } else {
      Cast<float>(chunk, static_cast<const float*>(from) + start, size);
    }
    auto* halves = static_cast<uint16_t*>(to) + start;
    if (to_dtype == NPU_OPS_FLOAT16) {
      ToHalf<NPU_OPS_FLOAT16>(halves, chunk, size);
    } else if (to_dtype == NPU_OPS_BFLOAT16) {
      ToHalf<NPU_OPS_BFLOAT16>(halves, chunk, size);
    } else {
      __builtin_memcpy(static_cast<float*>(to) + start, chunk, size * sizeof(float));
    }
  }
}

#if defined(NPU_OPS_IS_avx512)
#define NPU_OPS_X86(name) _mm512_##name
#else
#define NPU_OPS_X86(name) _mm256_##name
#endif

// Rounds to nearest even and saturates, as a card does for these two types. NaN gives 0.
template <typename To, typename From>
void RoundToByte(void* __restrict to, const From* from, int64_t count) {
  constexpr From kLowest = std::numeric_limits<To>::min(),
                 kHighest = std::numeric_limits<To>::max();
  // Adding this leaves the nearest whole number in the low bits.
  constexpr From kRounder = sizeof(From) == 4 ? 0x1.8p23 : 0x1.8p52;
  int64_t i = 0;
#if defined(NPU_OPS_IS_avx512) || defined(NPU_OPS_IS_avx2)
  // The compiler does not use the packs that saturate.
  using V = simd::Vec<float>;
  const auto whole = [&](int vector) {
    const V x = simd::Load<V>(from + i + vector * simd::kLanes<float>);
    // A number too low to convert gives the lowest integer, and packing saturates.
    const V number = x == x ? simd::Limit<false>(x, simd::Splat(255.0f)) : V{};
#if defined(NPU_OPS_IS_avx512)
    return _mm512_maskz_cvtps_epi32(0xffff, number);
#else
    return _mm256_cvtps_epi32(number);
#endif
  };
  for (; sizeof(From) == 4 && i + simd::kBytes <= count; i += simd::kBytes) {
    const auto low = NPU_OPS_X86(packs_epi32)(whole(0), whole(1));
    const auto high = NPU_OPS_X86(packs_epi32)(whole(2), whole(3));
    const auto bytes =
        (simd::Register)(std::is_signed_v<To> ? NPU_OPS_X86(packs_epi16)(low, high)
                                              : NPU_OPS_X86(packus_epi16)(low, high));
    // Packing works within each 128 bits, which leaves groups of four bytes out of order.
    constexpr int kParts = simd::kBytes / 16;
    const simd::Register lanes = simd::LaneNumbers<int32_t>();
    simd::Store(static_cast<To*>(to) + i,
                simd::Shuffle(bytes, bytes, lanes % kParts * 4 + lanes / kParts));
  }
#endif
  for (; i < count; ++i) {
    const From number = from[i] == from[i] ? from[i] : 0;
    const From above = number > kLowest ? number : kLowest;
    const From rounded = (above < kHighest ? above : kHighest) + kRounder;
    static_cast<To*>(to)[i] = __builtin_bit_cast(simd::Int<From>, rounded);
  }
}

// Truncates. The bounds keep a kernel's NaN or huge value from being undefined behaviour.
template <typename To, typename From>
void Truncate(void* to, const From* from, int64_t count) {
  constexpr From kLowest = std::numeric_limits<To>::min();
  for (int64_t i = 0; i < count; ++i) {
    static_cast<To*>(to)[i] = from[i] >= -kLowest  ? std::numeric_limits<To>::max()
                              : from[i] >= kLowest ? static_cast<To>(from[i])
                              : from[i] < 0        ? std::numeric_limits<To>::min()
                                                   : 0;
  }
}

template <typename From>
void ToInteger(void* to, NpuOpsDType dtype, const From* from, int64_t count) {
  if (dtype == NPU_OPS_INT64) return Truncate<int64_t>(to, from, count);
  if (dtype == NPU_OPS_INT32) return Truncate<int32_t>(to, from, count);
  if (dtype == NPU_OPS_INT16) return Truncate<int16_t>(to, from, count);
  if (dtype == NPU_OPS_UINT8) return RoundToByte<uint8_t>(to, from, count);
  RoundToByte<int8_t>(to, from, count);
}

inline void Convert(void* to, NpuOpsDType to_dtype, const void* from, NpuOpsDType from_dtype,
                    int64_t count) {
  const bool to_integer = to_dtype > NPU_OPS_FLOAT64;
  if (to_integer && from_dtype == NPU_OPS_FLOAT64) {
    ToInteger(to, to_dtype, static_cast<const double*>(from), count);
  } else if (to_integer) {
    ToInteger(to, to_dtype, static_cast<const float*>(from), count);
  } else if (to_dtype == NPU_OPS_FLOAT64) {
    ToCompute(static_cast<double*>(to), from, from_dtype, count);
  } else if (to_dtype == NPU_OPS_FLOAT32 && to != from) {
    ToCompute(static_cast<float*>(to), from, from_dtype, count);
  } else {
    Narrow(to, to_dtype, from, from_dtype == NPU_OPS_FLOAT64, count);
  }
}

}  // namespace NPU_OPS_HOST_ISA
}  // namespace npu_ops::host
