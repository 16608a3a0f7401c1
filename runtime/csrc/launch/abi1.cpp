#include "launch/abi1.h"

#include <algorithm>

namespace npu_ops {
namespace {

// Released ops have these very layouts.
constexpr int kInputs = 4, kOutputs = 3, kIsas = 4, kResultTypes = 4;

struct Span1 {
  int64_t count, rows;
  int32_t streaming;
  NpuOpsSpanOperand inputs[kInputs], outputs[kOutputs];
};

struct Instruction1 {
  int32_t opcode, line;
  const char* file;
  NpuOpsLocal tensors[4];
  int64_t count;
  uint64_t scalar;
  int64_t parameters[8];
};

struct Stage1 {
  const NpuOpsPort* port;
  int64_t (*issue)(const NpuOpsPort* port, const Instruction1* instruction);
  int32_t count;
  uint32_t wanted;
  int32_t result_type;
  const NpuOpsLocal *inputs, *outputs, *scratch, *masks;
};

struct Kernel1 {
  uint32_t struct_size;
  int32_t kind;
  const char *name, *type_name;
  int32_t inputs, outputs, scratch, masks;
  uint32_t reads[kOutputs];
  void (*host[kIsas][kResultTypes])(const Span1*);
  void (*checked)(const Stage1*);
};

HostLoop Adapt(void (*loop)(const Span1*)) {
  return [loop](const NpuOpsSpan* span) {
    Span1 old{span->count, span->rows, span->streaming, {}, {}};
    std::copy_n(span->inputs, span->input_count, old.inputs);
    std::copy_n(span->outputs, span->output_count, old.outputs);
    loop(&old);
  };
}

int64_t Issue(const NpuOpsPort* port, const Instruction1* old) {
  const NpuOpsInstruction instruction{
      sizeof instruction, old->opcode,     old->file,  old->line,  4, 8,
      old->tensors,       old->parameters, old->count, old->scalar};
  return port->issue(port->machine, &instruction);
}

}  // namespace

std::optional<Kernel> AdaptAbi1(const void* exported) {
  const auto& old = *static_cast<const Kernel1*>(exported);
  if (old.struct_size < sizeof old || old.inputs > kInputs || old.outputs > kOutputs) return {};
  Kernel kernel{old.name,   old.type_name,
                {},         old.kind == NPU_OPS_FILL,
                old.inputs, old.outputs,
                0,          old.scratch,
                old.masks,  {old.reads[0], old.reads[1], old.reads[2]},
                {},         {}};
  for (int isa = 0; isa < kIsas; ++isa) {
    for (int type = 0; type < kResultTypes; ++type) {
      if (old.host[isa][type]) kernel.host[isa][type] = Adapt(old.host[isa][type]);
    }
  }
  if (old.checked == nullptr) return kernel;
  kernel.issue_instructions = [checked = old.checked](const NpuOpsStage* stage) {
    const Stage1 old{&stage->port,       Issue,         stage->count,   stage->wanted,
                     stage->result_type, stage->inputs, stage->outputs, stage->scratch,
                     stage->masks};
    checked(&old);
  };
  return kernel;
}

}  // namespace npu_ops
