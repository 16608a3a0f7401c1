// An op as the first ABI saw it, with that ABI's declarations frozen here: it includes none of the
// runtime's headers. Released ops have these very layouts, so never change this file to make a
// test pass. It computes aten::neg.
#include <stdint.h>
#include <string.h>

#ifndef ABI_VERSION
#define ABI_VERSION 1
#endif

namespace {

enum { kFloat32 = 0, kMulsOpcode = 7 };

struct SpanOperand {
  void* data;
  int32_t dtype, repeats;
  int64_t pitch;
};
struct Span {
  int64_t count, rows;
  int32_t streaming;
  SpanOperand inputs[4], outputs[3];
};
struct Local {
  int64_t address, bytes, dtype;
};
struct Instruction {
  int32_t opcode, line;
  const char* file;
  Local tensors[4];
  int64_t count;
  uint64_t scalar;
  int64_t parameters[8];
};
struct Stage {
  void* machine;
  int64_t (*issue)(void* machine, const Instruction* instruction);
  int32_t count;
  uint32_t wanted;
  int32_t format;
  const Local *inputs, *outputs, *scratch, *masks;
};
struct Kernel {
  uint32_t struct_size;
  int32_t kind;
  const char *name, *type_name;
  int32_t inputs, outputs, scratch, masks;
  uint32_t reads[3];
  void (*host[4][4])(const Span* span);
  void (*checked)(const Stage* stage);
};
struct Table {
  uint32_t abi_version, struct_size, kernel_count;
  const Kernel* const* kernels;
};

void NegateOnHost(const Span* span) {
  const SpanOperand &input = span->inputs[0], &output = span->outputs[0];
  for (int64_t row = 0; row < span->rows; ++row) {
    const float* from = static_cast<const float*>(input.data) + row * input.pitch / 4;
    float* to = static_cast<float*>(output.data) + row * output.pitch / 4;
    for (int64_t i = 0; i < span->count; ++i) to[i] = -from[input.repeats ? 0 : i];
  }
}

void NegateOnChecker(const Stage* stage) {
  Instruction multiply = {kMulsOpcode, __LINE__, __FILE__, {stage->outputs[0], stage->inputs[0]}};
  multiply.count = stage->count;
  const float factor = -1;
  memcpy(&multiply.scalar, &factor, sizeof factor);
  stage->issue(stage->machine, &multiply);
}

}  // namespace

extern "C" const void* npu_ops_table() {
  static Kernel kernel = {sizeof kernel, 0, "neg", "Negate", 1, 1, 0, 0, {1}, {}, NegateOnChecker};
  for (auto& loops : kernel.host) loops[kFloat32] = NegateOnHost;
  static const Kernel* const kernels[] = {&kernel};
  static const Table table = {ABI_VERSION, sizeof table, 1, kernels};
  return &table;
}
