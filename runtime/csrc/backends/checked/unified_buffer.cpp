#include "backends/checked/unified_buffer.h"

#include <algorithm>
#include <cstring>

#include "backends/checked/fault.h"

namespace npu_ops::checked {
namespace {

constexpr int kMostBuffers = 64;

int64_t Blocks(int64_t bytes) { return (bytes + kBlock - 1) / kBlock; }

}  // namespace

// The storage is left as it comes, so that a small launch touches little of it.
UnifiedBuffer::UnifiedBuffer(const Pipes& pipes, int64_t budget, bool has_values)
    : pipes_(pipes),
      budget_(budget),
      has_values_(has_values),
      data_(new uint8_t[budget + kSlack]),
      garbage_(new uint8_t[budget + kSlack]),
      touched_(new int32_t[2 * kPipeCount * (budget / kBlock)]) {}

int64_t UnifiedBuffer::Allocate(int64_t bytes) {
  RequireRange("the buffer's size", bytes, 1, INT32_MAX);
  if (++buffers_ > kMostBuffers) Violate(rule::kBudget, "more than ", kMostBuffers, " buffers");
  if (used_ + bytes > budget_) {
    Violate(rule::kBudget, "the buffers take ", used_ + bytes, " bytes, of ", budget_);
  }
  const int64_t address = used_;
  used_ += bytes;
  for (int pipe = 0; has_values_ && pipe < kPipeCount; ++pipe) {
    std::fill_n(touched(pipe, false) + address / kBlock, Blocks(bytes), 0);
    std::fill_n(touched(pipe, true) + address / kBlock, Blocks(bytes), 0);
  }
  if (has_values_) std::memset(data(address), 0xff, bytes);  // NaN, which fails a kernel's tests
  Spoil(address, bytes);
  return address;
}

void UnifiedBuffer::Spoil(int64_t address, int64_t bytes) {
  if (has_values_) std::memset(garbage(address), 0xff, bytes);
}

bool UnifiedBuffer::IsDefined(int64_t address, int64_t bytes) const {
  uint8_t any = 0;
  for (int64_t i = 0; i < bytes; ++i) any |= garbage_[address + i];
  return any == 0;
}

void UnifiedBuffer::RequireInside(const NpuOpsLocal& tensor, int64_t bytes) const {
  if (tensor.address % kBlock != 0) {
    Violate(rule::kAlignment, "an operand starts ", tensor.address % kBlock,
            " bytes past a 32-byte boundary");
  }
  if (bytes > tensor.bytes || tensor.address < 0 || tensor.address + bytes > used_) {
    Violate(rule::kBounds, "the instruction touches ", bytes, " bytes of a tensor that has ",
            std::max<int64_t>(0, std::min(tensor.bytes, used_ - tensor.address)));
  }
}

void UnifiedBuffer::RequireFinished(Pipe pipe, bool writes, Pipe other, bool other_wrote,
                                    int64_t address, int64_t bytes) const {
  const int32_t finished = pipes_.known(pipe)[other];
  // An instruction need not wait for itself.
  const int32_t last = pipes_.current(other) - (pipe == other);
  if (finished >= last) return;
  const int32_t* last_use = touched(other, other_wrote);
  int32_t pending = 0;
  for (int64_t block = address / kBlock, end = block + Blocks(bytes); block < end; ++block) {
    pending |= (last_use[block] > finished) & (last_use[block] <= last);
  }
  if (pending) {
    Violate(rule::kMissingSync, PipeName(pipe), writes ? " writes" : " reads", " UB that ",
            pipe == other ? "its own earlier instruction" : PipeName(other), " may still be ",
            other_wrote ? "writing" : "reading", "; it needs ",
            pipe == other ? "a PipeBarrier" : "a queue, or SetFlag and WaitFlag");
  }
}

void UnifiedBuffer::Read(Pipe pipe, int64_t address, int64_t bytes) {
  if (!has_values_) return;
  for (const Pipe writer : {kCopyIn, kVector}) {
    RequireFinished(pipe, false, writer, true, address, bytes);
  }
  std::fill_n(touched(pipe, false) + address / kBlock, Blocks(bytes), pipes_.current(pipe));
}

void UnifiedBuffer::Write(Pipe pipe, int64_t address, int64_t bytes) {
  if (!has_values_) return;
  for (const Pipe writer : {kCopyIn, kVector}) {
    RequireFinished(pipe, true, writer, true, address, bytes);
  }
  for (const Pipe reader : {kVector, kCopyOut, kScalar}) {
    RequireFinished(pipe, true, reader, false, address, bytes);
  }
  std::fill_n(touched(pipe, true) + address / kBlock, Blocks(bytes), pipes_.current(pipe));
}

}  // namespace npu_ops::checked
