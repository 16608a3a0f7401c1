// The device whose tensors the bridge serves, and the backend that runs their launches.
#pragma once

#include <ATen/core/TensorBase.h>

#include <functional>
#include <memory>

#include "launch/backend.h"

namespace npu_ops {

// As it stands, this is our embedded device.
class Device {
 public:
  virtual ~Device() = default;

  // Whether strides describe the tensor's memory. If not, the bridge goes through a plain copy.
  virtual bool IsPlain(const at::TensorBase&) { return true; }

  // The embedded device's fallback records itself in traces.
  virtual bool IsEmbedded() const { return true; }
};

// Called once, before any op is registered.
void Install(std::unique_ptr<Device> device, std::unique_ptr<Backend> backend);
bool HasDevice();  // false with the backend `off`
Device& CurrentDevice();
Backend& CurrentBackend();

// Calls `look` after each later launch. Called at most once, as a process starts.
void WatchLaunches(std::function<void(const Launch&)> look);

}  // namespace npu_ops
