// Runs a whole Ascend C program under the checker, as a stand-in for a card would. Compile the
// program against this folder, end it with NPU_OPS_EXPORT_RUN(entry), and link libnpu_ops.so.
// Unlike a compute stage, the program must order its own vector instructions.
#ifndef NPU_OPS_CHECKED_RUN_H_
#define NPU_OPS_CHECKED_RUN_H_

#include "npu_ops/checked/tensors.h"

struct NpuOpsAllocation {
  uint64_t address, bytes;
};

struct NpuOpsRun {
  const char* kernel;     // for the report
  const void* arguments;  // the entry's one parameter
  uint64_t argument_bytes;
  uint64_t blocks;
  const NpuOpsAllocation* allocations;  // all the global memory that the program may touch
  uint64_t allocation_count;
  int64_t host_offset;   // added to a device address, gives where the host keeps that byte
  uint64_t outputs = 0;  // the first so many allocations must be written whole, and not read
};

using NpuOpsBlock = void (*)(const NpuOpsPort* port, const void* arguments);

// Returns null, or the fault, which lasts until this thread's next run.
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

#define NPU_OPS_EXPORT_RUN(entry)                                            \
  extern "C" __attribute__((visibility("default"))) const char* npu_ops_run( \
      const NpuOpsRun* run) {                                                \
    return npu_ops::checked::RunEntry<entry>(run, entry);                    \
  }

#endif  // NPU_OPS_CHECKED_RUN_H_
