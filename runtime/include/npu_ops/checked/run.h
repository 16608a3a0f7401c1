// What is behind npu_ops/simulator.h.
#ifndef NPU_OPS_CHECKED_RUN_H_
#define NPU_OPS_CHECKED_RUN_H_

#include "npu_ops/checked/tensors.h"
#include "npu_ops/simulator.h"

using NpuOpsBlock = void (*)(const NpuOpsPort* port, const void* arguments);

extern "C" __attribute__((visibility("default"))) const char* npu_ops_checked_run(
    const NpuOpsRun* run, NpuOpsBlock block);

namespace npu_ops::checked {

template <auto kEntry, typename Parameter>
const char* RunEntry(const NpuOpsRun* run, void (*)(Parameter)) {
  if (run->argument_bytes != sizeof(Parameter)) return "the arguments do not fit the entry";
  return npu_ops_checked_run(run, [](const NpuOpsPort* given, const void* arguments) {
    port = *given;
    Parameter parameter;
    __builtin_memcpy(&parameter, arguments, sizeof parameter);
    kEntry(parameter);
  });
}

}  // namespace npu_ops::checked

#define NPU_OPS_SIMULATE(entry)                                                           \
  extern "C" __attribute__((visibility("default"))) const char* npu_ops_simulate_##entry( \
      const NpuOpsRun* run) {                                                             \
    return npu_ops::checked::RunEntry<entry>(run, entry);                                 \
  }

#endif  // NPU_OPS_CHECKED_RUN_H_
