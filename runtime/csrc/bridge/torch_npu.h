// torch_npu's device. It is reached through c10 and dlsym, so nothing links torch_npu.
#pragma once

#include <c10/core/Stream.h>

#include <string>

#include "bridge/device.h"
#include "launch/card.h"

namespace npu_ops {

class TorchNpuDevice final : public Device {
 public:
  bool IsPlain(const at::TensorBase& tensor) override;
  bool IsEmbedded() const override { return false; }
};

// torch_npu hands its launches to a host thread, through its task queue. Ours join that queue, or
// where they cannot, wait until it is empty.
class TorchNpuCard final : public Card {
 public:
  // `library` is the loaded one that has the queue's functions. `drained_stream` does the waiting.
  TorchNpuCard(const std::string& library, std::function<void*()> drained_stream);

  bool joins_task_queue() const { return stream_handle_ && run_op_api_; }

  int CurrentIndex() override;
  void On(int device, const std::function<void()>& body) override;
  void* Stream() override;
  void* DrainedStream() override;
  int Submit(const char* name, const std::function<int()>& issue) override;
  std::shared_ptr<void> Allocate(size_t bytes) override;

 private:
  // NPUStream::stream(bool drain) const. An NPUStream holds just a c10::Stream.
  void* (*stream_handle_)(const c10::Stream*, bool) = nullptr;
  // static OpCommand::RunOpApiV2(name, issue, bool synchronize). It copies both arguments.
  void (*run_op_api_)(const std::string&, const std::function<int()>&, bool) = nullptr;
  const std::function<void*()> drained_stream_;
};

}  // namespace npu_ops
