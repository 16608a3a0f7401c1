// One thread's walk over the tiles of a launch.
#pragma once

#include <cstddef>
#include <vector>

#include "backends/host/staging.h"
#include "backends/host/traversal.h"

namespace npu_ops::host {

inline NpuOpsSpan MakeSpan(const Launch& launch, int64_t count, int64_t rows, bool streaming,
                           const NpuOpsSpanOperand* inputs, const NpuOpsSpanOperand* outputs,
                           const int64_t* ahead) {
  return {streaming, count, rows, inputs, outputs, launch.attributes.begin(), ahead};
}

// What the workers of a launch share.
struct Job {
  const Launch& launch;
  const Traversal& traversal;
  const Movers& movers;
  const HostLoop& loop;
  bool streaming;
  // If sweeps are split into segments, each task's sums, for FinishSweeps to add up.
  std::vector<double> segment_sums[NPU_OPS_MAX_OUTPUTS];
};

// One value of the compute type.
union Value {
  float single;
  double wide;

  static Value Of(double value, NpuOpsDType result_type) {
    return result_type == NPU_OPS_FLOAT64 ? Value{.wide = value}
                                          : Value{.single = static_cast<float>(value)};
  }
};

class Worker {
 public:
  explicit Worker(Job& job);

  void RunTasks(int64_t begin, int64_t end);
  void FinishSweeps();

 private:
  // The tile that a staging buffer holds, so that a broadcast input is not gathered again.
  struct Staged {
    const std::byte* origin = nullptr;
    int64_t columns = 0, rows = 0;
  };

  void Seek(int64_t tile);
  void Advance();
  int64_t Extent(int axis) const;
  std::byte* Origin(const Operand& operand) const;
  Box TileBox(const int64_t* strides, bool with_rows = true) const;
  NpuOpsDType SeenAs(NpuOpsDType dtype) const;

  void RunTile();
  NpuOpsSpanOperand StageRepeated(int index, int64_t rows);
  void StageInput(int index, int64_t columns, int64_t rows);
  void WriteStaged(int index, int64_t count);
  double* TileSums(int index) const;
  void SumTile(int index, int64_t count);
  void WriteSums(SumLayout::Scope scope);
  void WriteSums(int index, double* sums);

  Job& job_;
  const Launch& launch_;
  const Traversal& traversal_;
  const NpuOpsDType compute_;
  int64_t start_[kMaxRank];  // of the current tile, along each axis
  int64_t ahead_[NPU_OPS_MAX_INPUTS] = {};
  Staged staged_[NPU_OPS_MAX_INPUTS];
  std::vector<double> own_sums_[NPU_OPS_MAX_OUTPUTS];
  double* sums_[NPU_OPS_MAX_OUTPUTS];
  Subtotals subtotals_[NPU_OPS_MAX_OUTPUTS];
  struct Buffers& buffers_;
};

}  // namespace npu_ops::host
