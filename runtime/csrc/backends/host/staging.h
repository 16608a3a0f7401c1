// Moves a box of an operand to a packed buffer and back, converting its dtype on the way.
#pragma once

#include <cstddef>
#include <cstring>

#include "backends/host/box.h"
#include "backends/host/movers.h"

namespace npu_ops::host {

// `count` elements with no gaps.
struct Packed {
  std::byte* data;
  NpuOpsDType dtype;
  int64_t count;
};

// In both, `origin` is the box's first element, and `spare` has room for the box in `dtype`.

inline void Pack(const Movers& movers, const Packed& to, const Box& box, const std::byte* origin,
                 NpuOpsDType dtype, std::byte* spare) {
  const bool converts = dtype != to.dtype;
  if (converts && box.IsDense()) return movers.convert(to.data, to.dtype, origin, dtype, to.count);
  const int size = ElementSize(dtype);
  std::byte* const gathered = converts ? spare : to.data;
  box.ForEachPlane([&](int64_t offset, int64_t packed, int64_t, const Plane& plane) {
    movers.gather(gathered + packed * size, origin + offset * size, plane, size);
  });
  if (converts) movers.convert(to.data, to.dtype, gathered, dtype, to.count);
}

inline void Unpack(const Movers& movers, const Packed& from, const Box& box, std::byte* origin,
                   NpuOpsDType dtype, std::byte* spare) {
  const bool converts = dtype != from.dtype;
  if (converts) {
    movers.convert(box.IsDense() ? origin : spare, dtype, from.data, from.dtype, from.count);
    if (box.IsDense()) return;
  }
  const int size = ElementSize(dtype);
  const std::byte* const converted = converts ? spare : from.data;
  box.ForEachPlane([&](int64_t offset, int64_t packed, int64_t pitch, const Plane& plane) {
    movers.scatter(origin + offset * size, converted + packed * size, pitch, plane, size);
  });
}

// Adds packed terms to float64 sums, which the box strides through.
inline void AddToSums(const Movers& movers, const Packed& terms, const Box& box, double* sums) {
  box.ForEachPlane([&](int64_t offset, int64_t packed, int64_t, const Plane& plane) {
    movers.accumulate(sums + offset, terms.data + packed * ElementSize(terms.dtype), terms.dtype,
                      plane);
  });
}

// A loop adds a few lines of terms up in the compute type, which is much quicker than widening each
// term. This follows one such buffer, and moves its subtotals on to the float64 sums.
class Subtotals {
 public:
  // Prepares for `lines` more lines, each of which has the terms of the box at `sums`.
  template <typename MakeBox>
  void Expect(const Movers& movers, const Packed& buffer, int64_t lines, double* sums,
              MakeBox box) {
    constexpr int64_t kMostLines = 32;
    if (sums != sums_ || buffer.count != buffer_.count || lines_ >= kMostLines) {
      Flush(movers);
      buffer_ = buffer, sums_ = sums, box_ = box();
      const int64_t lanes = CeilDiv(buffer.count, kWidestBlock) * kWidestBlock;
      std::memset(buffer.data, 0, lanes * ElementSize(buffer.dtype));
    }
    lines_ += lines;
  }

  void Flush(const Movers& movers) {
    if (sums_ != nullptr) AddToSums(movers, buffer_, box_, sums_);
    sums_ = nullptr, lines_ = 0;
  }

 private:
  Packed buffer_;
  double* sums_ = nullptr;
  int64_t lines_ = 0;
  Box box_;
};

}  // namespace npu_ops::host
