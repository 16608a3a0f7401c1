#include "bridge/device.h"

namespace npu_ops {
namespace {

// Leaked, because threads may still launch while the process exits.
Device* current_device = nullptr;
Backend* current_backend = nullptr;

}  // namespace

void Install(std::unique_ptr<Device> device, std::unique_ptr<Backend> backend) {
  TORCH_CHECK(current_backend == nullptr, "npu_ops: the backend is already chosen");
  current_device = device.release();
  current_backend = backend.release();
}

bool HasDevice() { return current_device != nullptr; }
Device& CurrentDevice() { return *current_device; }
Backend& CurrentBackend() { return *current_backend; }

}  // namespace npu_ops
