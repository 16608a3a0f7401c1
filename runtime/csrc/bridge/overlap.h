// torch refuses a partial overlap only between dense tensors. With gaps or zero strides, as in
// `p /= p[:, :1]`, it lets the call through, and what is read depends on the order of the writes.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <numeric>

namespace npu_ops {

// Whether two of its elements could be the same memory, as in the windows of `unfold`.
inline bool MayOverlapItself(const at::Tensor& tensor) {
  if (tensor.is_non_overlapping_and_dense()) return false;
  c10::SmallVector<std::pair<int64_t, int64_t>, 6> axes;
  for (int64_t axis = 0; axis < tensor.dim(); ++axis) {
    if (tensor.size(axis) > 1) axes.emplace_back(tensor.stride(axis), tensor.size(axis));
  }
  std::ranges::sort(axes);
  int64_t last = 0;
  for (const auto& [stride, size] : axes) {
    if (stride <= last) return true;
    last += (size - 1) * stride;
  }
  return false;
}

// By addresses, since two storages can share memory, as after DLPack.
inline bool MayShareElements(const at::Tensor& a, const at::Tensor& b) {
  if (a.device() != b.device() || a.numel() == 0 || b.numel() == 0) return false;
  int64_t grid = 0;  // divides every stride, in bytes
  const auto reach = [&](const at::Tensor& tensor) {
    int64_t end = tensor.element_size();
    for (int64_t axis = 0; axis < tensor.dim(); ++axis) {
      const int64_t stride = tensor.stride(axis) * tensor.element_size();
      end += (tensor.size(axis) - 1) * stride;
      if (tensor.size(axis) > 1) grid = std::gcd(grid, stride);
    }
    return end;
  };
  const int64_t a_reach = reach(a), b_reach = reach(b);
  const int64_t distance = reinterpret_cast<intptr_t>(b.const_data_ptr()) -
                           reinterpret_cast<intptr_t>(a.const_data_ptr());
  if (distance >= a_reach || -distance >= b_reach) return false;
  if (grid == 0) return true;
  const int64_t phase = (distance % grid + grid) % grid;
  const bool interleaved = phase >= a.element_size() && phase + b.element_size() <= grid;
  return !interleaved;
}

// Whether writing `out` could change an element of `input` other than the one in its own place.
inline bool MayClobber(const at::Tensor& out, const at::Tensor& input) {
  const bool same = out.const_data_ptr() == input.const_data_ptr() &&
                    out.itemsize() == input.itemsize() && out.sizes() == input.sizes() &&
                    out.strides() == input.strides();
  return same ? MayOverlapItself(out) : MayShareElements(out, input);
}

}  // namespace npu_ops
