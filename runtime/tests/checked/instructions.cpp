// A kernel for each instruction whose values test_instructions.py checks. Built for an
// instruction set, it exports them as plain functions; otherwise as an op library for the checker.
#include "npu_ops/arithmetic.h"

using namespace AscendC;
using namespace npu_ops;

namespace {

template <typename T>
__aicore__ inline LocalTensor<int32_t> Words(const LocalTensor<T>& tensor) {
  return tensor.template ReinterpretCast<int32_t>();
}

// Gives zero outside (1, 2) and (3, infinity), with each kind of logic.
template <typename T>
__aicore__ inline void KeepSome(const Tile<T>& tile, const LocalTensor<T>& y,
                                const LocalTensor<T>& x) {
  const int32_t n = tile.count;
  const Mask kept(tile), other(tile);
  CompareScalar(kept, x, 1.0f, CMPMODE::GT, n);
  CompareScalar(other, x, 2.0f, CMPMODE::GE, n);
  MaskNot(other, other, n);
  And(kept.ReinterpretCast<uint16_t>(), kept.ReinterpretCast<uint16_t>(),
      other.ReinterpretCast<uint16_t>(), n / 16);
  CompareScalar(other, x, 3.0f, CMPMODE::GT, n);
  MaskOr(kept, kept, other, n);
  PipeBarrier<PIPE_V>();
  Select(y, kept, x, 0.0f, SELMODE::VSEL_TENSOR_SCALAR_MODE, n);
}

template <typename T>
__aicore__ inline void HalveIfAllPositive(const Tile<T>& tile, const LocalTensor<T>& y,
                                          const LocalTensor<T>& x) {
  const Mask positive(tile);
  CompareScalar(positive, x, 0.0f, CMPMODE::GT, tile.count);
  Muls(y, x, All(positive, tile.count) ? 0.5f : 1.0f, tile.count);
}

}  // namespace

// clang-format off
#define CASTS(X, mode)                                                 \
  X(to_integer_##mode, Cast(Bits(y), x, RoundMode::CAST_##mode, n))    \
  X(from_integer_##mode, Cast(y, Bits(x), RoundMode::CAST_##mode, n))
#define KERNELS(X)                                                     \
  X(relu, Relu(y, x, n))                                               \
  X(floor_as_int32, Cast(Words(y), x, RoundMode::CAST_FLOOR, n);       \
    Cast(y, Words(y), RoundMode::CAST_RINT, n))                        \
  X(keep_some, KeepSome(tile, y, x))                                   \
  X(halve_if_all_positive, HalveIfAllPositive(tile, y, x))             \
  CASTS(X, RINT) CASTS(X, FLOOR) CASTS(X, CEIL) CASTS(X, ROUND) CASTS(X, TRUNC)
// clang-format on

#define DEFINE(name, ...)                                          \
  struct Kernel_##name : Elementwise {                             \
    template <typename T>                                          \
    __aicore__ static inline void Compute(const Tile<T>& tile) {   \
      const LocalTensor<T>&x = tile.input[0], &y = tile.output[0]; \
      [[maybe_unused]] const int32_t n = tile.count;               \
      __VA_ARGS__;                                                 \
    }                                                              \
  };
KERNELS(DEFINE)

#if defined(NPU_OPS_HOST_ISA)

template <typename Kernel, typename T>
void Run(const T* from, T* to, int64_t count) {
  simd::Register input[simd::kTensorRegisters], output[simd::kTensorRegisters];
  Tile<T> tile{};
  tile.input[0] = {input};
  tile.output[0] = {output};
  tile.count = simd::kTensorRegisters * simd::kLanes<T>;
  for (int64_t i = 0; i < count; i += tile.count) {
    __builtin_memcpy(input, from + i, sizeof input);
    Kernel::Compute(tile);
    __builtin_memcpy(to + i, output, sizeof output);
  }
}

#define EXPORT(name, ...)                                                         \
  extern "C" void name##_float32(const float* from, float* to, int64_t count) {   \
    Run<Kernel_##name>(from, to, count);                                          \
  }                                                                               \
  extern "C" void name##_float64(const double* from, double* to, int64_t count) { \
    Run<Kernel_##name>(from, to, count);                                          \
  }
KERNELS(EXPORT)

#else

#include "table.h"

#define DESCRIBE(name, ...) NPU_OPS_KERNEL(#name, Kernel_##name),
const NpuOpsKernel kKernels[] = {KERNELS(DESCRIBE)};

extern "C" const NpuOpsTable* npu_ops_table() { return TableOf(kKernels); }

#endif
