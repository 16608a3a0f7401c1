// Vector registers of the instruction set that this file is being compiled for.
// Everything is forced inline and lives in a namespace named after that set, so the linker can
// never hand one set's code to another's caller.
#ifndef NPU_OPS_HOST_SIMD_H_
#define NPU_OPS_HOST_SIMD_H_

#include <stdint.h>

#include <type_traits>

#if defined(__SSE2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define NPU_OPS_INLINE inline __attribute__((always_inline))
#define NPU_OPS_LIKELY(condition) __builtin_expect(condition, 1)
#define NPU_OPS_UNROLL _Pragma("GCC unroll 16")

namespace npu_ops::simd {
inline namespace NPU_OPS_HOST_ISA {

#if defined(NPU_OPS_IS_avx512)
inline constexpr int kBytes = 64;
#elif defined(NPU_OPS_IS_avx2)
inline constexpr int kBytes = 32;
#else
inline constexpr int kBytes = 16;
#endif

// In each tensor of an elementwise kernel. More would spill from the 16 registers of AVX2.
inline constexpr int kTensorRegisters = kBytes == 32 ? 2 : 4;

template <typename T, int Bytes>
struct VectorOf {
  typedef T Type __attribute__((vector_size(Bytes)));
};
template <typename T, int Bytes = kBytes>
using Vec = typename VectorOf<T, Bytes>::Type;

template <typename T>
inline constexpr int kLanes = kBytes / sizeof(T);

template <typename V>
using Lane = std::decay_t<decltype(V{}[0])>;

// The signed integer as wide as T. Comparisons give vectors of it, with all bits set or none.
template <typename T>
using Int = std::conditional_t<sizeof(T) == 8, int64_t,
                               std::conditional_t<sizeof(T) == 4, int32_t, int16_t>>;

using Register = Vec<int32_t>;

template <typename V>
NPU_OPS_INLINE V Load(const void* from) {
  V value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

template <typename V>
NPU_OPS_INLINE void Store(void* to, V value) {
  __builtin_memcpy(to, &value, sizeof value);
}

#if defined(NPU_OPS_IS_avx512)

NPU_OPS_INLINE __mmask64 FirstBytes(int bytes) {
  return bytes < kBytes ? (uint64_t{1} << bytes) - 1 : ~uint64_t{0};
}

// The first `bytes` of N registers, with `fill` in the bytes beyond. Whole registers are written,
// because a load cannot take its data from several recent stores.
template <int N>
NPU_OPS_INLINE void LoadPart(Register (&to)[N], const char* from, int bytes, char fill) {
  NPU_OPS_UNROLL
  for (int i = 0; i < N; ++i, bytes -= kBytes) {
    __m512i value = _mm512_set1_epi8(fill);
    if (bytes > 0) value = _mm512_mask_loadu_epi8(value, FirstBytes(bytes), from + i * kBytes);
    to[i] = (Register)value;
  }
}

NPU_OPS_INLINE void StorePart(char* to, const Register* from, int bytes) {
  for (int at = 0; at < bytes; at += kBytes) {
    _mm512_mask_storeu_epi8(to + at, FirstBytes(bytes - at), (__m512i)*from++);
  }
}

#else

template <int N>
NPU_OPS_INLINE void LoadPart(Register (&to)[N], const char* from, int bytes, char fill) {
  __builtin_memset(to, fill, sizeof to);
  __builtin_memcpy(to, from, bytes);
}

NPU_OPS_INLINE void StorePart(char* to, const Register* from, int bytes) {
  __builtin_memcpy(to, from, bytes);
}

#endif

// Stores past the cache, where there is an instruction for it. `to` is aligned to kBytes.
NPU_OPS_INLINE void Stream(void* to, Register value) {
#if defined(NPU_OPS_IS_avx512)
  _mm512_stream_si512(static_cast<__m512i*>(to), (__m512i)value);
#elif defined(NPU_OPS_IS_avx2)
  _mm256_stream_si256(static_cast<__m256i*>(to), (__m256i)value);
#elif defined(__SSE2__)
  _mm_stream_si128(static_cast<__m128i*>(to), (__m128i)value);
#else
  Store(to, value);
#endif
}

template <typename T>
NPU_OPS_INLINE Vec<T> Splat(T value) {
  return value - Vec<T>{};  // unlike adding zero, this keeps -0
}

// An integer in every lane, whose value is hidden from the compiler. When registers are short,
// g++ 12 would otherwise spend three instructions to rebuild it in each round of a loop.
template <typename T>
NPU_OPS_INLINE Vec<T> Constant(T value) {
  Vec<T> lanes = Splat(value);
#if defined(NPU_OPS_IS_avx2) || defined(NPU_OPS_IS_avx512)
  asm("" : "+v"(lanes));
#endif
  return lanes;
}

// 0, 1, 2 and so on.
template <typename T>
NPU_OPS_INLINE Vec<T> LaneNumbers() {
  Vec<T> numbers = {};
  _Pragma("GCC unroll 64") for (int i = 0; i < kLanes<T>; ++i) numbers[i] = i;
  return numbers;
}

// The lanes that `order` names, counting those of `a` and then those of `b`.
template <typename V>
NPU_OPS_INLINE V Shuffle(V a, V b, Vec<Int<Lane<V>>> order) {
#if defined(__clang__)
  constexpr int kCount = kLanes<Lane<V>>;
  V picked = {};
  for (int i = 0; i < kCount; ++i) picked[i] = (order[i] < kCount ? a : b)[order[i] % kCount];
  return picked;
#else
  return __builtin_shuffle(a, b, order);
#endif
}

template <typename T>
NPU_OPS_INLINE Vec<double> LoadAsDoubles(const T* from) {
#if defined(NPU_OPS_IS_avx512)
  if constexpr (sizeof(T) == 4) return _mm512_maskz_cvtps_pd(0xff, Load<__m256>(from));
#elif defined(NPU_OPS_IS_avx2)
  if constexpr (sizeof(T) == 4) return _mm256_cvtps_pd(Load<__m128>(from));
#endif
  return __builtin_convertvector((Load<Vec<T, kLanes<double> * sizeof(T)>>(from)), Vec<double>);
}

// One register's worth of the lanes, as doubles.
template <typename V>
NPU_OPS_INLINE Vec<double> AsDoubles(V values, int part) {
#if defined(NPU_OPS_IS_avx512)
  if constexpr (sizeof(Lane<V>) == 4) {
    return _mm512_maskz_cvtps_pd(0xff, part == 0 ? _mm512_maskz_extractf32x8_ps(0xff, values, 0)
                                                 : _mm512_maskz_extractf32x8_ps(0xff, values, 1));
  }
#endif
  return LoadAsDoubles(reinterpret_cast<const Lane<V>*>(&values) + part * kLanes<double>);
}

// a * b + c, rounded once except on the x86 baseline, which has no such instruction.
template <typename V>
NPU_OPS_INLINE V MulAdd(V a, V b, V c) {
  [[maybe_unused]] constexpr bool kSingle = sizeof(a[0]) == 4;
#if defined(NPU_OPS_IS_avx512)
  if constexpr (kSingle) return _mm512_fmadd_ps(a, b, c);
  if constexpr (!kSingle) return _mm512_fmadd_pd(a, b, c);
#elif defined(NPU_OPS_IS_avx2)
  if constexpr (kSingle) return _mm256_fmadd_ps(a, b, c);
  if constexpr (!kSingle) return _mm256_fmadd_pd(a, b, c);
#elif defined(__aarch64__)
  if constexpr (kSingle) return vfmaq_f32(c, a, b);
  if constexpr (!kSingle) return vfmaq_f64(c, a, b);
#else
  return a * b + c;
#endif
}

template <typename V>
NPU_OPS_INLINE V Sqrt(V x) {
  [[maybe_unused]] constexpr bool kSingle = sizeof(x[0]) == 4;
#if defined(NPU_OPS_IS_avx512)
  // The masked forms, because g++ 12 warns about its own header in the plain ones.
  if constexpr (kSingle) return _mm512_maskz_sqrt_ps(0xffff, x);
  if constexpr (!kSingle) return _mm512_maskz_sqrt_pd(0xff, x);
#elif defined(NPU_OPS_IS_avx2)
  if constexpr (kSingle) return _mm256_sqrt_ps(x);
  if constexpr (!kSingle) return _mm256_sqrt_pd(x);
#elif defined(__SSE2__)
  if constexpr (kSingle) return _mm_sqrt_ps(x);
  if constexpr (!kSingle) return _mm_sqrt_pd(x);
#elif defined(__aarch64__)
  if constexpr (kSingle) return vsqrtq_f32(x);
  if constexpr (!kSingle) return vsqrtq_f64(x);
#else
  for (unsigned i = 0; i < sizeof x / sizeof x[0]; ++i) x[i] = __builtin_sqrt(x[i]);
  return x;
#endif
}

// The greater or the lesser, in one instruction. NaN stays, if `limit` is neither that nor zero.
template <bool Greater, typename V>
NPU_OPS_INLINE V Limit(V x, V limit) {
  if constexpr (std::is_same_v<Lane<V>, float>) {
#if defined(NPU_OPS_IS_avx512)
    return Greater ? _mm512_maskz_max_ps(0xffff, limit, x) : _mm512_maskz_min_ps(0xffff, limit, x);
#elif defined(NPU_OPS_IS_avx2)
    return Greater ? _mm256_max_ps(limit, x) : _mm256_min_ps(limit, x);
#elif defined(__aarch64__)
    return Greater ? vmaxq_f32(limit, x) : vminq_f32(limit, x);
#endif
  }
  return (Greater ? limit > x : limit < x) ? limit : x;
}

// Whether any bit is set in both.
NPU_OPS_INLINE bool Overlap(Register a, Register b) {
#if defined(NPU_OPS_IS_avx512)
  return _mm512_test_epi32_mask((__m512i)a, (__m512i)b) != 0;
#elif defined(NPU_OPS_IS_avx2)
  return !_mm256_testz_si256((__m256i)a, (__m256i)b);
#else
  const auto both = (Vec<uint64_t>)(a & b);
  return (both[0] | both[1]) != 0;
#endif
}

}  // namespace NPU_OPS_HOST_ISA
}  // namespace npu_ops::simd

#endif  // NPU_OPS_HOST_SIMD_H_
