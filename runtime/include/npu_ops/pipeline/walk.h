// A core's way through its tiles. It counts like an odometer, since division is slow there.
#ifndef NPU_OPS_PIPELINE_WALK_H_
#define NPU_OPS_PIPELINE_WALK_H_

#include "npu_ops/pipeline/parameters.h"

namespace npu_ops::pipeline {

// Where the share of `core` begins when `total` things are dealt out in order.
__aicore__ inline int64_t ShareStart(int64_t total, int64_t core, int64_t cores) {
  return total / cores * core + Smaller(total % cores, core);
}

struct Place {
  int64_t pieces[kMaxAxes];    // along each axis
  int32_t extents[kTileRank];  // along each of the tile's axes
  int64_t part;                // of its group
  uint32_t opens;              // a bit for each operand whose run starts here
};

class Walk {
 public:
  __aicore__ inline Walk(const StepView& step, int64_t core, int64_t cores)
      : step_(step), tiling_(*step.tiling) {
    const int64_t parts = tiling_.groups * tiling_.parts;
    part_ = ShareStart(parts, core, cores);
    tile_ = FirstTile(part_);
    end_ = FirstTile(ShareStart(parts, core + 1, cores));
    int64_t rest = tile_;
    for (int32_t axis = 0; axis < tiling_.rank; ++axis) {
      place_.pieces[axis] = rest % step.cuts[axis].count;
      rest /= step.cuts[axis].count;
    }
    EnterPart();
    Measure();
    place_.opens = ~0u;
  }

  __aicore__ inline const Place& Here() const { return place_; }

  // Returns false after the last tile, where every run ends.
  __aicore__ inline bool Advance() {
    place_.opens = ~0u;
    if (++tile_ == end_) return false;
    int32_t axis = 0;
    while (++place_.pieces[axis] == step_.cuts[axis].count) place_.pieces[axis++] = 0;
    Measure();
    const bool new_part = tile_ == part_end_;
    for (int32_t i = 0; i < (new_part ? step_.inputs : step_.inputs + step_.outputs); ++i) {
      if (axis < step_.passages[i].run_axes) place_.opens &= ~(1u << i);
    }
    if (new_part) {
      ++part_;
      EnterPart();
    }
    return true;
  }

 private:
  __aicore__ inline int64_t FirstTile(int64_t part) const {
    const int64_t grains = tiling_.group_tiles / tiling_.grain;
    return part / tiling_.parts * tiling_.group_tiles +
           ShareStart(grains, part % tiling_.parts, tiling_.parts) * tiling_.grain;
  }

  // A whole group ends where its runs do, and so needs no watching.
  __aicore__ inline void EnterPart() {
    place_.part = part_ % tiling_.parts;
    part_end_ = tiling_.parts == 1 ? end_ : FirstTile(part_ + 1);
  }

  __aicore__ inline void Measure() {
    for (int32_t k = 0; k < tiling_.tile_rank; ++k) {
      const int32_t axis = tiling_.axes[k].axis;
      place_.extents[k] = Extent(step_.cuts[axis], place_.pieces[axis]);
    }
  }

  const StepView& step_;
  const Tiling& tiling_;
  int64_t tile_, end_, part_, part_end_;
  Place place_;
};

// Up to the tile's last element, in whole repeats.
__aicore__ inline int32_t UsedLanes(const Tiling& tiling, const Place& place) {
  int32_t last = 0;
  for (int32_t k = 0; k < tiling.tile_rank; ++k) {
    last += (place.extents[k] - 1) * tiling.axes[k].pitch;
  }
  return RoundUp(last + 1, kRepeatLanes);
}

}  // namespace npu_ops::pipeline

#endif  // NPU_OPS_PIPELINE_WALK_H_
