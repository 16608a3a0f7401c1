#include "tensor.h"

#include <cmath>
#include <cstring>
#include <type_traits>

namespace stand_in {
namespace {

// A 16-bit float with `kFraction` fraction bits.
template <int kFraction>
struct Narrow {
  static constexpr int kBias = (1 << (14 - kFraction)) - 1;
  static constexpr int kInfinity = (2 * kBias + 1) << kFraction;
  uint16_t bits;

  explicit Narrow(double value) {
    int magnitude = kInfinity + std::isnan(value);
    if (std::isfinite(value)) {
      const int exponent = std::max(std::ilogb(value), 1 - kBias);
      const int digits = std::nearbyint(std::ldexp(std::abs(value), kFraction - exponent));
      magnitude = std::min(((exponent + kBias - 1) << kFraction) + digits, kInfinity);
    }
    bits = std::signbit(value) << 15 | magnitude;
  }

  operator double() const {
    const int magnitude = bits & 0x7fff, field = std::max(magnitude >> kFraction, 1);
    double value = std::ldexp(magnitude - ((field - 1) << kFraction), field - kBias - kFraction);
    if (magnitude >= kInfinity) value = magnitude == kInfinity ? INFINITY : NAN;
    return bits >> 15 ? -value : value;
  }
};

template <typename Visit>
auto WithType(aclDataType dtype, Visit visit) {
  using std::type_identity;
  switch (dtype) {
      // clang-format off
    case ACL_BOOL: return visit(type_identity<bool>{});
    case ACL_UINT8: return visit(type_identity<uint8_t>{});
    case ACL_INT8: return visit(type_identity<int8_t>{});
    case ACL_INT16: return visit(type_identity<int16_t>{});
    case ACL_INT32: return visit(type_identity<int32_t>{});
    case ACL_INT64: return visit(type_identity<int64_t>{});
    case ACL_FLOAT16: return visit(type_identity<Narrow<10>>{});
    case ACL_BF16: return visit(type_identity<Narrow<7>>{});
    case ACL_FLOAT: return visit(type_identity<float>{});
    case ACL_DOUBLE: return visit(type_identity<double>{});
    case ACL_COMPLEX64: return visit(type_identity<std::complex<float>>{});
    case ACL_COMPLEX128: return visit(type_identity<Value>{});
    // clang-format on
    default:
      throw Failure{ACL_ERROR_INVALID_PARAM, "no dtype " + std::to_string(dtype)};
  }
}

}  // namespace

size_t ElementSize(aclDataType dtype) {
  return WithType(dtype, []<typename T>(std::type_identity<T>) { return sizeof(T); });
}

Value Load(aclDataType dtype, const void* element) {
  return WithType(dtype, [&]<typename T>(std::type_identity<T>) {
    return Value(*static_cast<const T*>(element));
  });
}

void Store(aclDataType dtype, void* element, Value value) {
  WithType(dtype, [&]<typename T>(std::type_identity<T>) {
    if constexpr (requires(T complex) { complex.imag(); }) {
      *static_cast<T*>(element) = T(value);
    } else {
      *static_cast<T*>(element) = T(value.real());
    }
  });
}

std::byte* Tensor::At(const Sizes& index) const {
  int64_t offset = 0;
  for (size_t back = 1; back <= std::min(sizes.size(), index.size()); ++back) {
    if (sizes.end()[-back] > 1) offset += index.end()[-back] * strides.end()[-back];
  }
  return Backing(data + offset * ElementSize(dtype), ElementSize(dtype));
}

void ForEachIndex(const Sizes& sizes, const std::function<void(const Sizes&)>& visit) {
  int64_t count = 1;
  for (const int64_t size : sizes) count *= size;
  for (Sizes index(sizes.size()); count-- > 0;) {
    visit(index);
    for (size_t axis = sizes.size(); axis-- > 0 && ++index[axis] == sizes[axis];) index[axis] = 0;
  }
}

Task CopyElements(const Tensor& out, const Tensor& in) {
  return [out, in] {
    ForEachIndex(out.sizes, [&](const Sizes& index) {
      std::memmove(out.At(index), in.At(index), ElementSize(out.dtype));
    });
  };
}

}  // namespace stand_in
