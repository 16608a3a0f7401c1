// What runs a launch. The three backends implement this, and know nothing of torch.
#pragma once

#include <optional>
#include <span>

#include "launch/launch.h"
#include "launch/trace.h"

namespace npu_ops {

// `device` is a device's index, or -1 for the current one.
class Backend {
 public:
  virtual ~Backend() = default;

  // Why the call must go to the device's stock kernel, or null if Run can take it. `dtypes` holds
  // the result type, then the dtype of every tensor. Asked before anything is written; may compile.
  virtual const char* Refusal(const Kernel& kernel, std::span<const NpuOpsDType> dtypes,
                              int device) = 0;

  // Returns the modelled cost, if the backend has a model.
  virtual std::optional<Cost> Run(const Launch& launch, int device) = 0;
};

}  // namespace npu_ops
