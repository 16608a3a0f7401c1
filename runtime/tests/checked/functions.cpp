// A kernel for each function that test_functions.py checks. COARSE and SPECIAL choose those of the
// tests so named. Built for an instruction set, it exports them as plain functions; otherwise as an
// op library for the checker.
#include "npu_ops/functions.h"

using namespace npu_ops;

namespace {

template <typename T>
__aicore__ inline void Exp(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                           const AscendC::LocalTensor<T>& x) {
  AscendC::Exp(dst, x, tile.count);
}

// 1 where the mask is set, and 0 elsewhere.
template <typename T>
__aicore__ inline void SignBit(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                               const AscendC::LocalTensor<T>& x) {
#if !defined(NPU_OPS_HOST_ISA)
  --tile.pool.masks_taken;  // this mask is the caller's, and not of the function's own room
#endif
  const Mask negative(tile);
  npu_ops::SignBit(tile, negative, x);
  AscendC::Duplicate(dst, 1.0f, tile.count);
  AscendC::Select(dst, negative, dst, 0.0f, kOrScalar, tile.count);
}

}  // namespace

// clang-format off
#if defined(COARSE)
#define SPACE npu_ops::coarse::
#define FUNCTIONS(X)                                                                    \
  X(Exp, x) X(Exp2, x) X(Expm1, x) X(Ln, x) X(Log2, x) X(Log10, x) X(Log1p, x)          \
  X(Pow, x, y) X(Tanh, x) X(Sin, x) X(Cos, x) X(Erf, x) X(Erfc, x) X(NormalCdf, x)      \
  X(Gelu, x) X(Sigmoid, x) X(Softplus, x)
#elif defined(SPECIAL)
#define SPACE
#define FUNCTIONS(X)                                                                    \
  X(Lgamma, x) X(Digamma, x) X(Trigamma, x) X(I0, x) X(I0e, x) X(I1, x) X(I1e, x)       \
  X(Erfinv, x) X(Ndtri, x) X(Erfcx, x) X(LogNdtr, x)
#else
#define SPACE
#define FUNCTIONS(X)                                                                    \
  X(Exp, x) X(Sigmoid, x) X(Expm1, x) X(Log1p, x) X(Tanh, x) X(Sinh, x) X(Cosh, x)      \
  X(Exp2, x) X(Log2, x) X(Log10, x) X(Pow, x, y) X(Erf, x) X(Erfc, x)                   \
  X(Sin, x) X(Cos, x) X(Tan, x) X(Atan, x) X(Atan2, x, y) X(Gelu, x)                    \
  X(Floor, x) X(Ceil, x) X(Trunc, x) X(Round, x) X(Fmod, x, y) X(CopySign, x, y) X(SignBit, x)
#endif
// clang-format on

#if defined(NPU_OPS_HOST_ISA)

#define EXPORT_FOR(T, Name, ...)                                                    \
  extern "C" void Name##_##T(const T* xs, const T* ys, T* results, int64_t count) { \
    Tile<T> tile{};                                                                 \
    tile.count = simd::kTensorRegisters * simd::kLanes<T>;                          \
    const Temporary<T> x(tile), y(tile);                                            \
    for (int64_t i = 0; i < count; i += tile.count) {                               \
      __builtin_memcpy(x.registers, xs + i, tile.count * sizeof(T));                \
      __builtin_memcpy(y.registers, ys + i, tile.count * sizeof(T));                \
      SPACE Name(tile, x, __VA_ARGS__);                                             \
      __builtin_memcpy(results + i, x.registers, tile.count * sizeof(T));           \
    }                                                                               \
  }
#define EXPORT(...) EXPORT_FOR(float, __VA_ARGS__) EXPORT_FOR(double, __VA_ARGS__)
FUNCTIONS(EXPORT)

#else

#include "table.h"

// The attributes are the source that the destination also is, counted from 1, and how many
// temporaries and masks are left for the function.
#define DEFINE(Name, ...)                                                                \
  struct Kernel##Name : Elementwise {                                                    \
    static constexpr int kInputs = 2, kAttributes = 3;                                   \
    static void Compute(const Tile<float>& tile) {                                       \
      const AscendC::LocalTensor<float>& dst = tile.output[0];                           \
      const int shared = tile.attribute[0];                                              \
      if (shared) AscendC::Adds(Bits(dst), Bits(tile.input[shared - 1]), 0, tile.count); \
      [[maybe_unused]] const auto &x = shared == 1 ? dst : tile.input[0],                \
                                  &y = shared == 2 ? dst : tile.input[1];                \
      tile.pool.scratch_taken = NPU_OPS_MAX_SCRATCH - tile.attribute[1];                 \
      tile.pool.masks_taken = NPU_OPS_MAX_MASKS - tile.attribute[2];                     \
      SPACE Name(tile, dst, __VA_ARGS__);                                                \
    }                                                                                    \
  };
FUNCTIONS(DEFINE)

#define DESCRIBE(Name, ...) NPU_OPS_KERNEL(#Name, Kernel##Name),
const NpuOpsKernel kKernels[] = {FUNCTIONS(DESCRIBE)};

extern "C" const NpuOpsTable* npu_ops_table() { return TableOf(kKernels); }

#endif
