// The functions of npu_ops/functions.h whose methods are for floats, in float64: a lane at a time,
// by the C library.
#ifndef NPU_OPS_HOST_DOUBLE_FUNCTIONS_H_
#define NPU_OPS_HOST_DOUBLE_FUNCTIONS_H_

#include "npu_ops/kernel.h"

namespace npu_ops {

#define NPU_OPS_EACH_LANE(Name, call, ...)                                                   \
  NPU_OPS_INLINE void Name(const Tile<double>&, const AscendC::LocalTensor<double>& dst,     \
                           __VA_ARGS__) {                                                    \
    double results[simd::kTensorRegisters * simd::kLanes<double>];                           \
    _Pragma("GCC unroll 1") for (unsigned i = 0; i < sizeof results / sizeof(double); ++i) { \
      const auto lane = [i](const AscendC::LocalTensor<double>& of) {                        \
        return simd::Load<double>(reinterpret_cast<const double*>(of.registers) + i);        \
      };                                                                                     \
      results[i] = __builtin_##call;                                                         \
    }                                                                                        \
    __builtin_memcpy(dst.registers, results, sizeof results);                                \
  }
#define NPU_OPS_OF_ONE(Name, name) \
  NPU_OPS_EACH_LANE(Name, name(lane(a)), const AscendC::LocalTensor<double>& a)
#define NPU_OPS_OF_TWO(Name, name)                                                       \
  NPU_OPS_EACH_LANE(Name, name(lane(a), lane(b)), const AscendC::LocalTensor<double>& a, \
                    const AscendC::LocalTensor<double>& b)

NPU_OPS_OF_ONE(Erf, erf)
NPU_OPS_OF_ONE(Erfc, erfc)
NPU_OPS_OF_ONE(Sin, sin)
NPU_OPS_OF_ONE(Cos, cos)
NPU_OPS_OF_ONE(Tan, tan)
NPU_OPS_OF_ONE(Atan, atan)
NPU_OPS_OF_ONE(Exp2, exp2)
NPU_OPS_OF_ONE(Log2, log2)
NPU_OPS_OF_ONE(Log10, log10)
NPU_OPS_OF_ONE(Sinh, sinh)
NPU_OPS_OF_ONE(Cosh, cosh)
NPU_OPS_OF_TWO(Atan2, atan2)
NPU_OPS_OF_TWO(Pow, pow)
NPU_OPS_OF_TWO(Fmod, fmod)

#undef NPU_OPS_OF_TWO
#undef NPU_OPS_OF_ONE
#undef NPU_OPS_EACH_LANE

}  // namespace npu_ops

#endif  // NPU_OPS_HOST_DOUBLE_FUNCTIONS_H_
