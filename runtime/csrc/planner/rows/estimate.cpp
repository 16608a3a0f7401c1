#include "planner/rows/estimate.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "npu_ops/pipeline/rows/core.h"

namespace npu_ops::planner::rows {
namespace {

// What the tiled pipeline takes for an element that it has to gather, and for one that it sums.
constexpr double kGatheringCycles = 16.0 / pipeline::kRepeatLanes;
constexpr double kSummingCycles = 4.0 / pipeline::kRepeatLanes;

// Other work shares the memory, so a byte that is read again pays this share of its time, even
// where arithmetic hides it.
constexpr double kRereadingShare = 0.6;

// The profiles price the stages.
struct Idle {
  static void Run(int32_t, const StageCall&) {}
};

class StepEstimator {
 public:
  StepEstimator(const Design& design, const Schedule& schedule, uint32_t& read)
      : design_(design),
        read_(read),
        chip_(design.problem.chip),
        schedule_(schedule),
        layout_(design.Lay(schedule, false)),
        header_(layout_.header),
        books_(layout_.CountBookkeeping()) {
    const auto typical = [&](int loop) -> int32_t {
      return CeilDiv(design.form.axes[loop].size, header_.counts[loop]);
    };
    visit_.lines = typical(header_.line_loop);
    visit_.width = typical(header_.width_loop);
    visit_.now = kStashCloses;
    visit_.stashed = header_.stash_lines - 1;
    shapes_.Follow(visit_);
  }

  double Total(double enough) {
    units_.Count(books_.core);
    for (const PassOrders& pass : schedule_.passes) {
      PriceCopies(pass);
      PriceStages(pass);
    }
    if (const double least = Cycles(); least >= enough) return least;
    const NpuOpsPort outer = std::exchange(checked::port, pricer_.port());
    PriceCommands();
    checked::port = outer;
    return Cycles();
  }

 private:
  double Cycles() const {
    const double copies = copies_.Cycles(chip_, bytes_ * layout_.blocks);
    return StepCycles(chip_, copies, units_.Together(header_.fills_padding != 0),
                      std::min<double>(books_.slabs, 16)) +
           kRereadingShare * reread_cycles_;
  }

  // How often the busiest core meets the condition in the pass.
  double Times(const PassOrders& pass, uint32_t when) const {
    when |= pass.when;
    const double runs = layout_.RunsOfBusiestCore(), bands = layout_.BandsOfBusiestCore();
    const double pieces = pass.has_one_piece ? 1 : header_.parts.extent;
    double times = when & kLaterBand ? bands - runs : bands;
    if (when & (kFirstBand | kLastBand)) times = runs;
    if (when & kCoreStarts) times = 1;
    if (when & (kFirstPiece | kLastPiece) || pieces == 1) return times;
    return times *
           (when & kStashCloses ? std::ceil((pieces - 1) / (header_.stash_lines - 1)) : pieces);
  }

  bool IsReadAgain(const PassOrders& pass, int input) const {
    const bool for_each_band = pass.when == kAlways;
    return pipeline::Has(read_, input) ||
           (for_each_band && design_.form.IsSteady(design_.form.inputs[input]));
  }

  void PriceCopies(const PassOrders& pass) {
    for (const int index : pipeline::Members{pass.copies}) {
      const Transfer& transfer = layout_.transfers[index];
      const CopyLines copy(transfer, shapes_);
      uint64_t starts = copy.lines > 1 ? transfer.line_stride : 0;
      for (int loop = 0; loop < kLoops; ++loop) {
        if (header_.counts[loop] > 1) starts |= transfer.steps[loop];
      }
      const double times = Times(pass, transfer.when);
      const double before = copies_.in_cycles;
      copies_.Add(chip_, index <= layout_.inputs, times, copy.lines, copy.line_bytes, starts);
      if (index < layout_.inputs && IsReadAgain(pass, index)) {
        reread_cycles_ += copies_.in_cycles - before;
      }
      read_ |= 1u << index;
      bytes_ += times * copy.lines * copy.line_bytes;
      units_.Count(times * (books_.copy + books_.slab / 2.0));
    }
  }

  void PriceStages(const PassOrders& pass) {
    const double visits = Times(pass, kAlways);
    units_.Count(visits * VisitInstructions(pass.orders.size(), 0, 0));
    for (const Order& order : pass.orders) {
      const double times = Times(pass, order.when);
      units_.Count(times * (VisitInstructions(-1, 1, order.words()) - VisitInstructions(0, 0, 0)));
      if (order.code != kApply) continue;
      const Profile& profile = design_.problem.profiles[order.argument];
      const int32_t repeats = shapes_[order.shape].lanes / pipeline::kRepeatLanes;
      units_.scalar_cycles += times * profile.scalar_cycles;
      units_.vector_cycles += times * (profile.tile_cycles + repeats * profile.repeat_cycles);
    }
  }

  // Runs each of the pipeline's own commands once, and counts it as often as a core would run it.
  void PriceCommands() {
    const auto at = [](int32_t address, int32_t bytes) {
      return pipeline::Bytes({address, bytes, 0});
    };
    const pipeline::rows::Step step = layout_.View();
    const int32_t queues = 2 * (header_.in_bytes + header_.out_bytes);
    Executor<Idle> executor(step, at(queues, header_.work_bytes));
    executor.Enter(visit_, at(0, header_.in_bytes), at(2 * header_.in_bytes, header_.out_bytes));
    const uint16_t* words = step.program;
    for (const PassOrders& pass : schedule_.passes) {
      words += Pass::kHeader;
      for (const Order& order : pass.orders) {
        pricer_.units = {};
        if (order.code != kApply) executor.Execute({words}, visit_);
        units_.scalar_cycles += Times(pass, order.when) * pricer_.units.scalar_cycles;
        units_.vector_cycles += Times(pass, order.when) * pricer_.units.vector_cycles;
        words += order.words();
      }
    }
  }

  const Design& design_;
  uint32_t& read_;  // a bit for each input that a pass has copied, in any step
  const Chip& chip_;
  const Schedule& schedule_;
  const Layout layout_;
  const Header& header_;
  const Bookkeeping books_;
  Visit visit_ = {};  // a typical one
  Shapes shapes_{header_};
  Copies copies_{int(layout_.blocks)};
  double bytes_ = 0, reread_cycles_ = 0;  // of the busiest core
  Units units_;
  Pricer pricer_{chip_};
};

double DetourCycles(const Design& design, const Access& access) {
  if (!access.detours) return 0;
  const Chip& chip = design.problem.chip;
  const int64_t floats = design.WorkspaceFloats(access);
  return StockSeconds(chip, 4 * floats, 4 * access.elements) * chip.hertz +
         floats * (access.summed != 0 ? kSummingCycles : kGatheringCycles) / chip.cores;
}

}  // namespace

double Estimate(const Design& design, double enough) {
  double cycles = 0;
  for (const Access& input : design.form.inputs) cycles += DetourCycles(design, input);
  for (const Access& output : design.form.outputs) cycles += DetourCycles(design, output);
  uint32_t read = 0;
  for (const Schedule& schedule : design.schedules) {
    if (cycles >= enough) break;
    cycles += StepEstimator(design, schedule, read).Total(enough - cycles);
  }
  return cycles;
}

}  // namespace npu_ops::planner::rows
