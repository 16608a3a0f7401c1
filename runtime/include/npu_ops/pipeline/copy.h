// The copies that move a tile between global memory and its slot.
#ifndef NPU_OPS_PIPELINE_COPY_H_
#define NPU_OPS_PIPELINE_COPY_H_

#include "npu_ops/pipeline/walk.h"
#include "npu_ops/pipeline/work.h"

namespace npu_ops::pipeline {

// Repeated, it is an ordinary number in every floating-point dtype.
constexpr uint8_t kPaddingByte = 0x3f;

struct CopyShape {
  int32_t row_bytes, rows = 1, copies = 1;

  __aicore__ inline CopyShape(const Staging& staging, int32_t element_bytes, const int32_t* extents)
      : row_bytes(element_bytes) {
    for (int32_t i = 0; i < staging.moving_axes; ++i) {
      const int32_t k = staging.order[i];
      if (i < staging.row_axes) {
        row_bytes += (extents[k] - 1) * staging.pitch[k] * element_bytes;
      } else if (i < staging.copy_axes) {
        rows *= extents[k];
      } else {
        copies *= extents[k];
      }
    }
  }
};

__aicore__ inline int64_t TileOffset(const StepView& step, int32_t index, const Place& place) {
  const uint32_t summed = step.SummedAxes(index);
  int64_t offset = summed == 0 ? 0 : place.part * step.sums[index - step.inputs].part_stride;
  for (int32_t axis = 0; axis < step.tiling->rank; ++axis) {
    const int64_t piece = place.pieces[axis];
    offset +=
        step.StridesOf(index)[axis] * (Has(summed, axis) ? piece : Start(step.cuts[axis], piece));
  }
  return offset;
}

template <bool kInwards>
__aicore__ inline void CopyTile(const StepView& step, int32_t index, const Place& place,
                                const Bytes& buffer) {
  const Placement& operand = step.operands[index];
  const Staging& staging = step.passages[index].staging;
  const int64_t* strides = step.StridesOf(index);
  const TileAxis* axes = step.tiling->axes;
  const CopyShape shape(staging, operand.element_bytes, place.extents);
  uint32_t global_gap = 0, local_gap = 0;
  if (shape.rows > 1) {
    const int32_t k = staging.order[staging.row_axes];
    global_gap = static_cast<uint32_t>(strides[axes[k].axis] - shape.row_bytes);
    local_gap = (staging.pitch[k] * operand.element_bytes - shape.row_bytes) / kBlockBytes;
  }
  const AscendC::DataCopyExtParams rows{
      static_cast<uint16_t>(shape.rows), static_cast<uint32_t>(shape.row_bytes),
      kInwards ? global_gap : local_gap, kInwards ? local_gap : global_gap, 0};

  const int64_t offset = TileOffset(step, index, place);
  for (int32_t copy = 0; copy < shape.copies; ++copy) {
    int64_t global = offset;
    int32_t local = 0, rest = copy;
    for (int32_t i = staging.copy_axes; i < staging.moving_axes; ++i) {
      const int32_t k = staging.order[i], position = rest % place.extents[k];
      global += position * strides[axes[k].axis];
      local += position * staging.pitch[k] * operand.element_bytes;
      rest /= place.extents[k];
    }
    if constexpr (kInwards) {
      const bool pads = step.tiling->fills_padding != 0;
      const auto right = static_cast<uint8_t>(pads ? -shape.row_bytes & (kBlockBytes - 1) : 0);
      const AscendC::DataCopyPadExtParams<uint8_t> padding{pads, 0, right, kPaddingByte};
      AscendC::DataCopyPad(Slot(buffer, operand)[local], GlobalBytes(operand, global), rows,
                           padding);
    } else {
      AscendC::DataCopyPad(GlobalBytes(operand, global), Slot(buffer, operand)[local], rows);
    }
  }
}

}  // namespace npu_ops::pipeline

#endif  // NPU_OPS_PIPELINE_COPY_H_
