#include "planner/steps.h"

#include <bit>
#include <utility>

#include "planner/rows/search.h"
#include "planner/search.h"

namespace npu_ops::planner {
namespace {

// An output's partial sums may take one float for this many elements of the launch.
constexpr int kElementsPerPartial = 16;

void* Advance(const Operand& tensor, int64_t elements) {
  const auto address = reinterpret_cast<uintptr_t>(tensor.data);
  return reinterpret_cast<void*>(address + elements * ElementSize(tensor.dtype));
}

uint64_t AddressOrBits(const Operand& operand) {
  return operand.is_tensor() ? reinterpret_cast<uintptr_t>(operand.data)
                             : std::bit_cast<uint32_t>(float(operand.value));
}

// Stands for pipeline::Copying, in the detours of a row kernel.
const Kernel& CopyingKernel() {
  static const Kernel kernel = [] {
    Kernel copying{};
    copying.inputs = copying.outputs = copying.reads[0] = 1;
    return copying;
  }();
  return kernel;
}

class Planner {
 public:
  Planner(const Chip& chip, const AllocateWorkspace& allocate) : chip_(chip), allocate_(allocate) {}

  // `is_total` says that the launch adds up partial sums, and so may not make more of them.
  void Add(const Launch& launch, bool is_total, const Fields& fields = {}) {
    if (launch.rank > pipeline::kMaxAxes) return AddEachSlice(launch, is_total);
    const int64_t workspace = is_total ? 0 : launch.elements() / kElementsPerPartial;
    const bool is_detour = launch.kernel == &CopyingKernel(), skips_stage = is_total || is_detour;
    const Profile profile = skips_stage ? Profile{} : ProfileOf(launch, chip_);
    std::optional<Layout> layout = Search({launch, chip_, profile, fields, !is_detour}, workspace);
    if (!layout) return AddEachOutput(launch);

    layout->buffers.only_sums = skips_stage;
    std::ranges::copy(launch.attributes, layout->attributes);
    for (int i = 0; i < launch.inputs.size(); ++i) {
      if (launch.inputs[i].present()) layout->operands[i].address = AddressOrBits(launch.inputs[i]);
    }
    void* targets[NPU_OPS_MAX_OUTPUTS] = {};
    for (int i = 0; i < launch.outputs.size(); ++i) {
      const Operand& output = launch.outputs[i];
      if (!output.present()) continue;
      const int64_t partials = layout->partials[i];
      targets[i] = partials == 1 ? output.data : AllocatePartials(launch, output, partials);
      layout->operands[layout->inputs + i].address = reinterpret_cast<uintptr_t>(targets[i]);
    }
    steps.push_back(*layout);
    for (int i = 0; i < launch.outputs.size(); ++i) {
      if (layout->partials[i] > 1)
        AddTotal(launch, launch.outputs[i], targets[i], layout->partials[i]);
    }
  }

  void AddRows(const Launch& launch) {
    const rows::Plan& plan = rows::Search(launch, chip_);
    const auto allocate = [&](int64_t floats) {
      return floats == 0 ? 0 : reinterpret_cast<uintptr_t>(allocate_(floats * sizeof(float)));
    };
    // In the order of the transfers.
    std::vector<uint64_t> addresses;
    const uint64_t reductions = allocate(plan.reduction_floats);
    std::ranges::transform(launch.inputs, std::back_inserter(addresses), AddressOrBits);
    addresses.push_back(reductions);
    std::ranges::transform(launch.outputs, std::back_inserter(addresses), AddressOrBits);
    addresses.push_back(reductions);
    for (const rows::Detour& detour : plan.detours) {
      addresses[detour.transfer] = allocate(detour.floats);
      if (detour.transfer < launch.inputs.size()) AddDetour(launch, detour, addresses);
    }
    for (rows::Layout step : plan.steps) {
      std::ranges::copy(launch.attributes, step.attributes.begin());
      for (size_t i = 0; i < addresses.size(); ++i) step.transfers[i].address += addresses[i];
      steps.push_back(std::move(step));
    }
    for (const rows::Detour& detour : plan.detours) {
      if (detour.transfer > launch.inputs.size()) AddDetour(launch, detour, addresses);
    }
  }

  std::vector<AnyLayout> steps;

 private:
  void AddDetour(const Launch& launch, const rows::Detour& detour,
                 const std::vector<uint64_t>& addresses) {
    const int output = detour.transfer - launch.inputs.size() - 1;
    Operand workspace;
    workspace.kind = Operand::Kind::kTensor;
    workspace.dtype = NPU_OPS_FLOAT32;
    workspace.data = reinterpret_cast<void*>(addresses[detour.transfer]);
    std::ranges::copy(detour.strides, workspace.strides);
    Launch copy(CopyingKernel());
    copy.result_type = launch.result_type;
    copy.rank = launch.rank;
    std::ranges::copy(detour.sizes, copy.sizes);
    copy.inputs[0] = output < 0 ? launch.inputs[detour.transfer] : workspace;
    copy.outputs[0] = output < 0 ? workspace : launch.outputs[output];
    Simplify(copy);
    Add(copy, false);
  }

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
  void AddEachSlice(const Launch& launch, bool is_total) {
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
      Add(slice, is_total);
    }
    if (summed_along(axis)) {
      AddTotal(launch, launch.outputs[first], whole.outputs[first].data, launch.sizes[axis]);
    }
  }

  const Chip& chip_;
  const AllocateWorkspace& allocate_;
};

}  // namespace

std::vector<AnyLayout> LaySteps(const Launch& launch, const Chip& chip,
                                const AllocateWorkspace& allocate) {
  if (launch.kernel->fills) {
    Layout layout = LayFill(launch, chip.cores);
    layout.operands[0].address = reinterpret_cast<uintptr_t>(launch.outputs[0].data);
    return {layout};
  }
  Planner planner(chip, allocate);
  if (launch.kernel->reduces_rows()) {
    planner.AddRows(launch);
  } else {
    planner.Add(launch, false, FindRecords(launch));
  }
  return std::move(planner.steps);
}

}  // namespace npu_ops::planner
