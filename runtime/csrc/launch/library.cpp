#include "launch/library.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstring>
#include <span>
#include <stdexcept>

namespace npu_ops {
namespace {

[[noreturn]] void Reject(const std::string& reason) {
  throw std::runtime_error(reason + ". Reinstall the op.");
}

const NpuOpsTable& OpenTable(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) Reject(std::string("its library does not load: ") + dlerror());
  const auto entry =
      reinterpret_cast<const NpuOpsTable* (*)()>(dlsym(library, NPU_OPS_TABLE_SYMBOL));
  const NpuOpsTable* table = entry ? entry() : nullptr;
  if (table == nullptr) Reject(path + " has no kernel table");
  if (table->abi_version != NPU_OPS_ABI_VERSION) {
    throw std::runtime_error("it was built for ABI " + std::to_string(table->abi_version) +
                             ", and this runtime loads ABI " + std::to_string(NPU_OPS_ABI_VERSION) +
                             ". Upgrade the op, or rebuild it against this npu-ops-runtime.");
  }
  if (table->kernel_count == 0 || !table->kernels) Reject(path + " has a damaged kernel table");
  return *table;
}

bool IsWithin(int value, int lowest, int highest) { return value >= lowest && value <= highest; }

bool IsSound(const NpuOpsKernel& kernel) {
  const bool fills = kernel.kind == NPU_OPS_FILL, reduces_rows = kernel.kind == NPU_OPS_ROWS;
  return kernel.name && kernel.type_name && kernel.reads &&
         IsWithin(kernel.kind, NPU_OPS_ELEMENTWISE, NPU_OPS_ROWS) &&
         IsWithin(kernel.inputs, !fills, fills ? 0 : NPU_OPS_MAX_INPUTS) &&
         IsWithin(kernel.outputs, 1, fills ? 1 : NPU_OPS_MAX_OUTPUTS) &&
         IsWithin(kernel.attributes, 0, NPU_OPS_MAX_ATTRIBUTES) &&
         IsWithin(kernel.action_count, reduces_rows, reduces_rows ? NPU_OPS_MAX_ACTIONS : 0) &&
         (!reduces_rows || (kernel.actions && kernel.stages));
}

const Kernel* Adopt(const NpuOpsKernel& given, const std::string& path, const std::string& source) {
  Kernel& kernel = *new Kernel{};
  kernel.name = given.name;
  kernel.type_name = given.type_name;
  kernel.source = source;
  kernel.library = path;
  kernel.fills = given.kind == NPU_OPS_FILL;
  kernel.inputs = given.inputs;
  kernel.outputs = given.outputs;
  kernel.attributes = given.attributes;
  for (int i = 0; i < given.outputs; ++i) {
    kernel.reads[i] = given.reads[i] & ((1u << given.inputs) - 1);
  }
  kernel.branches_on_attributes = given.branches_on_attributes;
  kernel.only_outputs = given.only_outputs;
  std::memcpy(kernel.host, given.host, sizeof kernel.host);
  kernel.issue_instructions = given.checked;

  std::memcpy(kernel.host_rows, given.host_rows, sizeof kernel.host_rows);
  kernel.row_wires = given.row_wires;
  for (int i = 0; i < given.action_count; ++i) {
    const NpuOpsAction& action = given.actions[i];
    const NpuOpsKernel& stage = given.stages[i];
    kernel.actions.push_back({action, stage.checked ? Adopt(stage, path, "") : nullptr});
    kernel.wires = action.first_result + action.result_count;
    kernel.has_position |= action.kind == NPU_OPS_POSITION;
    if (action.kind == NPU_OPS_STORE && kernel.IsPerRow(action.sources[0])) {
      kernel.row_outputs |= 1u << action.output;
    }
  }
  return &kernel;
}

}  // namespace

std::vector<const Kernel*> LoadKernels(const std::string& path, const std::string& source) {
  const NpuOpsTable& table = OpenTable(path);
  std::vector<const Kernel*> kernels;
  for (const NpuOpsKernel& given : std::span(table.kernels, table.kernel_count)) {
    if (!IsSound(given)) Reject(path + " has a damaged kernel table");
    kernels.push_back(Adopt(given, path, source));
  }
  return kernels;
}

}  // namespace npu_ops
