// The parts of Ascend C that are the same on `host` and `checked`: modes, and what is refused.
#ifndef NPU_OPS_CHECKED_MODES_H_
#define NPU_OPS_CHECKED_MODES_H_

#include <stdint.h>

// These values are in the checker's records, and so part of the op ABI.
enum pipe_t { PIPE_MTE2, PIPE_V, PIPE_MTE3, PIPE_ALL, PIPE_S };

namespace AscendC {

enum class CMPMODE : uint8_t { LT, GT, EQ, LE, GE, NE };
enum class SELMODE : uint8_t { VSEL_CMPMASK_SPR, VSEL_TENSOR_SCALAR_MODE, VSEL_TENSOR_TENSOR_MODE };
enum class RoundMode : uint8_t {
  CAST_NONE,
  CAST_RINT,
  CAST_FLOOR,
  CAST_CEIL,
  CAST_ROUND,
  CAST_TRUNC,
  CAST_ODD,
};

template <typename... Arguments>
void Rsqrt(const Arguments&...) {
  static_assert(sizeof...(Arguments) == ~0u,
                "Rsqrt is too coarse on a card, worse than 1e-4: use Sqrt and then Div");
}

template <typename... Arguments>
void Reciprocal(const Arguments&...) {
  static_assert(sizeof...(Arguments) == ~0u,
                "Reciprocal is too coarse on a card, worse than 1e-4: use Div");
}

}  // namespace AscendC

#endif  // NPU_OPS_CHECKED_MODES_H_
