#include "planner/estimate.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "npu_ops/pipeline/tiled.h"
#include "planner/cost.h"

namespace npu_ops::planner {
namespace {

using namespace pipeline;

// The least by which Huawei measures a task to outlast its cores.
constexpr double kStepSeconds = 2.5e-6;

// Other work shares the memory, so a layout pays up to a tenth for bytes that it need not move.
constexpr double kExcessWeight = 10;

// The profile prices the compute stage, so the pipeline is priced around this.
struct Idle : Elementwise {
  static void Compute(const Tile<float>&) {}
};

class Estimator {
 public:
  Estimator(const Problem& problem, const Layout& layout)
      : problem_(problem),
        chip_(problem.chip),
        layout_(layout),
        tiling_(layout.tiling),
        step_(layout.View()),
        tiles_(layout.TilesOfBusiestCore()) {
    for (int k = 0; k < tiling_.tile_rank; ++k) {
      const Cut& cut = layout.cuts[tiling_.axes[k].axis];
      typical_.extents[k] = (cut.size + cut.count / 2) / cut.count;
      rounding_ *= double(cut.size) / cut.count / typical_.extents[k];
    }
    lanes_ = UsedLanes(tiling_, typical_);
  }

  double Total(double enough) {
    PriceCopies();
    const Profile& profile = problem_.profile;
    const double stage = tiles_ * (CeilDiv(lanes_, layout_.buffers.chunk) * profile.chunk_cycles +
                                   rounding_ * lanes_ / kRepeatLanes * profile.repeat_cycles);
    if (const double least = Overlap(stage); least >= enough) return least;
    const NpuOpsPort outer = std::exchange(checked::port, pricer_.port());
    const double pipeline = PipelineCycles();
    checked::port = outer;
    return Overlap(stage + pipeline);
  }

 private:
  // The busier unit decides, but the other's time is not quite free: it breaks ties.
  double Overlap(double vector) const {
    const double copies = in_cycles_ + out_cycles_;
    const double cycles =
        std::max(vector, copies) + std::min(vector, copies) / std::min(tiles_, 16.0) + later_;
    return cycles * (1 + std::clamp(kExcessWeight * (bytes_ / least_bytes_ - 1.01), 0.0, 0.1));
  }

  double Runs(int operand) const { return std::max(1.0, tiles_ / layout_.runs[operand]); }

  // By all cores, and by the step that adds up partial sums.
  double BytesMoved(int operand) const {
    const double once = DistinctBytes(problem_.launch, problem_.operand(operand));
    if (operand >= layout_.inputs) {
      const int64_t partials = layout_.partials[operand - layout_.inputs];
      const double widening = 4.0 / ElementSize(problem_.operand(operand).dtype);
      return partials == 1 ? once : once * (1 + 2 * partials * widening);
    }
    const double tiles = tiling_.groups * tiling_.group_tiles;
    double distinct_tiles = 1;
    for (int axis = 0; axis < tiling_.rank; ++axis) {
      if (layout_.StridesOf(operand)[axis] != 0) distinct_tiles *= layout_.cuts[axis].count;
    }
    const int64_t run = layout_.runs[operand];
    const bool split = tiling_.parts > 1 || run > tiling_.group_tiles;
    return once * (tiles / run + (split ? layout_.blocks - 1 : 0)) / distinct_tiles;
  }

  void PriceCopies() {
    for (int i = 0; i < problem_.operands(); ++i) {
      const pipeline::Placement& operand = layout_.operands[i];
      if (!IsInMemory(operand)) continue;
      const Staging& staging = layout_.passages[i].staging;
      const CopyShape shape(staging, operand.element_bytes, typical_.extents);
      const int64_t* strides = layout_.StridesOf(i);
      uint64_t starts = 0;
      for (int axis = 0; axis < tiling_.rank; ++axis) {
        const Cut& cut = layout_.cuts[axis];
        if (cut.count > 1) starts |= strides[axis] * (cut.extent | cut.narrow);
      }
      for (int j = staging.row_axes; j < staging.moving_axes; ++j) {
        starts |= strides[tiling_.axes[staging.order[j]].axis];
      }
      least_bytes_ += DistinctBytes(problem_.launch, problem_.operand(i));
      bytes_ += BytesMoved(i);
      (i < layout_.inputs ? in_cycles_ : out_cycles_) +=
          Runs(i) * rounding_ * shape.copies *
          CopyCycles(chip_, shape.rows, shape.row_bytes, starts, layout_.blocks);
    }
    for (int i = 0; i < layout_.outputs; ++i) {
      if (layout_.partials[i] <= 1) continue;
      int64_t size;
      Densely(problem_.launch, problem_.launch.outputs[i], size);
      const int sharers = std::clamp<int64_t>(size / kRepeatLanes, 1, chip_.cores);
      later_ += kStepSeconds * chip_.hertz +
                CopyCycles(chip_, layout_.partials[i], 4 * size / sharers, 0, sharers);
    }
  }

  template <typename Issue>
  double Price(Issue issue) {
    pricer_.cycles = 0;
    issue();
    return pricer_.cycles;
  }

  // Runs each of the pipeline's own parts once, and counts it as often as a core would run it.
  double PipelineCycles() {
    const Buffers& buffers = layout_.buffers;
    const auto at = [](int32_t address, int32_t bytes) { return Bytes({address, bytes, 0}); };
    const Bytes in = at(0, buffers.in_bytes), out = at(2 * buffers.in_bytes, buffers.out_bytes);
    const Work work{step_, at(2 * (buffers.in_bytes + buffers.out_bytes), buffers.work_bytes)};
    const int32_t chunks = CeilDiv(lanes_, buffers.chunk);
    const int32_t chunk = RoundUp(lanes_ / chunks, kRepeatLanes);

    double cycles = Price([&] { TableBuilder(work).BuildAll(); });
    if (tiling_.fills_padding) cycles += (2 * buffers.in_bytes + 4 * tiling_.lanes) / kRepeat;
    ChunkRunner<Idle> runner(work);
    cycles += tiles_ * chunks * Price([&] { runner.Run(in, out, 0, chunk, 0); });
    for (int i = 0; i < layout_.inputs; ++i) {
      if (layout_.operands[i].route == kHeld) cycles += Runs(i) * Price([&] { Hold(work, i, in); });
    }
    for (int output = 0; output < layout_.outputs; ++output) {
      const int i = layout_.inputs + output;
      if (layout_.operands[i].route != kHeld) continue;
      const Summer summer(work, output);
      const Floats results = work.From(layout_.operands[i].values);
      const double batches = Runs(i) * std::ceil(tiles_ / Runs(i) / kBatchTiles);
      cycles += batches * Price([&] { summer.Fold(); });
      cycles += Runs(i) * Price([&] { Release(work, i, results, out); });
      if (batches > Runs(i)) cycles += batches * Price([&] { summer.AddToTotal(results, false); });
      cycles += (tiles_ - batches) * chunks * InstructionCycles(chip_, NPU_OPS_OP_ADD, chunk / 64);
      for (int k = 0; k < tiling_.tile_rank; ++k) {
        const TileAxis& axis = tiling_.axes[k];
        if (axis.mask == kNone || !SumsAlong(tiling_, layout_.sums[output].axes, k)) continue;
        cycles += tiles_ / layout_.cuts[axis.axis].count * chunks *
                  InstructionCycles(chip_, NPU_OPS_OP_SELECT_SCALAR, chunk / 64);
      }
    }
    return cycles;
  }

  const Problem& problem_;
  const Chip& chip_;
  const Layout& layout_;
  const Tiling& tiling_;
  const pipeline::StepView step_;
  const double tiles_;
  Place typical_ = {};
  double rounding_ = 1;  // the average tile's size over the typical one's
  int32_t lanes_;
  double bytes_ = 0, least_bytes_ = 0;
  double in_cycles_ = 0, out_cycles_ = 0;
  double later_ = 0;  // the steps that add up partial sums
  Pricer pricer_{chip_};
};

}  // namespace

double Estimate(const Problem& problem, const Layout& layout, double enough) {
  return Estimator(problem, layout).Total(enough);
}

}  // namespace npu_ops::planner
