// Strided elements to dense and back, as raw bits. Compiled for each instruction set.
#pragma once

#include <array>
#include <numeric>

#include "backends/host/movers.h"
#include "npu_ops/host/simd.h"

namespace npu_ops::host {
inline namespace NPU_OPS_HOST_ISA {

// A constant stride lets the compiler use vector loads and shuffles.
template <int Stride, typename U>
void GatherEvery(U* __restrict to, const U* __restrict from, int64_t count) {
  for (int64_t i = 0; i < count; ++i) to[i] = from[i * Stride];
}

// The compiler takes three shuffles for this where two will do.
template <typename U>
void GatherEverySecond(U* to, const U* from, int64_t count) {
  int64_t i = 0;
#if defined(NPU_OPS_IS_avx2)
  // Not the last element, since what follows it may not be ours to read.
  for (; sizeof(U) == 4 && i + 8 < count; i += 8) {
    const auto low = simd::Load<__m256>(from + 2 * i), high = simd::Load<__m256>(from + 2 * i + 8);
    simd::Store(to + i, _mm256_permute4x64_pd((__m256d)_mm256_shuffle_ps(low, high, 0x88), 0xd8));
  }
#endif
  GatherEvery<2>(to + i, from + 2 * i, count - i);
}

template <typename U>
void GatherRow(U* to, const U* from, int64_t count, int64_t stride) {
  if (stride == 1) return GatherEvery<1>(to, from, count);
  if (stride == 2) return GatherEverySecond(to, from, count);
  if (stride == 3) return GatherEvery<3>(to, from, count);
  if (stride == 4) return GatherEvery<4>(to, from, count);
  for (int64_t i = 0; i < count; ++i) to[i] = from[i * stride];
}

// Each row is one value. A store that overruns its row is overwritten by the next.
template <typename U>
void GatherSplats(U* to, const U* from, const Plane& plane) {
  const int64_t columns = plane.columns, rows = plane.rows, stride = plane.row_stride;
  for (int64_t row = 0; row < rows; ++row, to += columns) {
    const auto value = simd::Splat(from[row * stride]);
    int64_t i = 0;
    do simd::Store(to + i, value);
    while ((i += simd::kLanes<U>) < columns);
  }
}

// Every row is the same, so the pattern repeats in whole vectors once there are kLanes rows.
template <typename U>
void GatherRepeats(U* to, const U* from, const Plane& plane) {
  constexpr int kLanes = simd::kLanes<U>;
  const int64_t columns = plane.columns, total = columns * plane.rows;
  const int64_t period = plane.rows < kLanes ? total : columns * kLanes;
  for (int64_t column = 0; column < columns; ++column) {
    const U value = from[column * plane.column_stride];
    for (int64_t i = column; i < period; i += columns) to[i] = value;
  }
  for (int64_t start = 0; start < period; start += kLanes) {
    const auto value = simd::Load<simd::Register>(to + start);
    for (int64_t i = start + period; i < total; i += period) simd::Store(to + i, value);
  }
}

// Lane i holds i % Columns.
template <int Columns, typename U>
inline constexpr auto kColumnOfLane = [] {
  std::array<U, simd::kLanes<U> + Columns> columns = {};
  for (unsigned i = 0; i < columns.size(); ++i) columns[i] = i % Columns;
  return columns;
}();

// The same for very short rows, whose pattern is made in registers and stored on the vectors' grid.
template <int Columns, typename U>
void GatherShortRepeats(U* to, const U* from, const Plane& plane) {
  constexpr int kLanes = simd::kLanes<U>, kVectors = std::lcm(Columns, kLanes) / kLanes;
  static_assert(kVectors * simd::kBytes <= kSlackBytes);
  simd::Vec<U> values[Columns];
  for (int i = 0; i < Columns; ++i) values[i] = simd::Splat(from[i * plane.column_stride]);
  const auto starting_at = [&](unsigned element) {
    const auto column = simd::Load<simd::Vec<U>>(&kColumnOfLane<Columns, U>[element % Columns]);
    simd::Vec<U> pattern = values[0];
    for (U i = 1; i < Columns; ++i) pattern = column == i ? values[i] : pattern;
    return pattern;
  };
  U* const end = to + Columns * plane.rows;
  const unsigned head = -reinterpret_cast<uintptr_t>(to) % simd::kBytes / sizeof(U);
  simd::Vec<U> patterns[kVectors];
  for (int v = 0; v < kVectors; ++v) patterns[v] = starting_at(head + v * kLanes);
  simd::Store(to, starting_at(0));
  for (to += head; to < end; to += kVectors * kLanes) {
    for (int v = 0; v < kVectors; ++v) simd::Store(to + v * kLanes, patterns[v]);
  }
}

template <int Columns, typename U>
void GatherShortRows(U* to, const U* from, const Plane& plane) {
  const int64_t rows = plane.rows, across = plane.column_stride, down = plane.row_stride;
  for (int64_t row = 0; row < rows; ++row) {
    for (int i = 0; i < Columns; ++i) to[row * Columns + i] = from[row * down + i * across];
  }
}

// The source runs down the columns, so read along it and turn 4 x 4 blocks in registers.
template <typename U>
void GatherTransposed(U* to, const U* from, const Plane& plane) {
  const int64_t columns = plane.columns, rows = plane.rows, stride = plane.column_stride;
  int64_t column = 0;
  for (; column + 4 <= columns; column += 4) {
    int64_t row = 0;
    for (; row + 4 <= rows; row += 4) {
      simd::Vec<U, 4 * sizeof(U)> v[4];
      NPU_OPS_UNROLL
      for (int i = 0; i < 4; ++i) {
        __builtin_memcpy(&v[i], from + (column + i) * stride + row, sizeof v[i]);
      }
      NPU_OPS_UNROLL
      for (int round = 0; round < 2; ++round) {
        const auto a = v[0], b = v[1], c = v[2], d = v[3];
        using V = std::decay_t<decltype(a)>;
        v[0] = V{a[0], c[0], a[1], c[1]};
        v[1] = V{a[2], c[2], a[3], c[3]};
        v[2] = V{b[0], d[0], b[1], d[1]};
        v[3] = V{b[2], d[2], b[3], d[3]};
      }
      NPU_OPS_UNROLL
      for (int i = 0; i < 4; ++i) simd::Store(to + (row + i) * columns + column, v[i]);
    }
    for (; row < rows; ++row) {
      for (int64_t i = column; i < column + 4; ++i) to[row * columns + i] = from[i * stride + row];
    }
  }
  for (; column < columns; ++column) {
    for (int64_t row = 0; row < rows; ++row)
      to[row * columns + column] = from[column * stride + row];
  }
}

template <typename U>
void Gather(U* to, const U* from, const Plane& plane) {
  if (plane.column_stride == 0) return GatherSplats(to, from, plane);
  if (plane.row_stride == 0 && plane.rows > 1 && plane.columns < 32) {
    if (plane.columns == 2) return GatherShortRepeats<2>(to, from, plane);
    if (plane.columns == 3) return GatherShortRepeats<3>(to, from, plane);
    if (plane.columns == 4) return GatherShortRepeats<4>(to, from, plane);
    return GatherRepeats(to, from, plane);
  }
  if (plane.columns == 2) return GatherShortRows<2>(to, from, plane);
  if (plane.columns == 3) return GatherShortRows<3>(to, from, plane);
  if (plane.row_stride == 1 && plane.rows > 1) return GatherTransposed(to, from, plane);
  if (plane.columns == 4) return GatherShortRows<4>(to, from, plane);
  for (int64_t row = 0; row < plane.rows; ++row) {
    GatherRow(to + row * plane.columns, from + row * plane.row_stride, plane.columns,
              plane.column_stride);
  }
}

template <typename U>
void Scatter(U* to, const U* from, int64_t pitch, const Plane& plane) {
  const int64_t columns = plane.columns, stride = plane.column_stride;
  for (int64_t row = 0; row < plane.rows; ++row, to += plane.row_stride, from += pitch) {
    if (stride == 1 && columns >= 16) {
      __builtin_memcpy(to, from, columns * sizeof(U));
    } else {
      for (int64_t i = 0; i < columns; ++i) to[i * stride] = from[i];
    }
  }
}

}  // namespace NPU_OPS_HOST_ISA
}  // namespace npu_ops::host
