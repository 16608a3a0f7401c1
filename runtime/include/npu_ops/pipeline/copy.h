// The copies that move a slab between global memory and its slot.
#ifndef NPU_OPS_PIPELINE_COPY_H_
#define NPU_OPS_PIPELINE_COPY_H_

#include "npu_ops/pipeline/walk.h"
#include "npu_ops/pipeline/work.h"

namespace npu_ops::pipeline {

struct CopyShape {
  int32_t line_bytes, lines = 1, copies = 1;

  __aicore__ inline CopyShape(const Staging& staging, int32_t element_bytes, const int32_t* extents)
      : line_bytes(staging.fields * element_bytes) {
    for (int32_t i = 0; i < staging.moving_axes; ++i) {
      const int32_t k = staging.order[i];
      if (i < staging.line_axes) {
        line_bytes += (extents[k] - 1) * staging.pitch[k] * element_bytes;
      } else if (i < staging.copy_axes) {
        lines *= extents[k];
      } else {
        copies *= extents[k];
      }
    }
  }
};

// One operand's copies. From one slab to the next it only adds to their address, and it works out
// their shape again only where a slab is short.
class Mover {
 public:
  __aicore__ inline void Start(const StepView& step, int32_t index, const Walk& walk) {
    const uint32_t summed = step.SummedAxes(index);
    part_stride_ = summed == 0 ? 0 : step.sums[index - step.inputs].part_stride;
    offset_ = 0;
    shorts_ = ~0u;
    int64_t wrapped = 0;
    for (int32_t axis = 0; axis < step.tiling->rank; ++axis) {
      const Cut& cut = step.cuts[axis];
      const int64_t stride = step.StridesOf(index)[axis] * (Has(summed, axis) ? 1 : cut.extent);
      offset_ += walk.Piece(axis) * stride;
      jumps_[axis] = stride - wrapped;
      wrapped += (cut.count - 1) * stride;
    }
  }

  __aicore__ inline void Follow(const Place& next) { offset_ += jumps_[next.advanced]; }

  template <bool kInwards>
  __aicore__ inline void Copy(const StepView& step, int32_t index, const Place& place,
                              const Bytes& buffer) {
    const Placement& operand = step.operands[index];
    const Staging& staging = step.passages[index].staging;
    if (place.shorts != shorts_) Shape<kInwards>(step, index, place);
    int64_t global = offset_ + (kInwards ? 0 : place.part * part_stride_);
    int32_t local = 0, positions[kSlabRank];
    for (int32_t i = staging.copy_axes; i < staging.moving_axes; ++i) positions[i] = 0;
    for (int32_t left = copies_;;) {
      if constexpr (kInwards) {
        const AscendC::DataCopyPadExtParams<uint8_t> padding{padding_ != 0, 0, padding_,
                                                             kPaddingByte};
        AscendC::DataCopyPad(Slot(buffer, operand)[local], GlobalBytes(operand, global), lines_,
                             padding);
      } else {
        AscendC::DataCopyPad(GlobalBytes(operand, global), Slot(buffer, operand)[local], lines_);
      }
      if (--left == 0) return;
      for (int32_t i = staging.copy_axes;; positions[i++] = 0) {
        const int32_t k = staging.order[i];
        const bool wraps = ++positions[i] == place.extents[k];
        const int32_t moved = wraps ? 1 - place.extents[k] : 1;
        global += moved * step.StridesOf(index)[step.tiling->axes[k].axis];
        local += moved * staging.pitch[k] * operand.element_bytes;
        if (!wraps) break;
      }
    }
  }

 private:
  template <bool kInwards>
  __aicore__ inline void Shape(const StepView& step, int32_t index, const Place& place) {
    const int32_t element_bytes = step.operands[index].element_bytes;
    const Staging& staging = step.passages[index].staging;
    const CopyShape shape(staging, element_bytes, place.extents);
    uint32_t global_gap = 0, local_gap = 0;
    if (shape.lines > 1) {
      const int32_t k = staging.order[staging.line_axes];
      const int64_t stride = step.StridesOf(index)[step.tiling->axes[k].axis];
      global_gap = static_cast<uint32_t>(stride - shape.line_bytes);
      local_gap =
          static_cast<uint32_t>(staging.pitch[k] * element_bytes - shape.line_bytes) / kBlockBytes;
    }
    lines_ = {static_cast<uint16_t>(shape.lines), static_cast<uint32_t>(shape.line_bytes),
              kInwards ? global_gap : local_gap, kInwards ? local_gap : global_gap, 0};
    padding_ = step.buffers->fills_padding != 0 ? -shape.line_bytes & (kBlockBytes - 1) : 0;
    copies_ = shape.copies;
    shorts_ = place.shorts;
  }

  int64_t offset_, part_stride_, jumps_[kMaxAxes];  // in bytes; a jump for each loop
  AscendC::DataCopyExtParams lines_;
  int32_t copies_;
  uint32_t shorts_;  // of the slab whose shape these are for
  uint8_t padding_;
};

}  // namespace npu_ops::pipeline

#endif  // NPU_OPS_PIPELINE_COPY_H_
