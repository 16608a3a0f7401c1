// For each form of the launch and each policy, this proposes a few cuttings that fit in UB, and
// estimate.cpp prices each. Whole rows have only the band's size to choose. For rows in pieces it
// tries bands of 1, 2, 4... rows, each with the longest pieces that fit.
#include "planner/rows/search.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>
#include <optional>
#include <stdexcept>
#include <utility>

#include "npu_ops/pipeline/lines.h"
#include "planner/remembered.h"
#include "planner/rows/estimate.h"

namespace npu_ops::planner::rows {
namespace {

using pipeline::kBlockBytes, pipeline::kBlockLanes, pipeline::kRepeatLanes, pipeline::RoundUp;
using Pieces = Policy::Pieces;

constexpr int32_t kLongestTile = 248 * kRepeatLanes, kGoodAlignment = 512;
// Smaller slabs overlap copies with arithmetic sooner, which counts until a core has this many.
constexpr int kEnoughSlabs = 8, kShortestSlab = 1024;
// A sum over a run adds its bands one after another, and so loses accuracy with their number.
constexpr int64_t kMostBandsInSum = 256;
// Wider lines always lie whole repeats apart.
constexpr int32_t kWidestTightLine = 512;

class Searcher {
 public:
  explicit Searcher(const Problem& problem) : problem_(problem), cores_(problem.chip.cores) {}

  Plan Run() {
    const std::vector<Form> forms = FormsOf(problem_.launch);
    for (const Pieces pieces : {Pieces::kOne, Pieces::kSeveral, Pieces::kInParts}) {
      for (const Form& form : forms) {
        for (const bool apart : {false, true}) {
          pieces == Pieces::kOne ? Try(form, {pieces, apart}) : TryInPieces(form, pieces, apart);
        }
      }
    }
    if (!best_) {
      throw std::length_error("npu_ops: kernel " + std::string(problem_.kernel().name) +
                              " does not fit in the chip's buffer");
    }
    return Finish({problem_, *best_->form, best_->policy, best_->schedules, best_->cutting});
  }

 private:
  struct Best {
    const Form* form;
    Policy policy;
    std::vector<Schedule> schedules;
    Cutting cutting;
  };

  void TryInPieces(const Form& form, Pieces pieces, bool takes_stages_apart) {
    const auto is_steady = [&](const Access& access) { return form.IsSteady(access); };
    const bool has_inputs = std::ranges::any_of(form.inputs, is_steady);
    const bool has_sums = std::ranges::any_of(form.outputs, is_steady);
    const Keeping most = pieces == Pieces::kInParts ? Keeping::kNothing : Keeping::kEverything;
    for (int keeping = int(most); keeping >= 0; --keeping) {
      for (int holds_inputs = has_inputs; holds_inputs >= 0; --holds_inputs) {
        for (int holds_sums = has_sums; holds_sums >= 0; --holds_sums) {
          Try(form,
              {pieces, takes_stages_apart, Keeping(keeping), holds_inputs != 0, holds_sums != 0});
        }
      }
    }
  }

  void Try(const Form& form, const Policy& policy) {
    const bool within = form.orientation == Orientation::kWithin;
    const bool whole = policy.pieces == Pieces::kOne;
    const int64_t inner = form.axes[kInner].size, outer = form.axes[kOuter].size;
    if (whole && (inner * outer > kLongestTile || (outer > 1 && !within))) return;
    if (within && inner > kLongestTile / 2) return;
    const std::vector<Schedule> schedules = Schedules(problem_, form, policy);
    if (schedules.empty()) return;
    Design design{problem_, form, policy, schedules, {{1, 1, 1}, 0}};
    std::array<int32_t, kSlabLoops>& extents = design.cutting.extents;
    const int64_t rows = form.axes[kBand].size;
    const int64_t others = form.axes[kSecond].size * form.axes[kThird].size;
    if (whole || within) extents[kInner] = inner;
    if (whole) {
      extents[kOuter] = outer;
      if (!form.has_bands()) return void(TryPitches(design));
      return Shrink(design, kBand, cores_ / std::gcd(others, cores_));
    }
    const bool across = form.orientation == Orientation::kAcross;
    const int64_t widest = !form.has_bands() ? 1 : std::min<int64_t>(rows, across ? 4096 : 64);
    for (int64_t limit = across ? 32 : 1 + form.has_bands();; limit *= 2) {
      extents[kBand] = across ? std::min(limit, rows) : CeilDiv(rows, CeilDiv(rows, limit));
      TryParts(design, within ? kOuter : kInner, design.Turns(kBand) * others);
      if (limit >= widest) return;
    }
  }

  // One part in steps is only for a kernel whose program would be too long otherwise.
  void TryParts(Design& design, Loop loop, int64_t bands) {
    int64_t& parts = design.cutting.parts = 1;
    if (design.policy.pieces == Pieces::kSeveral || !best_) Shrink(design, loop, 1);
    if (design.policy.pieces == Pieces::kSeveral || problem_.overwrites_per_row) return;
    if (bands >= 4 * cores_) return;
    for (const int64_t count : {cores_ / bands, cores_ / std::gcd(bands, cores_)}) {
      if (count <= parts) continue;
      parts = count;
      const int64_t others = loop == kInner ? design.form.axes[kOuter].size : 1;
      Shrink(design, loop, parts / std::gcd(parts, others));
    }
  }

  static int NarrowestBytes(const Form& form) {
    int bytes = sizeof(float);
    for (const auto* side : {&form.inputs, &form.outputs}) {
      for (const Access& access : *side) {
        if (access.is_tensor && !access.per_row) bytes = std::min(bytes, ElementSize(access.dtype));
      }
    }
    return bytes;
  }

  // Shortens the slab along one loop until it fits, and on while a core has few slabs. The loop's
  // turns are a multiple of `sharers` if they can be.
  void Shrink(Design& design, Loop loop, int64_t sharers) {
    const Form& form = design.form;
    std::array<int32_t, kSlabLoops>& extents = design.cutting.extents;
    const int64_t size = form.axes[loop].size;
    const bool is_width = loop == form.width_loop();
    const int narrowest = NarrowestBytes(form);
    const int32_t other =
        is_width ? extents[form.line_loop()] : RoundUp(extents[form.width_loop()], kBlockLanes);
    int fitted = 0;
    for (int64_t limit = std::min<int64_t>(size, kLongestTile / other); limit > 0;) {
      const int64_t unit =
          !is_width ? 1
                    : std::clamp<int64_t>(std::bit_floor(uint64_t(limit)) / 4,
                                          kBlockBytes / narrowest, kGoodAlignment / narrowest);
      if (limit < size) limit = limit / unit * unit;
      if (limit == 0) return;
      const int64_t turns = CeilDiv(CeilDiv(size, limit), sharers) * sharers;
      const int32_t extent = extents[loop] = std::min(size, CeilDiv(size, turns * unit) * unit);
      const bool fits = TryPitches(design);
      fitted += fits;
      const int64_t slabs = problem_.launch.elements() / (int64_t{extent} * other * cores_);
      if (fitted > is_width && (slabs >= kEnoughSlabs || extent * other <= kShortestSlab)) return;
      // Kept wires take the same room however short the pieces are.
      if (!fits && design.policy.keeping != Keeping::kNothing && extent * other < kShortestSlab)
        return;
      limit = std::min<int64_t>(extent - 1, fits ? extent * 3 / 4 : extent * 15 / 16);
    }
  }

  // Returns whether the slab fits at some pitch.
  bool TryPitches(Design& design) {
    const Form& form = design.form;
    const int32_t width = design.cutting.extents[form.width_loop()];
    const int32_t lines = design.cutting.extents[form.line_loop()];
    // Lines that are consecutive in memory move as one, and need only be whole blocks of floats.
    const auto is_consecutive = [&](const Access& access) {
      return !access.is_tensor || access.shape != kSlab ||
             access.strides[form.line_loop()] == width;
    };
    const bool consecutive = width % kBlockLanes == 0 &&
                             width == form.axes[form.width_loop()].size &&
                             std::ranges::all_of(form.inputs, is_consecutive) &&
                             std::ranges::all_of(form.outputs, is_consecutive);
    const int32_t tight = consecutive ? width : RoundUp(width, kBlockBytes / NarrowestBytes(form));
    const int32_t loose = RoundUp(width, kRepeatLanes);
    bool fits = false;
    for (const int32_t pitch : {tight, loose}) {
      const bool is_worth_trying =
          pitch == loose ? width > kRepeatLanes / 2 || tight == loose : width <= kWidestTightLine;
      if (is_worth_trying && pitch * lines <= kLongestTile) {
        design.cutting.pitch = pitch;
        fits |= TryRuns(design);
      }
      if (tight == loose) break;
    }
    return fits;
  }

  bool TryRuns(Design& design) {
    const Form& form = design.form;
    Cutting& cutting = design.cutting;
    if (cutting.parts > design.Turns(kInner) * design.Turns(kOuter) || !design.Fits()) return false;
    const int64_t bands = design.Turns(kBand);
    const int64_t others = form.axes[kSecond].size * form.axes[kThird].size * cutting.parts;
    const bool sums =
        design.policy.holds_sums &&
        std::ranges::any_of(form.outputs, [&](auto& each) { return form.IsSteady(each); });
    const int64_t longest = sums ? kMostBandsInSum : INT32_MAX;
    int64_t tried = 0;
    for (const int64_t runs :
         {std::max<int64_t>(1, cores_ / others), cores_ / std::gcd(others, cores_)}) {
      cutting.runs = std::min(bands, runs * CeilDiv(bands, runs * longest));
      if (std::exchange(tried, cutting.runs) != cutting.runs) Consider(design);
    }
    return true;
  }

  void Consider(const Design& design) {
    const double cycles = Estimate(design, best_cycles_);
    if (cycles >= best_cycles_) return;
    best_ = {&design.form, design.policy, design.schedules, design.cutting};
    best_cycles_ = cycles;
  }

  static Detour DetourOf(const Design& design, const Access& access, int transfer) {
    const Launch& launch = design.problem.launch;
    Detour detour{transfer, design.WorkspaceFloats(access), std::vector<int64_t>(launch.rank, 1),
                  std::vector<int64_t>(launch.rank, 0)};
    int64_t partial_stride = access.elements;
    for (int loop = 0; loop < kAxisLoops; ++loop) {
      const Axis& axis = design.form.axes[loop];
      if (pipeline::Has(access.summed, loop)) {
        detour.sizes[axis.begin] = design.Partials(access, loop);
        detour.strides[axis.begin] = partial_stride;
        partial_stride *= detour.sizes[axis.begin];
      }
      int64_t stride = access.strides[loop];
      for (int i = axis.begin; stride != 0 && i < axis.end; stride *= launch.sizes[i++]) {
        detour.sizes[i] = launch.sizes[i];
        detour.strides[i] = stride;
      }
    }
    return detour;
  }

  Plan Finish(const Design& design) const {
    Plan plan{{}, {}, design.ReductionFloats()};
    for (const Schedule& schedule : design.schedules)
      plan.steps.push_back(design.Lay(schedule, true));
    for (int i = 0; const Access& input : design.form.inputs) {
      if (input.detours) plan.detours.push_back(DetourOf(design, input, i));
      ++i;
    }
    for (int i = problem_.output_transfer(0); const Access& output : design.form.outputs) {
      if (output.detours) plan.detours.push_back(DetourOf(design, output, i));
      ++i;
    }
    return plan;
  }

  const Problem& problem_;
  const int64_t cores_;
  std::optional<Best> best_;
  double best_cycles_ = std::numeric_limits<double>::infinity();
};

// A stage is profiled as a launch of its own, on floats that may be any numbers.
Profile ProfileOfStage(const Launch& launch, const Kernel& stage, const Chip& chip) {
  Launch alone(stage);
  alone.result_type = launch.result_type;
  alone.attributes = launch.attributes;
  const auto set = [](Operand& operand) {
    operand.kind = Operand::Kind::kTensor;
    operand.dtype = NPU_OPS_FLOAT32;
  };
  std::ranges::for_each(alone.inputs, set);
  std::ranges::for_each(alone.outputs, set);
  return ProfileOf(alone, chip);
}

// All that a search depends on.
Key KeyOf(const Problem& problem) {
  const Launch& launch = problem.launch;
  const Chip& chip = problem.chip;
  Key key{reinterpret_cast<intptr_t>(launch.kernel),
          chip.l2_bytes,
          chip.architecture,
          chip.cores,
          int64_t(chip.hertz),
          int64_t(chip.launch_seconds * chip.hertz),
          launch.result_type,
          launch.rank,
          launch.row_axes,
          problem.overwrites_input,
          problem.overwrites_per_row};
  key.insert(key.end(), launch.sizes, launch.sizes + launch.rank);
  const auto add = [&](const Operand& operand) {
    key.push_back(operand.is_tensor() ? operand.dtype : -1);
    if (operand.is_tensor()) key.insert(key.end(), operand.strides, operand.strides + launch.rank);
  };
  std::ranges::for_each(launch.inputs, add);
  std::ranges::for_each(launch.outputs, add);
  const auto branches = [](const Action& action) {
    return action.stage && action.stage->branches_on_attributes;
  };
  if (std::ranges::any_of(launch.kernel->actions, branches)) {
    for (const double value : launch.attributes) key.push_back(std::bit_cast<int64_t>(value));
  }
  return key;
}

}  // namespace

const Plan& Search(const Launch& launch, const Chip& chip) {
  Problem problem{launch, chip, {}};
  for (int i = 0; i < launch.outputs.size(); ++i) {
    for (const Operand& input : launch.inputs) {
      if (!input.is_tensor() || input.data != launch.outputs[i].data) continue;
      const bool per_row = launch.kernel->row_outputs >> i & 1;
      (per_row ? problem.overwrites_per_row : problem.overwrites_input) = true;
    }
  }
  thread_local Remembered<Plan> plans;
  return plans.Get(KeyOf(problem), [&] {
    for (const Action& action : launch.kernel->actions) {
      problem.profiles.push_back(action.stage ? ProfileOfStage(launch, *action.stage, chip)
                                              : Profile{});
    }
    return Searcher(problem).Run();
  });
}

}  // namespace npu_ops::planner::rows
