#include "backends/checked/arithmetic.h"

#include "npu_ops/host/half.h"
#include "npu_ops/host/lanes.h"
#include "planner/instruction.h"

namespace npu_ops::checked {
namespace {

using planner::Precision;
using planner::Signature;
using simd::Load;
using simd::Register;
using simd::Vec;

constexpr int kWords = simd::kLanes<int32_t>;

// to[i] = operation(i), a register at a time, where `operation` takes a byte offset.
template <typename Operation>
void Fill(uint8_t* to, int64_t bytes, Operation operation) {
  for (int64_t at = 0; at < bytes; at += simd::kBytes) {
    const auto result = operation(at);
    if (bytes - at >= simd::kBytes) {
      simd::Store(to + at, result);
    } else {
      const auto tail = result;
      __builtin_memcpy(to + at, &tail, bytes - at);
    }
  }
}

// Sets the destination from the tensors numbered kSources. Garbage in any spoils the lane.
template <typename T, int... kSources, typename Operation>
void Map(const Lanes lanes, Operation operation) {
  const int64_t bytes = lanes.count * sizeof(T);
  Fill(lanes.data[0], bytes, [&]([[maybe_unused]] int64_t at) {
    return operation(Load<Vec<T>>(lanes.data[kSources] + at)...);
  });
  Fill(lanes.garbage[0], bytes, [&]([[maybe_unused]] int64_t at) {
    return (Register{} | ... | Load<Register>(lanes.garbage[kSources] + at));
  });
}

// Zero, infinity and NaN stay as they are, and nothing becomes one of them.
Vec<float> Perturb(Vec<float> value, Rounding rounding) {
  if (rounding == Rounding::kNearest) return value;
  const auto bits = (Register)value;
  Register step = bits >> 31 | 1;
  if (rounding == Rounding::kDown) step = -step;
  if (rounding >= Rounding::kMixed) step = (Register)((Vec<uint32_t>)bits * 0x9e3779b1) >> 31 | 1;
  const auto ordinary = [](Register x) {
    return ((x & INT32_MAX) > 0) & ((x & INT32_MAX) < 0x7f800000);
  };
  const auto moved = (Register)((Vec<uint32_t>)bits + (Vec<uint32_t>)step);
  return (Vec<float>)(ordinary(bits) & ordinary(moved) ? moved : bits);
}

Vec<float> Flush(Vec<float> value) {
  const auto bits = (Register)value;
  return (Vec<float>)((bits & 0x7f800000) == 0 ? bits & INT32_MIN : bits);
}

Register LaneBits() {
  Register bits;
  for (int lane = 0; lane < kWords; ++lane) bits[lane] = 1 << lane;
  return bits;
}

// A register's worth of a bit mask, from lane `first` on, as whole lanes.
Register Expand(const uint8_t* mask, int64_t first) {
  return (simd::Splat<int32_t>(Load<uint16_t>(mask + first / 8) >> first % 8) & LaneBits()) != 0;
}

uint64_t Compress(Register lanes) {
#if defined(NPU_OPS_IS_avx512)
  return _mm512_movepi32_mask((__m512i)lanes);
#elif defined(NPU_OPS_IS_avx2)
  return _mm256_movemask_ps((__m256)lanes);
#else
  lanes &= LaneBits();
  return lanes[0] | lanes[1] | lanes[2] | lanes[3];
#endif
}

template <typename T>
void Compare(const Lanes lanes, Vec<T> scalar) {
  const bool has_scalar = lanes.opcode == NPU_OPS_OP_COMPARE_SCALAR;
  const auto mode = AscendC::CMPMODE(lanes.mode);
  const bool negates = mode == AscendC::CMPMODE::NE && lanes.nan_is_unequal;
  const int second = has_scalar ? 1 : 2;
  for (int64_t first = 0; first < lanes.count; first += 64) {
    uint64_t bits = 0, garbage = 0;
    for (int lane = 0; lane < 64; lane += kWords) {
      const int64_t at = 4 * (first + lane);
      const auto a = Load<Vec<T>>(lanes.data[1] + at);
      const auto b = has_scalar ? scalar : Load<Vec<T>>(lanes.data[2] + at);
      bits |= Compress(negates ? a != b : npu_ops::lanes::Compare(a, b, mode)) << lane;
      const Register spoilt =
          Load<Register>(lanes.garbage[1] + at) | Load<Register>(lanes.garbage[second] + at);
      garbage |= Compress(spoilt != 0) << lane;
    }
    simd::Store(lanes.data[0] + first / 8, bits);
    simd::Store(lanes.garbage[0] + first / 8, garbage);
  }
}

// Garbage in the lane that is not chosen does no harm.
void Select(const Lanes lanes, Register scalar) {
  const bool has_scalar = lanes.opcode == NPU_OPS_OP_SELECT_SCALAR;
  const auto choose = [&](uint8_t* const* tensors, int64_t at, Register instead) {
    const int64_t first = lanes.mode == 0 ? at / 4 % 64 : at / 4;
    const Register otherwise = has_scalar ? instead : Load<Register>(tensors[3] + at);
    return Expand(lanes.data[1], first) ? Load<Register>(tensors[2] + at) : otherwise;
  };
  Fill(lanes.data[0], 4 * lanes.count, [&](int64_t at) { return choose(lanes.data, at, scalar); });
  Fill(lanes.garbage[0], 4 * lanes.count, [&](int64_t at) {
    return choose(lanes.garbage, at, Register{}) |
           Expand(lanes.garbage[1], lanes.mode == 0 ? at / 4 % 64 : at / 4);
  });
}

template <typename Row, Signature kSignature, Precision kPrecision, typename T>
void RunRow(const Lanes& lanes, T s) {
  using V = Vec<T>;
  const Rounding rounding = lanes.rounding;
  const auto fma = [=](auto a, auto b, auto c) {
    return rounding == Rounding::kNearest ? simd::MulAdd(a, b, c) : a * b + c;
  };
  const bool flushes = lanes.flushes_subnormals || rounding == Rounding::kFlushing;
  const bool is_routine = lanes.is_routine;
  const auto of = [=](auto... a) {
    if constexpr (kPrecision == Precision::kExact) {
      return Row::Of(a...);
    } else {
      const V result = Perturb(Row::Of((flushes ? Flush(a) : a)...), rounding);
      // Huawei documents that the routine gives 0 there.
      if (std::is_same_v<Row, npu_ops::lanes::Sqrt> && is_routine) {
        return (((a > 0x1p126f) & (a < __builtin_inff())) & ...) ? V{} : result;
      }
      return flushes ? Flush(result) : result;
    }
  };
  if constexpr (kSignature == Signature::kUnary) Map<T, 1>(lanes, of);
  if constexpr (kSignature == Signature::kBinary) Map<T, 1, 2>(lanes, of);
  if constexpr (kSignature == Signature::kScalar)
    Map<T, 1>(lanes, [=](V a) { return Row::Of(a, s); });
  if constexpr (kSignature == Signature::kBinaryInto) {
    Map<T, 0, 1, 2>(lanes, [=](V d, V a, V b) { return Row::Of(d, a, b, fma); });
  }
  if constexpr (kSignature == Signature::kScalarInto) {
    Map<T, 0, 1>(lanes, [=](V d, V a) { return Row::Of(d, a, s, fma); });
  }
}

template <typename T, NpuOpsDType kDType>
void RunAs(const Lanes& lanes) {
  const T s = Load<T>(&lanes.scalar);
  switch (lanes.opcode) {
#define NPU_OPS_CASE(Name, OPCODE, number, form, dtypes, cycles, precision)                \
  case number:                                                                             \
    if constexpr (planner::types::k##dtypes >> kDType & 1) {                               \
      RunRow<npu_ops::lanes::Name, Signature::k##form, Precision::k##precision>(lanes, s); \
    }                                                                                      \
    return;
#define NPU_OPS_Unary NPU_OPS_CASE
#define NPU_OPS_Binary NPU_OPS_CASE
#define NPU_OPS_Scalar NPU_OPS_CASE
#define NPU_OPS_BinaryInto NPU_OPS_CASE
#define NPU_OPS_ScalarInto NPU_OPS_CASE
#define NPU_OPS_Own(...)
#define NPU_OPS_ROW(Name, OPCODE, number, form, ...) \
  NPU_OPS_##form(Name, OPCODE, number, form, __VA_ARGS__)
    NPU_OPS_INSTRUCTIONS(NPU_OPS_ROW)
    case NPU_OPS_OP_DUPLICATE:
      return Map<T>(lanes, [=] { return simd::Splat(s); });
    case NPU_OPS_OP_SELECT:
    case NPU_OPS_OP_SELECT_SCALAR:
      return Select(lanes, simd::Splat(Load<int32_t>(&lanes.scalar)));
    default:
      if constexpr (sizeof(T) == 4) Compare<T>(lanes, simd::Splat(s));
  }
}

void Run(const Lanes& lanes) {
  // Duplicate moves bits, which a signalling NaN would not survive as a float.
  if (lanes.dtype == NPU_OPS_FLOAT32 && lanes.opcode != NPU_OPS_OP_DUPLICATE) {
    return RunAs<float, NPU_OPS_FLOAT32>(lanes);
  }
  switch (lanes.dtype) {
    case NPU_OPS_INT32:
      return RunAs<int32_t, NPU_OPS_INT32>(lanes);
    case NPU_OPS_FLOAT32:
    case NPU_OPS_UINT32:
      return RunAs<uint32_t, NPU_OPS_UINT32>(lanes);
    case NPU_OPS_INT16:
      return RunAs<int16_t, NPU_OPS_INT16>(lanes);
    default:  // also Duplicate of the 16-bit floats
      return RunAs<uint16_t, NPU_OPS_UINT16>(lanes);
  }
}

void Widen(NpuOpsDType dtype, const uint8_t* from, float* to, int64_t count) {
  Fill(reinterpret_cast<uint8_t*>(to), 4 * count, [=](int64_t at) {
    return dtype == NPU_OPS_FLOAT16 ? simd::Widen<NPU_OPS_FLOAT16>(from + at / 2)
                                    : simd::Widen<NPU_OPS_BFLOAT16>(from + at / 2);
  });
}

void Narrow(NpuOpsDType dtype, const float* from, uint8_t* to, int64_t count) {
  Fill(to, 2 * count, [=](int64_t at) {
    const auto low = Load<Vec<float>>(from + at / 2),
               high = Load<Vec<float>>(from + at / 2 + kWords);
    return dtype == NPU_OPS_FLOAT16 ? simd::Narrow<NPU_OPS_FLOAT16>(low, high)
                                    : simd::Narrow<NPU_OPS_BFLOAT16>(low, high);
  });
}

}  // namespace

const Arithmetic arithmetic::NPU_OPS_HOST_ISA = {Run, Widen, Narrow};

}  // namespace npu_ops::checked
