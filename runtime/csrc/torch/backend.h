// What the aten bridge needs from a backend.
#pragma once

#include <ATen/core/TensorBase.h>
#include <c10/util/ArrayRef.h>

#include <memory>
#include <optional>

#include "launch/launch.h"
#include "launch/trace.h"

namespace npu_ops {

class Backend {
 public:
  virtual ~Backend() = default;

  // Why the call must go to the device's stock kernel, or null if Run can take it. `dtypes` holds
  // the format and the dtype of every tensor. Asked before anything is written; may compile.
  virtual const char* Refusal(const Kernel& kernel, c10::ArrayRef<NpuOpsDType> dtypes,
                              c10::Device device) = 0;

  // Whether strides describe the tensor's memory. If not, the bridge goes through a plain copy.
  virtual bool IsPlain(const at::TensorBase&) { return true; }

  // Whether the device is our embedded one, whose fallback records itself in traces.
  virtual bool IsEmbedded() const { return true; }

  // Returns the modelled cost, if the backend has a model.
  virtual std::optional<Cost> Run(const Launch& launch, c10::Device device) = 0;
};

// Called once, before any op is registered.
void SetBackend(std::unique_ptr<Backend> backend);
Backend& CurrentBackend();

}  // namespace npu_ops
