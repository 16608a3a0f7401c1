// Adds a tile's terms to float64 sums. Compiled for each instruction set, but the order of the
// additions depends on the shape alone, so all sets give the same bits.
#pragma once

#include "backends/host/movers.h"
#include "npu_ops/host/simd.h"

namespace npu_ops::host {
inline namespace NPU_OPS_HOST_ISA {

template <typename T>
NPU_OPS_INLINE void AddRow(double* __restrict sums, const T* __restrict terms, int64_t count) {
  constexpr int kLanes = simd::kLanes<double>;
  int64_t i = 0;
  _Pragma("GCC unroll 4") for (; i + kLanes <= count; i += kLanes) {
    simd::Store(sums + i, simd::Load<simd::Vec<double>>(sums + i) + simd::LoadAsDoubles(terms + i));
  }
  for (; i < count; ++i) sums[i] += terms[i];
}

// Adds the upper half of Width partial sums to the lower, until Period of them are left.
template <int Period, int Width, int N>
NPU_OPS_INLINE void Fold(double* sums, simd::Vec<double> (&partial)[N]) {
  constexpr int kLanes = simd::kLanes<double>, kHalf = Width / 2;
  if constexpr (Width == Period) {
    for (int i = 0; i < Period; ++i) sums[i] += partial[i / kLanes][i % kLanes];
  } else {
    const auto upper = simd::LaneNumbers<int64_t>() + kHalf % kLanes;
    NPU_OPS_UNROLL
    for (int v = 0; v * kLanes < kHalf; ++v) {
      const int at = v + kHalf / kLanes;
      partial[v] += simd::Shuffle(partial[at], partial[at + 1 < N ? at + 1 : at], upper);
    }
    Fold<Period, kHalf>(sums, partial);
  }
}

// Adds term i to sums[i % Period], through Width partial sums that stay in registers.
template <int Period, int Width, typename T>
void AddPeriodic(double* sums, const T* terms, int64_t count) {
  constexpr int kLanes = simd::kLanes<double>, kVectors = Width / kLanes;
  if (count < Width) {
    double totals[Period] = {};
    for (int64_t i = 0; i < count; i += Period) {
      for (int column = 0; column < Period; ++column) totals[column] += terms[i + column];
    }
    for (int column = 0; column < Period; ++column) sums[column] += totals[column];
    return;
  }
  // The first step takes what would be left over.
  const int64_t first = (count - 1) % Width + 1;
  simd::Vec<double> partial[kVectors];
  _Pragma("GCC unroll 24") for (int v = 0; v < kVectors; ++v) {
    const auto taken = simd::LaneNumbers<int64_t>() + v * kLanes < first;
    partial[v] = taken ? simd::LoadAsDoubles(terms + v * kLanes) : simd::Vec<double>{};
  }
  for (int64_t i = first; i < count; i += Width) {
    _Pragma("GCC unroll 24") for (int v = 0; v < kVectors; ++v) {
      partial[v] += simd::LoadAsDoubles(terms + i + v * kLanes);
    }
  }
  Fold<Period, Width>(sums, partial);
}

template <int Columns, typename T>
void SumShortRows(double* __restrict sums, const T* __restrict terms, int64_t rows) {
  for (int64_t row = 0; row < rows; ++row) {
    double total = 0;
    for (int i = 0; i < Columns; ++i) total += terms[row * Columns + i];
    sums[row] += total;
  }
}

template <typename T>
void Accumulate(double* sums, const T* terms, const Plane& plane) {
  const int64_t columns = plane.columns, rows = plane.rows, count = columns * rows;
  if (plane.column_stride == 1 && plane.row_stride == 0) {
    if (columns == 2) return AddPeriodic<2, 16>(sums, terms, count);
    if (columns == 3) return AddPeriodic<3, 24>(sums, terms, count);
    if (columns == 4) return AddPeriodic<4, 16>(sums, terms, count);
  }
  if (plane.column_stride == 0 && plane.row_stride == 1) {
    if (columns == 2) return SumShortRows<2>(sums, terms, rows);
    if (columns == 3) return SumShortRows<3>(sums, terms, rows);
    if (columns == 4) return SumShortRows<4>(sums, terms, rows);
  }
  for (int64_t row = 0; row < rows; ++row, sums += plane.row_stride, terms += columns) {
    if (plane.column_stride == 0) {
      AddPeriodic<1, 16>(sums, terms, columns);
    } else if (plane.column_stride == 1) {
      AddRow(sums, terms, columns);
    } else {
      for (int64_t i = 0; i < columns; ++i) sums[i * plane.column_stride] += terms[i];
    }
  }
}

}  // namespace NPU_OPS_HOST_ISA
}  // namespace npu_ops::host
