// All that a stand-in for a card needs of the runtime: running a whole Ascend C program under the
// checker. Unlike a compute stage, the program must order its own vector instructions.
//
// 1. Add NPU_OPS_SIMULATE(entry) after the program's text, for each of its entries.
// 2. Build it as a shared library, with C++17, `-I include -I include/npu_ops/checked` and
//    `-lnpu_ops`, all from the installed npu_ops package, and with __NPU_ARCH__ defined.
// 3. Call the library's `npu_ops_simulate_<entry>`, which is an NpuOpsSimulate.
#ifndef NPU_OPS_SIMULATOR_H_
#define NPU_OPS_SIMULATOR_H_

#include <stdint.h>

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
  int64_t host_offset;  // added to a device address, gives where the host keeps that byte
  uint64_t outputs;     // the first so many allocations must be written whole, and not read
  const char* chip;     // as aclrtGetSocName gives it, or null for an Ascend910B2
};

// Returns null, or the fault, which lasts until this thread's next run.
using NpuOpsSimulate = const char* (*)(const NpuOpsRun* run);

#endif  // NPU_OPS_SIMULATOR_H_
