// One core's TQues. A buffer goes round: allocated, queued, taken, freed. Queueing it and freeing
// it each set a flag for the pipe that comes next.
#pragma once

#include <deque>
#include <vector>

#include "backends/checked/unified_buffer.h"

namespace npu_ops::checked {

class Queues {
 public:
  Queues(Pipes& pipes, UnifiedBuffer& memory) : pipes_(pipes), memory_(memory) {}

  void Clear() { queues_.clear(); }
  int64_t Create(int64_t position, int64_t depth, int64_t buffers, int64_t bytes);

  int64_t Allocate(const Instruction& instruction);
  void Enqueue(int64_t queue, int64_t address);
  int64_t Dequeue(int64_t queue);
  void Free(int64_t queue, int64_t address);

  // Requires the program to hold the buffer at `address`, if that is a queue's.
  void RequireHeld(int64_t address) const;
  void RequireAllFree() const;

 private:
  enum class State { kFree, kHeld, kQueued };

  struct Buffer {
    int64_t address;
    State state = State::kFree;
    int event = -1;
    const char* file = nullptr;  // where it was allocated
    int line = 0;
  };

  struct Queue {
    Pipe producer, consumer;
    int64_t depth, bytes;
    std::vector<Buffer> buffers;
    std::deque<Buffer*> waiting;
    size_t next = 0;
  };

  Queue& Find(int64_t queue);
  static Buffer& FindHeld(Queue& queue, int64_t address, const char* action);
  void Signal(Buffer& buffer, Pipe source, Pipe target);
  void Await(Buffer& buffer, Pipe source, Pipe target);

  Pipes& pipes_;
  UnifiedBuffer& memory_;
  std::deque<Queue> queues_;
};

}  // namespace npu_ops::checked
