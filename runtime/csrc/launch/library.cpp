#include "launch/library.h"

#include <dlfcn.h>

#include <cstddef>
#include <cstring>
#include <span>
#include <stdexcept>

#include "launch/abi1.h"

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
  if (table->abi_version < 1 || table->abi_version > NPU_OPS_ABI_VERSION) {
    throw std::runtime_error("it was built for ABI " + std::to_string(table->abi_version) +
                             ", and this runtime knows ABI 1 to " +
                             std::to_string(NPU_OPS_ABI_VERSION) +
                             ". Upgrade npu-ops-runtime, or rebuild the op against this one.");
  }
  if (table->struct_size < sizeof *table || table->kernel_count == 0 || !table->kernels) {
    Reject(path + " has a damaged kernel table");
  }
  return *table;
}

bool IsWithin(int value, int lowest, int highest) { return value >= lowest && value <= highest; }

std::optional<Kernel> Adapt(const NpuOpsKernel& stored) {
  NpuOpsKernel given = {};
  std::memcpy(&given, &stored, std::min<size_t>(stored.struct_size, sizeof given));
  if (given.struct_size < offsetof(NpuOpsKernel, ignores_attribute_values) ||
      !IsWithin(given.outputs, 1, NPU_OPS_MAX_OUTPUTS) ||
      !IsWithin(given.kind, NPU_OPS_ELEMENTWISE, NPU_OPS_FILL) || !given.reads ||
      given.host_loop_count < 0 || (given.host_loop_count > 0 && !given.host_loops)) {
    return {};
  }
  Kernel kernel{given.name,
                given.type_name,
                {},
                given.kind == NPU_OPS_FILL,
                given.inputs,
                given.outputs,
                given.attributes,
                given.scratch,
                given.masks,
                {},
                {},
                given.checked};
  kernel.loops_add_to_sums = given.outputs > 1;
  kernel.branches_on_attributes = !given.ignores_attribute_values;
  kernel.only_outputs = given.only_outputs;
  std::copy_n(given.reads, given.outputs, kernel.reads.begin());
  for (const NpuOpsHostLoop& loop : std::span(given.host_loops, given.host_loop_count)) {
    if (IsWithin(loop.isa, 0, NPU_OPS_ISA_COUNT - 1) &&
        IsWithin(loop.result_type, 0, NPU_OPS_RESULT_TYPE_COUNT - 1)) {
      kernel.host[loop.isa][loop.result_type] = loop.run;
    }
  }
  return kernel;
}

bool IsSound(const Kernel& kernel) {
  return kernel.name && kernel.type_name &&
         IsWithin(kernel.inputs, !kernel.fills, kernel.fills ? 0 : NPU_OPS_MAX_INPUTS) &&
         IsWithin(kernel.outputs, 1, kernel.fills ? 1 : NPU_OPS_MAX_OUTPUTS) &&
         IsWithin(kernel.attributes, 0, NPU_OPS_MAX_ATTRIBUTES) &&
         IsWithin(kernel.scratch, 0, NPU_OPS_MAX_SCRATCH) &&
         IsWithin(kernel.masks, 0, NPU_OPS_MAX_MASKS);
}

}  // namespace

std::vector<const Kernel*> LoadKernels(const std::string& path, const std::string& source) {
  const NpuOpsTable& table = OpenTable(path);
  std::vector<const Kernel*> kernels;
  for (const NpuOpsKernel* given : std::span(table.kernels, table.kernel_count)) {
    std::optional<Kernel> kernel;
    if (given) kernel = table.abi_version == 1 ? AdaptAbi1(given) : Adapt(*given);
    if (!kernel || !IsSound(*kernel)) Reject(path + " has a damaged kernel table");
    for (uint32_t& bits : kernel->reads) bits &= (1u << kernel->inputs) - 1;
    kernel->source = source;
    kernel->library = path;
    kernels.push_back(new Kernel(std::move(*kernel)));
  }
  return kernels;
}

}  // namespace npu_ops
