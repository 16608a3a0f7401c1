#include "planner/search.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <vector>

#include "planner/profile.h"

namespace npu_ops::planner {
namespace {

using namespace pipeline;
using Axes = std::array<int, kMaxAxes>;

constexpr int kGoodCopyBytes = 16 * 1024, kGoodAlignment = 512;
constexpr int kLanesWorthACore = 1024;

// Equal pieces, to within one aligned unit: the same number for each core, and as short as they
// can be while the narrowest dtype still makes good copies.
int64_t EvenPieces(int64_t size, int narrowest_bytes, int cores) {
  const int64_t pieces = size / (kGoodCopyBytes / narrowest_bytes) / cores * cores;
  return pieces > 0 ? pieces : std::clamp<int64_t>(size / kLanesWorthACore, 1, cores);
}

Cut CutEvenly(int64_t size, int64_t pieces, int unit) {
  if (pieces == 1) return {size, 1, 0, int32_t(size), int32_t(size)};
  while (unit > 1 && size / pieces < 4 * unit) unit /= 2;
  const int64_t wide = size / unit % pieces;
  const int32_t narrow = size / unit / pieces * unit;
  return {size, pieces, wide, wide == 0 && size % unit == 0 ? narrow : narrow + unit, narrow};
}

std::vector<const Operand*> Tensors(const Launch& launch) {
  std::vector<const Operand*> tensors;
  for (const Operand& output : launch.outputs) {
    if (output.is_tensor()) tensors.push_back(&output);
  }
  for (const Operand& input : launch.inputs) {
    if (input.is_tensor()) tensors.push_back(&input);
  }
  return tensors;
}

Layout LayOneAxis(const Launch& launch, const Chip& chip) {
  const int cores = chip.cores;
  int narrowest = sizeof(float);
  for (const Operand* tensor : Tensors(launch)) {
    narrowest = std::min(narrowest, ElementSize(tensor->dtype));
  }
  Choice choice{};
  for (int64_t pieces = EvenPieces(launch.sizes[0], narrowest, cores);;) {
    for (const int alignment : {kGoodAlignment, kBlockBytes}) {
      choice.cuts[0] = CutEvenly(launch.sizes[0], pieces, alignment / narrowest);
      if (auto layout = Lay(launch, choice, chip)) return *layout;
    }
    pieces += 1 + pieces / 16;
    if (pieces > cores) pieces = CeilDiv(pieces, cores) * cores;
  }
}

// A rough time in cycles, only to rank layouts. Unlike the cost model it charges for starting a
// tile, a copy, a row and a chunk, at guessed rates, or it would never prefer long ones.
double Estimate(const Launch& launch, const Layout& layout) {
  constexpr double kBytesPerCycle = 20, kRowCycles = 6, kCopyCycles = 25, kChunkCycles = 300;
  constexpr double kTileCycles = 600;
  constexpr double kLaneCycles = 0.35, kGatherCycles = 0.2, kTableCycles = 0.3, kStepCycles = 8000;
  const Tiling& tiling = layout.tiling;
  const double tiles = CeilDiv(tiling.groups * tiling.parts, layout.blocks) *
                       CeilDiv(tiling.group_tiles / tiling.grain, tiling.parts) * tiling.grain;
  double cycles = tiles * (kTileCycles + tiling.lanes * kLaneCycles +
                           CeilDiv(tiling.lanes, tiling.chunk) * kChunkCycles);
  const auto charge = [&](const Stream& stream, int gathered) {
    int64_t rows = 1, copies = 1;
    for (int i = stream.row_axes; i < stream.moving_axes; ++i) {
      const int extent = tiling.cuts[tiling.tile_axes[stream.order[i]].axis].extent;
      rows *= extent;
      if (i >= stream.copy_axes) copies *= extent;
    }
    const double once = stream.staged * stream.element_bytes / kBytesPerCycle + rows * kRowCycles +
                        copies * kCopyCycles + gathered * kGatherCycles;
    cycles += std::max(1.0, tiles / stream.run) * once + gathered * kTableCycles;
  };
  for (int i = 0; i < launch.inputs.size(); ++i) {
    const Stream& input = tiling.inputs[i];
    if (launch.inputs[i].is_tensor()) charge(input, input.table == kNone ? 0 : tiling.lanes);
  }
  for (int i = 0; i < launch.outputs.size(); ++i) {
    const Stream& output = tiling.outputs[i];
    if (!launch.outputs[i].present()) continue;
    charge(output, (output.table == kNone ? 0 : output.staged) +
                       (output.fold_table == kNone ? 0 : tiling.lanes));
    if (layout.partials[i] == 1) continue;
    int64_t size;
    Densely(launch, launch.outputs[i], size);
    const double sharers = std::clamp<int64_t>(size / kRepeatLanes, 1, layout.blocks);
    cycles += kStepCycles + double(size) * layout.partials[i] * kLaneCycles / sharers;
  }
  return cycles;
}

class Searcher {
 public:
  Searcher(const Launch& launch, const Chip& chip, int64_t workspace_floats)
      : launch_(launch), chip_(chip), cores_(chip.cores), workspace_floats_(workspace_floats) {
    std::iota(natural_.begin(), natural_.end(), 0);
    AddOnce(loop_orders_, natural_);
    for (const Operand* tensor : Tensors(launch)) {
      const int64_t* strides = tensor->strides;
      // Looping first over an operand's broadcast axes keeps it, or its sum, in UB.
      Axes order = natural_;
      std::stable_partition(order.begin(), order.begin() + launch.rank,
                            [&](int axis) { return strides[axis] == 0; });
      AddOnce(loop_orders_, order);
      std::stable_sort(order.begin(), order.begin() + launch.rank,
                       [&](int a, int b) { return strides[a] < strides[b]; });
      AddOnce(stride_orders_, order);
    }
  }

  // A tile takes the launch's inner axes. Or it takes only some lanes' worth of them, and then the
  // axes that are innermost for an operand that is transposed, broadcast or summed.
  std::optional<Layout> Run() {
    TryShape(kLongestTile, natural_);
    if (best_ && best_->tiling.lanes == launch_.elements()) return best_;
    for (const Axes& order : stride_orders_) {
      for (const int inner_lanes : {64, 256, 1024}) TryShape(inner_lanes, order);
    }
    return best_;
  }

 private:
  static constexpr int kLongestTile = 8192;

  static void AddOnce(std::vector<Axes>& orders, const Axes& order) {
    if (std::find(orders.begin(), orders.end(), order) == orders.end()) orders.push_back(order);
  }

  // Lengthens the tile along the axes that it does not have yet, up to `limit` lanes.
  void Grow(const Axes& order, int64_t limit, Choice& choice) const {
    int64_t lanes = 1;
    int tile_rank = 0;
    for (int axis = 0; axis < launch_.rank; ++axis) {
      lanes *= choice.cuts[axis].extent;
      tile_rank += choice.cuts[axis].extent > 1;
    }
    for (int i = 0; i < launch_.rank && tile_rank < kTileRank && limit / lanes > 1; ++i) {
      Cut& cut = choice.cuts[order[i]];
      if (cut.extent > 1) continue;
      // Rows of whole blocks, for every dtype, land in lane order without a Gather.
      const int64_t room = limit / lanes;
      int64_t unit = kBlockBytes / std::gcd<int64_t>(lanes, kBlockBytes);
      if (room < 2 * unit) unit = 1;
      const int64_t pieces = cut.size <= room ? 1 : CeilDiv(cut.size, room / unit * unit);
      const int32_t extent = std::min(cut.size, CeilDiv(cut.size, pieces * unit) * unit);
      cut = {cut.size, CeilDiv(cut.size, extent), 0, extent, extent};
      if (cut.count > 1) return;
      lanes *= extent;
      ++tile_rank;
    }
  }

  // Tries the three largest tiles of a shape that fit.
  void TryShape(int64_t inner_lanes, const Axes& order) {
    int64_t limit =
        std::clamp<int64_t>(CeilDiv(launch_.elements(), cores_), kLanesWorthACore, kLongestTile);
    for (int fitted = 0; fitted < 3 && limit > 0;) {
      Choice choice{};
      for (int axis = 0; axis < launch_.rank; ++axis) {
        choice.cuts[axis] = {launch_.sizes[axis], launch_.sizes[axis], 0, 1, 1};
      }
      Grow(natural_, std::min(inner_lanes, limit), choice);
      if (inner_lanes < limit) Grow(order, limit, choice);
      fitted += TryLoops(choice);
      int64_t lanes = 1;
      for (int axis = 0; axis < launch_.rank; ++axis) lanes *= choice.cuts[axis].extent;
      if (fitted > 0 && lanes == launch_.elements()) return;
      limit = lanes * 4 / 5;
    }
  }

  // Returns whether the tile fits with every order of the loops.
  bool TryLoops(Choice& choice) {
    bool fits = true;
    for (const Axes& loops : loop_orders_) {
      choice.loops = loops;
      choice.parts = 1;
      const std::optional<Layout> whole = Lay(launch_, choice, chip_);
      fits = fits && whole;
      if (!whole) continue;
      Consider(*whole);
      const int64_t groups = whole->tiling.groups;
      if (whole->tiling.group_tiles == 1 || groups >= 8 * cores_) continue;
      for (const int64_t parts : {cores_ / groups, cores_ / std::gcd<int64_t>(groups, cores_)}) {
        if (parts <= choice.parts) continue;
        choice.parts = parts;
        if (const auto parted = Lay(launch_, choice, chip_)) Consider(*parted);
      }
    }
    return fits;
  }

  void Consider(const Layout& layout) {
    for (int i = 0; i < launch_.outputs.size(); ++i) {
      if (layout.partials[i] <= 1) continue;
      int64_t size;
      Densely(launch_, launch_.outputs[i], size);
      if (size * layout.partials[i] > workspace_floats_) return;
    }
    const double cycles = Estimate(launch_, layout);
    if (best_ && cycles >= best_cycles_) return;
    best_ = layout;
    best_cycles_ = cycles;
  }

  const Launch& launch_;
  const Chip& chip_;
  const int cores_;
  const int64_t workspace_floats_;
  Axes natural_;
  std::vector<Axes> loop_orders_, stride_orders_;
  std::optional<Layout> best_;
  double best_cycles_ = 0;
};

// All that a search depends on.
std::vector<int64_t> Signature(const Launch& launch, const Chip& chip, int64_t workspace_floats) {
  const Profile profile = ProfileOf(launch);
  std::vector<int64_t> key{profile.temporaries, profile.masks,    launch.result_type, chip.cores,
                           chip.buffer_bytes,   workspace_floats, launch.rank};
  key.insert(key.end(), launch.sizes, launch.sizes + launch.rank);
  const auto add = [&](const Operand& operand) {
    key.push_back(int64_t(operand.kind));
    if (!operand.is_tensor()) return;
    key.push_back(operand.dtype);
    key.insert(key.end(), operand.strides, operand.strides + launch.rank);
  };
  std::ranges::for_each(launch.inputs, add);
  std::ranges::for_each(launch.outputs, add);
  return key;
}

}  // namespace

std::optional<Layout> Search(const Launch& launch, const Chip& chip, int64_t workspace_floats) {
  const auto summed = [&](const Operand& output) { return IsSummed(launch, output); };
  if (launch.rank == 1 && std::ranges::none_of(launch.outputs, summed)) {
    return LayOneAxis(launch, chip);
  }
  // A search takes longer than a small launch does, and programs repeat their shapes.
  constexpr size_t kRemembered = 256;
  thread_local std::map<std::vector<int64_t>, std::optional<Layout>> found;
  std::vector<int64_t> key = Signature(launch, chip, workspace_floats);
  if (const auto known = found.find(key); known != found.end()) return known->second;
  if (found.size() == kRemembered) found.clear();
  return found[std::move(key)] = Searcher(launch, chip, workspace_floats).Run();
}

Layout LayFill(const Launch& launch, int cores) {
  const int64_t bytes = launch.sizes[0] * ElementSize(launch.outputs[0].dtype);
  Layout layout{};
  Tiling& tiling = layout.tiling;
  tiling.rank = 1;
  tiling.cuts[0] = CutEvenly(bytes, EvenPieces(bytes, 1, cores), kGoodAlignment);
  tiling.outputs[0].dtype = launch.outputs[0].dtype;
  tiling.work_bytes = RoundUp(tiling.cuts[0].extent, 4 * kRepeatLanes);
  layout.blocks = std::min<int64_t>(cores, tiling.cuts[0].count);
  return layout;
}

}  // namespace npu_ops::planner
