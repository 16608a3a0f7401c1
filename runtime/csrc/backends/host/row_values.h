// The wires of one batch that are per row: their values, and the running totals of reductions.
#pragma once

#include <cstddef>

#include "backends/host/movers.h"
#include "launch/launch.h"

namespace npu_ops::host {

// A view of memory that is laid out as NpuOpsRowSpan says. In each method, `wires` has a bit for
// each reduction's wire that it applies to.
class RowValues {
 public:
  // `pitch` is a whole number of blocks, with room for a batch's rows.
  static int64_t Bytes(const Launch& launch, int64_t pitch);
  RowValues(const Launch& launch, const Movers& movers, int64_t pitch, std::byte* memory);

  void* values() const { return values_; }
  double* totals() const { return totals_; }
  std::byte* ValuesOf(int wire) const;

  void SetRows(int64_t rows) { rows_ = rows; }
  // Gives the lanes past the last row its value. A stage may branch on all the lanes of a block.
  void Pad(int wire) const;

  void ClearTotals(uint64_t wires) const;
  // The totals become the wires' values.
  void Finish(uint64_t wires) const;
  // For SumExponentials whose maximum has grown: takes that as the shift, and rescales the sum.
  void Rebase(uint64_t sum_wires) const;
  // Combines the totals of another part of the same rows with these.
  void Join(const RowValues& other, uint64_t wires) const;
  void CopyTotals(const RowValues& other, uint64_t wires) const;
  void CopyValues(const RowValues& other) const;

 private:
  int64_t Place(int wire) const;
  double* TotalsOf(int wire) const { return totals_ + Place(wire); }
  template <typename Visit>
  void ForEachReduction(uint64_t wires, Visit visit) const;
  template <typename Visit>
  void WithValues(int wire, Visit visit) const;

  const Kernel& kernel_;
  const Movers& movers_;
  const NpuOpsDType compute_;
  const int64_t length_, pitch_;
  double* const totals_;
  std::byte* const values_;
  int64_t rows_ = 0;
};

}  // namespace npu_ops::host
