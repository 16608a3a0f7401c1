// The functions of npu_ops/functions.h whose methods are for floats, in float64: a lane at a time,
// by the C library or by special_doubles.h.
#ifndef NPU_OPS_HOST_DOUBLE_FUNCTIONS_H_
#define NPU_OPS_HOST_DOUBLE_FUNCTIONS_H_

#include "npu_ops/host/special_doubles.h"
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
      results[i] = call;                                                                     \
    }                                                                                        \
    __builtin_memcpy(dst.registers, results, sizeof results);                                \
  }
#define NPU_OPS_OF_ONE(Name, name) \
  NPU_OPS_EACH_LANE(Name, name(lane(a)), const AscendC::LocalTensor<double>& a)
#define NPU_OPS_OF_TWO(Name, name)                                                       \
  NPU_OPS_EACH_LANE(Name, name(lane(a), lane(b)), const AscendC::LocalTensor<double>& a, \
                    const AscendC::LocalTensor<double>& b)

NPU_OPS_OF_ONE(Erf, __builtin_erf)
NPU_OPS_OF_ONE(Erfc, __builtin_erfc)
NPU_OPS_OF_ONE(Sin, __builtin_sin)
NPU_OPS_OF_ONE(Cos, __builtin_cos)
NPU_OPS_OF_ONE(Tan, __builtin_tan)
NPU_OPS_OF_ONE(Atan, __builtin_atan)
NPU_OPS_OF_ONE(Exp2, __builtin_exp2)
NPU_OPS_OF_ONE(Log2, __builtin_log2)
NPU_OPS_OF_ONE(Log10, __builtin_log10)
NPU_OPS_OF_ONE(Sinh, __builtin_sinh)
NPU_OPS_OF_ONE(Cosh, __builtin_cosh)
NPU_OPS_OF_ONE(Lgamma, __builtin_lgamma)
NPU_OPS_OF_ONE(Digamma, special::Digamma)
NPU_OPS_OF_ONE(Trigamma, special::Trigamma)
NPU_OPS_OF_ONE(Erfcx, special::Erfcx)
NPU_OPS_OF_ONE(LogNdtr, special::LogNdtr)
NPU_OPS_OF_ONE(Erfinv, special::Erfinv)
NPU_OPS_OF_ONE(Ndtri, special::Ndtri)
NPU_OPS_EACH_LANE(I0, special::Bessel(0, false, lane(a)), const AscendC::LocalTensor<double>& a)
NPU_OPS_EACH_LANE(I0e, special::Bessel(0, true, lane(a)), const AscendC::LocalTensor<double>& a)
NPU_OPS_EACH_LANE(I1, special::Bessel(1, false, lane(a)), const AscendC::LocalTensor<double>& a)
NPU_OPS_EACH_LANE(I1e, special::Bessel(1, true, lane(a)), const AscendC::LocalTensor<double>& a)
NPU_OPS_OF_TWO(Atan2, __builtin_atan2)
NPU_OPS_OF_TWO(Pow, __builtin_pow)
NPU_OPS_OF_TWO(Fmod, __builtin_fmod)

#undef NPU_OPS_OF_TWO
#undef NPU_OPS_OF_ONE
#undef NPU_OPS_EACH_LANE

}  // namespace npu_ops

#endif  // NPU_OPS_HOST_DOUBLE_FUNCTIONS_H_
