// What each instruction of npu_ops/instruction_table.h computes, on one register. The host backend
// and the checker both use this, so that they agree bit for bit.
#ifndef NPU_OPS_HOST_LANES_H_
#define NPU_OPS_HOST_LANES_H_

#include "npu_ops/checked/modes.h"
#include "npu_ops/host/exp.h"
#include "npu_ops/host/ln.h"

namespace npu_ops::lanes {
inline namespace NPU_OPS_HOST_ISA {

using simd::Lane;
using simd::Register;
using simd::Splat;

// Integer arithmetic wraps, as it does on the card.
template <typename V>
NPU_OPS_INLINE auto Wrap(V a) {
  if constexpr (std::is_integral_v<Lane<V>>) {
    return (simd::Vec<std::make_unsigned_t<Lane<V>>>)a;
  } else {
    return a;
  }
}

// For floats, NaN wins and -0 is below +0.
template <bool Greater, typename V>
NPU_OPS_INLINE V Extreme(V a, V b) {
  const V chosen = (Greater ? a > b : a < b) ? a : b;
  if constexpr (std::is_integral_v<Lane<V>>) return chosen;
  const auto a_bits = (Register)a, b_bits = (Register)b;
  const V tied = (V)(Greater ? a_bits & b_bits : a_bits | b_bits);
  return a != a ? a : (a == b ? tied : chosen);
}

// The same with a scalar, most often a constant that needs none of that care.
template <bool Greater, typename V>
NPU_OPS_INLINE V ExtremeWith(V a, Lane<V> s) {
  if (__builtin_constant_p(s) && (s < 0 || s > 0)) return simd::Limit<Greater>(a, Splat(s));
  return Extreme<Greater>(a, Splat(s));
}

// Every mode is false for NaN, NE included, as on an Atlas A2.
template <typename V>
NPU_OPS_INLINE auto Compare(V a, V b, AscendC::CMPMODE mode) {
  using AscendC::CMPMODE;
  switch (mode) {
    case CMPMODE::LT:
      return a < b;
    case CMPMODE::GT:
      return a > b;
    case CMPMODE::EQ:
      return a == b;
    case CMPMODE::LE:
      return a <= b;
    case CMPMODE::GE:
      return a >= b;
    default:
      return (a < b) | (a > b);
  }
}

// a * b + c. The checker can put one that rounds twice in its place.
struct Fused {
  template <typename V>
  NPU_OPS_INLINE V operator()(V a, V b, V c) const {
    return simd::MulAdd(a, b, c);
  }
};

// The operands are `a`, and `b` or the scalar `s`. The forms that read the destination get it as
// `d`, and a multiply-add as `fma`.
#define NPU_OPS_LANES(Name, operands, ...)      \
  struct Name {                                 \
    template <typename V, typename Fma = Fused> \
    static NPU_OPS_INLINE V Of operands {       \
      return (V)(__VA_ARGS__);                  \
    }                                           \
  };

// clang-format off
NPU_OPS_LANES(Abs, (V a), (Register)a & ~(Register)Splat(Lane<V>{-0.0}))
NPU_OPS_LANES(Sqrt, (V a), simd::Sqrt(a))
NPU_OPS_LANES(Ln, (V a), simd::Ln(a))
NPU_OPS_LANES(Exp, (V a), simd::Exp(a))
NPU_OPS_LANES(Relu, (V a), a <= 0 ? V{} : a)
NPU_OPS_LANES(Not, (V a), ~a)

NPU_OPS_LANES(Add, (V a, V b), Wrap(a) + Wrap(b))
NPU_OPS_LANES(Sub, (V a, V b), Wrap(a) - Wrap(b))
NPU_OPS_LANES(Mul, (V a, V b), Wrap(a) * Wrap(b))
NPU_OPS_LANES(Div, (V a, V b), a / b)
NPU_OPS_LANES(Max, (V a, V b), Extreme<true>(a, b))
NPU_OPS_LANES(Min, (V a, V b), Extreme<false>(a, b))
NPU_OPS_LANES(And, (V a, V b), a & b)
NPU_OPS_LANES(Or, (V a, V b), a | b)

NPU_OPS_LANES(Adds, (V a, Lane<V> s), Add::Of(a, Splat(s)))
NPU_OPS_LANES(Muls, (V a, Lane<V> s), Mul::Of(a, Splat(s)))
NPU_OPS_LANES(Maxs, (V a, Lane<V> s), ExtremeWith<true>(a, s))
NPU_OPS_LANES(Mins, (V a, Lane<V> s), ExtremeWith<false>(a, s))
// A card may shift by the whole width, and C++ may not.
NPU_OPS_LANES(ShiftLeft, (V a, Lane<V> s), s == 8 * sizeof s ? Wrap(V{}) : Wrap(a) << int(s))
NPU_OPS_LANES(ShiftRight, (V a, Lane<V> s), s == 8 * sizeof s ? a >> 1 >> int(s - 1) : a >> int(s))

NPU_OPS_LANES(FusedMulAdd, (V d, V a, V b, Fma fma = {}), fma(d, a, b))
NPU_OPS_LANES(MulAddDst, (V d, V a, V b, Fma fma = {}), fma(a, b, d))
NPU_OPS_LANES(Axpy, (V d, V a, Lane<V> s, Fma fma = {}), fma(a, Splat(s), d))
// clang-format on

#undef NPU_OPS_LANES

}  // namespace NPU_OPS_HOST_ISA
}  // namespace npu_ops::lanes

#endif  // NPU_OPS_HOST_LANES_H_
