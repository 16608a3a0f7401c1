#include "backends/host/backend.h"

namespace npu_ops::host {
namespace {

class HostBackend final : public Backend {
 public:
  explicit HostBackend(ParallelFor parallel_for) : parallel_for_(parallel_for) {}

  const char* Refusal(const Kernel& kernel, std::span<const NpuOpsDType> dtypes, int) override {
    return HasLoop(kernel, dtypes[0]) ? nullptr : "the op has no host loop for the dtype";
  }

  std::optional<Cost> Run(const Launch& launch, int) override {
    host::Run(launch, parallel_for_);
    return std::nullopt;
  }

 private:
  const ParallelFor parallel_for_;
};

}  // namespace

std::unique_ptr<Backend> MakeBackend(ParallelFor parallel_for) {
  return std::make_unique<HostBackend>(parallel_for);
}

}  // namespace npu_ops::host
