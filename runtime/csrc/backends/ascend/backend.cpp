#include "backends/ascend/backend.h"

#include <map>
#include <mutex>

#include "backends/ascend/known_answer.h"

namespace npu_ops::ascend {
namespace {

struct Workspace {
  Card& card;
  std::vector<std::shared_ptr<void>> blocks = {};

  void* operator()(size_t bytes) { return blocks.emplace_back(card.Allocate(bytes)).get(); }
};

class AscendBackend final : public Backend {
 public:
  AscendBackend(Card& card, Settle settle) : card_(card), settle_(std::move(settle)) {}

  const char* Refusal(const Kernel& kernel, std::span<const NpuOpsDType> dtypes,
                      int device) override {
    const planner::Chip* chip = SupportedChip();  // without one, the slot says why
    for (const NpuOpsDType dtype : dtypes) {
      if (chip && !planner::Supports(*chip, kernel, dtype))
        return "the card has no arithmetic for this dtype";
    }
    Slot& slot = Find(kernel, device);
    if (!slot.settled()) {
      const bool capturing = CurrentStreamIsCapturing(slot.device());
      settle_(slot, capturing);
      if (capturing) {
        return "the kernel is not warm and a graph is being captured; call npu_ops.warm() first";
      }
    }
    return slot.refusal();
  }

  std::optional<Cost> Run(const Launch& launch, int device) override {
    const Slot& slot = Find(*launch.kernel, device);
    try {
      card_.On(slot.device(), [&] { Submit(launch, slot); });
    } catch (const acl::Error& error) {
      throw std::runtime_error(std::string("npu_ops: ") + launch.kernel->name +
                               " did not launch on npu:" + std::to_string(slot.device()) + ": " +
                               error.what());
    }
    return std::nullopt;
  }

 private:
  // As for a stock op, no tensor or workspace need be held: whatever reuses a block comes later in
  // the same queue, and the allocator drains the queue before it gives memory back to the card.
  void Submit(const Launch& launch, const Slot& slot) {
    void* const stream = card_.Stream();
    Workspace workspace{card_};
    const planner::Chip chip = LimitedChip(slot.device(), stream);
    // One task for each step, because a task that runs out of memory is called again.
    for (const planner::Step& step : planner::Plan(launch, chip, std::ref(workspace))) {
      acl::Check(card_.Submit(launch.kernel->name, slot.loaded().Launcher(step, stream)),
                 "aclrtLaunchKernelWithHostArgs");
    }
  }

  // On a CANN too old to ask, the kernel is about to be refused without touching the device.
  bool CurrentStreamIsCapturing(int device) {
    bool capturing = false;
    try {
      card_.On(device, [&] { capturing = IsCapturing(card_.Stream()); });
    } catch (const acl::Error&) {
    }
    return capturing;
  }

  Slot& Find(const Kernel& kernel, int device) {
    if (device < 0) device = card_.CurrentIndex();
    const std::lock_guard lock(mutex_);
    return slots_.try_emplace({&kernel, device}, card_, kernel, device).first->second;
  }

  Card& card_;
  const Settle settle_;
  std::mutex mutex_;
  std::map<std::pair<const Kernel*, int>, Slot> slots_;
};

}  // namespace

std::optional<std::string> Slot::Admit(std::string binary) {
  Checked checked;
  card_.On(device_, [&] {
    const RelaxedCapture relaxed;
    RequireIdle();
    Workspace workspace{card_};
    checked = LoadAndCheck(kernel_, std::move(binary), device_, [&](size_t bytes) {
      void* block = workspace(bytes);
      RequireIdle();
      return block;
    });
    if (checked.may_be_running) new Workspace(std::move(workspace));
  });
  if (checked.is_shortage) {
    throw std::runtime_error(std::string("npu_ops: npu:") + std::to_string(device_) +
                             " lacks the resources to try the kernel " + kernel_.name + ": " +
                             checked.fault + ". Free some, and the next call tries again.");
  }
  if (!checked.loaded) return checked.fault;
  loaded_ = checked.loaded;
  settled_.store(true, std::memory_order_release);
  return std::nullopt;
}

void Slot::RequireIdle() {
  // Not an acl::Error: a failure here is the caller's earlier work, and not the kernel's.
  if (const acl::Status status = acl::runtime().aclrtSynchronizeStream(card_.DrainedStream())) {
    throw std::runtime_error("npu_ops: earlier work on npu:" + std::to_string(device_) +
                             " failed with error " + std::to_string(status));
  }
}

void Slot::Refuse(std::string reason) {
  refusal_ = std::move(reason);
  settled_.store(true, std::memory_order_release);
}

std::unique_ptr<Backend> MakeBackend(Card& card, Settle settle) {
  return std::make_unique<AscendBackend>(card, std::move(settle));
}

}  // namespace npu_ops::ascend
