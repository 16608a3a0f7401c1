// The normal distribution's far tail, and the inverses of its distribution function and of erf.
#ifndef NPU_OPS_FUNCTIONS_NORMAL_H_
#define NPU_OPS_FUNCTIONS_NORMAL_H_

#include "npu_ops/functions/exponential.h"

namespace npu_ops {

namespace detail {

// erfc(size) e^(size^2), for a size that is not negative.
template <typename T>
__aicore__ inline void ScaledTail(const Tile<T>& tile, const Tensor<T>& dst,
                                  const Tensor<T>& size) {
  constexpr float kFit[] = {-4.534691e-05f, -0.00025816087f, 0.00093464163f, 0.0011464453f,
                            -0.011878473f,  0.034201924f,    -0.059639316f,  0.06481478f,
                            -0.02378072f,   -0.06781024f,    0.626504f};
  const Temporary<T> sum(tile);
  PolynomialOfAnySize<T>(tile, sum, size, 3.0f, kFit);
  AscendC::Adds(dst, size, 0.5f, tile.count);
  AscendC::Div(dst, sum, dst, tile.count);
}

// e^(factor size^2), with what rounding took from the square put back. The factor is a power of
// two, or its negative. `dst` is not `size`.
template <typename T>
__aicore__ inline void Gaussian(const Tile<T>& tile, const Tensor<T>& dst, const Tensor<T>& size,
                                float factor) {
  using namespace AscendC;
  const int32_t n = tile.count;
  const Temporary<T> head(tile), rest(tile);
  Mins(rest, size, 15.0f, n);  // the result is already zero or infinite
  Head<T>(head, rest, n);
  Add(dst, rest, head, n);
  Sub(rest, rest, head, n);
  Mul(rest, rest, dst, n);
  Mul(head, head, head, n);
  // The square is head + rest, of which dst gets the sum and rest what that lacks.
  Add(dst, head, rest, n);
  Sub(head, head, dst, n);
  Add(rest, rest, head, n);
  Muls(dst, dst, factor, n);
  Exp(dst, dst, n);
  Muls(rest, rest, factor, n);
  Adds(rest, rest, 1.0f, n);
  Mul(dst, dst, rest, n);
}

// Turns 1 - x^2 into erfinv(x) / x. With w = -ln(1 - x^2), that is a polynomial in w, and in the
// tails one in 1 / sqrt(w) times sqrt(w).
template <typename T>
__aicore__ inline void InverseOverArgument(const Tile<T>& tile, const Tensor<T>& gap) {
  constexpr float kNear[] = {-5.2300835e-09f, -3.4171213e-09f, 4.4486896e-07f,  -1.8997521e-06f,
                             -1.2695269e-05f, 0.00019554213f,  -0.00083619775f, -0.0057386574f,
                             0.24163039f,     1.6235421f};
  constexpr float kFar[] = {0.0054697026f, -0.003575661f, -0.011483284f,  0.0014933202f,
                            0.008645424f,  0.0061240904f, -0.0021879522f, 0.00881786f,
                            0.005037603f,  -0.049546685f, 0.959946f};
  using namespace AscendC;
  const int32_t n = tile.count;
  const Temporary<T> near(tile), root(tile), far(tile);
  const Mask is_near(tile);
  Ln(gap, gap, n);
  Abs(gap, gap, n);
  CompareScalar(is_near, gap, 6.25f, CMPMODE::LT, n);
  Sqrt(root, gap, n);
  Adds(gap, gap, -3.0f, n);
  PolynomialOf<T>(tile, near, gap, kNear);
  Duplicate(gap, 4.0f, n);
  DivInRange<T>(gap, gap, root, n);
  Adds(gap, gap, -1.0f, n);
  PolynomialOf<T>(tile, far, gap, kFar);
  Mul(far, far, root, n);
  Select(gap, is_near, near, far, kFromTensors, n);
}

}  // namespace detail

// erfc(x) e^(x^2).
template <typename T>
__aicore__ inline void Erfcx(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                             const AscendC::LocalTensor<T>& x) {
  using namespace AscendC;
  const int32_t n = tile.count;
  const Temporary<T> size(tile), tail(tile);
  const Mask positive(tile);
  CompareScalar(positive, x, 0.0f, CMPMODE::GE, n);
  Abs(size, x, n);
  detail::ScaledTail<T>(tile, tail, size);
  detail::Gaussian<T>(tile, dst, size, 1.0f);
  Add(dst, dst, dst, n);
  Sub(dst, dst, tail, n);
  Select(dst, positive, tail, dst, kFromTensors, n);
}

// The logarithm of the chance that a normal variable is below x.
template <typename T>
__aicore__ inline void LogNdtr(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                               const AscendC::LocalTensor<T>& x) {
  using namespace AscendC;
  const int32_t n = tile.count;
  const Temporary<T> size(tile), tail(tile);
  const Mask negative(tile);
  CompareScalar(negative, x, 0.0f, CMPMODE::LT, n);
  Abs(size, x, n);
  Muls(tail, size, 0.7071067812f, n);
  detail::ScaledTail<T>(tile, tail, tail);
  Muls(tail, tail, 0.5f, n);
  detail::Gaussian<T>(tile, dst, size, -0.5f);
  Mul(dst, dst, tail, n);
  Muls(dst, dst, -1.0f, n);
  Log1p(tile, dst, dst);
  const Temporary<T> half(tile);
  Ln(tail, tail, n);
  Muls(half, size, -0.5f, n);
  MulAddDst(tail, half, size, n);
  Select(dst, negative, tail, dst, kFromTensors, n);
}

template <typename T>
__aicore__ inline void Erfinv(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                              const AscendC::LocalTensor<T>& x) {
  using namespace AscendC;
  const int32_t n = tile.count;
  const Temporary<T> gap(tile);
  {
    const Temporary<T> other(tile);
    Muls(gap, x, -1.0f, n);
    Adds(gap, gap, 1.0f, n);
    Adds(other, x, 1.0f, n);
    Mul(gap, gap, other, n);
  }
  detail::InverseOverArgument<T>(tile, gap);
  Mul(dst, x, gap, n);
}

// The number below which a normal variable lies with the chance x: sqrt(2) erfinv(2x - 1).
template <typename T>
__aicore__ inline void Ndtri(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                             const AscendC::LocalTensor<T>& x) {
  using namespace AscendC;
  const int32_t n = tile.count;
  const Temporary<T> gap(tile);
  Muls(gap, x, -4.0f, n);
  Adds(gap, gap, 4.0f, n);
  Mul(gap, gap, x, n);
  detail::InverseOverArgument<T>(tile, gap);
  Adds(dst, x, -0.5f, n);
  Muls(dst, dst, 2.828427125f, n);
  Mul(dst, dst, gap, n);
}

}  // namespace npu_ops

#endif  // NPU_OPS_FUNCTIONS_NORMAL_H_
