#include "backends/checked/scalar_unit.h"

#include <cstdio>
#include <cstring>
#include <sstream>

#include "backends/checked/casts.h"
#include "backends/checked/fault.h"
#include "launch/launch.h"
#include "npu_ops/masks.h"

namespace npu_ops::checked {

// An integer may be bits of which only some matter, as in a mask.
int64_t GetValue(const Instruction& instruction, UnifiedBuffer& memory) {
  const NpuOpsLocal& tensor = instruction.tensors[0];
  const int size = ElementSize(NpuOpsDType(tensor.dtype));
  const int64_t address = tensor.address + instruction.count * size;
  const int64_t before = tensor.address % kBlock;  // the scalar unit needs no alignment
  memory.RequireInside({tensor.address - before, tensor.bytes + before, 0},
                       before + (instruction.count + 1) * size);
  if (!memory.has_values()) return 0;
  memory.Read(kScalar, address, size);
  if (tensor.dtype <= NPU_OPS_FLOAT64 && !memory.IsDefined(address, size)) {
    Violate(rule::kUninitialised, "GetValue reads a float that is garbage");
  }
  int64_t bits = 0;
  std::memcpy(&bits, memory.data(address), size);
  return bits;
}

// A lane of garbage takes part with whatever it holds, as on a card.
bool All(const Instruction& instruction, UnifiedBuffer& memory, bool otherwise) {
  const NpuOpsLocal& mask = instruction.tensors[0];
  RequireRange("the count", instruction.count, 64, kMostRepeats * kLanesInMaskRepeat);
  if (instruction.count % 64 != 0) Violate(rule::kRange, "All takes whole repeats");
  memory.RequireInside(mask, MaskBytes(instruction.count));
  if (!memory.has_values()) return otherwise;
  uint8_t all = 0xff;
  for (int64_t at = mask.address; at < mask.address + instruction.count / 8; ++at) {
    all &= *memory.data(at);
  }
  return all == 0xff;
}

void DumpTensor(const Instruction& instruction, UnifiedBuffer& memory) {
  const NpuOpsLocal& tensor = instruction.tensors[0];
  const auto dtype = NpuOpsDType(tensor.dtype);
  const int size = ElementSize(dtype);
  memory.RequireInside(tensor, instruction.count * size);
  if (!memory.has_values()) return;
  std::ostringstream text;
  text.precision(dtype <= NPU_OPS_BFLOAT16 ? 9 : 19);
  text << "DumpTensor: desc=" << instruction.parameters[0] << ", " << instruction.count << " of "
       << DTypeName(dtype) << ", at " << Describe({instruction.file, instruction.line}) << "\n[";
  for (int64_t i = 0; i < instruction.count; ++i) {
    const int64_t address = tensor.address + i * size;
    text << (i == 0 ? "" : ", ");
    if (memory.IsDefined(address, size)) {
      text << ValueOf(dtype, memory.data(address));
    } else {
      text << '?';
    }
  }
  Print((text.str() + "]\n").c_str());
}

void Print(const char* text) {
  std::fputs(text, stdout);
  std::fflush(stdout);
}

}  // namespace npu_ops::checked
