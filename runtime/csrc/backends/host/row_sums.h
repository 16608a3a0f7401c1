// The float64 sums of a row kernel's summed output. Each task adds to sums of its own, which cover
// only the range that its tiles touch. Those are added up in the order of the tasks.
#pragma once

#include <memory>
#include <vector>

#include "backends/host/movers.h"
#include "backends/host/row_tiling.h"
#include "backends/host/run.h"

namespace npu_ops::host {

class RowSums {
 public:
  RowSums(const Launch& launch, const RowTiling& tiling, const Operand& output);

  // Gives each task its range. Returns false if together they take too much memory.
  bool ShareAmong(const Tasks& tasks);
  void Allocate();

  const int64_t* strides() const { return strides_; }
  void Clear(int64_t task);
  // The task's sum for the element with this index along each axis.
  double* At(int64_t task, const int64_t* index) const;

  void WriteOutput(const Movers& movers, ParallelFor parallel_for) const;

 private:
  struct Range {
    int64_t begin, end;  // among the output's elements, in the order of `axes_`
    int64_t place;       // of the first in `sums_`
  };

  Range RangeOf(int64_t first_tile, int64_t last_tile) const;

  const Launch& launch_;
  const RowTiling& tiling_;
  const Operand& output_;
  Axes axes_;  // that the output keeps, innermost first
  int64_t strides_[kMaxRank];
  int64_t size_ = 1, total_size_ = 0;
  std::vector<Range> ranges_;
  std::unique_ptr<double[]> sums_;
};

}  // namespace npu_ops::host
