// Vectorised helpers that bring operands into the form an op's loop takes, and back.
// Strides are in elements.
#pragma once

#include <cstdint>

#include "npu_ops/dtype.h"

namespace npu_ops::host {

// `rows` rows of `columns` elements on the strided side of a move. The other side is dense.
struct Plane {
  int64_t columns, column_stride;
  int64_t rows, row_stride;
};

// A dense buffer that is gathered into has this many spare bytes at its end.
inline constexpr int kSlackBytes = 192;

inline constexpr int64_t kWidestBlock = 64;  // elements that any op's loop takes at once

struct Movers {
  void (*gather)(void* dense, const void* strided, const Plane& plane, int element_size);
  // The dense side's rows start `pitch` elements apart.
  void (*scatter)(void* strided, const void* dense, int64_t pitch, const Plane& plane,
                  int element_size);
  // To a result type, in place too if it narrows; or from a compute type to bool or an integer.
  void (*convert)(void* to, NpuOpsDType to_dtype, const void* from, NpuOpsDType from_dtype,
                  int64_t count);
  // Adds dense float32 or float64 terms to sums, whose strides may be 0.
  void (*accumulate)(double* sums, const void* terms, NpuOpsDType dtype, const Plane& plane);
};

namespace movers {
extern const Movers baseline, avx2, avx512, neon;
}

}  // namespace npu_ops::host
