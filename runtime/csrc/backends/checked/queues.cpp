#include "backends/checked/queues.h"

#include "backends/checked/fault.h"
#include "npu_ops/checked/pipe.h"

namespace npu_ops::checked {

int64_t Queues::Create(int64_t position, int64_t depth, int64_t buffers, int64_t bytes) {
  constexpr int kMostBuffersAtPosition = 8;
  const bool inwards = position == int64_t(AscendC::TPosition::VECIN);
  if (!inwards && position != int64_t(AscendC::TPosition::VECOUT)) {
    Violate(rule::kQueue, "the checker has queues only at VECIN and VECOUT");
  }
  RequireRange("the number of buffers", buffers, 1, UINT8_MAX);
  Queue queue{inwards ? kCopyIn : kVector, inwards ? kVector : kCopyOut, depth, bytes, {}, {}};
  int64_t at_position = buffers;
  for (const Queue& other : queues_) {
    if (other.producer == queue.producer) at_position += other.buffers.size();
  }
  if (at_position > kMostBuffersAtPosition) {
    Violate(rule::kBudget, "more than ", kMostBuffersAtPosition, " queue buffers at one position");
  }
  for (int i = 0; i < buffers; ++i) queue.buffers.push_back({memory_.Allocate(bytes)});
  queues_.push_back(std::move(queue));
  return queues_.size() - 1;
}

int64_t Queues::Allocate(const Instruction& instruction) {
  Queue& queue = Find(instruction.parameters[0]);
  for (size_t tried = 0; tried < queue.buffers.size(); ++tried) {
    Buffer& buffer = queue.buffers[queue.next++ % queue.buffers.size()];
    if (buffer.state != State::kFree) continue;
    Await(buffer, queue.consumer, queue.producer);
    buffer.state = State::kHeld;
    buffer.file = instruction.file;
    buffer.line = instruction.line;
    memory_.Spoil(buffer.address, queue.bytes);
    return buffer.address;
  }
  Violate(rule::kQueue, "AllocTensor finds no free buffer: the core would hang");
}

void Queues::Enqueue(int64_t id, int64_t address) {
  Queue& queue = Find(id);
  Buffer& buffer = FindHeld(queue, address, "EnQue");
  if (std::ssize(queue.waiting) >= queue.depth) {
    Violate(rule::kQueue, "EnQue on a full queue of depth ", queue.depth);
  }
  Signal(buffer, queue.producer, queue.consumer);
  buffer.state = State::kQueued;
  queue.waiting.push_back(&buffer);
}

int64_t Queues::Dequeue(int64_t id) {
  Queue& queue = Find(id);
  if (queue.waiting.empty()) Violate(rule::kQueue, "DeQue on an empty queue");
  Buffer& buffer = *queue.waiting.front();
  queue.waiting.pop_front();
  Await(buffer, queue.producer, queue.consumer);
  buffer.state = State::kHeld;
  return buffer.address;
}

void Queues::Free(int64_t id, int64_t address) {
  Queue& queue = Find(id);
  Buffer& buffer = FindHeld(queue, address, "FreeTensor");
  Signal(buffer, queue.consumer, queue.producer);
  buffer.state = State::kFree;
}

void Queues::RequireHeld(int64_t address) const {
  for (const Queue& queue : queues_) {
    for (const Buffer& buffer : queue.buffers) {
      if (address < buffer.address || address >= buffer.address + queue.bytes) continue;
      if (buffer.state == State::kHeld) return;
      Violate(rule::kQueue, "a tensor is used after ",
              buffer.state == State::kFree ? "FreeTensor" : "EnQue");
    }
  }
}

void Queues::RequireAllFree() const {
  for (const Queue& queue : queues_) {
    for (const Buffer& buffer : queue.buffers) {
      if (buffer.state == State::kFree) continue;
      Violate(rule::kLeak, "the tensor allocated at ", buffer.file, ":", buffer.line,
              " is never freed");
    }
  }
}

Queues::Queue& Queues::Find(int64_t queue) {
  if (queue < 0 || queue >= std::ssize(queues_)) {
    Violate(rule::kQueue, "the queue is used before InitBuffer");
  }
  return queues_[queue];
}

Queues::Buffer& Queues::FindHeld(Queue& queue, int64_t address, const char* action) {
  for (Buffer& buffer : queue.buffers) {
    if (buffer.address == address && buffer.state == State::kHeld) return buffer;
  }
  Violate(rule::kQueue, action, " of a tensor that is not held from this queue");
}

void Queues::Signal(Buffer& buffer, Pipe source, Pipe target) {
  buffer.event = pipes_.Reserve(source, target);
  pipes_.SetFlag(source, target, buffer.event);
}

void Queues::Await(Buffer& buffer, Pipe source, Pipe target) {
  if (buffer.event < 0) return;
  pipes_.WaitFlag(source, target, buffer.event);
  pipes_.Release(source, target, buffer.event);
  buffer.event = -1;
}

}  // namespace npu_ops::checked
