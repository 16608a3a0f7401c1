#include "backends/checked/backend.h"

#include <atomic>

#include "planner/plan.h"

namespace npu_ops::checked {
namespace {

std::atomic<const planner::Chip*> chip = planner::Chips().data();
std::atomic<Rounding> rounding;

class CheckedBackend final : public Backend {
 public:
  const char* Refusal(const Kernel& kernel, std::span<const NpuOpsDType> dtypes, int) override {
    for (const NpuOpsDType dtype : dtypes) {
      if (!planner::Supports(*chip, kernel, dtype))
        return "the chip has no arithmetic for the dtype";
    }
    return planner::IssuesInstructions(kernel) ? nullptr
                                               : "the op was built without its checked stage";
  }

  std::optional<Cost> Run(const Launch& launch, int) override {
    return checked::Run(launch, Configured()).cost;
  }
};

}  // namespace

std::unique_ptr<Backend> MakeBackend() { return std::make_unique<CheckedBackend>(); }

void Configure(const planner::Chip& new_chip, Rounding new_rounding) {
  chip = &new_chip;
  rounding = new_rounding;
}

Options Configured() { return {*chip, rounding, true}; }

}  // namespace npu_ops::checked
