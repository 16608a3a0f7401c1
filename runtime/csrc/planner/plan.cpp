#include "planner/plan.h"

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

// Writes out pipeline::Dense or pipeline::Tiled, whose sizes depend on the kernel.
Step Pack(const Layout& layout, int attributes) {
  const bool ordinary = layout.tiling.rank <= pipeline::kOrdinaryAxes;
  Step step{layout.dense ? kDenseEntry : ordinary ? kTiledEntry : kWideEntry, layout.blocks, {}};
  const auto append = [&]<typename T>(const T* members, size_t count) {
    const auto bytes = std::as_bytes(std::span(members, count));
    step.parameter.insert(step.parameter.end(), bytes.begin(), bytes.end());
  };
  const int operands = layout.inputs + layout.outputs;
  const int axes = layout.dense ? 1 : ordinary ? pipeline::kOrdinaryAxes : pipeline::kMaxAxes;
  step.parameter.reserve(layout.dense ? 256 : 1024);
  append(&layout.buffers, 1);
  append(layout.attributes, pipeline::AttributeRoom(attributes));
  append(layout.operands, operands);
  append(layout.cuts, axes);
  if (layout.dense) return step;
  append(&layout.tiling, 1);
  append(layout.passages, operands);
  append(layout.sums, layout.outputs);
  for (int i = 0; i < operands; ++i) append(layout.StridesOf(i), axes);
  return step;
}

}  // namespace

bool Supports(const Chip& chip, const Kernel& kernel, NpuOpsDType dtype) {
  return kernel.fills || chip.Converts(dtype);
}

std::vector<Step> Plan(const Launch& launch, const Chip& chip, const AllocateWorkspace& allocate) {
  std::vector<Step> steps;
  for (const Layout& layout : LaySteps(launch, chip, allocate)) {
    steps.push_back(Pack(layout, launch.attributes.size()));
  }
  return steps;
}

}  // namespace npu_ops::planner
