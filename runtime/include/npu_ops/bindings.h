// Turns an op's kernels into its C table:
//
//   NPU_OPS_EXPORT(NPU_OPS_KERNEL("square", my_op::Square), NPU_OPS_KERNEL(...))
//
// npu_ops_add_op() compiles the file that says so once for each instruction set, giving the host
// loops, and once more for the table itself.
//
// A library that is built while a program waits takes one pass instead. With NPU_OPS_ONLY_STAGE it
// holds what the checker and a card need. With NPU_OPS_ONLY_TYPE it holds host loops for that
// result type and one instruction set, for the outputs in NPU_OPS_ONLY_OUTPUTS, or by default all
// of them.
#ifndef NPU_OPS_BINDINGS_H_
#define NPU_OPS_BINDINGS_H_

#include "npu_ops/abi.h"

#if defined(NPU_OPS_HOST_ISA)
#include "npu_ops/host/loop.h"
#else
#include "npu_ops/checked/stage.h"
#endif

namespace npu_ops {

struct HostLoops {
  void (*by_result_type[NPU_OPS_RESULT_TYPE_COUNT])(const NpuOpsSpan*);
};

// One entry for each kernel. They are data, so reading them runs no instruction that a CPU lacks.
namespace loops {
extern const HostLoops baseline[], avx2[], avx512[], neon[];
}

}  // namespace npu_ops

#if defined(NPU_OPS_HOST_ISA) && !defined(NPU_OPS_ONLY_TYPE)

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

#if !defined(NPU_OPS_ONLY_OUTPUTS)
#define NPU_OPS_ONLY_OUTPUTS ~0u
#endif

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
  kernel.ignores_attribute_values = !Kernel::kBranchesOnAttributes;
#if defined(NPU_OPS_ONLY_TYPE)
  constexpr uint32_t kOnly = (NPU_OPS_ONLY_OUTPUTS) & ((1u << Kernel::kOutputs) - 1);
  static const NpuOpsHostLoop loop = {host::kIsa, NPU_OPS_ONLY_TYPE, [](const NpuOpsSpan* span) {
                                        host::Loop<Kernel, NPU_OPS_ONLY_TYPE, kOnly>::Run(*span);
                                      }};
  kernel.host_loop_count = 1;
  kernel.host_loops = &loop;
  kernel.only_outputs = kOnly;
#else
  kernel.checked = &checked::RunStage<Kernel>;
#endif
  return kernel;
}

template <uint32_t N>
struct Table {
  NpuOpsKernel kernels[N];
  const NpuOpsKernel* pointers[N] = {};
  NpuOpsHostLoop host_loops[N][NPU_OPS_ISA_COUNT * NPU_OPS_RESULT_TYPE_COUNT] = {};
  NpuOpsTable table = {};

  const NpuOpsTable* Link() {
    for (uint32_t i = 0; i < N; ++i) pointers[i] = &kernels[i];
#if !defined(NPU_OPS_ONLY_TYPE) && !defined(NPU_OPS_ONLY_STAGE)
    AddLoops(NPU_OPS_ISA_BASELINE, loops::baseline);
#endif
#if defined(NPU_OPS_HAS_avx2)
    AddLoops(NPU_OPS_ISA_AVX2, loops::avx2);
    AddLoops(NPU_OPS_ISA_AVX512, loops::avx512);
#elif defined(NPU_OPS_HAS_neon)
    AddLoops(NPU_OPS_ISA_NEON, loops::neon);
#endif
    table = {NPU_OPS_ABI_VERSION, sizeof table, N, pointers};
    return &table;
  }

  void AddLoops(NpuOpsIsa isa, const HostLoops* built) {
    for (uint32_t i = 0; i < N; ++i) {
      kernels[i].host_loops = host_loops[i];
      for (int type = 0; type < NPU_OPS_RESULT_TYPE_COUNT; ++type) {
        host_loops[i][kernels[i].host_loop_count++] = {isa, type, built[i].by_result_type[type]};
      }
    }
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
