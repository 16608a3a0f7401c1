#include "footprint/footprint.h"

#include <map>

#include "npu_ops/checked/stage.h"
#include "npu_ops/formula.h"
#include "planner/instruction.h"
#include "planner/profile.h"

namespace npu_ops {
namespace {

// A compute stage that is one call. `call` takes the tile.
template <auto call>
struct OneCall : Elementwise {
  static constexpr int kInputs = 2, kAttributes = 1;
  static void Compute(const Tile<float>& tile) { call(tile); }
};

#define NPU_OPS_CALL(Name, ...) \
  {#Name, &checked::RunStage<OneCall<+[](const Tile<float>& t) { Name(t, __VA_ARGS__); }>>}
#define NPU_OPS_UNARY(Name) NPU_OPS_CALL(Name, t.output[0], t.input[0])
#define NPU_OPS_BINARY(Name) NPU_OPS_CALL(Name, t.output[0], t.input[0], t.input[1])

// clang-format off
const std::map<std::string_view, void (*)(const NpuOpsStage*)> kFunctions = {
    NPU_OPS_UNARY(Exp2), NPU_OPS_UNARY(Expm1), NPU_OPS_UNARY(Log2), NPU_OPS_UNARY(Log10),
    NPU_OPS_UNARY(Log1p), NPU_OPS_UNARY(Tanh), NPU_OPS_UNARY(Sinh), NPU_OPS_UNARY(Cosh),
    NPU_OPS_UNARY(Erf), NPU_OPS_UNARY(Erfc), NPU_OPS_UNARY(Sin), NPU_OPS_UNARY(Cos),
    NPU_OPS_UNARY(Tan), NPU_OPS_UNARY(Atan), NPU_OPS_UNARY(Floor), NPU_OPS_UNARY(Ceil),
    NPU_OPS_UNARY(Trunc), NPU_OPS_UNARY(Round), NPU_OPS_UNARY(RoundSmall),
    NPU_OPS_UNARY(RoundToBfloat16), NPU_OPS_UNARY(RoundToFloat16), NPU_OPS_UNARY(RoundToFloat32),
    NPU_OPS_UNARY(Gelu), NPU_OPS_UNARY(Lgamma), NPU_OPS_UNARY(Digamma), NPU_OPS_UNARY(Trigamma),
    NPU_OPS_UNARY(I0), NPU_OPS_UNARY(I0e), NPU_OPS_UNARY(I1), NPU_OPS_UNARY(I1e),
    NPU_OPS_UNARY(Erfinv), NPU_OPS_UNARY(Ndtri), NPU_OPS_UNARY(Erfcx), NPU_OPS_UNARY(LogNdtr),
    NPU_OPS_BINARY(Pow), NPU_OPS_BINARY(Atan2), NPU_OPS_BINARY(Fmod), NPU_OPS_BINARY(CopySign),
    NPU_OPS_UNARY(coarse::Exp), NPU_OPS_UNARY(coarse::FineExp), NPU_OPS_UNARY(coarse::Exp2),
    NPU_OPS_UNARY(coarse::Expm1), NPU_OPS_UNARY(coarse::Ln), NPU_OPS_UNARY(coarse::Log2),
    NPU_OPS_UNARY(coarse::Log10), NPU_OPS_UNARY(coarse::Log1p), NPU_OPS_UNARY(coarse::Tanh),
    NPU_OPS_UNARY(coarse::Erf), NPU_OPS_UNARY(coarse::Erfc), NPU_OPS_UNARY(coarse::Sin),
    NPU_OPS_UNARY(coarse::Cos), NPU_OPS_UNARY(coarse::Sigmoid), NPU_OPS_UNARY(coarse::Softplus),
    NPU_OPS_UNARY(coarse::Gelu), NPU_OPS_UNARY(coarse::GeluSlope),
    NPU_OPS_BINARY(coarse::Pow), NPU_OPS_BINARY(coarse::Quotient),
    NPU_OPS_CALL(PowNumber<false>, t.output[0], t.input[0], 1.7f),
    NPU_OPS_CALL(PowNumber<true>, t.output[0], t.input[0], 1.7f),
    NPU_OPS_CALL(SignBit, t.output[0].ReinterpretCast<uint8_t>(), t.input[0]),
};
// clang-format on

int64_t CountInstruction(void* count, const NpuOpsInstruction* record) {
  const planner::Instruction instruction(*record);
  const bool tests_data = instruction.opcode == NPU_OPS_OP_ALL;
  *static_cast<int*>(count) += instruction.is_vector() || tests_data;
  return tests_data;  // ordinary data passes every test
}

int CountInstructions(const Kernel& kernel) {
  const NpuOpsLocal tensors[NPU_OPS_MAX_INPUTS + NPU_OPS_MAX_SCRATCH] = {};
  const float attributes[NPU_OPS_MAX_ATTRIBUTES] = {};
  int count = 0;
  NpuOpsStage stage{};
  stage.count = 64;
  stage.port = {&count, CountInstruction};
  stage.wanted = 1;
  stage.inputs = stage.outputs = stage.scratch = stage.masks = tensors;
  stage.attributes = attributes;
  kernel.issue_instructions(&stage);
  return count;
}

}  // namespace

Footprint FootprintOf(const Kernel& kernel) {
  Launch launch(kernel);
  launch.result_type = NPU_OPS_FLOAT32;
  launch.outputs[0].kind = Operand::Kind::kTensor;
  for (double& attribute : launch.attributes) attribute = 0;
  const planner::Profile profile = planner::ProfileOf(launch, planner::Chips().front());
  return {profile.temporaries, profile.masks, CountInstructions(kernel), profile.repeat_cycles};
}

Footprint FootprintOf(std::string_view function) {
  // The planner remembers a kernel by its address, so this one is never freed.
  Kernel& kernel = *new Kernel{};
  kernel.name = "a function";
  kernel.issue_instructions = kFunctions.at(function);
  kernel.inputs = 2;
  kernel.outputs = kernel.attributes = 1;
  return FootprintOf(kernel);
}

}  // namespace npu_ops
