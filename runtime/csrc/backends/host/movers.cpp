// Compiled for each instruction set.
#include "backends/host/movers.h"

#include "backends/host/accumulate.h"
#include "backends/host/convert.h"
#include "backends/host/gather.h"

namespace npu_ops::host {
namespace {

// Calls `move` with the unsigned integer of that size.
template <typename Move>
void WithBits(int element_size, Move move) {
  if (element_size == 4) return move(uint32_t{});
  if (element_size == 2) return move(uint16_t{});
  if (element_size == 8) return move(uint64_t{});
  move(uint8_t{});
}

void GatherAny(void* dense, const void* strided, const Plane& plane, int element_size) {
  WithBits(element_size, [&](auto bits) {
    using U = decltype(bits);
    Gather(static_cast<U*>(dense), static_cast<const U*>(strided), plane);
  });
}

void ScatterAny(void* strided, const void* dense, int64_t pitch, const Plane& plane,
                int element_size) {
  WithBits(element_size, [&](auto bits) {
    using U = decltype(bits);
    Scatter(static_cast<U*>(strided), static_cast<const U*>(dense), pitch, plane);
  });
}

void AccumulateAny(double* sums, const void* terms, NpuOpsDType dtype, const Plane& plane) {
  if (dtype == NPU_OPS_FLOAT64) return Accumulate(sums, static_cast<const double*>(terms), plane);
  Accumulate(sums, static_cast<const float*>(terms), plane);
}

}  // namespace

const Movers movers::NPU_OPS_HOST_ISA = {GatherAny, ScatterAny, Convert, AccumulateAny};

}  // namespace npu_ops::host
