#include "backends/checked/backend.h"

#include <atomic>

#include "planner/plan.h"

namespace npu_ops::checked {
namespace {

std::atomic<int> cores;
std::atomic<Rounding> rounding;

class CheckedBackend final : public Backend {
 public:
  const char* Refusal(const Kernel& kernel, std::span<const NpuOpsDType> dtypes, int) override {
    for (const NpuOpsDType dtype : dtypes) {
      if (!planner::Supports(kernel, dtype)) return "an Atlas A2 has no arithmetic for the dtype";
    }
    return kernel.issue_instructions ? nullptr : "the op was built without its checked stage";
  }

  std::optional<Cost> Run(const Launch& launch, int) override {
    return checked::Run(launch, Configured()).cost;
  }
};

}  // namespace

std::unique_ptr<Backend> MakeBackend() { return std::make_unique<CheckedBackend>(); }

void Configure(const Options& options) {
  cores = options.cores;
  rounding = options.rounding;
}

Options Configured() { return {cores, rounding, true}; }

}  // namespace npu_ops::checked
