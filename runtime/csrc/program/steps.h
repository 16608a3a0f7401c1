// A launch as runs of the device program, before their parameter is turned into bytes.
#pragma once

#include "program/layout.h"
#include "program/program.h"

namespace npu_ops::program {

std::vector<Layout> LaySteps(const Launch& launch, int cores, const AllocateWorkspace& allocate);

}  // namespace npu_ops::program
