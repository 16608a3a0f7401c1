#include "backends/checked/arithmetic.h"

#include "npu_ops/host/half.h"
#include "npu_ops/host/instructions.h"

namespace npu_ops::checked {
namespace {

using simd::Load;
using simd::Register;
using simd::Vec;
namespace rules = AscendC::lanes;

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
  if (rounding == Rounding::kMixed) step = (Register)((Vec<uint32_t>)bits * 0x9e3779b1) >> 31 | 1;
  const auto ordinary = [](Register x) {
    return ((x & INT32_MAX) > 0) & ((x & INT32_MAX) < 0x7f800000);
  };
  const auto moved = (Register)((Vec<uint32_t>)bits + (Vec<uint32_t>)step);
  return (Vec<float>)(ordinary(bits) & ordinary(moved) ? moved : bits);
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
  const int second = has_scalar ? 1 : 2;
  for (int64_t first = 0; first < lanes.count; first += 64) {
    uint64_t bits = 0, garbage = 0;
    for (int lane = 0; lane < 64; lane += kWords) {
      const int64_t at = 4 * (first + lane);
      const auto a = Load<Vec<T>>(lanes.data[1] + at);
      const auto b = has_scalar ? scalar : Load<Vec<T>>(lanes.data[2] + at);
      bits |= Compress(rules::Compare(a, b, AscendC::CMPMODE(lanes.mode))) << lane;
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

// The instructions that floats and integers share. Returns whether it was one of them.
template <typename T>
bool RunCommon(const Lanes& lanes, Vec<T> s) {
  using W = typename rules::Wrapping<T>::Type;
  const auto w = (Vec<W>)s;
  switch (lanes.opcode) {
      // clang-format off
    case NPU_OPS_OP_ADD: Map<W, 1, 2>(lanes, [](auto a, auto b) { return a + b; }); break;
    case NPU_OPS_OP_SUB: Map<W, 1, 2>(lanes, [](auto a, auto b) { return a - b; }); break;
    case NPU_OPS_OP_MUL: Map<W, 1, 2>(lanes, [](auto a, auto b) { return a * b; }); break;
    case NPU_OPS_OP_MAX: Map<T, 1, 2>(lanes, [](auto a, auto b) { return rules::Extreme<true>(a, b); }); break;
    case NPU_OPS_OP_MIN: Map<T, 1, 2>(lanes, [](auto a, auto b) { return rules::Extreme<false>(a, b); }); break;
    case NPU_OPS_OP_ADDS: Map<W, 1>(lanes, [=](auto a) { return a + w; }); break;
    case NPU_OPS_OP_MULS: Map<W, 1>(lanes, [=](auto a) { return a * w; }); break;
    case NPU_OPS_OP_MAXS: Map<T, 1>(lanes, [=](auto a) { return rules::Extreme<true>(a, s); }); break;
    case NPU_OPS_OP_MINS: Map<T, 1>(lanes, [=](auto a) { return rules::Extreme<false>(a, s); }); break;
    case NPU_OPS_OP_DUPLICATE: Map<T>(lanes, [=] { return s; }); break;
    default: return false;
      // clang-format on
  }
  return true;
}

void RunFloat(const Lanes& lanes) {
  using V = Vec<float>;
  const V s = simd::Splat(Load<float>(&lanes.scalar));
  if (RunCommon<float>(lanes, s)) return;
  const Rounding rounding = lanes.rounding;
  const auto multiply_add = [=](V a, V b, V c) {
    return rounding == Rounding::kNearest ? simd::MulAdd(a, b, c) : a * b + c;
  };
  switch (lanes.opcode) {
    case NPU_OPS_OP_DIV:
      return Map<float, 1, 2>(lanes, [=](V a, V b) { return Perturb(a / b, rounding); });
    case NPU_OPS_OP_SQRT:
      return Map<float, 1>(lanes, [=](V a) { return Perturb(simd::Sqrt(a), rounding); });
    case NPU_OPS_OP_LN:
      return Map<float, 1>(lanes, [=](V a) { return Perturb(simd::Ln(a), rounding); });
    case NPU_OPS_OP_ABS:
      return Map<int32_t, 1>(lanes, [](Register a) { return a & INT32_MAX; });
    case NPU_OPS_OP_FUSED_MUL_ADD:
      return Map<float, 0, 1, 2>(lanes, multiply_add);
    case NPU_OPS_OP_MUL_ADD_DST:
      return Map<float, 1, 2, 0>(lanes, multiply_add);
    case NPU_OPS_OP_AXPY:
      return Map<float, 1, 0>(lanes, [=](V a, V c) { return multiply_add(a, s, c); });
    case NPU_OPS_OP_SELECT:
    case NPU_OPS_OP_SELECT_SCALAR:
      return Select(lanes, (Register)s);
    default:
      return Compare<float>(lanes, s);
  }
}

template <typename T>
void RunInteger(const Lanes& lanes) {
  using Unsigned = std::make_unsigned_t<T>;
  const T scalar = Load<T>(&lanes.scalar);
  if (RunCommon<T>(lanes, simd::Splat(scalar))) return;
  // In two steps, because a card may shift by the whole width and C++ may not.
  const int half = scalar / 2, rest = scalar - half;
  switch (lanes.opcode) {
    case NPU_OPS_OP_AND:
      return Map<T, 1, 2>(lanes, [](auto a, auto b) { return a & b; });
    case NPU_OPS_OP_OR:
      return Map<T, 1, 2>(lanes, [](auto a, auto b) { return a | b; });
    case NPU_OPS_OP_NOT:
      return Map<T, 1>(lanes, [](auto a) { return ~a; });
    case NPU_OPS_OP_SHIFT_LEFT:
      return Map<Unsigned, 1>(lanes, [=](auto a) { return a << half << rest; });
    case NPU_OPS_OP_SHIFT_RIGHT:
      return Map<T, 1>(lanes, [=](auto a) { return a >> half >> rest; });
    default:
      if constexpr (sizeof(T) == 4) Compare<T>(lanes, simd::Splat(scalar));
  }
}

void Run(const Lanes& lanes) {
  switch (lanes.dtype) {
    case NPU_OPS_FLOAT32:
      return RunFloat(lanes);
    case NPU_OPS_INT32:
      return RunInteger<int32_t>(lanes);
    case NPU_OPS_UINT32:
      return RunInteger<uint32_t>(lanes);
    case NPU_OPS_INT16:
      return RunInteger<int16_t>(lanes);
    default:  // also Duplicate of the 16-bit floats
      return RunInteger<uint16_t>(lanes);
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
