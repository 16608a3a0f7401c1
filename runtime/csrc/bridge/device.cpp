#include "bridge/device.h"

namespace npu_ops {
namespace {

// Leaked, because threads may still launch while the process exits.
Device* current_device = nullptr;
Backend* current_backend = nullptr;

class WatchedBackend final : public Backend {
 public:
  WatchedBackend(Backend& backend, std::function<void(const Launch&)> look)
      : backend_(backend), look_(std::move(look)) {}

  const char* Refusal(const Kernel& kernel, std::span<const NpuOpsDType> dtypes,
                      int device) override {
    return backend_.Refusal(kernel, dtypes, device);
  }

  std::optional<Cost> Run(const Launch& launch, int device) override {
    auto cost = backend_.Run(launch, device);
    look_(launch);
    return cost;
  }

 private:
  Backend& backend_;
  const std::function<void(const Launch&)> look_;
};

}  // namespace

void Install(std::unique_ptr<Device> device, std::unique_ptr<Backend> backend) {
  TORCH_CHECK(current_backend == nullptr, "npu_ops: the backend is already chosen");
  current_device = device.release();
  current_backend = backend.release();
}

bool HasDevice() { return current_device != nullptr; }
Device& CurrentDevice() { return *current_device; }
Backend& CurrentBackend() { return *current_backend; }

void WatchLaunches(std::function<void(const Launch&)> look) {
  current_backend = new WatchedBackend(*current_backend, std::move(look));
}

}  // namespace npu_ops
