// The 16-bit floats, one at a time, for the known-answer check.
#pragma once

#include <cmath>
#include <cstdint>

namespace npu_ops::ascend {

template <int kMantissaBits>
struct NarrowFloat {
  static constexpr int kOne = 1 << kMantissaBits;
  static constexpr int kTopExponent = 0x7fff >> kMantissaBits, kBias = kTopExponent / 2;

  uint16_t bits;

  // Truncates. A finite value must be zero or in the normal range.
  explicit NarrowFloat(float value) : bits(std::signbit(value) << 15) {
    if (!std::isfinite(value)) {
      bits |= kTopExponent * kOne + (std::isnan(value) ? kOne / 2 : 0);
    } else if (value != 0) {
      const int exponent = std::ilogb(value);
      const int mantissa = std::ldexp(std::abs(value), kMantissaBits - exponent) - kOne;
      bits |= (exponent + kBias) * kOne + mantissa;
    }
  }

  explicit operator double() const {
    const int exponent = (bits & 0x7fff) / kOne, mantissa = bits % kOne;
    const double sign = bits >> 15 ? -1 : 1;
    if (exponent == kTopExponent) return mantissa ? NAN : sign * INFINITY;
    return sign *
           std::ldexp(exponent ? kOne + mantissa : 2 * mantissa, exponent - kBias - kMantissaBits);
  }
};

using Float16 = NarrowFloat<10>;
using Bfloat16 = NarrowFloat<7>;

}  // namespace npu_ops::ascend
