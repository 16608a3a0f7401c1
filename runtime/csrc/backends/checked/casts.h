// The Cast instruction: which conversions the chip has, and their values.
#pragma once

#include "backends/checked/arithmetic.h"

namespace npu_ops::checked {

const char* DTypeName(int64_t dtype);

// One element, exactly.
long double ValueOf(NpuOpsDType dtype, const uint8_t* element);

void RequireCast(NpuOpsDType to, NpuOpsDType from, int64_t mode);

// Converts data[1], of dtype `from`, to data[0], of lanes.dtype, in the RoundMode lanes.mode.
void Cast(const Lanes& lanes, NpuOpsDType from, const Arithmetic& arithmetic);

}  // namespace npu_ops::checked
