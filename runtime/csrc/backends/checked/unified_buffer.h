// One core's UB: its bytes, which of their bits are garbage, and who touched each block last.
#pragma once

#include <cstddef>
#include <memory>

#include "backends/checked/instruction.h"
#include "backends/checked/pipes.h"

namespace npu_ops::checked {

inline constexpr int64_t kBlock = 32, kRepeat = 256;

class UnifiedBuffer {
 public:
  static constexpr int64_t kBudget = 184 * 1024;

  // Without values, only addresses are checked.
  UnifiedBuffer(const Pipes& pipes, bool has_values);

  bool has_values() const { return has_values_; }
  int64_t used() const { return used_; }

  void Clear() { used_ = buffers_ = 0; }
  int64_t Allocate(int64_t bytes);

  uint8_t* data(int64_t address) { return storage_->data + address; }
  // A set bit says that the same bit of the data is garbage.
  uint8_t* garbage(int64_t address) { return storage_->garbage + address; }
  void Spoil(int64_t address, int64_t bytes);
  bool IsDefined(int64_t address, int64_t bytes) const;

  // Requires the tensor to be aligned, and its first `bytes` to exist.
  void RequireInside(const NpuOpsLocal& tensor, int64_t bytes) const;

  // Records an access by the pipe's current instruction, which must be ordered after the last.
  void Read(Pipe pipe, int64_t address, int64_t bytes);
  void Write(Pipe pipe, int64_t address, int64_t bytes);

 private:
  static constexpr int64_t kBlocks = kBudget / kBlock;
  static constexpr int64_t kSlack = 256;  // arithmetic reads whole registers

  struct Storage {
    alignas(64) uint8_t data[kBudget + kSlack];
    alignas(64) uint8_t garbage[kBudget + kSlack];
    int32_t read[kPipeCount][kBlocks], written[kPipeCount][kBlocks];
  };

  void RequireFinished(Pipe pipe, bool writes, Pipe other, bool other_wrote, int64_t address,
                       int64_t bytes) const;

  const Pipes& pipes_;
  const bool has_values_;
  const std::unique_ptr<Storage> storage_;
  int64_t used_ = 0;
  int buffers_ = 0;
};

}  // namespace npu_ops::checked
