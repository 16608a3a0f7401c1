// A core's way through its slabs. It counts like an odometer, since division is slow there.
#ifndef NPU_OPS_PIPELINE_WALK_H_
#define NPU_OPS_PIPELINE_WALK_H_

#include "npu_ops/pipeline/parameters.h"

namespace npu_ops::pipeline {

// Where the share of `core` begins when `total` things are dealt out in order.
__aicore__ inline int64_t ShareStart(int64_t total, int64_t core, int64_t cores) {
  return total / cores * core + Smaller(total % cores, core);
}

struct Place {
  int32_t extents[kSlabRank];  // along each of the slab's axes
  int32_t lanes;               // up to its last element, in whole repeats
  uint32_t shorts;             // a bit for each axis along which it is a short last piece
  uint32_t opens;              // a bit for each operand whose run starts here
  int32_t advanced;            // the outermost loop that moved on from the slab before
  int64_t part;                // of its group

  __aicore__ inline void CountLanes(const Tiling& tiling) {
    int32_t last = 0;
    for (int32_t k = 0; k < tiling.slab_rank; ++k) last += (extents[k] - 1) * tiling.axes[k].pitch;
    lanes = RoundUp(last + 1, kRepeatLanes);
  }
};

class Walk {
 public:
  __aicore__ inline Walk(const StepView& step, int64_t core, int64_t cores)
      : step_(step), tiling_(*step.tiling) {
    const int64_t parts = tiling_.groups * tiling_.parts;
    part_ = ShareStart(parts, core, cores);
    slab_ = FirstSlab(part_);
    end_ = FirstSlab(ShareStart(parts, core + 1, cores));
    int64_t rest = slab_;
    place_.shorts = 0;
    for (int32_t axis = 0; axis < tiling_.rank; ++axis) {
      const Cut& cut = step.cuts[axis];
      left_[axis] = cut.count - rest % cut.count;
      rest /= cut.count;
      if (cut.count == 1 && axis == first_loop_) ++first_loop_;
      if (cut.count * cut.extent != cut.size) ragged_ |= 1u << axis;
      if (left_[axis] == 1) place_.shorts |= ragged_ & 1u << axis;
      opens_[axis] = ~0u;
      for (int32_t i = 0; i < step.inputs + step.outputs; ++i) {
        if (axis < step.passages[i].run_axes) opens_[axis] &= ~(1u << i);
      }
    }
    EnterPart();
    Measure();
    place_.opens = ~0u;
  }

  __aicore__ inline const Place& Here() const { return place_; }
  __aicore__ inline int64_t Piece(int32_t axis) const {
    return step_.cuts[axis].count - left_[axis];
  }

  // Returns false after the last slab, where every run ends.
  __aicore__ inline bool Advance() {
    if (++slab_ == end_) {
      place_.opens = ~0u;
      return false;
    }
    int32_t axis = first_loop_;
    for (; --left_[axis] == 0; ++axis) left_[axis] = step_.cuts[axis].count;
    place_.advanced = axis;
    place_.opens = opens_[axis];
    const uint32_t shorts = (place_.shorts >> axis | (left_[axis] == 1)) << axis & ragged_;
    if (shorts != place_.shorts) {
      place_.shorts = shorts;
      Measure();
    }
    if (slab_ == part_end_) {
      place_.opens |= ~0u << step_.inputs;
      ++part_;
      EnterPart();
    }
    return true;
  }

 private:
  __aicore__ inline int64_t FirstSlab(int64_t part) const {
    const int64_t grains = tiling_.group_slabs / tiling_.grain;
    return part / tiling_.parts * tiling_.group_slabs +
           ShareStart(grains, part % tiling_.parts, tiling_.parts) * tiling_.grain;
  }

  // A whole group ends where its runs do, and so needs no watching.
  __aicore__ inline void EnterPart() {
    place_.part = part_ % tiling_.parts;
    part_end_ = tiling_.parts == 1 ? end_ : FirstSlab(part_ + 1);
  }

  __aicore__ inline void Measure() {
    for (int32_t k = 0; k < tiling_.slab_rank; ++k) {
      const SlabAxis& axis = tiling_.axes[k];
      place_.extents[k] = place_.shorts >> axis.axis & 1 ? axis.last : axis.extent;
    }
    place_.CountLanes(tiling_);
  }

  const StepView& step_;
  const Tiling& tiling_;
  int64_t slab_, end_, part_, part_end_;
  int64_t left_[kMaxAxes];    // pieces along each axis, this one included
  uint32_t opens_[kMaxAxes];  // when that loop advances
  uint32_t ragged_ = 0;       // a bit for each axis whose last piece is short
  int32_t first_loop_ = 0;    // of several pieces
  Place place_;
};

}  // namespace npu_ops::pipeline

#endif  // NPU_OPS_PIPELINE_WALK_H_
