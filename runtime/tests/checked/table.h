// The table of an op library whose kernels have no host loops.
#pragma once

#include "npu_ops/bindings.h"

template <uint32_t N>
static const NpuOpsTable* TableOf(const NpuOpsKernel (&kernels)[N]) {
  static const NpuOpsTable table = {NPU_OPS_ABI_VERSION, N, kernels};
  return &table;
}
