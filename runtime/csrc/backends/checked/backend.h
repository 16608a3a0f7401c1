// The checked backend: the program for a card, run on the host under the hardware's rules.
#pragma once

#include <memory>

#include "backends/checked/run.h"
#include "launch/backend.h"

namespace npu_ops::checked {

NPU_OPS_API std::unique_ptr<Backend> MakeBackend();

// What the backend's launches run with, on every thread. The chip is one of planner::Chips().
NPU_OPS_API void Configure(const planner::Chip& chip, Rounding rounding);
NPU_OPS_API Options Configured();

}  // namespace npu_ops::checked
