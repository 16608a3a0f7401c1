// The checked backend: the program for a card, run on the host under the hardware's rules.
#pragma once

#include <memory>

#include "backends/checked/run.h"
#include "launch/backend.h"

namespace npu_ops::checked {

NPU_OPS_API std::unique_ptr<Backend> MakeBackend();

// What the backend's launches run with, on every thread.
NPU_OPS_API void Configure(const Options& options);
NPU_OPS_API Options Configured();

}  // namespace npu_ops::checked
