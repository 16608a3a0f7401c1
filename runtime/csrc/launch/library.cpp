#include "launch/library.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <stdexcept>

namespace npu_ops {
namespace {

// Where the first version of each struct ended. Members added since are zero in an older op.
constexpr size_t kFirstTableSize = offsetof(NpuOpsTable, kernels) + sizeof(void*);
constexpr size_t kFirstKernelSize = offsetof(NpuOpsKernel, checked) + sizeof(void*);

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
                             ", and this runtime knows ABI " + std::to_string(NPU_OPS_ABI_VERSION) +
                             ". Upgrade npu-ops-runtime, or rebuild the op against this one.");
  }
  if (table->struct_size < kFirstTableSize || table->kernel_count == 0) {
    Reject(path + " has a damaged kernel table");
  }
  return *table;
}

}  // namespace

std::vector<const Kernel*> LoadKernels(const std::string& path, const std::string& source) {
  const NpuOpsTable& table = OpenTable(path);
  std::vector<const Kernel*> kernels;
  for (uint32_t i = 0; i < table.kernel_count; ++i) {
    const NpuOpsKernel* exported = table.kernels[i];
    if (exported->struct_size < kFirstKernelSize) Reject(path + " has a damaged kernel table");
    auto* kernel = new Kernel{{}, source};
    std::memcpy(&kernel->abi, exported,
                std::min<size_t>(exported->struct_size, sizeof kernel->abi));
    kernels.push_back(kernel);
  }
  return kernels;
}

}  // namespace npu_ops
