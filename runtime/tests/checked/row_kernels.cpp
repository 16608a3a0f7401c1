// The row kernels that the host's tests use, and a few more, for the checker.
#define NPU_OPS_ONLY_STAGE
#include "../bridge/row_kernels.h"

#include "npu_ops/bindings.h"

namespace row_kernels {

STAGE(Square, 1, Mul(out, in[0], in[0], n))
STAGE(InverseRoot, 1, const Temporary<T> root(tile); Muls(root, in[0], tile.attribute[0], n);
      Sqrt(root, root, n); Duplicate(out, T{1}, n); Div(out, out, root, n))
STAGE(Product, 3, Mul(out, in[0], in[1], n); Mul(out, out, in[2], n))
// It reads its first input after it has written its output, so the two cannot share a tile.
STAGE(PlusTwice, 2, Add(out, in[1], in[1], n); Add(out, out, in[0], n))

// Its temporary takes over its input, and covers the garbage in the input's padding.
STAGE(Halved, 1, Adds(out, in[0], T{0}, n); const Temporary<T> two(tile); Duplicate(two, T{2}, n);
      Div(out, out, two, n))

struct RmsNorm : RowKernel {
  static constexpr int kInputs = 2, kAttributes = 1;
  using Actions = ActionList<Apply<Square, 0>, Reduce<kSum, 2>, Apply<InverseRoot, 3>,
                             Apply<Product, 0, 4, 1>, Store<5, 0>>;
};

struct Copy : RowKernel {
  using Actions = ActionList<Store<0, 0>>;
};

struct HalfSum : RowKernel {
  using Actions = ActionList<Reduce<kSum, 0>, Apply<Halved, 1>, Store<2, 0>>;
};

struct Total : RowKernel {
  static constexpr int kOutputs = 2;
  using Actions = ActionList<Reduce<kSum, 0>, Reduce<kMax, 0>, Store<1, 0>, Store<2, 1>>;
};

// Each of its passes computes all the earlier wires again, if they do not stay in UB.
struct Chain : RowKernel {
  using Actions = ActionList<Reduce<kMin, 0>, Apply<PlusTwice, 0, 1>, Reduce<kMax, 2>,
                             Apply<Minus, 2, 3>, Reduce<kMin, 4>, Apply<PlusTwice, 4, 5>,
                             Reduce<kMax, 6>, Apply<Minus, 6, 7>, Store<8, 0>>;
};

}  // namespace row_kernels

NPU_OPS_EXPORT(NPU_OPS_KERNEL("everything", row_kernels::Everything),
               NPU_OPS_KERNEL("softmax", row_kernels::Softmax),
               NPU_OPS_KERNEL("cross_entropy", row_kernels::CrossEntropy),
               NPU_OPS_KERNEL("rms_norm", row_kernels::RmsNorm),
               NPU_OPS_KERNEL("spread", row_kernels::Spread),
               NPU_OPS_KERNEL("copy", row_kernels::Copy),
               NPU_OPS_KERNEL("half_sum", row_kernels::HalfSum),
               NPU_OPS_KERNEL("total", row_kernels::Total),
               NPU_OPS_KERNEL("chain", row_kernels::Chain))
