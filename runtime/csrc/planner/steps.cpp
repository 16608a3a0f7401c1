#include "planner/steps.h"

#include <bit>
#include <utility>

#include "planner/search.h"

namespace npu_ops::planner {
namespace {

// An output's partial sums may take one float for this many elements of the launch.
constexpr int kElementsPerPartial = 16;

void* Advance(const Operand& tensor, int64_t elements) {
  const auto address = reinterpret_cast<uintptr_t>(tensor.data);
  return reinterpret_cast<void*>(address + elements * ElementSize(tensor.dtype));
}

class Planner {
 public:
  Planner(const Chip& chip, const AllocateWorkspace& allocate) : chip_(chip), allocate_(allocate) {}

  void Add(const Launch& launch, bool only_sums, const Fields& fields = {}) {
    if (launch.rank > pipeline::kMaxAxes) return AddEachSlice(launch, only_sums);
    const int64_t workspace = only_sums ? 0 : launch.elements() / kElementsPerPartial;
    std::optional<Layout> layout = Search(
        {launch, chip_, only_sums ? Profile{} : ProfileOf(launch, chip_), fields}, workspace);
    if (!layout) return AddEachOutput(launch);

    layout->buffers.only_sums = only_sums;
    std::ranges::copy(launch.attributes, layout->attributes);
    for (int i = 0; i < launch.inputs.size(); ++i) {
      const Operand& input = launch.inputs[i];
      if (!input.present()) continue;
      layout->operands[i].address = input.is_tensor() ? reinterpret_cast<uintptr_t>(input.data)
                                                      : std::bit_cast<uint32_t>(float(input.value));
    }
    void* targets[NPU_OPS_MAX_OUTPUTS] = {};
    for (int i = 0; i < launch.outputs.size(); ++i) {
      const Operand& output = launch.outputs[i];
      if (!output.present()) continue;
      const int64_t partials = layout->partials[i];
      layout->sums[i].factor = partials == 1 ? output.factor : 1;
      targets[i] = partials == 1 ? output.data : AllocatePartials(launch, output, partials);
      layout->operands[layout->inputs + i].address = reinterpret_cast<uintptr_t>(targets[i]);
    }
    steps.push_back(*layout);
    for (int i = 0; i < launch.outputs.size(); ++i) {
      if (layout->partials[i] > 1)
        AddTotal(launch, launch.outputs[i], targets[i], layout->partials[i]);
    }
  }

  std::vector<Layout> steps;

 private:
  void* AllocatePartials(const Launch& launch, const Operand& output, int64_t partials) const {
    int64_t size;
    Densely(launch, output, size);
    return allocate_(size * partials * sizeof(float));
  }

  // Adds up partial sums, which take the place of the first summed axis.
  void AddTotal(const Launch& launch, const Operand& output, void* workspace, int64_t partials) {
    Launch total = launch;
    for (Operand& input : total.inputs) input.kind = Operand::Kind::kAbsent;
    for (Operand& other : total.outputs) other.kind = Operand::Kind::kAbsent;
    int64_t size;
    total.inputs[0] = Densely(launch, output, size);
    total.inputs[0].data = workspace;
    total.outputs[0] = output;
    for (int axis = 0; axis < launch.rank; ++axis) {
      if (output.strides[axis] != 0) continue;
      total.sizes[axis] = std::exchange(partials, 1);
      total.inputs[0].strides[axis] = size;
    }
    Simplify(total);
    Add(total, true);
  }

  // For outputs whose sums want such different orders that one pass needs too large a workspace.
  void AddEachOutput(const Launch& launch) {
    for (int i = 0; i < launch.outputs.size(); ++i) {
      if (!launch.outputs[i].present()) continue;
      Launch single = launch;
      for (int other = 0; other < launch.outputs.size(); ++other) {
        if (other != i) single.outputs[other].kind = Operand::Kind::kAbsent;
      }
      for (int input = 0; input < launch.inputs.size(); ++input) {
        if (launch.kernel->reads[i] >> input & 1) continue;
        single.inputs[input].kind = Operand::Kind::kAbsent;
      }
      Simplify(single);
      Add(single, false);
    }
  }

  // Takes off one axis, along which no output is summed if there is such a one.
  void AddEachSlice(const Launch& launch, bool only_sums) {
    const auto summed_along = [&](int axis) {
      for (const Operand& output : launch.outputs) {
        if (output.present() && output.strides[axis] == 0) return true;
      }
      return false;
    };
    int axis = launch.rank - 1;
    while (axis > 0 && summed_along(axis)) --axis;
    if (summed_along(axis) && std::popcount(launch.wanted()) > 1) return AddEachOutput(launch);

    // Otherwise the only output is a single sum, of which each slice gives a part.
    Launch whole = launch;
    const int first = std::countr_zero(launch.wanted());
    if (summed_along(axis)) {
      whole.outputs[first].dtype = NPU_OPS_FLOAT32;
      whole.outputs[first].data = allocate_(launch.sizes[axis] * sizeof(float));
      whole.outputs[first].strides[axis] = 1;
      whole.outputs[first].factor = 1;
    }
    for (int64_t index = 0; index < launch.sizes[axis]; ++index) {
      Launch slice = whole;
      slice.sizes[axis] = 1;
      for (Operand& input : slice.inputs) {
        if (input.is_tensor()) input.data = Advance(input, index * input.strides[axis]);
      }
      for (Operand& output : slice.outputs) {
        if (output.is_tensor()) output.data = Advance(output, index * output.strides[axis]);
      }
      Simplify(slice);
      Add(slice, only_sums);
    }
    if (summed_along(axis)) {
      AddTotal(launch, launch.outputs[first], whole.outputs[first].data, launch.sizes[axis]);
    }
  }

  const Chip& chip_;
  const AllocateWorkspace& allocate_;
};

}  // namespace

std::vector<Layout> LaySteps(const Launch& launch, const Chip& chip,
                             const AllocateWorkspace& allocate) {
  if (launch.kernel->fills) {
    Layout layout = LayFill(launch, chip.cores);
    layout.operands[0].address = reinterpret_cast<uintptr_t>(launch.outputs[0].data);
    return {layout};
  }
  Planner planner(chip, allocate);
  planner.Add(launch, false, FindRecords(launch));
  return std::move(planner.steps);
}

}  // namespace npu_ops::planner
