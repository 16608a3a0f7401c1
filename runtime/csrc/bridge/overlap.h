// torch refuses a partial overlap only between dense tensors. With gaps or zero strides, as in
// `p /= p[:, :1]`, it lets the call through, and what is read depends on the order of the writes.
#pragma once

#include <ATen/core/Tensor.h>

#include <numeric>

namespace npu_ops {

// Whether writing `out` could change an element of `input` other than the one in its own place.
inline bool MayClobber(const at::Tensor& out, const at::Tensor& input) {
  if (!out.is_alias_of(input) || out.numel() == 0) return false;
  if (out.itemsize() != input.itemsize()) return true;
  const int64_t distance = input.storage_offset() - out.storage_offset();
  if (distance == 0 && out.sizes() == input.sizes() && out.strides() == input.strides())
    return false;

  int64_t grid = 0;  // divides every stride
  const auto reach = [&](const at::Tensor& tensor) {
    int64_t last = 0;
    for (int64_t axis = 0; axis < tensor.dim(); ++axis) {
      last += (tensor.size(axis) - 1) * tensor.stride(axis);
      if (tensor.size(axis) > 1) grid = std::gcd(grid, tensor.stride(axis));
    }
    return last;
  };
  const int64_t out_reach = reach(out), input_reach = reach(input);
  const bool interleaved = grid > 1 && distance % grid != 0;
  return distance <= out_reach && -distance <= input_reach && !interleaved;
}

}  // namespace npu_ops
