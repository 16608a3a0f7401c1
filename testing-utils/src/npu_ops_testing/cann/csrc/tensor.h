// Tensors in device memory, for the stand-in's versions of CANN's own operators.
#pragma once

#include <complex>

#include "stand_in.h"

namespace stand_in {

using Sizes = std::vector<int64_t>;
using Value = std::complex<double>;

struct Tensor {
  aclDataType dtype;
  Sizes sizes, strides;
  const std::byte* data;  // the first element's device address

  // The element at `index` of a shape that this tensor broadcasts to.
  std::byte* At(const Sizes& index) const;
};

size_t ElementSize(aclDataType dtype);
Value Load(aclDataType dtype, const void* element);
void Store(aclDataType dtype, void* element, Value value);

// Visits every index of a shape, in row-major order.
void ForEachIndex(const Sizes& sizes, const std::function<void(const Sizes&)>& visit);

// Bit for bit, between tensors of one dtype.
Task CopyElements(const Tensor& out, const Tensor& in);

}  // namespace stand_in
