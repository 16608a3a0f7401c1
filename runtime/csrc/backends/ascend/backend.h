// The ascend backend: our kernels on a card's own streams and memory.
#pragma once

#include <atomic>
#include <memory>

#include "backends/ascend/cann.h"
#include "launch/backend.h"
#include "launch/card.h"

namespace npu_ops::ascend {

// One kernel on one device. It is settled once, as serving or as refused.
class NPU_OPS_API Slot {
 public:
  Slot(Card& card, const Kernel& kernel, int device)
      : card_(card), kernel_(kernel), device_(device) {}

  const Kernel& kernel() const { return kernel_; }
  int device() const { return device_; }
  bool settled() const { return settled_.load(std::memory_order_acquire); }
  const char* refusal() const { return loaded_ ? nullptr : refusal_.c_str(); }
  const LoadedKernel& loaded() const { return *loaded_; }

  // Serves with `binary` if it loads and gives the known answers. Otherwise returns why not.
  std::optional<std::string> Admit(std::string binary);
  void Refuse(std::string reason);

 private:
  void RequireIdle();

  Card& card_;
  const Kernel& kernel_;
  const int device_;
  std::atomic<bool> settled_ = false;
  std::optional<LoadedKernel> loaded_;
  std::string refusal_;
};

// Called at a kernel's first use on a device. It must leave the slot settled, unless a graph is
// being captured, when it must not touch the device.
using Settle = std::function<void(Slot&, bool capturing)>;

NPU_OPS_API std::unique_ptr<Backend> MakeBackend(Card& card, Settle settle);

}  // namespace npu_ops::ascend
