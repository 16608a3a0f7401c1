#include "planner/estimate.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "npu_ops/pipeline/tiled.h"
#include "planner/cost.h"

namespace npu_ops::planner {
namespace {

using namespace pipeline;

// About what a core needs in a step that adds up partial sums.
constexpr double kSummingCycles = 2500;

// Other work shares the memory, so a layout pays up to a tenth for bytes that it need not move.
constexpr double kExcessWeight = 10;

class Estimator {
 public:
  Estimator(const Problem& problem, const Layout& layout)
      : problem_(problem),
        chip_(problem.chip),
        layout_(layout),
        tiling_(layout.tiling),
        step_(layout.View()),
        slabs_(layout.SlabsOfBusiestCore()) {
    for (int k = 0; k < tiling_.slab_rank; ++k) {
      const Cut& cut = layout.cuts[tiling_.axes[k].axis];
      typical_.extents[k] = (cut.size + cut.count / 2) / cut.count;
      rounding_ *= double(cut.size) / cut.count / typical_.extents[k];
    }
    typical_.CountLanes(tiling_);
    lanes_ = typical_.lanes;
  }

  double Total(double enough) {
    PriceCopies();
    const Profile& profile = problem_.profile;
    const double tiles = slabs_ * CeilDiv(lanes_, layout_.buffers.tile);
    const Bookkeeping books = layout_.CountBookkeeping();
    units_.Count(books.core + slabs_ * books.slab + tiles * books.tile + copy_count_ * books.copy);
    units_.scalar_cycles += tiles * profile.scalar_cycles;
    units_.vector_cycles += tiles * profile.tile_cycles +
                            slabs_ * rounding_ * lanes_ / kRepeatLanes * profile.repeat_cycles;
    if (const double least = Cycles(); least >= enough) return least;
    const NpuOpsPort outer = std::exchange(checked::port, pricer_.port());
    PricePipeline();
    checked::port = outer;
    return Cycles();
  }

 private:
  // However many slabs there are, the less busy side is not quite free: it breaks ties.
  double Cycles() const {
    const double units = units_.Together(problem_.profile.branches);
    const double cycles =
        StepCycles(chip_, copies_.Cycles(chip_, bytes_), units, std::min(slabs_, 16.0)) + later_;
    return cycles * (1 + std::clamp(kExcessWeight * (bytes_ / least_bytes_ - 1.01), 0.0, 0.1));
  }

  double Runs(int operand) const { return std::max(1.0, slabs_ / layout_.runs[operand]); }

  // By all cores, and by the step that adds up partial sums.
  double BytesMoved(int operand) const {
    const double once = DistinctBytes(problem_.launch, problem_.operand(operand));
    if (operand >= layout_.inputs) {
      const int64_t partials = layout_.partials[operand - layout_.inputs];
      const double widening = 4.0 / ElementSize(problem_.operand(operand).dtype);
      return partials == 1 ? once : once * (1 + 2 * partials * widening);
    }
    const double slabs = tiling_.groups * tiling_.group_slabs;
    double distinct_slabs = 1;
    for (int axis = 0; axis < tiling_.rank; ++axis) {
      if (layout_.StridesOf(operand)[axis] != 0) distinct_slabs *= layout_.cuts[axis].count;
    }
    const int64_t run = layout_.runs[operand];
    const bool split = tiling_.parts > 1 || run > tiling_.group_slabs;
    return once * (slabs / run + (split ? layout_.blocks - 1 : 0)) / distinct_slabs;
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
      for (int j = staging.line_axes; j < staging.moving_axes; ++j) {
        starts |= strides[tiling_.axes[staging.order[j]].axis];
      }
      least_bytes_ += staging.fields * DistinctBytes(problem_.launch, problem_.operand(i));
      bytes_ += staging.fields * BytesMoved(i);
      const double count = Runs(i) * shape.copies;
      copy_count_ += count;
      copies_.Add(chip_, i < layout_.inputs, count * rounding_, shape.lines, shape.line_bytes,
                  starts);
    }
    for (int i = 0; i < layout_.outputs; ++i) {
      if (layout_.partials[i] <= 1) continue;
      int64_t size;
      Densely(problem_.launch, problem_.launch.outputs[i], size);
      Copies total{int(std::clamp<int64_t>(size / kRepeatLanes, 1, chip_.cores))};
      total.Add(chip_, true, 1, layout_.partials[i], 4 * size / total.cores, 0);
      later_ += StepCycles(chip_, total.in_cycles, kSummingCycles, 1);
    }
  }

  template <typename Issue>
  void Charge(double times, Issue issue) {
    if (times <= 0) return;
    pricer_.units = {};
    issue();
    units_.scalar_cycles += times * pricer_.units.scalar_cycles;
    units_.vector_cycles += times * pricer_.units.vector_cycles;
  }

  // Runs each of the pipeline's own parts once, and counts it as often as a core would run it.
  void PricePipeline() {
    const Buffers& buffers = layout_.buffers;
    const auto at = [](int32_t address, int32_t bytes) { return Bytes({address, bytes, 0}); };
    const Bytes in = at(0, buffers.in_bytes), out = at(2 * buffers.in_bytes, buffers.out_bytes);
    const Work work{step_, at(2 * (buffers.in_bytes + buffers.out_bytes), buffers.work_bytes)};
    const int32_t tiles = CeilDiv(lanes_, buffers.tile);
    const int32_t tile = RoundUp(lanes_ / tiles, kRepeatLanes);

    Charge(1, [&] { TableBuilder(work).BuildAll(); });
    if (buffers.fills_padding && !layout_.dense) {
      units_.vector_cycles += (2 * buffers.in_bytes + 4 * tiling_.lanes) / kRepeat;
    }
    TileRunner<Copying> runner(work);  // the profile has priced the compute stage
    Charge(slabs_ * tiles, [&] { runner.Run(in, out, 0, tile, 0); });
    for (int i = 0; i < layout_.inputs; ++i) {
      if (layout_.operands[i].route == kHeld) Charge(Runs(i), [&] { Hold(work, i, in); });
    }
    for (int output = 0; output < layout_.outputs; ++output) {
      const int i = layout_.inputs + output;
      if (layout_.operands[i].route != kHeld) continue;
      const Summer summer(work, output);
      const Floats results = work.From(layout_.operands[i].values);
      const double batches = Runs(i) * std::ceil(slabs_ / Runs(i) / kBatchSlabs);
      Charge(batches, [&] { summer.Fold(); });
      Charge(Runs(i), [&] { Release(work, i, results, out); });
      if (batches > Runs(i)) Charge(batches, [&] { summer.AddToTotal(results, false); });
      Charge((slabs_ - batches) * tiles, [&] { summer.Take(typical_, false, 0, tile); });
      for (int k = 0; k < tiling_.slab_rank; ++k) {
        const SlabAxis& axis = tiling_.axes[k];
        if (axis.mask == kNone) continue;
        Place last = typical_;
        last.shorts = 1u << axis.axis;
        Charge(slabs_ / layout_.cuts[axis.axis].count * tiles,
               [&] { summer.Take(last, true, 0, tile); });
      }
    }
  }

  const Problem& problem_;
  const Chip& chip_;
  const Layout& layout_;
  const Tiling& tiling_;
  const pipeline::StepView step_;
  const double slabs_;
  Place typical_ = {};
  double rounding_ = 1;  // the average slab's size over the typical one's
  int32_t lanes_;
  double bytes_ = 0, least_bytes_ = 0;
  Copies copies_{int(layout_.blocks)};
  double copy_count_ = 0;
  Units units_;
  double later_ = 0;  // the steps that add up partial sums
  Pricer pricer_{chip_};
};

}  // namespace

double Estimate(const Problem& problem, const Layout& layout, double enough) {
  return Estimator(problem, layout).Total(enough);
}

}  // namespace npu_ops::planner
