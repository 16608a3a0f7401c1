#include "backends/host/isa.h"

#include <atomic>
#include <stdexcept>

namespace npu_ops::host {
namespace {

constexpr const char* kNames[NPU_OPS_ISA_COUNT] = {"baseline", "avx2", "avx512", "neon"};

std::vector<NpuOpsIsa> Detect() {
  std::vector<NpuOpsIsa> sets = {NPU_OPS_ISA_BASELINE};
#if defined(NPU_OPS_HAS_avx2)
  __builtin_cpu_init();
  // Every CPU with these two also has F16C, which older compilers cannot ask about.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return sets;
  sets.push_back(NPU_OPS_ISA_AVX2);
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    sets.push_back(NPU_OPS_ISA_AVX512);
  }
#elif defined(NPU_OPS_HAS_neon)
  sets.push_back(NPU_OPS_ISA_NEON);
#endif
  return sets;
}

std::atomic<NpuOpsIsa> active{Detect().back()};

}  // namespace

std::vector<std::string> AvailableIsas() {
  std::vector<std::string> names;
  for (const NpuOpsIsa isa : Detect()) names.emplace_back(kNames[isa]);
  return names;
}

NpuOpsIsa ActiveIsa() { return active.load(std::memory_order_relaxed); }

const char* IsaName(NpuOpsIsa isa) { return kNames[isa]; }

void SetIsa(std::string_view name) {
  std::string valid;
  for (const NpuOpsIsa isa : Detect()) {
    if (name == kNames[isa]) return active.store(isa);
    valid += (valid.empty() ? "" : ", ") + std::string(kNames[isa]);
  }
  throw std::invalid_argument("'" + std::string(name) +
                              "' is not an instruction set of this CPU; use one of: " + valid);
}

}  // namespace npu_ops::host
