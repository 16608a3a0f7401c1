// One thread's work on the tiles of a row kernel's launch.
#pragma once

#include <span>

#include "backends/host/row_sums.h"
#include "backends/host/row_values.h"
#include "backends/host/staging.h"

namespace npu_ops::host {

// What the workers of a launch share.
struct RowJob {
  const Launch& launch;
  const NpuOpsRowLoops& loops;
  const Movers& movers;
  const RowTiling& tiling;
  bool streaming;
  bool stores_wide;
  std::unique_ptr<RowSums> sums[NPU_OPS_MAX_OUTPUTS];  // for each summed output

  int64_t WirePitch() const { return CeilDiv(tiling.batch_rows, loops.block) * loops.block; }

  // The passes from `first` on that read a batch from memory together. Over long rows, a sum of
  // exponentials follows its maximum through each tile, and is rescaled when that grows.
  int SweepLength(int first) const {
    const bool pairs = first + 1 < loops.pass_count && loops.passes[first + 1].only_exponentials;
    return pairs && !tiling.fits ? 2 : 1;
  }
};

// A batch takes Begin, then Sweep and EndSweep until no pass is left, and then End. Each of them
// works on the batch that Seek chose. A thread has one worker at a time.
class RowWorker {
 public:
  explicit RowWorker(const RowJob& job);

  // Memory for a batch that this worker runs from beginning to end.
  RowValues OwnValues() const;

  void Seek(int64_t task, int64_t batch, RowValues& values);
  void Begin(const RowValues& values);
  void Sweep(int first_pass, int64_t first_segment, int64_t end_segment, const RowValues& values);
  void EndSweep(int first_pass, const RowValues& values);
  void End(const RowValues& values);
  // Must follow a task's last tile.
  void FlushSums();

 private:
  // The tile that an input's buffer holds, so that it is not packed again.
  struct Staged {
    const std::byte* origin = nullptr;
    int64_t lanes = 0, lines = 0;
  };

  int64_t Extent(int axis) const;
  int64_t Elements(const Axes& axes) const;
  std::byte* Origin(const Operand& operand) const;
  int64_t AddAxes(Box& box, const Axes& axes, const int64_t* strides, int64_t packed) const;
  NpuOpsRowSpan SpanOf(const RowValues& values) const;

  void RunPass(int index, NpuOpsRowSpan& tile, bool prefetches);
  NpuOpsSpanOperand PrepareInput(int index, int64_t lanes, int64_t lines);
  NpuOpsSpanOperand PrepareOutput(int index, int64_t lanes, int64_t lines);
  void FinishOutput(int index, int64_t count);
  void Deliver(int index, const Packed& results, const Axes& inner, const Axes& outer);

  const RowJob& job_;
  const Launch& launch_;
  const RowTiling& tiling_;
  const NpuOpsDType compute_;
  int64_t task_ = 0, batch_ = 0;
  int64_t start_[kMaxRank];  // of the current tile, along each axis
  int prefetching_pass_;
  int64_t ahead_[NPU_OPS_MAX_INPUTS];
  int64_t held_bytes_;  // of one tile
  std::byte *inputs_[NPU_OPS_MAX_INPUTS], *outputs_[NPU_OPS_MAX_OUTPUTS];
  std::byte *spare_, *held_, *values_;
  Staged staged_[NPU_OPS_MAX_INPUTS];
  Subtotals subtotals_[NPU_OPS_MAX_OUTPUTS];
};

}  // namespace npu_ops::host
