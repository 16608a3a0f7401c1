#include "planner/staging.h"

#include <limits>

namespace npu_ops::planner {
namespace {

class Stager {
 public:
  Stager(int operand, int fields, const Layout& layout)
      : layout_(layout),
        tiling_(layout.tiling),
        strides_(layout.StridesOf(operand)),
        bytes_(layout.operands[operand].element_bytes),
        is_input_(operand < layout.inputs),
        span_(fields * bytes_) {
    staging.elements = staging.fields = fields;
    const uint32_t summed = layout.View().SummedAxes(operand);
    for (int k = 0; k < tiling_.slab_rank; ++k) {
      if (Stride(k) == 0 || (summed >> tiling_.axes[k].axis & 1)) continue;
      int at = staging.moving_axes++;
      for (; at > 0 && Stride(staging.order[at - 1]) > Stride(k); --at) {
        staging.order[at] = staging.order[at - 1];
      }
      staging.order[at] = k;
    }
  }

  // An input's line takes in gaps that are no longer than a line's padding would be.
  void FillLine() {
    for (int8_t& i = staging.line_axes; i < staging.moving_axes && Fits(); ++i) {
      const int k = staging.order[i];
      const bool dense = i == 0 ? Stride(k) == span_ : Continues(i);
      if (MatchesPadding(i) || (!dense && !(is_input_ && Stride(k) <= Padded(span_)))) break;
      Extend(k, Stride(k));
    }
  }

  void StackLines() {
    int i = staging.copy_axes = staging.line_axes;
    if (i == staging.moving_axes || !Fits()) return;
    const int64_t stride = Stride(staging.order[i]);
    bool as_lines = stride >= span_ && stride <= std::numeric_limits<uint32_t>::max();
    int64_t pitch = MatchesPadding(i) ? tiling_.axes[i].pitch * bytes_ : Padded(span_);
    for (; i < staging.moving_axes && Fits(); ++i) {
      const int k = staging.order[i];
      as_lines = as_lines && (i == staging.line_axes || Continues(i));
      if (as_lines) staging.copy_axes = i + 1;
      Extend(k, pitch);
      pitch *= tiling_.axes[k].extent;
    }
  }

  bool Fits() const { return span_ <= UINT16_MAX * bytes_; }

  pipeline::Staging staging = {};

 private:
  static int64_t Padded(int64_t bytes) {
    return CeilDiv(bytes, pipeline::kBlockBytes) * pipeline::kBlockBytes;
  }

  int64_t Stride(int k) const { return strides_[tiling_.axes[k].axis]; }

  bool Continues(int i) const {
    const int before = staging.order[i - 1];
    const pipeline::Cut& cut = layout_.cuts[tiling_.axes[before].axis];
    return cut.count == 1 && Stride(staging.order[i]) == Stride(before) * cut.size;
  }

  // Whether a new line for each step of the slab's last axis puts the slot in lane order.
  bool MatchesPadding(int i) const {
    if (i != tiling_.slab_rank - 1 || Stride(i) == tiling_.axes[i].pitch * bytes_) return false;
    if (staging.fields > 1) return false;
    for (int k = 0; k < i; ++k) {
      if (staging.order[k] != k || staging.pitch[k] != tiling_.axes[k].pitch) return false;
    }
    return tiling_.axes[i].pitch * bytes_ % pipeline::kBlockBytes == 0;
  }

  void Extend(int k, int64_t pitch) {
    staging.pitch[k] = pitch / bytes_;
    span_ += (tiling_.axes[k].extent - 1) * pitch;
    staging.elements = span_ / bytes_;
  }

  const Layout& layout_;
  const pipeline::Tiling& tiling_;
  const int64_t* strides_;
  const int64_t bytes_;
  const bool is_input_;
  int64_t span_;
};

}  // namespace

bool ChooseCopies(int operand, int fields, Layout& layout) {
  Stager stager(operand, fields, layout);
  stager.FillLine();
  stager.StackLines();
  layout.passages[operand].staging = stager.staging;
  return stager.Fits();
}

}  // namespace npu_ops::planner
