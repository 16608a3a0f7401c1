#include "planner/plan.h"

#include <algorithm>
#include <span>

#include "planner/steps.h"

namespace npu_ops::planner {
namespace {

// Longer parameters miss the driver's fast path to the card.
struct BinaryBackward : Elementwise {
  static constexpr int kInputs = 3, kOutputs = 2;
};
static_assert(sizeof(pipeline::Dense<BinaryBackward>) <= 256);
static_assert(sizeof(pipeline::Tiled<BinaryBackward, pipeline::kOrdinaryAxes>) < 1024);

template <typename T>
void Append(Step& step, const T* members, size_t count) {
  const auto bytes = std::as_bytes(std::span(members, count));
  step.parameter.insert(step.parameter.end(), bytes.begin(), bytes.end());
}

// Writes out pipeline::rows::Parameter, whose size depends on the kernel.
Step Pack(const rows::Layout& layout, const Kernel& kernel) {
  Step step{kRowsEntry, layout.blocks, {}};
  const int room = rows::ProgramRoom(kernel.outputs, kernel.actions.size(), kernel.wires);
  Append(step, &layout.header, 1);
  Append(step, layout.attributes.data(), pipeline::AttributeRoom(kernel.attributes));
  Append(step, layout.transfers.data(), layout.transfers.size());
  Append(step, layout.program.data(), layout.program.size());
  step.parameter.resize(step.parameter.size() + (room - layout.program.size()) * sizeof(uint16_t));
  return step;
}

// The same for pipeline::Dense or pipeline::Tiled.
Step Pack(const Layout& layout, const Kernel& kernel) {
  const bool is_detour = kernel.reduces_rows();
  const bool ordinary = layout.tiling.rank <= pipeline::kOrdinaryAxes && !is_detour;
  const int attributes = is_detour ? 0 : kernel.attributes;
  Step step{layout.dense ? kDenseEntry : ordinary ? kTiledEntry : kWideEntry, layout.blocks, {}};
  const int operands = layout.inputs + layout.outputs;
  const int axes = layout.dense ? 1 : ordinary ? pipeline::kOrdinaryAxes : pipeline::kMaxAxes;
  step.parameter.reserve(layout.dense ? 256 : 1024);
  Append(step, &layout.buffers, 1);
  Append(step, layout.attributes, pipeline::AttributeRoom(attributes));
  Append(step, layout.operands, operands);
  Append(step, layout.cuts, axes);
  if (layout.dense) return step;
  Append(step, &layout.tiling, 1);
  Append(step, layout.passages, operands);
  Append(step, layout.sums, layout.outputs);
  for (int i = 0; i < operands; ++i) Append(step, layout.StridesOf(i), axes);
  return step;
}

}  // namespace

bool Supports(const Chip& chip, const Kernel& kernel, NpuOpsDType dtype) {
  return kernel.fills || chip.Converts(dtype);
}

bool IssuesInstructions(const Kernel& kernel) {
  if (!kernel.reduces_rows()) return kernel.issue_instructions != nullptr;
  return std::ranges::all_of(kernel.actions, [](const Action& action) {
    return action.kind != NPU_OPS_APPLY || action.stage;
  });
}

std::vector<Step> Plan(const Launch& launch, const Chip& chip, const AllocateWorkspace& allocate) {
  std::vector<Step> steps;
  for (const AnyLayout& any : LaySteps(launch, chip, allocate)) {
    steps.push_back(
        std::visit([&](const auto& layout) { return Pack(layout, *launch.kernel); }, any));
  }
  return steps;
}

}  // namespace npu_ops::planner
