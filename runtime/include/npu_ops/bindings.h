// Turns an op's kernels into its C table:
//
//   NPU_OPS_EXPORT(NPU_OPS_KERNEL("square", my_op::Square), NPU_OPS_KERNEL(...))
//
// npu_ops_add_op() compiles the file that says so once for each instruction set, giving the host
// loops, and once more for the table itself.
#ifndef NPU_OPS_BINDINGS_H_
#define NPU_OPS_BINDINGS_H_

#include "npu_ops/abi.h"

namespace npu_ops {

struct HostLoops {
  void (*by_result_type[NPU_OPS_RESULT_TYPE_COUNT])(const NpuOpsSpan*);
};

// One entry for each kernel. They are data, so reading them runs no instruction that a CPU lacks.
namespace loops {
extern const HostLoops baseline[], avx2[], avx512[], neon[];
}

}  // namespace npu_ops

#if defined(NPU_OPS_HOST_ISA)

#include "npu_ops/host/loop.h"

#define NPU_OPS_KERNEL(name, Kernel)                        \
  {                                                         \
    {                                                       \
      npu_ops::host::RunSpan<Kernel, NPU_OPS_FLOAT32>,      \
          npu_ops::host::RunSpan<Kernel, NPU_OPS_FLOAT16>,  \
          npu_ops::host::RunSpan<Kernel, NPU_OPS_BFLOAT16>, \
          npu_ops::host::RunSpan<Kernel, NPU_OPS_FLOAT64>   \
    }                                                       \
  }

#define NPU_OPS_EXPORT(...) \
  const npu_ops::HostLoops npu_ops::loops::NPU_OPS_HOST_ISA[] = {__VA_ARGS__};

#else

#include "npu_ops/checked/stage.h"

namespace npu_ops {

template <typename Kernel>
NpuOpsKernel Describe(const char* name, const char* type_name) {
  static_assert(Kernel::kInputs <= NPU_OPS_MAX_INPUTS && Kernel::kOutputs <= NPU_OPS_MAX_OUTPUTS &&
                    Kernel::kAttributes <= NPU_OPS_MAX_ATTRIBUTES &&
                    Kernel::kScratch <= NPU_OPS_MAX_SCRATCH && Kernel::kMasks <= NPU_OPS_MAX_MASKS,
                "the kernel declares more tensors than a Tile has: see npu_ops/dtype.h");
  NpuOpsKernel kernel = {};
  kernel.struct_size = sizeof kernel;
  kernel.kind = Kernel::kFills ? NPU_OPS_FILL : NPU_OPS_ELEMENTWISE;
  kernel.name = name;
  kernel.type_name = type_name;
  kernel.inputs = Kernel::kInputs;
  kernel.outputs = Kernel::kOutputs;
  kernel.scratch = Kernel::kScratch;
  kernel.masks = Kernel::kMasks;
  kernel.attributes = Kernel::kAttributes;
  kernel.reads = Kernel::kReads;
  kernel.checked = &checked::RunStage<Kernel>;
  return kernel;
}

template <uint32_t N>
struct Table {
  NpuOpsKernel kernels[N];
  const NpuOpsKernel* pointers[N] = {};
  NpuOpsHostLoop host_loops[N][NPU_OPS_ISA_COUNT * NPU_OPS_RESULT_TYPE_COUNT] = {};
  NpuOpsTable table = {};

  const NpuOpsTable* Link() {
    const HostLoops* built[NPU_OPS_ISA_COUNT] = {loops::baseline};
#if defined(NPU_OPS_HAS_avx2)
    built[NPU_OPS_ISA_AVX2] = loops::avx2;
    built[NPU_OPS_ISA_AVX512] = loops::avx512;
#elif defined(NPU_OPS_HAS_neon)
    built[NPU_OPS_ISA_NEON] = loops::neon;
#endif
    for (uint32_t i = 0; i < N; ++i) {
      pointers[i] = &kernels[i];
      kernels[i].host_loops = host_loops[i];
      for (int isa = 0; isa < NPU_OPS_ISA_COUNT; ++isa) {
        for (int type = 0; built[isa] && type < NPU_OPS_RESULT_TYPE_COUNT; ++type) {
          host_loops[i][kernels[i].host_loop_count++] = {isa, type,
                                                         built[isa][i].by_result_type[type]};
        }
      }
    }
    table = {NPU_OPS_ABI_VERSION, sizeof table, N, pointers};
    return &table;
  }
};

template <typename... Kernels>
Table<sizeof...(Kernels)> MakeTable(const Kernels&... kernels) {
  return {{kernels...}};
}

}  // namespace npu_ops

#define NPU_OPS_KERNEL(name, Kernel) npu_ops::Describe<Kernel>(name, #Kernel)

#define NPU_OPS_EXPORT(...)                                                              \
  extern "C" __attribute__((visibility("default"))) const NpuOpsTable* npu_ops_table() { \
    static auto storage = npu_ops::MakeTable(__VA_ARGS__);                               \
    static const NpuOpsTable* const table = storage.Link();                              \
    return table;                                                                        \
  }

#endif

#endif  // NPU_OPS_BINDINGS_H_
