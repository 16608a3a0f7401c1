// What the scalar unit does with UB: reading it, for the program or for its author.
#pragma once

#include "backends/checked/unified_buffer.h"

namespace npu_ops::checked {

// Without values, these give zero and `otherwise`.
int64_t GetValue(const Instruction& instruction, UnifiedBuffer& memory);
bool All(const Instruction& instruction, UnifiedBuffer& memory, bool otherwise);

// To standard output, with garbage as question marks.
void DumpTensor(const Instruction& instruction, UnifiedBuffer& memory);
void Print(const char* text);

}  // namespace npu_ops::checked
