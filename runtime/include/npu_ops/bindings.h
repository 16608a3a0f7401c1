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

#include <type_traits>

#include "npu_ops/abi.h"
#include "npu_ops/wiring.h"

#if defined(NPU_OPS_HOST_ISA)
#include "npu_ops/host/loop.h"
#include "npu_ops/host/row_loop.h"
#else
#include "npu_ops/checked/stage.h"
#endif

namespace npu_ops {

template <typename Kernel>
inline constexpr bool kReducesRows = std::is_base_of_v<RowKernel, Kernel>;

struct HostLoops {
  NpuOpsHostLoop by_result_type[NPU_OPS_RESULT_TYPE_COUNT];
  const NpuOpsRowLoops* rows_by_result_type[NPU_OPS_RESULT_TYPE_COUNT];
};

// One entry for each kernel. They are data, so reading them runs no instruction that a CPU lacks.
namespace loops {
extern const HostLoops baseline[], avx2[], avx512[], neon[];
}

}  // namespace npu_ops

#if defined(NPU_OPS_HOST_ISA) && !defined(NPU_OPS_ONLY_TYPE)

namespace npu_ops::host {
inline namespace NPU_OPS_HOST_ISA {

template <typename Kernel>
constexpr HostLoops LoopsOf() {
  if constexpr (kReducesRows<Kernel>) {
    return {{},
            {&kRowLoops<Kernel, NPU_OPS_FLOAT32>, &kRowLoops<Kernel, NPU_OPS_FLOAT16>,
             &kRowLoops<Kernel, NPU_OPS_BFLOAT16>, &kRowLoops<Kernel, NPU_OPS_FLOAT64>}};
  } else {
    return {{RunSpan<Kernel, NPU_OPS_FLOAT32>, RunSpan<Kernel, NPU_OPS_FLOAT16>,
             RunSpan<Kernel, NPU_OPS_BFLOAT16>, RunSpan<Kernel, NPU_OPS_FLOAT64>},
            {}};
  }
}

}  // namespace NPU_OPS_HOST_ISA
}  // namespace npu_ops::host

#define NPU_OPS_KERNEL(name, Kernel) npu_ops::host::LoopsOf<Kernel>()

#define NPU_OPS_EXPORT(...) \
  const npu_ops::HostLoops npu_ops::loops::NPU_OPS_HOST_ISA[] = {__VA_ARGS__};

#else

#if !defined(NPU_OPS_ONLY_OUTPUTS)
#define NPU_OPS_ONLY_OUTPUTS ~0u
#endif

namespace npu_ops {

template <typename Kernel>
NpuOpsKernel Describe(const char* name, const char* type_name);

// A stage sees all the attributes of its row kernel.
template <typename Kernel, typename Stage>
struct StageOf : Stage {
  static constexpr int kAttributes = Kernel::kAttributes;
};

// The host runs no stage by itself, so only a library with checked stages describes them.
template <typename Kernel, typename Stage>
NpuOpsKernel DescribeStage([[maybe_unused]] const char* name) {
#if !defined(NPU_OPS_ONLY_TYPE)
  if constexpr (!std::is_void_v<Stage>) return Describe<StageOf<Kernel, Stage> >(name, "");
#endif
  return {};
}

template <typename Kernel, typename... Actions>
void DescribeActions(NpuOpsKernel& kernel, ActionList<Actions...>) {
  static const NpuOpsKernel stages[] = {
      DescribeStage<Kernel, typename ActionTraits<Actions>::Stage>(kernel.name)...};
  kernel.kind = NPU_OPS_ROWS;
  kernel.only_outputs = (1u << Kernel::kOutputs) - 1;
  kernel.action_count = sizeof...(Actions);
  kernel.actions = kWiring<Kernel>.actions;
  kernel.stages = stages;
  kernel.row_wires = kWiring<Kernel>.row_wires;
}

template <typename Kernel>
NpuOpsKernel Describe(const char* name, const char* type_name) {
  static_assert(Kernel::kInputs <= NPU_OPS_MAX_INPUTS && Kernel::kOutputs <= NPU_OPS_MAX_OUTPUTS &&
                    Kernel::kAttributes <= NPU_OPS_MAX_ATTRIBUTES,
                "the kernel declares more tensors than a Tile has: see npu_ops/dtype.h");
  NpuOpsKernel kernel = {};
  kernel.kind = Kernel::kFills ? NPU_OPS_FILL : NPU_OPS_ELEMENTWISE;
  kernel.name = name;
  kernel.type_name = type_name;
  kernel.inputs = Kernel::kInputs;
  kernel.outputs = Kernel::kOutputs;
  kernel.attributes = Kernel::kAttributes;
  kernel.reads = Kernel::kReads;
  kernel.branches_on_attributes = Kernel::kBranchesOnAttributes;
  if constexpr (kReducesRows<Kernel>) {
    DescribeActions<Kernel>(kernel, typename Kernel::Actions{});
#if defined(NPU_OPS_ONLY_TYPE)
    kernel.host_rows[host::kIsa][NPU_OPS_ONLY_TYPE] = &host::kRowLoops<Kernel, NPU_OPS_ONLY_TYPE>;
#endif
  } else {
#if defined(NPU_OPS_ONLY_TYPE)
    constexpr uint32_t kOnly = (NPU_OPS_ONLY_OUTPUTS) & ((1u << Kernel::kOutputs) - 1);
    kernel.host[host::kIsa][NPU_OPS_ONLY_TYPE] = [](const NpuOpsSpan* span) {
      host::Loop<Kernel, NPU_OPS_ONLY_TYPE, kOnly>::Run(*span);
    };
    kernel.only_outputs = kOnly;
#else
    kernel.checked = &checked::RunStage<Kernel>;
#endif
  }
  return kernel;
}

template <uint32_t N>
struct Table {
  NpuOpsKernel kernels[N];
  NpuOpsTable table = {};

  const NpuOpsTable* Link() {
#if !defined(NPU_OPS_ONLY_TYPE) && !defined(NPU_OPS_ONLY_STAGE)
    AddLoops(NPU_OPS_ISA_BASELINE, loops::baseline);
#endif
#if defined(NPU_OPS_HAS_avx2)
    AddLoops(NPU_OPS_ISA_AVX2, loops::avx2);
    AddLoops(NPU_OPS_ISA_AVX512, loops::avx512);
#elif defined(NPU_OPS_HAS_neon)
    AddLoops(NPU_OPS_ISA_NEON, loops::neon);
#endif
    table = {NPU_OPS_ABI_VERSION, N, kernels};
    return &table;
  }

  void AddLoops(NpuOpsIsa isa, const HostLoops* built) {
    for (uint32_t i = 0; i < N; ++i) {
      for (int type = 0; type < NPU_OPS_RESULT_TYPE_COUNT; ++type) {
        kernels[i].host[isa][type] = built[i].by_result_type[type];
        kernels[i].host_rows[isa][type] = built[i].rows_by_result_type[type];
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
