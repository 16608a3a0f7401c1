// What is known about the order of one core's pipes, which run concurrently on a card.
//
// The checker runs instructions in program order, so a missing wait would go unseen. Instead each
// pipe numbers its instructions and keeps a vector clock: how far it knows every pipe to have got.
// Only flags, queues and barriers advance that knowledge.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

namespace npu_ops::checked {

enum Pipe { kCopyIn, kVector, kCopyOut, kEveryPipe, kScalar, kPipeCount };  // as pipe_t

const char* PipeName(int pipe);

// For each pipe, the number of its last instruction that has surely finished.
using Clock = std::array<int32_t, kPipeCount>;

class Pipes {
 public:
  // Starts the pipe's next instruction.
  void Begin(Pipe pipe) { ++issued_[pipe]; }
  int32_t current(Pipe pipe) const { return issued_[pipe]; }
  const Clock& known(Pipe pipe) const { return known_[pipe]; }

  // What another pipe will know once it has waited for all that `pipe` has been given.
  Clock Signal(Pipe pipe) const;
  void Await(Pipe pipe, const Clock& signal);
  void Barrier(int pipe);

  // A queue holds an event id between its two halves, as TQue does.
  int FreeEvent(Pipe source, Pipe target) const;
  int Reserve(Pipe source, Pipe target);
  void Release(Pipe source, Pipe target, int id) { events_[source][target][id].reserved = false; }

  void SetFlag(Pipe source, Pipe target, int64_t id);
  void WaitFlag(Pipe source, Pipe target, int64_t id);
  // The end of a TPipe, which waits for everything. Every flag must have been waited for.
  void Close();

 private:
  static constexpr int kEventCount = 8;

  struct Event {
    bool reserved = false;
    std::optional<Clock> signal;
  };

  Clock issued_{};
  Clock known_[kPipeCount]{};
  Event events_[kPipeCount][kPipeCount][kEventCount];
};

}  // namespace npu_ops::checked
