#include "backends/checked/run.h"

#include <cstdlib>
#include <memory>

#include "backends/checked/machine.h"
#include "npu_ops/checked/run.h"
#include "npu_ops/pipeline/dense.h"
#include "npu_ops/pipeline/rows/core.h"
#include "npu_ops/pipeline/tiled.h"
#include "planner/steps.h"

namespace npu_ops::checked {
namespace {

// The pipeline is built once for all ops, around these three, which call the kernel in its table.
thread_local const Kernel* forwarded_to;

void Forward(const Kernel& kernel, const NpuOpsStage& stage) {
  static_cast<Machine*>(port.machine)->RunStage(kernel, stage);
}

void Forward(const Kernel& kernel, const Tile<float>& tile, int temporaries) {
  NpuOpsLocal inputs[NPU_OPS_MAX_INPUTS], outputs[NPU_OPS_MAX_OUTPUTS],
      scratch[NPU_OPS_MAX_SCRATCH], masks[NPU_OPS_MAX_MASKS];
  std::copy_n(tile.input, kernel.inputs, inputs);
  std::copy_n(tile.output, kernel.outputs, outputs);
  std::copy_n(tile.pool.scratch, temporaries, scratch);
  std::ranges::copy(tile.pool.mask, masks);
  Forward(kernel, {tile.count, port, tile.wanted, tile.result_type, inputs, outputs, scratch, masks,
                   tile.attribute, kernel.inputs, kernel.outputs, temporaries, NPU_OPS_MAX_MASKS,
                   NPU_OPS_MAX_ATTRIBUTES});
}

struct AnyElementwise : Elementwise {
  static constexpr int kInputs = NPU_OPS_MAX_INPUTS, kOutputs = NPU_OPS_MAX_OUTPUTS;
  static constexpr int kAttributes = NPU_OPS_MAX_ATTRIBUTES;

  static void Compute(const Tile<float>& tile) {
    Forward(*forwarded_to, tile, NPU_OPS_MAX_SCRATCH);
  }
};

struct AnyStages {
  static void Run(int32_t action, const pipeline::rows::StageCall& call) {
    const Kernel& stage = *forwarded_to->actions[action].stage;
    Tile<float> tile;
    call.Fill<NPU_OPS_MAX_ATTRIBUTES>(tile, stage.inputs, stage.outputs);
    Forward(stage, tile, call.counts.Temporaries());
  }
};

struct AnyFill : Filling {
  static void Fill(const AscendC::LocalTensor<uint32_t>& words, NpuOpsDType dtype, int32_t count) {
    const NpuOpsLocal output = words;
    Forward(*forwarded_to,
            {count, port, 1, dtype, nullptr, &output, nullptr, nullptr, nullptr, 0, 1, 0, 0, 0});
  }
};

// A record counts as one tensor.
void AddTensors(const Launch& launch, std::span<const Operand> operands,
                const planner::Field* fields, const std::string& noun, Region::Use use,
                GlobalMemory& global) {
  for (size_t i = 0; i < operands.size(); ++i) {
    const Operand& operand = operands[i];
    if (!operand.is_tensor() || fields[i].position != 0) continue;
    const int size = ElementSize(operand.dtype);
    Region region{noun + std::to_string(i),
                  use,
                  reinterpret_cast<uintptr_t>(operand.data),
                  fields[i].count * size,
                  {}};
    for (int axis = 0; axis < launch.rank; ++axis) {
      if (operand.strides[axis] == 0) continue;
      region.axes.push_back({launch.sizes[axis], operand.strides[axis] * size});
    }
    global.Add(std::move(region));
  }
}

void RunCore(const planner::Layout& step) {
  if (forwarded_to->fills) return pipeline::RunDense<AnyFill>(step.View());
  if (step.dense) return pipeline::RunDense<AnyElementwise>(step.View());
  pipeline::RunTiled<AnyElementwise>(step.View());
}

void RunCore(const planner::rows::Layout& step) { pipeline::rows::Run<AnyStages>(step.View()); }

Rounding RoundingOfEnvironment() {
  const char* name = std::getenv("NPU_OPS_CHECKED_ROUNDING");
  for (int i = 0; name && i < std::ssize(kRoundingNames); ++i) {
    if (std::string_view(name) == kRoundingNames[i]) return Rounding(i);
  }
  return Rounding::kNearest;
}

}  // namespace

Outcome Run(const Launch& launch, const Options& options) {
  GlobalMemory global;
  const planner::Fields fields = planner::FindRecords(launch);
  AddTensors(launch, launch.inputs, fields.data(), "input ", Region::Use::kInput, global);
  AddTensors(launch, launch.outputs, &fields[launch.inputs.size()], "output ", Region::Use::kOutput,
             global);

  Outcome result;
  std::vector<std::unique_ptr<std::byte[]>> workspaces;
  result.steps = planner::LaySteps(launch, options.chip, [&](size_t bytes) {
    constexpr uintptr_t kNowhere = uintptr_t{1} << 62;
    uintptr_t address = kNowhere + result.workspace_bytes;
    if (options.has_values) {
      address = reinterpret_cast<uintptr_t>(workspaces.emplace_back(new std::byte[bytes]).get());
    }
    result.workspace_bytes += bytes;
    global.Add({"the workspace", Region::Use::kWorkspace, address, int64_t(bytes), {}});
    return reinterpret_cast<void*>(address);
  });

  forwarded_to = launch.kernel;
  Machine machine(forwarded_to->name, global, options, Wrappers::kImplied);
  const auto run = [&](const auto& step) {
    const auto block = [&](const NpuOpsPort& given) {
      port = given;
      RunCore(step);
    };
    machine.RunStep(step.blocks, block, step.CountBookkeeping());
  };
  for (const planner::AnyLayout& step : result.steps) std::visit(run, step);
  result.cost = machine.Finish();
  return result;
}

Account Price(NpuOpsBlock program, const void* arguments, const planner::Chip& chip) {
  GlobalMemory global;
  global.Add({"global memory", Region::Use::kAllocation, 0, INT64_MAX, {}});
  Machine machine("program", global, {chip, Rounding::kNearest, false}, Wrappers::kInProgram);
  machine.RunStep(chip.cores, [&](const NpuOpsPort& given) { program(&given, arguments); });
  return machine.Finish();
}

}  // namespace npu_ops::checked

const char* npu_ops_checked_run(const NpuOpsRun* run, NpuOpsBlock block) {
  using namespace npu_ops::checked;
  thread_local std::string fault;
  try {
    const std::string soc_name = run->chip ? run->chip : "Ascend910B2";
    const npu_ops::planner::Chip* chip = npu_ops::planner::FindChip(soc_name);
    if (!chip) throw std::invalid_argument("npu_ops: the checker has no chip " + soc_name);
    GlobalMemory global(run->host_offset);
    for (uint64_t i = 0; i < run->allocation_count; ++i) {
      const NpuOpsAllocation& given = run->allocations[i];
      const auto use = i < run->outputs ? Region::Use::kOutput : Region::Use::kAllocation;
      global.Add({"allocation " + std::to_string(i), use, given.address, int64_t(given.bytes), {}});
    }
    Machine machine(run->kernel, global, {*chip, RoundingOfEnvironment()}, Wrappers::kInProgram);
    machine.RunStep(run->blocks, [&](const NpuOpsPort& given) { block(&given, run->arguments); });
    machine.Finish();
    return nullptr;
  } catch (const std::exception& error) {
    fault = error.what();
    return fault.c_str();
  }
}
