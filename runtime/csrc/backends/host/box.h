// Walks a strided box of elements, two axes at a time.
#pragma once

#include "backends/host/movers.h"
#include "launch/launch.h"

namespace npu_ops::host {

// A box as two tensors see it: one strided, and one packed with the box's axes in order.
class Box {
 public:
  // Add axes innermost first. One that continues the last in both tensors merges with it.
  void Add(int64_t size, int64_t stride, int64_t packed_stride) {
    if (size == 1) return;
    if (Axis* last = rank_ > 0 ? &axes_[rank_ - 1] : nullptr;
        last && stride == last->size * last->stride && packed_stride == last->size * last->packed) {
      last->size *= size;
    } else {
      axes_[rank_++] = {size, stride, packed_stride};
    }
  }

  bool IsDense() const {
    return rank_ == 0 || (rank_ == 1 && axes_[0].stride == 1 && axes_[0].packed == 1);
  }

  // Calls visit(offset, packed_offset, pitch, plane), in the packed tensor's order. A plane's
  // columns are adjacent in the packed tensor, and its rows are `pitch` apart.
  template <typename Visit>
  void ForEachPlane(Visit visit) const {
    int next = 0;
    const Axis columns = rank_ > 0 && axes_[0].packed == 1 ? axes_[next++] : Axis{1, 1, 1};
    const Axis rows = next < rank_ ? axes_[next++] : Axis{1, 0, 0};
    const Plane plane = {columns.size, columns.stride, rows.size, rows.stride};
    const auto walk = [&](const auto& self, int axis, int64_t offset, int64_t packed) -> void {
      if (axis < next) return visit(offset, packed, rows.packed, plane);
      for (int64_t i = 0; i < axes_[axis].size; ++i) {
        self(self, axis - 1, offset + i * axes_[axis].stride, packed + i * axes_[axis].packed);
      }
    };
    walk(walk, rank_ - 1, 0, 0);
  }

 private:
  struct Axis {
    int64_t size, stride, packed;
  };
  Axis axes_[kMaxRank];
  int rank_ = 0;
};

}  // namespace npu_ops::host
