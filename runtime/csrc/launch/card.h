// A card's streams and memory, as the framework that owns them lends them to a backend.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>

namespace npu_ops {

class Card {
 public:
  virtual ~Card() = default;

  virtual int CurrentIndex() = 0;

  // Calls `body` with `device` as this thread's current one. The rest may be called only there.
  virtual void On(int device, const std::function<void()>& body) = 0;

  // The current stream. Work that the framework has queued on the host may not have reached it.
  virtual void* Stream() = 0;

  // The current stream, once all such work has.
  virtual void* DrainedStream() = 0;

  // Has `issue` called after all such work, perhaps later and on another thread. It returns the
  // driver's status. So does this, unless the framework reports a failure itself, under `name`.
  virtual int Submit(const char* name, const std::function<int()>& issue) = 0;

  // Once freed, the block is reused only by later work on the current stream.
  virtual std::shared_ptr<void> Allocate(size_t bytes) = 0;
};

}  // namespace npu_ops
