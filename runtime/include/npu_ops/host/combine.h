// The arithmetic of a row kernel's reductions, on blocks.
#ifndef NPU_OPS_HOST_COMBINE_H_
#define NPU_OPS_HOST_COMBINE_H_

#include "npu_ops/action.h"
#include "npu_ops/host/block.h"

namespace npu_ops::host {
inline namespace NPU_OPS_HOST_ISA {

template <NpuOpsActionKind Kind, typename T>
struct Combining {
  using V = simd::Vec<T>;

  static constexpr T kIdentity = Kind == NPU_OPS_SUM   ? 0
                                 : Kind == NPU_OPS_MAX ? -__builtin_inf()
                                                       : __builtin_inf();

  // For vectors and for scalars. A NaN in either wins.
  template <typename U>
  static NPU_OPS_INLINE U Two(U total, U term) {
    if constexpr (Kind == NPU_OPS_SUM) return total + term;
    const U extreme = (Kind == NPU_OPS_MAX ? total > term : total < term) ? total : term;
    return total != total ? total : extreme;
  }

  static NPU_OPS_INLINE void Blocks(Block& totals, const Block& terms) {
    NPU_OPS_UNROLL
    for (int v = 0; v < kVectors; ++v) totals[v] = (simd::Register)Two((V)totals[v], (V)terms[v]);
  }

  static NPU_OPS_INLINE void Squares(Block& totals, const Block& roots) {
    static_assert(Kind == NPU_OPS_SUM);
    NPU_OPS_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      totals[v] = (simd::Register)simd::MulAdd((V)roots[v], (V)roots[v], (V)totals[v]);
    }
  }

  // Combines all the lanes with one total.
  static NPU_OPS_INLINE void IntoOne(double& total, const Block& block) {
    V all = Two((V)block[0], (V)block[1]);
    if constexpr (kVectors == 4) all = Two(all, Two((V)block[2], (V)block[3]));
    NPU_OPS_UNROLL
    for (int half = simd::kLanes<T> / 2; half > 0; half /= 2) {
      all = Two(all, simd::Shuffle(all, all, simd::LaneNumbers<simd::Int<T>>() ^ half));
    }
    total = Two<double>(total, all[0]);
  }

  // Combines each lane with a total of its own.
  static NPU_OPS_INLINE void IntoEach(double* totals, const Block& block) {
    NPU_OPS_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      NPU_OPS_UNROLL
      for (int part = 0; part < int{sizeof(double) / sizeof(T)}; ++part) {
        const auto before = simd::Load<simd::Vec<double>>(totals);
        simd::Store(totals, Two(before, simd::AsDoubles((V)block[v], part)));
        totals += simd::kLanes<double>;
      }
    }
  }
};

}  // namespace NPU_OPS_HOST_ISA
}  // namespace npu_ops::host

#endif  // NPU_OPS_HOST_COMBINE_H_
