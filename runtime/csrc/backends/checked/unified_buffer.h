// One core's UB: its bytes, which of their bits are garbage, and who touched each block last.
#pragma once

#include <cstddef>
#include <memory>

#include "backends/checked/pipes.h"
#include "planner/instruction.h"

namespace npu_ops::checked {

using planner::Instruction;
using planner::kBlock;
using planner::kRepeat;

inline constexpr int kMostRepeats = 255;

class UnifiedBuffer {
 public:
  // Without values, only addresses are checked.
  UnifiedBuffer(const Pipes& pipes, int64_t budget, bool has_values);

  bool has_values() const { return has_values_; }
  int64_t used() const { return used_; }

  void Clear() { used_ = buffers_ = 0; }
  int64_t Allocate(int64_t bytes);

  uint8_t* data(int64_t address) { return data_.get() + address; }
  // A set bit says that the same bit of the data is garbage.
  uint8_t* garbage(int64_t address) { return garbage_.get() + address; }
  void Spoil(int64_t address, int64_t bytes);
  bool IsDefined(int64_t address, int64_t bytes) const;

  // Requires the tensor to be aligned, and its first `bytes` to exist.
  void RequireInside(const NpuOpsLocal& tensor, int64_t bytes) const;

  // Records an access by the pipe's current instruction, which must be ordered after the last.
  void Read(Pipe pipe, int64_t address, int64_t bytes);
  void Write(Pipe pipe, int64_t address, int64_t bytes);

 private:
  static constexpr int64_t kSlack = 256;  // arithmetic reads whole registers

  // For each block, the pipe's last instruction that wrote it, or that read it.
  int32_t* touched(int pipe, bool written) const {
    return touched_.get() + (2 * pipe + written) * (budget_ / kBlock);
  }

  void RequireFinished(Pipe pipe, bool writes, Pipe other, bool other_wrote, int64_t address,
                       int64_t bytes) const;

  const Pipes& pipes_;
  const int64_t budget_;
  const bool has_values_;
  const std::unique_ptr<uint8_t[]> data_, garbage_;
  const std::unique_ptr<int32_t[]> touched_;
  int64_t used_ = 0;
  int buffers_ = 0;
};

}  // namespace npu_ops::checked
