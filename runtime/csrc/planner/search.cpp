// A layout is a slab's shape, an order of loops over the slabs, and a sharing among cores. There
// are too many to try, so this proposes a few dozen, and estimate.cpp prices each.
//
// Take the gradient of x / y, with x of [4096, 1024] and y of [1024], whose gradient is a sum over
// the rows. Axis 0 has 1,024 elements, and axis 1 has 4,096.
//
// 1. Shapes. Growing from the inside out gives 24 whole rows, which UB cannot hold, so the slab
//    shrinks by an eighth at a time. y is broadcast along axis 1, so slabs that take only 64 or 256
//    lanes of axis 0, and then grow along axis 1, are tried as well.
// 2. Loops. With a slab of 16 x 256, axis 0 has 4 pieces and axis 1 has 256. Looping over axis 1
//    first keeps y and its sum in UB for a "run" of 256 slabs. The other order would write a
//    partial sum for every slab, which the limit on the workspace may forbid.
// 3. Cores. A run belongs to one core, so those 4 "groups" would leave 44 of 48 cores idle. Each is
//    therefore also tried in 12 "parts", whose partial sums a second step adds up.
//
// A contiguous launch has none of these choices, only the length of its pieces.
#include "planner/search.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <vector>

#include "planner/estimate.h"
#include "planner/remembered.h"

namespace npu_ops::planner {
namespace {

using pipeline::Cut, pipeline::kBlockBytes;
using Axes = std::array<int, pipeline::kMaxAxes>;

constexpr int kLanesWorthACore = 1024, kLongestSlab = 24576;
constexpr int kFillCopyBytes = 16 << 10, kGoodAlignment = 512;

// Equal pieces, to within one aligned unit.
Cut CutEvenly(int64_t size, int64_t pieces, int unit) {
  if (pieces == 1) return {size, 1, 0, int32_t(size), int32_t(size)};
  while (unit > 1 && size / pieces < 4 * unit) unit /= 2;
  const int64_t wide = size / unit % pieces;
  const int32_t narrow = size / unit / pieces * unit;
  return {size, pieces, wide, wide == 0 && size % unit == 0 ? narrow : narrow + unit, narrow};
}

int64_t Lanes(const Choice& choice, int rank) {
  int64_t lanes = 1;
  for (int axis = 0; axis < rank; ++axis) lanes *= choice.cuts[axis].extent;
  return lanes;
}

class Searcher {
 public:
  Searcher(const Problem& problem, int64_t workspace_floats)
      : problem_(problem),
        launch_(problem.launch),
        cores_(problem.chip.cores),
        workspace_floats_(workspace_floats),
        longest_(std::clamp<int64_t>(CeilDiv(launch_.elements(), cores_), kLanesWorthACore,
                                     kLongestSlab)) {}

  std::optional<Layout> Run() {
    if (problem_.IsDense()) {
      TryPieces();
    } else {
      TryShapes();
    }
    return best_;
  }

 private:
  // The same number of pieces for each core, from the fewest that fit, while more might help.
  void TryPieces() {
    const int64_t size = launch_.sizes[0];
    const int64_t cores = std::clamp<int64_t>(size / kLanesWorthACore, 1, cores_);
    Choice choice{};
    for (int64_t each = CeilDiv(size, cores * kLongestSlab);; each += 1 + each / 12) {
      choice.cuts[0] = CutEvenly(size, each * cores, kGoodAlignment / problem_.NarrowestBytes());
      if (best_ && choice.cuts[0].extent < 2 * kLanesWorthACore) return;
      if (const auto layout = Lay(problem_, choice)) Consider(*layout);
    }
  }

  // A slab takes the launch's inner axes. Or it takes only some lanes' worth of them, and then an
  // axis that is innermost for a transposed operand, or along which one is broadcast or summed.
  void TryShapes() {
    FindOrders();
    TryShape([&](int64_t limit, Choice& choice) { Grow(natural_, limit, choice); });
    if (best_ && best_->tiling.groups * best_->tiling.group_slabs == 1) return;
    for (const Axes& order : stride_orders_) {
      for (const int64_t inner_lanes : {64, 256, 1024}) {
        if (inner_lanes >= longest_) break;
        TryShape([&](int64_t limit, Choice& choice) {
          Grow(natural_, std::min(inner_lanes, limit), choice);
          if (inner_lanes < limit) Grow(order, limit, choice);
        });
      }
    }
    for (int axis = 1; axis < launch_.rank; ++axis) {
      const int64_t size = launch_.sizes[axis];
      if (!IsBroadcastAlong(axis) || size * pipeline::kRepeatLanes > longest_) continue;
      TryShape([&](int64_t limit, Choice& choice) {
        if (size <= limit) choice.cuts[axis] = {size, 1, 0, int32_t(size), int32_t(size)};
        Grow(natural_, limit, choice);
      });
    }
  }

  bool IsBroadcastAlong(int axis) const {
    for (int i = 0; i < problem_.operands(); ++i) {
      if (problem_.operand(i).is_tensor() && problem_.operand(i).strides[axis] == 0) return true;
    }
    return false;
  }

  void FindOrders() {
    const auto add_once = [](std::vector<Axes>& orders, const Axes& order) {
      if (std::ranges::count(orders, order) == 0) orders.push_back(order);
    };
    std::iota(natural_.begin(), natural_.end(), 0);
    loop_orders_ = {natural_};
    for (int i = 0; i < problem_.operands(); ++i) {
      if (!problem_.operand(i).is_tensor()) continue;
      const int64_t* strides = problem_.operand(i).strides;
      // Looping first over an operand's broadcast axes keeps it, or its sum, in UB.
      Axes order = natural_;
      std::stable_partition(order.begin(), order.begin() + launch_.rank,
                            [&](int axis) { return strides[axis] == 0; });
      add_once(loop_orders_, order);
      std::stable_sort(order.begin(), order.begin() + launch_.rank,
                       [&](int a, int b) { return strides[a] < strides[b]; });
      add_once(stride_orders_, order);
    }
  }

  // Lengthens the slab along the axes that it does not have yet, up to `limit` lanes.
  void Grow(const Axes& order, int64_t limit, Choice& choice) const {
    int64_t lanes = Lanes(choice, launch_.rank);
    int slab_rank = 0;
    for (int axis = 0; axis < launch_.rank; ++axis) slab_rank += choice.cuts[axis].extent > 1;
    for (int i = 0; i < launch_.rank && slab_rank < pipeline::kSlabRank && limit / lanes > 1; ++i) {
      Cut& cut = choice.cuts[order[i]];
      if (cut.extent > 1) continue;
      // Lines of whole blocks, for every dtype, land in lane order without padding or a Gather.
      const int64_t room = limit / lanes;
      const int64_t inner = Lanes(choice, order[i]);
      int64_t unit = choice.padded ? 1 : kBlockBytes / std::gcd<int64_t>(inner, kBlockBytes);
      if (room < 2 * unit) unit = 1;
      const int64_t pieces = cut.size <= room ? 1 : CeilDiv(cut.size, room / unit * unit);
      const int32_t extent = std::min(cut.size, CeilDiv(cut.size, pieces * unit) * unit);
      cut = {cut.size, CeilDiv(cut.size, extent), 0, extent, extent};
      if (cut.count > 1) return;
      lanes *= extent;
      ++slab_rank;
    }
  }

  // Shrinks a shape until it fits, and on until the compute stage can take it in one tile, and a
  // core has enough slabs to overlap their copies with arithmetic.
  template <typename Shape>
  void TryShape(Shape shape) {
    for (const bool padded : {false, true}) {
      for (int64_t limit = longest_; limit > 0;) {
        Choice choice{.cuts = {}, .loops = {}, .padded = padded};
        for (int axis = 0; axis < launch_.rank; ++axis) {
          choice.cuts[axis] = {launch_.sizes[axis], launch_.sizes[axis], 0, 1, 1};
        }
        shape(limit, choice);
        const int64_t lanes = Lanes(choice, launch_.rank);
        if (padded && lanes < 4 * pipeline::kRepeatLanes) break;
        const bool one_tile = TryLoops(choice);
        const bool overlaps = launch_.elements() / lanes >= 4 * cores_;
        if (one_tile && (overlaps || lanes <= 2 * kLanesWorthACore)) break;
        limit = lanes * 7 / 8;
      }
    }
  }

  // Returns whether the slab is one tile with every order of the loops.
  bool TryLoops(Choice& choice) {
    bool one_tile = true;
    std::vector<Axes> tried;
    for (const Axes& loops : loop_orders_) {
      Axes moving{};
      std::copy_if(loops.begin(), loops.begin() + launch_.rank, moving.begin(),
                   [&](int axis) { return choice.cuts[axis].count > 1; });
      if (std::ranges::count(tried, moving) != 0) continue;
      tried.push_back(moving);
      choice.loops = loops;
      choice.parts = 1;
      const std::optional<Layout> whole = Lay(problem_, choice);
      one_tile = one_tile && whole && whole->buffers.tile >= whole->tiling.lanes;
      if (!whole) continue;
      Consider(*whole);
      const int64_t groups = whole->tiling.groups;
      if (whole->tiling.group_slabs == 1 || groups >= 8 * cores_) continue;
      for (const int64_t parts : {cores_ / groups, cores_ / std::gcd<int64_t>(groups, cores_)}) {
        if (parts <= choice.parts) continue;
        choice.parts = parts;
        if (const auto parted = Lay(problem_, choice)) Consider(*parted);
      }
    }
    return one_tile;
  }

  void Consider(const Layout& layout) {
    for (int i = 0; i < launch_.outputs.size(); ++i) {
      if (layout.partials[i] <= 1) continue;
      int64_t size;
      Densely(launch_, launch_.outputs[i], size);
      if (size * layout.partials[i] > workspace_floats_) return;
    }
    const double cycles = Estimate(problem_, layout, best_cycles_);
    if (cycles >= best_cycles_) return;
    best_ = layout;
    best_cycles_ = cycles;
  }

  const Problem& problem_;
  const Launch& launch_;
  const int cores_;
  const int64_t workspace_floats_, longest_;
  Axes natural_;
  std::vector<Axes> loop_orders_, stride_orders_;
  std::optional<Layout> best_;
  double best_cycles_ = std::numeric_limits<double>::infinity();
};

// All that a search depends on.
Key KeyOf(const Problem& problem, int64_t workspace_floats) {
  const auto& [launch, chip, profile, fields, has_dense_entry] = problem;
  Key key;
  key.reserve(16 + (launch.rank + 5) * (problem.operands() + 1));
  key.insert(key.end(), {profile.temporaries, profile.masks, profile.branches, profile.guarded,
                         profile.staggered_operands, profile.staggered_temporaries,
                         int64_t(profile.tile_cycles), int64_t(16 * profile.repeat_cycles),
                         int64_t(profile.scalar_cycles), chip.l2_bytes, chip.architecture,
                         chip.cores, int64_t(chip.hertz), workspace_floats, launch.result_type,
                         launch.inputs.size(), launch.rank, has_dense_entry});
  key.insert(key.end(), launch.sizes, launch.sizes + launch.rank);
  for (int i = 0; i < problem.operands(); ++i) {
    const Operand& operand = problem.operand(i);
    key.push_back(int64_t(operand.kind));
    if (!operand.is_tensor()) continue;
    key.insert(key.end(), {operand.dtype, fields[i].count, fields[i].position, fields[i].first});
    key.insert(key.end(), operand.strides, operand.strides + launch.rank);
  }
  return key;
}

}  // namespace

std::optional<Layout> Search(const Problem& problem, int64_t workspace_floats) {
  thread_local Remembered<std::optional<Layout>> layouts;
  return layouts.Get(KeyOf(problem, workspace_floats),
                     [&] { return Searcher(problem, workspace_floats).Run(); });
}

Layout LayFill(const Launch& launch, int cores) {
  const int64_t bytes = launch.sizes[0] * ElementSize(launch.outputs[0].dtype);
  const int64_t long_pieces = bytes / kFillCopyBytes / cores * cores;
  const int64_t pieces =
      long_pieces > 0 ? long_pieces : std::clamp<int64_t>(bytes / kLanesWorthACore, 1, cores);
  Layout layout{};
  layout.outputs = layout.tiling.rank = 1;
  layout.dense = true;
  layout.cuts[0] = CutEvenly(bytes, pieces, kGoodAlignment);
  layout.operands[0].dtype = launch.outputs[0].dtype;
  layout.buffers.work_bytes = pipeline::RoundUp(layout.cuts[0].extent, 4 * pipeline::kRepeatLanes);
  layout.blocks = std::min<int64_t>(cores, pieces);
  return layout;
}

}  // namespace npu_ops::planner
