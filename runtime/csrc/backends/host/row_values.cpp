#include "backends/host/row_values.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "backends/host/traversal.h"

namespace npu_ops::host {
namespace {

int64_t Places(const Kernel& kernel, int64_t pitch) {
  return std::popcount(kernel.row_wires) * pitch;
}

bool Adds(NpuOpsActionKind kind) { return kind == NPU_OPS_SUM || kind == NPU_OPS_DEVIATIONS; }

template <typename T>
T ShiftFor(T maximum) {
  return std::isinf(maximum) ? 0 : maximum;
}

}  // namespace

int64_t RowValues::Bytes(const Launch& launch, int64_t pitch) {
  // Gathering the last wire may overrun it.
  return 2 * sizeof(double) * Places(*launch.kernel, pitch) + kSlackBytes;
}

RowValues::RowValues(const Launch& launch, const Movers& movers, int64_t pitch, std::byte* memory)
    : kernel_(*launch.kernel),
      movers_(movers),
      compute_(ComputeType(launch.result_type)),
      length_(launch.row_length()),
      pitch_(pitch),
      totals_(reinterpret_cast<double*>(memory)),
      values_(memory + sizeof(double) * Places(kernel_, pitch)) {}

int64_t RowValues::Place(int wire) const {
  return std::popcount(kernel_.row_wires & ((uint64_t{1} << wire) - 1)) * pitch_;
}

std::byte* RowValues::ValuesOf(int wire) const {
  return values_ + Place(wire) * ElementSize(compute_);
}

template <typename Visit>
void RowValues::WithValues(int wire, Visit visit) const {
  if (compute_ == NPU_OPS_FLOAT64) return visit(reinterpret_cast<double*>(ValuesOf(wire)));
  visit(reinterpret_cast<float*>(ValuesOf(wire)));
}

// Calls visit(wire, kind). A shift and a mean have their action's kind, and the sums beside them
// are plain sums.
template <typename Visit>
void RowValues::ForEachReduction(uint64_t wires, Visit visit) const {
  for (const Action& action : kernel_.actions) {
    const int wire = action.first_result;
    if (action.result_count > 0 && (wires >> wire & 1)) visit(wire, action.kind);
    if (action.kind != NPU_OPS_APPLY && action.result_count == 3 && (wires >> wire & 2))
      visit(wire + 1, NPU_OPS_SUM);
  }
}

void RowValues::Pad(int wire) const {
  WithValues(wire,
             [&](auto* values) { std::fill(values + rows_, values + pitch_, values[rows_ - 1]); });
}

void RowValues::ClearTotals(uint64_t wires) const {
  ForEachReduction(wires, [&](int wire, NpuOpsActionKind kind) {
    const double identity = Adds(kind) ? 0 : kind == NPU_OPS_MIN ? INFINITY : -INFINITY;
    std::fill_n(TotalsOf(wire), rows_, identity);
  });
}

void RowValues::Finish(uint64_t wires) const {
  ForEachReduction(wires, [&](int wire, NpuOpsActionKind kind) {
    double* const totals = TotalsOf(wire);
    for (int64_t row = 0; kind == NPU_OPS_DEVIATIONS && row < rows_; ++row) totals[row] /= length_;
    movers_.convert(ValuesOf(wire), compute_, totals, NPU_OPS_FLOAT64, rows_);
    if (kind == NPU_OPS_SUM_EXPONENTIALS) {
      WithValues(wire, [&](auto* shifts) {
        for (int64_t row = 0; row < rows_; ++row) shifts[row] = ShiftFor(shifts[row]);
      });
    }
    Pad(wire);
  });
}

void RowValues::Rebase(uint64_t sum_wires) const {
  ForEachReduction(sum_wires, [&](int wire, NpuOpsActionKind) {
    const double* const maxima = TotalsOf(wire - 1);
    double* const sums = TotalsOf(wire);
    WithValues(wire - 1, [&](auto* shifts) {
      for (int64_t row = 0; row < rows_; ++row) {
        if (maxima[row] == shifts[row] && !std::isinf(maxima[row])) continue;
        const double shift = ShiftFor(maxima[row]);
        // A sum of 0 has no shift yet, or had only terms of -inf.
        if (sums[row] != 0) sums[row] *= std::exp(shifts[row] - shift);
        shifts[row] = shift;
      }
    });
    Pad(wire - 1);
  });
}

void RowValues::Join(const RowValues& other, uint64_t wires) const {
  ForEachReduction(wires, [&](int wire, NpuOpsActionKind kind) {
    double* const totals = TotalsOf(wire);
    const double* const terms = other.TotalsOf(wire);
    for (int64_t row = 0; row < rows_; ++row) {
      const double total = totals[row], term = terms[row];
      const bool wins = std::isnan(term) || (kind == NPU_OPS_MIN ? term < total : term > total);
      totals[row] = Adds(kind) ? total + term : wins ? term : total;
    }
  });
}

void RowValues::CopyTotals(const RowValues& other, uint64_t wires) const {
  ForEachReduction(wires, [&](int wire, NpuOpsActionKind) {
    std::copy_n(other.TotalsOf(wire), rows_, TotalsOf(wire));
  });
}

void RowValues::CopyValues(const RowValues& other) const {
  std::memcpy(values_, other.values_, Places(kernel_, pitch_) * ElementSize(compute_));
}

}  // namespace npu_ops::host
