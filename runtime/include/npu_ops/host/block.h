// A block is the few registers that a compute stage sees as one tensor. This moves one between
// memory and registers.
#ifndef NPU_OPS_HOST_BLOCK_H_
#define NPU_OPS_HOST_BLOCK_H_

#include "npu_ops/host/half.h"

namespace npu_ops::host {
inline namespace NPU_OPS_HOST_ISA {

inline constexpr int kVectors = simd::kTensorRegisters;
using Block = simd::Register[kVectors];

template <NpuOpsDType ResultType>
using Compute = std::conditional_t<ResultType == NPU_OPS_FLOAT64, double, float>;

template <typename T>
inline constexpr int kBlockLanes = kVectors * simd::kLanes<T>;

// `Locality` is 3 for the first-level cache, and 2 for the second.
template <int Bytes, bool ToWrite, int Locality = 3>
NPU_OPS_INLINE void Prefetch(const char* at, int64_t ahead) {
  NPU_OPS_UNROLL
  for (int line = 0; line < Bytes; line += 64) {
    __builtin_prefetch(reinterpret_cast<char*>(reinterpret_cast<uintptr_t>(at) + ahead + line),
                       ToWrite, Locality);
  }
}

template <typename T>
NPU_OPS_INLINE void Fill(Block& block, T value) {
  NPU_OPS_UNROLL
  for (int v = 0; v < kVectors; ++v) block[v] = (simd::Register)simd::Splat(value);
}

NPU_OPS_INLINE void LoadBlock(Block& block, const void* from) {
  NPU_OPS_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    block[v] = simd::Load<simd::Register>(static_cast<const char*>(from) + v * simd::kBytes);
  }
}

template <NpuOpsDType Format>
NPU_OPS_INLINE void WidenBlock(Block& block, const char* from) {
  NPU_OPS_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    block[v] = (simd::Register)simd::Widen<Format>(from + v * simd::kBytes / 2);
  }
}

// A store that streams bypasses the cache, and `to` must then be aligned.
template <int N>
NPU_OPS_INLINE void StoreBlock(void* to, const simd::Register (&registers)[N],
                               bool streams = false) {
  if (streams) {
    NPU_OPS_UNROLL
    for (int v = 0; v < N; ++v)
      simd::Stream(static_cast<char*>(to) + v * simd::kBytes, registers[v]);
  } else {
    NPU_OPS_UNROLL
    for (int v = 0; v < N; ++v)
      simd::Store(static_cast<char*>(to) + v * simd::kBytes, registers[v]);
  }
}

template <typename T>
NPU_OPS_INLINE void AddBlock(char* sums, const Block& terms) {
  NPU_OPS_UNROLL
  for (int v = 0; v < kVectors; ++v, sums += simd::kBytes) {
    simd::Store(sums, simd::Load<simd::Vec<T>>(sums) + (simd::Vec<T>)terms[v]);
  }
}

template <NpuOpsDType Format>
NPU_OPS_INLINE void NarrowBlock(void* to, const Block& block, bool streams) {
  using V = simd::Vec<float>;
  simd::Register narrow[kVectors / 2];
  NPU_OPS_UNROLL
  for (int v = 0; v < kVectors; v += 2) {
    narrow[v / 2] = simd::Narrow<Format>((V)block[v], (V)block[v + 1]);
  }
  StoreBlock(to, narrow, streams);
}

}  // namespace NPU_OPS_HOST_ISA
}  // namespace npu_ops::host

#endif  // NPU_OPS_HOST_BLOCK_H_
